//! A safe face on the guest's own libibverbs, which is loaded at run time so that building needs
//! neither the library nor its headers. All of this crate's `unsafe` is here.
//!
//! Each object keeps alive those that it was made from, so they are destroyed in a legal order.
#![allow(unsafe_code)]

mod abi;
mod device;
mod library;
mod memory;
mod queue_pair;
mod queues;
mod types;

pub use abi::{AddressVector, Completion, GlobalRoute, QpAttributes, QpCapacity, Segment};
pub use device::{Device, Domain};
pub use memory::{Memory, PAGE, Region};
pub use queue_pair::{AddressHandle, QueuePair, SendRequest, Target};
pub use queues::{CompletionQueue, ReceiveRequest, SharedQueue};
pub use types::*;
