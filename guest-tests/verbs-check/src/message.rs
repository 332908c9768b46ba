//! What a case wants sent, before it has a place in memory.

use std::fmt;

use fastrand::Rng;

use crate::session::Side;
use crate::verbs::{Completed, Operation, SendFlags, Transport};

/// The room that every datagram's receive keeps for a global route header.
pub const GRH_BYTES: usize = 40;

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::WriteImmediate => "write-imm",
            Self::Send => "send",
            Self::SendImmediate => "send-imm",
            Self::SendInvalidate => "send-invalidate",
            Self::Read => "read",
            Self::CompareSwap => "compare-swap",
            Self::FetchAdd => "fetch-add",
        }
    }

    pub fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SendImmediate)
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    /// Whether data comes back to the requester.
    pub fn fetches(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    pub fn has_immediate(self) -> bool {
        matches!(self, Self::SendImmediate | Self::WriteImmediate)
    }

    pub fn takes_receive(self) -> bool {
        self.is_send() || self.has_immediate()
    }

    /// What the requester's completion calls it.
    pub fn completed(self) -> Completed {
        match self {
            Self::Write | Self::WriteImmediate => Completed::Write,
            Self::Send | Self::SendImmediate | Self::SendInvalidate => Completed::Send,
            Self::Read => Completed::Read,
            Self::CompareSwap => Completed::CompareSwap,
            Self::FetchAdd => Completed::FetchAdd,
        }
    }
}

impl Transport {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rc => "rc",
            Self::Uc => "uc",
            Self::Ud => "ud",
        }
    }

    /// Its operations that move any number of bytes, which leaves out atomics.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Rc => &[Send, SendImmediate, Write, WriteImmediate, Read],
            Self::Uc => &[Send, SendImmediate, Write, WriteImmediate],
            Self::Ud => &[Send, SendImmediate],
        }
    }

    /// The bytes that a receive takes before the payload.
    pub fn receive_header(self) -> usize {
        if self == Self::Ud { GRH_BYTES } else { 0 }
    }
}

/// What becomes of a message.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Delivered,
    /// It changes no memory, though a receive awaits it.
    Refused,
    /// It changes no memory, and no receive is posted for it.
    Dropped,
}

#[derive(Clone)]
pub struct Message {
    pub operation: Operation,
    pub from: Side,
    pub lane: usize,
    pub flags: SendFlags,
    /// The lengths of the sender's gather or scatter entries.
    pub local: Vec<usize>,
    /// The lengths of the receive's entries, if not one that fits.
    pub receive: Option<Vec<usize>>,
    /// Uses the local buffers of this earlier message of the batch.
    pub local_of: Option<usize>,
    /// Uses the remote buffer of this earlier message of the batch.
    pub remote_of: Option<usize>,
    pub fate: Fate,
}

impl Message {
    /// A signalled request with one entry, or with none if it is empty. Atomics take eight bytes,
    /// whatever `length` says.
    pub fn new(operation: Operation, length: usize) -> Self {
        let length = if operation.is_atomic() {
            size_of::<u64>()
        } else {
            length
        };
        Self {
            operation,
            from: Side::Requester,
            lane: 0,
            flags: SendFlags::SIGNALLED,
            local: if length == 0 { vec![] } else { vec![length] },
            receive: None,
            local_of: None,
            remote_of: None,
            fate: Fate::Delivered,
        }
    }

    pub fn with(mut self, flags: SendFlags) -> Self {
        self.flags |= flags;
        self
    }

    pub fn fated(self, fate: Fate) -> Self {
        Self { fate, ..self }
    }

    pub fn length(&self) -> usize {
        self.local.iter().sum()
    }

    pub fn has_receive(&self) -> bool {
        self.operation.takes_receive() && self.fate != Fate::Dropped
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            operation,
            local,
            from,
            lane,
            flags,
            ..
        } = self;
        write!(
            f,
            "{} of {local:?} bytes from the {from:?}",
            operation.name()
        )?;
        if let Some(receive) = &self.receive {
            write!(f, " into {receive:?}")?;
        }
        write!(f, " on lane {lane}, {flags:?}")
    }
}

/// Cuts `length` into `count` random pieces, of which some are empty if `empties` allows it.
pub fn split(rng: &mut Rng, length: usize, count: usize, empties: bool) -> Vec<usize> {
    let mut cuts: Vec<usize> = (1..count).map(|_| rng.usize(..=length)).collect();
    if empties && let Some(&other) = cuts.last() {
        cuts[0] = [0, other, length][rng.usize(..3)];
    }
    cuts.extend([0, length]);
    cuts.sort_unstable();
    let pieces = cuts.windows(2).map(|pair| pair[1] - pair[0]);
    pieces.filter(|&piece| empties || piece > 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_add_up_and_are_empty_only_on_request() {
        let mut rng = Rng::with_seed(1);
        for length in 0..200 {
            let count = rng.usize(3..17);
            let [full, sparse] =
                [false, true].map(|empties| split(&mut rng, length, count, empties));
            assert_eq!(full.iter().sum::<usize>(), length);
            assert_eq!(sparse.iter().sum::<usize>(), length);
            assert!(full.len() <= count && !full.contains(&0));
            assert!(sparse.len() == count && sparse.contains(&0));
        }
    }
}
