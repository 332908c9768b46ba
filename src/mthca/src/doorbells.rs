//! BAR 2: a page of 64-bit doorbells for each user access region.

use bitfield_struct::bitfield;
use softhca_card::Io;
use softhca_firmware::mthca::limits::COMMAND_DOORBELL;
use softhca_firmware::mthca::{Arm, Batch, Cqn, Event, Shape, Uar};
use softhca_roce::State;
use softhca_wire::Qpn;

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

impl Mthca {
    pub(crate) fn write_doorbell(&mut self, io: &mut Io<'_>, offset: u64, word: u32) {
        let (uar, place) = self.firmware.icm.split_doorbell(offset);
        if uar == FIRMWARE_UAR {
            if let Some(posted) = self.command_doorbell.write(place - COMMAND_DOORBELL, word) {
                self.run_command(io, &posted);
            }
            return;
        }
        let halves = &mut self.half_doorbells;
        let pending = halves
            .iter()
            .position(|half| half.offset == offset & !LOW_WORD)
            .map(|index| halves.swap_remove(index));
        let value = pending.map(|half| u64::from(half.high) << 32 | u64::from(word));
        let outcome = match (place & !LOW_WORD, place & LOW_WORD, value) {
            (SEND | ARM, 0, _) => {
                halves.truncate(MAX_HALF_DOORBELLS - 1);
                halves.push(HalfDoorbell { offset, high: word });
                Ok(())
            }
            (SEND, _, Some(value)) => self.ring_send(uar, value.into()),
            (ARM, _, Some(value)) => self.ring_arm(uar, value.into()),
            (SEND | ARM, _, None) => Err("its high word must be written first"),
            _ => Err("no doorbell is there"),
        };
        if let Err(mistake) = outcome {
            let value = value.unwrap_or(word.into());
            self.complain(format_args!(
                "doorbell {value:#x} at {place:#x} of user access region {}: {mistake}",
                uar.0
            ));
        }
    }

    /// The doorbell is trusted over the first WQE's predecessor, whose link a rejected request leaves stale.
    fn ring_send(&mut self, uar: Uar, doorbell: SendDoorbell) -> Result<(), &'static str> {
        self.counters.send_doorbells += 1;
        let (hca, qpn) = (&mut self.firmware.hca, Qpn::new(doorbell.qpn()));
        let qp = hca
            .qps
            .table
            .get_mut(qpn)
            .ok_or("the queue pair is in RESET or does not exist")?;
        if qp.uar != uar {
            return Err("the queue pair belongs to another region");
        }
        hca.scheduler.wake(qpn, &mut qp.ticket);
        let count = if doorbell.count() == 0 {
            256
        } else {
            doorbell.count().into()
        };
        if qp.send.announced + u32::from(count) > qp.send.ring.entries() {
            if qp.transport.state() != State::Error {
                qp.transport.set_state(State::Error);
                hca.eqs.post(Event::Qp(qpn, softhca_roce::Event::Fatal));
            }
            return Err("it announces more WQEs than the send queue holds");
        }
        let shape = Shape {
            opcode: doorbell.opcode(),
            size: doorbell.size(),
            fenced: doorbell.fenced(),
        };
        qp.send.announced += u32::from(count);
        qp.send.batches.push_back(Batch {
            counter: doorbell.counter(),
            shape,
            count,
        });
        Ok(())
    }

    fn ring_arm(&mut self, uar: Uar, doorbell: ArmDoorbell) -> Result<(), &'static str> {
        self.counters.arm_doorbells += 1;
        let hca = &mut self.firmware.hca;
        let cq = hca
            .cqs
            .get_mut(Cqn(doorbell.cqn()))
            .ok_or("the completion queue does not exist")?;
        let arm = match doorbell.request() {
            _ if cq.uar != uar => return Err("the completion queue belongs to another region"),
            ArmDoorbell::SOLICITED => Arm::Solicited,
            ArmDoorbell::ANY => Arm::Any,
            _ => return Err("the card has no such kind of notification"),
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
