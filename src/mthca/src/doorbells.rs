//! BAR 2: a page of 64-bit doorbells for each user access region.

use bitfield_struct::bitfield;
use softhca_card::{Category, Io, Note, Pace};
use softhca_firmware::mthca::limits::{COMMAND_DOORBELL, MAX_ANNOUNCED};
use softhca_firmware::mthca::{Arm, Batch, CompletionQueue, Cqn, Event, Shape, Uar};
use softhca_pci::GuestMemory;
use softhca_roce::State;
use softhca_wire::Qpn;

use crate::command::CommandRegister;
use crate::streak::{Evidence, STREAM_PATIENCE};
use crate::{Mthca, cq};

const SEND: u64 = 0x10;
const ARM: u64 = 0x20;
const LOW_WORD: u64 = 4;
/// The page that the firmware keeps for commands.
const FIRMWARE_UAR: Uar = Uar(0);
/// More doorbells half rung at once than a guest has processors to ring them.
const MAX_HALF_DOORBELLS: usize = 256;

#[bitfield(u64, order = Msb)]
struct SendDoorbell {
    count: u8,
    /// The first WQE's counter.
    counter: u16,
    #[bits(2)]
    __: u8,
    fenced: bool,
    #[bits(5)]
    opcode: u8,
    #[bits(24)]
    qpn: u32,
    #[bits(2)]
    __: u8,
    #[bits(6)]
    size: u8,
}

#[bitfield(u64, order = Msb)]
struct ArmDoorbell {
    #[bits(2)]
    __: u8,
    /// One more than the events that software has taken.
    #[bits(2)]
    sequence: u32,
    #[bits(4)]
    request: u8,
    #[bits(24)]
    cqn: u32,
    consumer: u32,
}

impl ArmDoorbell {
    const SOLICITED: u8 = 1;
    const ANY: u8 = 2;
}

/// A doorbell's high word, which comes first. A 32-bit guest sends the low word in another access.
pub struct HalfDoorbell {
    offset: u64,
    high: u32,
}

fn describe_send([uar, value, ..]: [u64; 4]) -> String {
    let bell = SendDoorbell::from(value);
    let (qpn, fence) = (
        Qpn::new(bell.qpn()),
        if bell.fenced() { " fenced" } else { "" },
    );
    format!(
        "send qpn:{qpn} counter:{} count:{} opcode:{:#04x} size:{}{fence} uar:{uar}",
        bell.counter(),
        bell.count(),
        bell.opcode(),
        bell.size()
    )
}

fn describe_arm([uar, value, ..]: [u64; 4]) -> String {
    let bell = ArmDoorbell::from(value);
    format!(
        "arm cqn:{} request:{} sequence:{} consumer:{} uar:{uar}",
        Cqn(bell.cqn()),
        bell.request(),
        bell.sequence(),
        bell.consumer()
    )
}

impl Mthca {
    pub(crate) fn doorbell_name(&self, offset: u64) -> Option<String> {
        match self.firmware.icm.split_doorbell(offset) {
            (FIRMWARE_UAR, place) => Some(format!(
                "COMMAND.{}",
                CommandRegister::word_name(place - COMMAND_DOORBELL)
            )),
            (uar, place) if place & !LOW_WORD == SEND => Some(format!("UAR[{}].SEND", uar.0)),
            (uar, place) if place & !LOW_WORD == ARM => Some(format!("UAR[{}].ARM_CQ", uar.0)),
            _ => None,
        }
    }

    pub(crate) fn write_doorbell(&mut self, io: &mut Io<'_>, offset: u64, word: u32) {
        let (uar, place) = self.firmware.icm.split_doorbell(offset);
        if uar == FIRMWARE_UAR {
            return self.write_command_doorbell(io, place - COMMAND_DOORBELL, word);
        }
        let halves = &mut self.half_doorbells;
        let pending = halves
            .iter()
            .position(|half| half.offset == offset & !LOW_WORD)
            .map(|index| halves.swap_remove(index));
        let value = pending.map(|half| u64::from(half.high) << 32 | u64::from(word));
        let note = |value, describe| Note {
            values: [uar.0.into(), value, 0, 0],
            describe,
        };
        let misplaced = |rule| {
            io.journal
                .violation(format_args!("offset {place:#x} of UAR {}", uar.0), rule)
        };
        match (place & !LOW_WORD, place & LOW_WORD, value) {
            (SEND | ARM, 0, _) => {
                halves.truncate(MAX_HALF_DOORBELLS - 1);
                halves.push(HalfDoorbell { offset, high: word });
            }
            (SEND, _, Some(value)) => {
                let qpn = Qpn::new(SendDoorbell::from(value).qpn());
                io.journal
                    .note(Category::Doorbells, Some(qpn), note(value, describe_send));
                self.ring_send(io.memory, uar, value.into())
                    .unwrap_or_else(|rule| io.journal.violation(format_args!("QP {qpn}"), rule));
            }
            (ARM, _, Some(value)) => {
                let cqn = Cqn(ArmDoorbell::from(value).cqn());
                io.journal
                    .note(Category::Doorbells, None, note(value, describe_arm));
                self.ring_arm(uar, value.into())
                    .unwrap_or_else(|rule| io.journal.violation(format_args!("CQ {cqn}"), rule));
            }
            (SEND | ARM, _, None) => misplaced("a doorbell's high word must be written first"),
            _ => misplaced("no doorbell is there to ring"),
        }
    }

    /// The doorbell is trusted over the first WQE's predecessor, whose link a rejected request leaves stale.
    fn ring_send(
        &mut self,
        memory: &GuestMemory,
        uar: Uar,
        doorbell: SendDoorbell,
    ) -> Result<(), &'static str> {
        self.counters.send_doorbells += 1;
        let (hca, qpn) = (&mut self.firmware.hca, Qpn::new(doorbell.qpn()));
        let qp = hca
            .qps
            .table
            .get_mut(qpn)
            .ok_or("a send doorbell must name a queue pair that is out of RESET")?;
        if qp.uar != uar {
            return Err("a send doorbell must be rung in the queue pair's own UAR");
        }
        hca.scheduler.wake(qpn, &mut qp.ticket);
        let polled = |cq: &CompletionQueue| cq.occupancy(memory, &self.firmware.icm) == 0;
        let stream = self.streak.ring(&Evidence {
            unfinished: qp.send.announced as usize + qp.transport.requests().len(),
            collected: qp.send.announced == 0
                && qp.send.last_signalled
                && hca.cqs.get(qp.send_cq).is_some_and(polled),
            arrivals: self.transport_counters.messages_received,
        });
        let count = if doorbell.count() == 0 {
            256
        } else {
            doorbell.count().into()
        };
        if stream {
            self.pace = Pace::Stream(STREAM_PATIENCE);
        }
        let overrun = qp.send.announced + u32::from(count) > qp.send.ring.entries();
        if overrun || hca.qps.load.announced + usize::from(count) > MAX_ANNOUNCED {
            if qp.transport.state() != State::Error {
                qp.transport.set_state(State::Error);
                hca.eqs.post(Event::Qp(qpn, softhca_roce::Event::Fatal));
            }
            return Err(if overrun {
                "a send queue must not be overrun"
            } else {
                "at most 2^22 send WQEs may wait in all queues together"
            });
        }
        let shape = Shape {
            opcode: doorbell.opcode(),
            size: doorbell.size(),
            fenced: doorbell.fenced(),
        };
        qp.send.announced += u32::from(count);
        hca.qps.load.announced += usize::from(count);
        qp.send.batches.push_back(Batch {
            counter: doorbell.counter(),
            shape,
            count,
        });
        match qp.transport.state() {
            State::Init | State::ReadyToReceive => {
                Err("a send doorbell must wait until the queue pair has reached RTS")
            }
            _ => Ok(()),
        }
    }

    fn ring_arm(&mut self, uar: Uar, doorbell: ArmDoorbell) -> Result<(), &'static str> {
        self.counters.arm_doorbells += 1;
        let hca = &mut self.firmware.hca;
        let cq = hca
            .cqs
            .get_mut(Cqn(doorbell.cqn()))
            .ok_or("an arm doorbell must name a CQ that exists")?;
        let arm = match doorbell.request() {
            _ if cq.uar != uar => return Err("an arm doorbell must be rung in the CQ's own UAR"),
            ArmDoorbell::SOLICITED => Arm::Solicited,
            ArmDoorbell::ANY => Arm::Any,
            _ => return Err("an arm doorbell must ask for any or for solicited completions"),
        };
        cq::arm(
            cq,
            &mut hca.eqs,
            arm,
            doorbell.sequence(),
            doorbell.consumer(),
        );
        Ok(())
    }
}
