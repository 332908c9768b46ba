//! The InfiniBand transport: queue pairs for RC, UC and UD.
//!
//! The engine does no I/O, reads no clock and knows no card's queue formats. A card lends each call a
//! [`Context`], hands packets to [`QueuePair::receive`], and gives [`QueuePair::run`] the turns that
//! the [`Scheduler`] deals out.

mod attributes;
mod congestion;
mod context;
mod conversation;
mod counters;
mod queue_pair;
mod report;
mod requester;
mod responder;
mod scheduler;
mod segments;
mod spare;
mod timers;
mod work;

pub use attributes::{Access, Address, Attributes, GlobalAddress, Migration, Path, State};
pub use context::{Context, Fault, Memory, Port, Queues};
pub use counters::Counters;
pub use queue_pair::QueuePair;
pub use report::{Hold, Progress, SegmentList};
pub use scheduler::{Scheduler, Ticket, Turn, Wait};
pub use spare::release_spare;
pub use work::*;
