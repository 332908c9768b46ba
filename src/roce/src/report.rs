//! A queue pair's progress and requests, for people.

use std::fmt;
use std::time::Instant;

use softhca_wire::Psn;

use crate::{Location, Segment, SendRequest, State, Verb};

/// What a send queue with work is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Answer,
    ReceiverNotReady,
    Fence,
    ReadDepth,
    Window,
    Credits,
    Congestion,
    Link,
}

impl Hold {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Answer => "the peer's answer",
            Self::ReceiverNotReady => "the end of an RNR pause: the peer has no receive posted",
            Self::Fence => "earlier reads and atomics, behind a fence",
            Self::ReadDepth => "a free slot for reads and atomics",
            Self::Window => "the peer's answer, with the window full",
            Self::Credits => "the peer's answer, with no receive credits left",
            Self::Congestion => "its next turn, slowed by congestion notices",
            Self::Link => "room on the link",
        }
    }
}

/// Where a requester stands.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub next_psn: Psn,
    pub unacknowledged_psn: Psn,
    /// Requests that are fetched and not complete.
    pub in_progress: usize,
    /// The packets that may be unacknowledged.
    pub window: u64,
    pub credits: Option<u32>,
    /// When the wait for an answer, or the RNR pause, ends.
    pub timer: Option<Instant>,
    pub retries_used: u8,
    pub rnr_retries_used: u8,
    pub hold: Option<Hold>,
}

impl State {
    /// The name that verbs gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Init => "INIT",
            Self::ReadyToReceive => "RTR",
            Self::ReadyToSend => "RTS",
            Self::Draining { .. } => "SQD-draining",
            Self::Drained => "SQD",
            Self::SendError => "SQE",
            Self::Error => "ERR",
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:#x}", self.key, self.address)
    }
}

/// A gather or scatter list, as `[key:address+length ...]`.
pub struct SegmentList<'a>(pub &'a [Segment]);

impl fmt::Display for SegmentList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments: Vec<_> = self
            .0
            .iter()
            .map(|segment| format!("{}+{}", segment.start, segment.length))
            .collect();
        write!(f, "[{}]", segments.join(" "))
    }
}

impl fmt::Display for SendRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.verb {
            Verb::Send { .. } => write!(f, "SEND"),
            Verb::Datagram { to, .. } => write!(
                f,
                "SEND dlid:{} qpn:{} qkey:{}",
                to.envelope.dlid, to.qpn, to.qkey
            ),
            Verb::Write { to, .. } => write!(f, "WRITE to:{to}"),
            Verb::Read { from } => write!(f, "READ from:{from}"),
            Verb::CompareSwap { at, compare, swap } => write!(
                f,
                "COMPARE_SWAP at:{at} compare:{compare:#x} swap:{swap:#x}"
            ),
            Verb::FetchAdd { at, add } => write!(f, "FETCH_ADD at:{at} add:{add:#x}"),
            Verb::Nothing => write!(f, "NOP"),
            Verb::Invalid(status) => write!(f, "malformed ({status})"),
        }?;
        if let Some(immediate) = self.verb.immediate() {
            write!(f, " imm:{immediate:#010x}")?;
        }
        write!(f, " {}", SegmentList(&self.segments))?;
        let flags = [
            (self.signalled, " signalled"),
            (self.solicited, " solicited"),
            (self.fenced, " fenced"),
        ];
        flags
            .iter()
            .filter(|(set, _)| *set)
            .try_for_each(|(_, name)| f.write_str(name))
    }
}
