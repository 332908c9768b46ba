//! A PCI Express function behind a vfio-user socket: configuration space, DMA and interrupts.

mod config;
mod endpoint;
mod interrupts;
mod mapping;
mod memory;
mod server;

pub use config::{Bar, Identity, Msix};
pub use endpoint::Endpoint;
pub use interrupts::Interrupts;
pub use memory::{DmaError, GuestMemory};
pub use server::{Device, Server, Setup};
pub use vm_memory::GuestAddress;
