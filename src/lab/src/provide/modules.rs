//! Modules that the user has built: a whole tree's, or single replacements.
//!
//! They are gathered afresh for every lab, so a guest always runs what was built last.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Provider;
use crate::workspace::Workspace;
use crate::{Kernel, process};

impl Provider {
    /// `kernel` with the modules of `tree`, if it was built in one, and with `replacements`.
    pub(super) fn with_own_modules(
        &self,
        kernel: Kernel,
        tree: Option<&Path>,
        replacements: &[PathBuf],
    ) -> Result<Kernel> {
        if tree.is_none() && replacements.is_empty() {
            return Ok(kernel);
        }
        let workspace = Workspace::create_in(self.cache.root())?;
        let modules = workspace.path().join("lib/modules").join(&kernel.release);
        fs::create_dir_all(&modules)?;
        match (tree, &kernel.modules) {
            (Some(tree), _) => gather_tree(tree, &modules)?,
            (None, Some(installed)) => gather_folder(installed, &modules)?,
            (None, None) => {}
        }
        for file in replacements {
            // depmod prefers what it finds in `updates`.
            let name = file.file_name().unwrap_or_default();
            check(file, &kernel)
                .and_then(|()| place(file, &modules.join("updates").join(name)))
                .with_context(|| format!("cannot use --module {file:?}"))?;
        }
        // Builds of depmod differ on whether they look in /lib or /usr/lib.
        symlink(".", workspace.path().join("usr"))?;
        let mut depmod = self.image_tool("depmod")?;
        depmod.args(["--config", "/dev/null", "--basedir"]);
        process::output(depmod.arg(workspace.path()).arg(&kernel.release))?;
        kernel.with_modules(modules, workspace)
    }
}

/// Does what `make modules_install` would.
fn gather_tree(tree: &Path, modules: &Path) -> Result<()> {
    for list in [
        "modules.order",
        "modules.builtin",
        "modules.builtin.modinfo",
    ] {
        fs::write(
            modules.join(list),
            fs::read(tree.join(list)).unwrap_or_default(),
        )?;
    }
    for line in fs::read_to_string(modules.join("modules.order"))?.lines() {
        let module = Path::new(line).with_extension("ko");
        place(&tree.join(&module), &modules.join("kernel").join(&module))
            .with_context(|| format!("cannot take {module:?} from {tree:?}; run make there"))?;
    }
    Ok(())
}

fn gather_folder(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, target) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_dir() {
            gather_folder(&entry.path(), &target)?;
        } else if kind.is_file() {
            place(&entry.path(), &target)?;
        }
    }
    Ok(())
}

/// Links `file` where that is possible, since modules with debug information are large.
fn place(file: &Path, target: &Path) -> Result<()> {
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    // A copy must not write through an earlier link.
    let _ = fs::remove_file(target);
    let file = file.canonicalize()?;
    Ok(fs::hard_link(&file, target).or_else(|_| fs::copy(&file, target).map(drop))?)
}

/// Refuses a module that `kernel` would not load.
fn check(file: &Path, kernel: &Kernel) -> Result<()> {
    let content = fs::read(file)?;
    let info = |key: &str| {
        let mut strings = content.split(|&byte| byte == 0);
        let value = strings.find_map(|string| string.strip_prefix(key.as_bytes()))?;
        str::from_utf8(value).ok()?.split(' ').next()
    };
    let built_for = info("vermagic=").filter(|_| file.extension().is_some_and(|end| end == "ko"));
    let built_for = built_for.context("it is not an uncompressed .ko file")?;
    ensure!(
        built_for == kernel.release,
        "it was built for Linux {}, and the nodes run {}; rebuild it, or name its kernel with --kernel",
        built_for.escape_debug(),
        kernel.release
    );
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    ensure!(
        !kernel.has_built_in(&name.replace('-', "_")),
        "the kernel has {name} built in; configure it as a module"
    );
    Ok(())
}
