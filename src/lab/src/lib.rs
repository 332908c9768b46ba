//! A whole RDMA bench in one call: QEMU, a kernel and a Debian guest, booted as several nodes.
//!
//! [`Bench::provide`] fills a cache from Debian's packages, and [`run`] boots the nodes that a
//! [`Lab`] describes. The modules depend on each other in one direction:
//!
//! | Module | Job |
//! |---|---|
//! | `run` | supervises a lab: cards, nodes, their Ethernet, output and the user's terminal |
//! | `provide` | turns Debian's packages into QEMU, a kernel and a guest image |
//! | `boot` | the initramfs and QEMU command line of one guest |
//! | `attach`, `config`, `script`, `process`, `workspace` | what those share |
//!
//! The scripts in `guest/` are the other half of `run`: they are each guest's init and commands.

pub mod attach;
mod boot;
mod config;
mod process;
mod provide;
mod run;
mod script;
mod workspace;

pub use boot::{Accelerator, Bench, Kernel};
pub use config::{Ethernet, KernelChoice, Lab, NodeKind, Sources, Wait, Wire};
pub use process::Child;
pub use provide::{CacheFolder, CachePart, Finding, examine_host};
pub use run::{Outcome, run};
pub use script::Script;
