//! `softhca cache`: shows or empties the lab's cache.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use softhca_lab::CacheFolder;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// List each part with its size
    List,
    /// Remove every part, and nothing else that the folder holds
    Clear,
}

/// The argument that names the cache.
#[derive(clap::Args)]
pub struct CacheArgs {
    /// The folder for downloads and images [default: $SOFTHCA_CACHE, or ~/.cache/softhca]
    #[arg(long, value_name = "DIR")]
    pub cache: Option<PathBuf>,
}

impl CacheArgs {
    pub fn folder(&self) -> Result<CacheFolder> {
        CacheFolder::locate(self.cache.as_deref())
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  softhca cache          see what is there
  softhca cache clear    free the space; the next lab fetches Debian's current packages")]
pub struct Args {
    /// What to do
    #[arg(default_value = "list", ignore_case = true)]
    action: Action,
    #[command(flatten)]
    place: CacheArgs,
}

pub fn run(args: Args) -> Result<()> {
    let folder = args.place.folder()?;
    let (parts, verb) = match args.action {
        Action::List => (folder.parts()?, "in"),
        Action::Clear => (folder.clear()?, "removed from"),
    };
    let mut out = std::io::stdout();
    let mut row =
        |bytes: u64, text: &str| writeln!(out, "{:6} MiB  {text}", bytes.div_ceil(1 << 20));
    for part in &parts {
        row(part.bytes, &part.name)?;
    }
    let total = parts.iter().map(|part| part.bytes).sum();
    Ok(row(total, &format!("{verb} {:?}", folder.path()))?)
}
