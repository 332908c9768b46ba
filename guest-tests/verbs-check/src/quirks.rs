//! Where Linux's software transports depart from the InfiniBand specification.
//!
//! Soft-RoCE and qib run the transport in the guest's kernel, so no card can mend these. Every
//! other device, mthca among them, is held to the specification.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Driver {
    Qib,
    SoftRoce,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub enum Quirk {
    /// A request with a bad local key is refused when posted (`rvt_post_one_wr`).
    ChecksKeysWhenPosting,
    /// A datagram's immediate data counts as payload, so four bytes too many are written and
    /// reported (`qib_ud_rcv`).
    CountsDatagramImmediate,
    /// If UC's last send did not fill its receive, resetting the queue pair releases the region
    /// a second time, which corrupts the kernel's count of its users (`qib_uc_rcv`).
    UnfilledUcReceiveReleasedTwice,
    /// UC's last receive is flushed although it has completed (`qib_uc_rcv`).
    LastUcReceiveFlushedAgain,
    /// A responder that refuses a request fails first, and then may not send its NAK
    /// (`qib_rc_rcv`, `qib_send_rc_ack`).
    NoFatalNaks,
    /// An operation that the transport lacks never becomes a request with a status of its own
    /// (`rvt_qp_valid_operation`, `rxe_requester`).
    ChecksOpcodeInSoftware,
    /// A fatal NAK is ignored while an earlier request's DMA has yet to be reaped (`do_rc_ack`).
    MissesEarlyNaks,
    /// A misaligned atomic is refused when posted (the provider's `validate_send_wr`).
    ChecksAlignmentWhenPosting,
    /// A local error in sending flushes the whole queue, with the request at fault and those
    /// before it (`rxe_requester`).
    LocalErrorFlushesAll,
    /// A read is answered in one burst, so a long one loses packets and crawls from timeout to
    /// timeout (`read_reply`).
    UnpacedReads,
    /// A local error on UC or UD stops both queues, not only the send queue (`rxe_requester`).
    NoSendQueueErrorState,
    /// A responder that refuses a request raises no event (`rvt_rc_error`, `do_class_ac_error`).
    NoResponderErrorEvents,
    /// A receive that is too small ends as a QP operation error (`qib_rc_rcv`, `send_data_in`).
    VagueReceiveErrors,
    /// So does a receive with a bad key (`send_data_in`).
    VagueReceiveKeyErrors,
    /// A receive that is too small draws the NAK of an operational error (`send_data_in`).
    ShortReceiveIsOperational,
    /// A receive posted in the error state stays queued, since posting never enters the kernel.
    LateReceivesStay,
    /// rdmavt never raises the event of a drained send queue.
    NoDrainedEvent,
    /// Requests held while drained wait for another post (`rvt_modify_qp`, `rxe_qp_from_attr`).
    ResumesAtNextPost,
    /// Soft-RoCE never raises the event of established communication.
    NoEstablishedEvent,
    /// A flushed receive does not count as solicited (`flush_recv_wqe`).
    FlushIsUnsolicited,
}

impl Driver {
    pub fn of_device(name: &str) -> Self {
        let read = |file| std::fs::read_to_string(format!("/sys/class/infiniband/{name}/{file}"));
        if read("hca_type").is_ok_and(|kind| kind.starts_with("InfiniPath")) {
            Self::Qib
        } else if read("parent").is_ok() {
            Self::SoftRoce
        } else {
            Self::Other
        }
    }

    pub fn has(self, quirk: Quirk) -> bool {
        use Quirk::*;
        match quirk {
            ChecksOpcodeInSoftware
            | NoResponderErrorEvents
            | VagueReceiveErrors
            | LateReceivesStay
            | ResumesAtNextPost => self != Self::Other,
            ChecksKeysWhenPosting
            | UnfilledUcReceiveReleasedTwice
            | LastUcReceiveFlushedAgain
            | NoFatalNaks
            | MissesEarlyNaks
            | CountsDatagramImmediate
            | NoDrainedEvent => self == Self::Qib,
            ChecksAlignmentWhenPosting
            | LocalErrorFlushesAll
            | UnpacedReads
            | NoSendQueueErrorState
            | ShortReceiveIsOperational
            | VagueReceiveKeyErrors
            | NoEstablishedEvent
            | FlushIsUnsolicited => self == Self::SoftRoce,
        }
    }
}
