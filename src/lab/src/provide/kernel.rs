//! Debian's kernels.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};

use super::archive::{RELEASE, Suite};
use super::{Provider, deb, progress};
use crate::{Kernel, process};

/// Modules for hardware that no node has. They are most of the package, and of `depmod`'s time.
const LEFT_OUT: &[&str] = &[
    "drivers/bluetooth",
    "drivers/comedi",
    "drivers/gpu",
    "drivers/hid",
    "drivers/hwmon",
    "drivers/iio",
    "drivers/input",
    "drivers/isdn",
    "drivers/media",
    "drivers/net/can",
    "drivers/net/ethernet",
    "drivers/net/wireless",
    "drivers/platform",
    "drivers/staging",
    "drivers/usb",
    "sound",
];

impl Provider {
    pub(super) fn kernel(&self, suite: Suite) -> Result<Kernel> {
        let recipe = format!("{RELEASE} {LEFT_OUT:?}");
        let kind = format!("kernel-{suite}");
        let build = |folder: &Path| self.build_kernel(suite, folder);
        Kernel::open(&self.cache.entry(&kind, &recipe, build)?.join("vmlinuz"))
    }

    fn build_kernel(&self, suite: Suite, folder: &Path) -> Result<()> {
        let what = format!("the {suite} kernel");
        let is_kernel = |name: &str| name.starts_with("linux-") && name.ends_with("-amd64");
        let debs = (self.archive).fetch(&what, suite, &["linux-image-amd64"], is_kernel)?;
        deb::extract(&debs, &what, folder, |path| {
            // usr/lib/modules/RELEASE/kernel/...
            let module: std::path::PathBuf = path.iter().skip(5).collect();
            !LEFT_OUT.iter().any(|left| module.starts_with(left))
        })?;

        let mut releases = fs::read_dir(folder.join("usr/lib/modules"))?;
        let release = releases.next().context("the kernel has no modules")??;
        let release = release.file_name().display().to_string();
        let image = [
            format!("boot/vmlinuz-{release}"),
            format!("usr/lib/modules/{release}/vmlinuz"),
        ];
        let image = image.iter().find(|image| folder.join(image).is_file());
        symlink(
            image.context("the kernel has no image")?,
            folder.join("vmlinuz"),
        )?;

        let mut depmod = self.image_tool("depmod")?;
        let _step = progress::spinner(format!("indexing {what}'s modules"));
        depmod
            .args(["--config", "/dev/null", "--basedir"])
            .arg(folder);
        process::output(depmod.args(["--moduledir", "/usr/lib/modules", &release]))?;
        Ok(())
    }
}
