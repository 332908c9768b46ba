//! The faults that only this card can have.

use std::fmt::Display;

use softhca_card::{Fault, Strike};
use softhca_firmware::mthca::{Event, EventKind, Opcode};
use softhca_monitor::Refusal;
use softhca_roce::{Event as QpEvent, State, Status};
use softhca_wire::Qpn;
use strum::VariantArray;

use crate::Mthca;

/// Finds a variant by its name, in any letter case.
pub fn named<T: VariantArray + Display + Copy>(name: &str) -> Result<T, Refusal> {
    let plain = |text: &str| text.to_ascii_lowercase().replace('_', "-");
    T::VARIANTS
        .iter()
        .copied()
        .find(|variant| plain(&variant.to_string()) == plain(name))
        .ok_or_else(|| {
            let names: Vec<_> = T::VARIANTS.iter().map(ToString::to_string).collect();
            Refusal(format!("{name:?} is none of {}", names.join(", ")))
        })
}

/// Whether a fault is aimed at this command.
pub fn aims_at(fault: &Fault, opcode: Option<Opcode>) -> bool {
    match fault {
        Fault::CommandFail {
            command: Some(name),
            ..
        }
        | Fault::CommandHang {
            command: Some(name),
        } => named(name).ok() == opcode,
        _ => true,
    }
}

impl Mthca {
    /// The event that a user names. One about a CQ or an SRQ is about the queue pair's.
    fn event(&self, name: &str, qpn: Option<Qpn>) -> Result<Event, Refusal> {
        let qp = || {
            let qpn = qpn.ok_or(Refusal("this event needs --qp".into()))?;
            self.find_qp(qpn)
        };
        let about = |event| qp().map(|qp| Event::Qp(qp.qpn, event));
        match named(name)? {
            EventKind::Completion => Ok(Event::Completion(qp()?.receive_cq)),
            EventKind::CqError => Ok(Event::CqError {
                cqn: qp()?.receive_cq,
                overrun: false,
            }),
            EventKind::SrqLimit => qp()?
                .srq()
                .map(Event::SrqLimit)
                .ok_or(Refusal("that queue pair has no SRQ".into())),
            EventKind::PortChange => Ok(Event::Port {
                active: self.is_active(),
            }),
            EventKind::CommandDone => Err(Refusal(
                "a command's completion is no asynchronous event; see command-fail".into(),
            )),
            EventKind::PathMigrated => about(QpEvent::Migrated),
            EventKind::Established => about(QpEvent::Established),
            EventKind::Drained => about(QpEvent::Drained),
            EventKind::QpFatal => about(QpEvent::Fatal),
            EventKind::MigrationFailed => about(QpEvent::MigrationFailed),
            EventKind::InvalidRequest => about(QpEvent::InvalidRequest),
            EventKind::AccessViolation => about(QpEvent::AccessViolation),
            EventKind::LastReceive => about(QpEvent::LastReceive),
        }
    }

    pub(crate) fn validate_fault(&self, fault: &Fault, qpn: Option<Qpn>) -> Result<(), Refusal> {
        match fault {
            Fault::CommandFail { status: 0, .. } => Err(Refusal(
                "status 0 means success; give another --status".into(),
            )),
            Fault::CommandFail { command, .. } | Fault::CommandHang { command } => command
                .iter()
                .try_for_each(|name| named::<Opcode>(name).map(drop)),
            Fault::CompletionError { status } => named::<Status>(status).map(drop),
            Fault::Event { name } => self.event(name, qpn).map(drop),
            Fault::Catastrophe => Ok(()),
            _ => Err(Refusal(
                "mthca has no such fault; its nearest is `fault catastrophe`".into(),
            )),
        }
    }

    pub(crate) fn suffer_fault(&mut self, strike: &Strike) {
        match &strike.fault {
            Fault::Catastrophe => self.catastrophe = true,
            Fault::Event { name } => {
                let Ok(event) = self.event(name, strike.qp) else {
                    return;
                };
                let hca = &mut self.firmware.hca;
                match event {
                    Event::Completion(cqn) => hca
                        .cqs
                        .get_mut(cqn)
                        .into_iter()
                        .for_each(|cq| crate::cq::notify(cq, &mut hca.eqs)),
                    _ => hca.eqs.post(event),
                }
                // These events say that the queue pair is in error, so it must be.
                if let Event::Qp(
                    qpn,
                    QpEvent::Fatal | QpEvent::InvalidRequest | QpEvent::AccessViolation,
                ) = event
                    && let Some(qp) = hca.qps.table.get_mut(qpn)
                {
                    qp.transport.set_state(State::Error);
                    hca.scheduler.wake(qpn, &mut qp.ticket);
                }
            }
            _ => {}
        }
    }
}
