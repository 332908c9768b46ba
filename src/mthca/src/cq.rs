//! Completion queue entries, overrun and notification.

use std::fmt;

use softhca_firmware::mthca::{Arm, CompletionQueue, Event, EventQueues, Translator};
use softhca_roce::{Arrival, Status, WorkId};
use softhca_wire::{Lid, Operation, Qpn, Tagged24, big_endian_bits, layout};
use strum::VariantArray;
use zerocopy::FromZeros;
use zerocopy::big_endian::U32;

use crate::eq::publish;
use crate::wqe::SendOpcode;

const RECEIVE_ERROR: u8 = 0xfe;
const SEND_ERROR: u8 = 0xff;
const IS_SEND: u8 = 0x80;
const SEQUENCE_MODULUS: u32 = 4;

big_endian_bits! { u32 as U32;
    pub struct Source {
        #[bits(4)]
        service_level: u8,
        #[bits(4)]
        __: u8,
        global: bool,
        /// The low bits of the LID that the message was sent to.
        #[bits(7)]
        path_bits: u8,
        lid: u16,
    }
}

layout! {
    pub struct Cqe {
        qpn: Tagged24,
        _0x04: U32,
        source_qpn: Tagged24,
        source: Source,
        /// The immediate, or else the partition index in the high half. In an error, the syndrome in the top byte.
        detail: U32,
        length: U32,
        /// The WQE's address in its queue's buffer.
        wqe: U32,
        opcode: u8,
        is_send: u8,
        _0x1e: u8,
        /// Zero gives the entry to software.
        owner: u8,
    }
}

fn syndrome(status: Status) -> u8 {
    match status {
        Status::LocalLength => 0x01,
        Status::LocalOperation => 0x02,
        Status::LocalProtection => 0x04,
        Status::Flushed => 0x05,
        Status::BadResponse => 0x10,
        Status::LocalAccess => 0x11,
        Status::RemoteInvalidRequest => 0x12,
        Status::RemoteAccess => 0x13,
        Status::RemoteOperation => 0x14,
        Status::RetriesExceeded => 0x15,
        Status::RnrRetriesExceeded => 0x16,
    }
}

impl Cqe {
    fn new(qpn: Qpn, wqe: WorkId, opcode: u8) -> Self {
        Self {
            qpn: qpn.into(),
            wqe: wqe.0.into(),
            opcode,
            ..Self::new_zeroed()
        }
    }

    pub fn failed(qpn: Qpn, wqe: WorkId, is_send: bool, status: Status) -> Self {
        let opcode = if is_send { SEND_ERROR } else { RECEIVE_ERROR };
        Self {
            detail: U32::from_bytes([syndrome(status), 0, 0, 0]),
            ..Self::new(qpn, wqe, opcode)
        }
    }

    pub fn sent(qpn: Qpn, wqe: WorkId, opcode: SendOpcode, length: u32) -> Self {
        Self {
            length: length.into(),
            is_send: IS_SEND,
            ..Self::new(qpn, wqe, opcode.into())
        }
    }

    /// `path_mask` selects the bits of a LID that tell the port's LIDs apart.
    pub fn received(
        qpn: Qpn,
        wqe: WorkId,
        arrival: &Arrival,
        has_grh: bool,
        path_mask: u8,
    ) -> Self {
        let envelope = &arrival.envelope;
        let source = Source::new()
            .with_service_level(envelope.service_level.get())
            .with_global(has_grh)
            .with_path_bits(if envelope.dlid.is_unicast() {
                envelope.dlid.0 as u8 & path_mask
            } else {
                0
            })
            .with_lid(envelope.slid.0);
        Self {
            source_qpn: arrival.source.into(),
            source,
            detail: arrival
                .immediate
                .unwrap_or(u32::from(arrival.pkey_index) << 16)
                .into(),
            length: arrival.length.into(),
            ..Self::new(qpn, wqe, arrival.operation.into())
        }
    }
}

impl fmt::Display for Cqe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "qpn:{} wqe:{:#x} ", self.qpn.qpn(), self.wqe.get())?;
        let status = Status::VARIANTS
            .iter()
            .find(|status| syndrome(**status) == self.detail.to_bytes()[0]);
        match (
            self.opcode,
            status,
            SendOpcode::try_from(self.opcode),
            Operation::try_from(self.opcode),
        ) {
            (SEND_ERROR, Some(status), ..) => write!(f, "send failed: {status}"),
            (RECEIVE_ERROR, Some(status), ..) => write!(f, "receive failed: {status}"),
            (_, _, Ok(opcode), _) if self.is_send == IS_SEND => {
                write!(f, "sent {opcode:?} bytes:{}", self.length)
            }
            (.., Ok(operation)) => {
                write!(
                    f,
                    "received {operation:?} bytes:{} slid:{} sqpn:{}",
                    self.length,
                    Lid(self.source.lid()),
                    self.source_qpn.qpn()
                )?;
                if operation.has_immediate() {
                    write!(f, " imm:{:#010x}", self.detail.get())
                } else {
                    Ok(())
                }
            }
            _ => write!(f, "unknown opcode {:#04x}", self.opcode),
        }
    }
}

/// Why an entry was not added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    Overrun,
    /// The buffer cannot be written, or the queue has failed before.
    Broken,
}

pub fn notify(cq: &mut CompletionQueue, eqs: &mut EventQueues) {
    (cq.arm, cq.notified) = (Arm::None, cq.producer);
    cq.events = cq.events.wrapping_add(1);
    eqs.post_to(cq.eqn, Event::Completion(cq.cqn));
}

/// Adds an entry. One slot always stays empty, since software that resizes a full ring loops forever.
pub fn push(
    cq: &mut CompletionQueue,
    eqs: &mut EventQueues,
    translator: Translator<'_>,
    cqe: &Cqe,
    solicited: bool,
) -> Result<(), Failure> {
    if cq.failed {
        return Err(Failure::Broken);
    }
    let capacity = cq.ring.entries() - 1;
    if cq.producer.wrapping_sub(cq.consumer) >= capacity {
        cq.consumer = cq
            .producer
            .wrapping_sub(cq.occupancy(translator.memory, translator.icm));
    }
    let overrun = cq.producer.wrapping_sub(cq.consumer) >= capacity;
    if overrun || publish(translator, &cq.ring, cq.producer, cqe).is_err() {
        cq.failed = true;
        eqs.post(Event::CqError {
            cqn: cq.cqn,
            overrun,
        });
        return Err(if overrun {
            Failure::Overrun
        } else {
            Failure::Broken
        });
    }
    cq.producer = cq.producer.wrapping_add(1);
    // Forgetting an old index keeps it from looking new when the counter wraps.
    cq.solicited = if solicited {
        Some(cq.producer)
    } else {
        cq.solicited
            .filter(|at| cq.producer.wrapping_sub(*at) <= capacity)
    };
    if cq.arm == Arm::Any || (solicited && cq.arm == Arm::Solicited) {
        notify(cq, eqs);
    }
    Ok(())
}

/// Arms a queue whose software has consumed the entries before `consumer`.
///
/// The driver never checks for entries that it missed, so those raise the event at once, unless
/// `sequence` shows that an earlier event is still on its way. Entries that an event has announced
/// are not missed: programs rearm before they poll, and take each event for a new completion.
pub fn arm(
    cq: &mut CompletionQueue,
    eqs: &mut EventQueues,
    arm: Arm,
    sequence: u32,
    consumer: u32,
) {
    cq.arm = cq.arm.max(arm);
    let unannounced = cq
        .producer
        .wrapping_sub(consumer)
        .min(cq.producer.wrapping_sub(cq.notified));
    let missed = match arm {
        Arm::Any => unannounced > 0,
        _ => cq
            .solicited
            .is_some_and(|at| cq.producer.wrapping_sub(at) < unannounced),
    };
    if missed && sequence == cq.events.wrapping_add(1) % SEQUENCE_MODULUS {
        notify(cq, eqs);
    }
}
