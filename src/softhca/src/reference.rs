//! `softhca completions` and `softhca manual`, both made from the command line's own definition.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(softhca completions bash)
  softhca completions fish >~/.config/fish/completions/softhca.fish")]
pub struct Completions {
    /// The shell that will read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn print(self, mut command: Command) -> Result<()> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "softhca", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  softhca manual ~/.local/share/man/man1 && man softhca-serve")]
pub struct Manual {
    /// The folder for softhca.1 and each command's page; it is created if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Manual {
    pub fn write(self, command: Command) -> Result<()> {
        fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(command, &self.folder))
            .with_context(|| format!("cannot write in {:?}; name another folder", self.folder))
    }
}
