//! What the user asks of a lab.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use strum::{Display, EnumString, VariantNames};

use crate::{Accelerator, Script};

/// The most nodes in one lab.
const MAX_NODES: usize = 64;

/// The RDMA device of a node.
#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, Eq, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum NodeKind {
    /// An emulated InfiniHost III Ex.
    Mthca,
    /// An emulated QLE7340.
    Qib,
    /// Linux's own Soft-RoCE, on the lab's Ethernet.
    Rxe,
}

impl NodeKind {
    /// The kernel module that drives the device.
    pub(crate) fn driver(self) -> &'static str {
        match self {
            Self::Mthca => "ib_mthca",
            Self::Qib => "ib_qib",
            Self::Rxe => "rdma_rxe",
        }
    }

    /// Whether a `softhca serve` process stands behind the device.
    pub(crate) fn is_card(self) -> bool {
        self != Self::Rxe
    }
}

/// Which kernel the guests boot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum KernelChoice {
    /// That of Debian's stable release.
    #[default]
    Stable,
    /// That of the stable release's backports.
    Backports,
    /// The user's own: a bzImage, or a built tree.
    Path(PathBuf),
}

impl KernelChoice {
    /// The folder in which the user built the kernel, if they named one.
    pub(crate) fn tree(&self) -> Option<&Path> {
        match self {
            Self::Path(path) if path.is_dir() => Some(path),
            _ => None,
        }
    }
}

impl FromStr for KernelChoice {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "stable" => Self::Stable,
            "backports" => Self::Backports,
            _ => Self::Path(text.into()),
        })
    }
}

/// How far a node gets before its script or shell starts.
#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, Eq, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Wait {
    /// The guest is up, and its RDMA driver is not loaded.
    Boot,
    /// The driver is loaded, whatever came of its probe.
    Driver,
    /// The port's link is up.
    Init,
    /// The port is ACTIVE.
    Active,
}

/// What joins the nodes' Ethernet devices.
#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, Eq, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Ethernet {
    /// A switch inside the lab's process, which needs no privileges.
    Hub,
    /// Tap devices on a bridge in a private network namespace, with jumbo frames.
    Tap,
}

/// The IP version of the RoCEv2 packets that Soft-RoCE nodes exchange.
#[derive(Clone, Copy, Debug, EnumString, PartialEq, Eq, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Wire {
    Ipv4,
    Ipv6,
}

/// Where QEMU, the kernel and the guest come from. The default fetches all three from Debian.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// The cache folder, in place of the default.
    pub cache: Option<PathBuf>,
    /// A Debian mirror, in place of the host's.
    pub mirror: Option<String>,
    /// A QEMU, in place of the one on `PATH` or Debian's.
    pub qemu: Option<PathBuf>,
    /// The guests' kernel.
    pub kernel: KernelChoice,
    /// Module files that replace or join the kernel's own.
    pub modules: Vec<PathBuf>,
    /// A raw ext4 image, in place of the Debian guest.
    pub rootfs: Option<PathBuf>,
    /// Debian packages to add to the guest.
    pub packages: Vec<String>,
    /// How QEMU runs the guests' code; `None` takes KVM where it works.
    pub accelerator: Option<Accelerator>,
}

/// One run of the lab.
#[derive(Clone, Debug)]
pub struct Lab {
    /// Where its parts come from.
    pub sources: Sources,
    /// The `softhca` executable, which serves the cards.
    pub softhca: PathBuf,
    /// Each node's device.
    pub nodes: Vec<NodeKind>,
    /// The socket of each node's card, if the user serves them and not the lab.
    pub attached: Vec<PathBuf>,
    /// What every node runs; `None` gives the user shells.
    pub script: Option<Script>,
    /// When that starts.
    pub wait: Wait,
    /// The longest that the nodes may run, from the moment they are switched on.
    pub timeout: Option<Duration>,
    /// A host folder that every node sees as `/share`.
    pub share: Option<PathBuf>,
    /// What joins the nodes' Ethernet devices; `None` takes the hub unless taps are needed.
    pub ethernet: Option<Ethernet>,
    /// What rxe nodes speak, with each other and with cards.
    pub wire: Wire,
    /// Whether the cards sit behind an IOMMU.
    pub iommu: bool,
    /// Whether guests can have their cards unplugged.
    pub hotplug: bool,
    /// The node that waits for a debugger before its first instruction.
    pub debugged: Option<usize>,
    /// Each node's processors.
    pub cpus: u8,
    /// Each node's RAM.
    pub memory_mib: u32,
    /// More words for the kernel's command line.
    pub kernel_words: Vec<String>,
    /// More arguments for each `softhca serve`.
    pub serve_arguments: Vec<OsString>,
    /// More arguments for each QEMU.
    pub qemu_arguments: Vec<OsString>,
}

impl Lab {
    /// A lab with shells on modest `nodes`, whose cards the running executable serves.
    pub fn new(sources: Sources, nodes: Vec<NodeKind>) -> Result<Self> {
        Ok(Self {
            sources,
            softhca: std::env::current_exe()?,
            nodes,
            attached: Vec::new(),
            script: None,
            wait: Wait::Active,
            timeout: None,
            share: None,
            ethernet: None,
            wire: Wire::Ipv4,
            iommu: false,
            hotplug: false,
            debugged: None,
            cpus: 1,
            memory_mib: 1024,
            kernel_words: Vec::new(),
            serve_arguments: Vec::new(),
            qemu_arguments: Vec::new(),
        })
    }

    /// How many nodes have an emulated card.
    pub(crate) fn cards(&self) -> usize {
        self.nodes.iter().filter(|kind| kind.is_card()).count()
    }

    /// Whether emulated cards meet Soft-RoCE.
    pub(crate) fn is_mixed(&self) -> bool {
        self.nodes.contains(&NodeKind::Rxe) && self.cards() > 0
    }

    /// Refuses what cannot work, before anything is fetched or started.
    pub(crate) fn check(&self) -> Result<()> {
        let (count, cards) = (self.nodes.len(), self.cards());
        ensure!(
            (1..=MAX_NODES).contains(&count),
            "a lab has 1 to {MAX_NODES} nodes, and --nodes names {count}"
        );
        ensure!(
            !self.is_mixed() || (self.attached.is_empty() && self.ethernet != Some(Ethernet::Hub)),
            "rxe nodes reach cards on a tap bridge of the lab's own; leave out --attach and --ethernet"
        );
        ensure!(
            self.wire == Wire::Ipv4 || cards < count,
            "--wire is for labs with rxe nodes; add one, or leave it out"
        );
        ensure!(
            self.debugged.is_none_or(|node| node < count),
            "--gdb takes a node's number, from 0 to {}",
            count - 1
        );
        ensure!(
            self.attached.is_empty() || self.attached.len() == cards,
            "give --attach once for each of the {cards} cards in --nodes, or not at all"
        );
        for socket in &self.attached {
            ensure!(
                socket.metadata().is_ok_and(|m| m.file_type().is_socket()),
                "--attach takes the socket of a running `softhca serve`, and {socket:?} is not one"
            );
        }
        if let Some(share) = &self.share {
            ensure!(
                share.is_dir(),
                "--share takes a folder, and {share:?} is not one"
            );
        }
        Ok(())
    }
}
