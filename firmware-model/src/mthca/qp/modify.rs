//! The transitions of a queue pair.
//!
//! The driver builds each context afresh, so only the fields that belong to the transition mean anything.

use std::collections::VecDeque;

use softhca_pci::GuestMemory;
use softhca_roce::{Access, Attributes, Location, Migration, Path, State, Ticket};
use softhca_wire::{MemoryKey, Mtu, Qkey, Qpn, Service, Volume};
use zerocopy::big_endian::U32;

use super::context::{Fields, QpContext, QpMailbox};
use super::{Load, Queue, QueuePair, ReceiveQueue, SendQueue, named_qpn, wqe_stride};
use crate::mthca::limits::{LOG_MAX_WQES, MTU, PKEYS};
use crate::mthca::{
    Command, Cqn, Event, Hca, Icm, Opcode, Pd, Refusal, Ring, Srqn, Status, Translator, Uar,
};

/// The state that a command leads to, and the fields that it always sets.
fn transition(opcode: Opcode, command: &Command, from: Option<State>) -> Option<(State, Fields)> {
    use State::*;
    const NOTIFY_WHEN_DRAINED: u32 = 1 << 31;
    let access = Fields::REMOTE_READ | Fields::REMOTE_WRITE | Fields::REMOTE_ATOMIC;
    Some(match (opcode, from) {
        (Opcode::ResetToInit, None) => (Init, Fields::PKEY_INDEX | Fields::QKEY | access),
        (Opcode::InitToInit, Some(Init)) => (Init, Fields::empty()),
        (Opcode::InitToRtr, Some(Init)) => (
            ReadyToReceive,
            Fields::ADDRESS | Fields::RESPONDER_DEPTH | Fields::RNR_TIMER,
        ),
        (Opcode::RtrToRts, Some(ReadyToReceive)) => (
            ReadyToSend,
            Fields::ACK_TIMEOUT | Fields::RETRIES | Fields::RNR_RETRIES | Fields::INITIATOR_DEPTH,
        ),
        (Opcode::RtsToRts, Some(ReadyToSend))
        | (Opcode::SqErrToRts, Some(SendError))
        | (Opcode::SqdToRts, Some(Draining { .. } | Drained)) => (ReadyToSend, Fields::empty()),
        (Opcode::RtsToSqd, Some(ReadyToSend)) => (
            Draining {
                notify: command.input_modifier & NOTIFY_WHEN_DRAINED != 0,
            },
            Fields::empty(),
        ),
        (Opcode::SqdToSqd, Some(Drained)) => (Drained, Fields::empty()),
        // The driver does not know of errors that the card found, so this works from anywhere.
        (Opcode::ToError, _) => (Error, Fields::empty()),
        _ => return None,
    })
}

fn mtu(context: &QpContext) -> Result<Mtu, Refusal> {
    let mtu = Mtu::try_from(context.sizes.mtu())
        .ok()
        .filter(|mtu| *mtu <= MTU);
    mtu.ok_or(Status::BadParameter.because("the path MTU is not one that the card has"))
}

/// Copies the chosen fields.
fn apply(attributes: &mut Attributes, context: &QpContext, fields: Fields) -> Result<(), Refusal> {
    let (path, alternate) = (context.path.path(), context.alternate.path());
    let (requester, responder) = (context.requester, context.responder);
    for field in fields {
        match field {
            Fields::ALTERNATE_PATH => {
                attributes.alternate = Path {
                    rnr_retries: attributes.alternate.rnr_retries,
                    ..alternate
                }
            }
            Fields::REMOTE_READ => attributes.access.set(Access::REMOTE_READ, responder.read()),
            Fields::REMOTE_ATOMIC => attributes
                .access
                .set(Access::REMOTE_ATOMIC, responder.atomic()),
            Fields::REMOTE_WRITE => attributes
                .access
                .set(Access::REMOTE_WRITE, responder.write()),
            Fields::PKEY_INDEX => attributes.path.pkey_index = path.pkey_index,
            Fields::QKEY => attributes.qkey = Qkey(context.qkey.get()),
            Fields::RNR_TIMER => {
                attributes.rnr_timer = context.rnr_timer_and_receive_psn.tag() & 0x1f
            }
            Fields::ADDRESS => attributes.path.address = path.address,
            Fields::INITIATOR_DEPTH => {
                attributes.initiator_depth = u8::from(requester.read()) << requester.log_depth()
            }
            Fields::RESPONDER_DEPTH => attributes.responder_depth = 1 << responder.log_depth(),
            Fields::MIGRATION => {
                attributes.migration = context
                    .migration()
                    .ok_or(Status::BadParameter.because("no such migration state"))?;
            }
            Fields::RETRIES => attributes.retries = requester.retries(),
            Fields::ALTERNATE_RNR_RETRIES => {
                attributes.alternate.rnr_retries = alternate.rnr_retries
            }
            Fields::ACK_TIMEOUT => attributes.path.ack_timeout = path.ack_timeout,
            Fields::RNR_RETRIES => attributes.path.rnr_retries = path.rnr_retries,
            _ => {}
        }
    }
    let within = attributes.path.pkey_index < PKEYS && attributes.alternate.pkey_index < PKEYS;
    Status::BadParameter.unless(within, "the partition index is past the table's end")
}

impl Hca {
    /// A queue pair with what never changes: its service, queues and protection domain.
    fn build_qp(
        &self,
        translator: Translator<'_>,
        qpn: Qpn,
        context: &QpContext,
    ) -> Result<QueuePair, Refusal> {
        let raw = context.flags.service() == QpContext::RAW_SERVICE;
        let (service, on_wire) = match (
            Service::try_from(context.flags.service()),
            self.qps.special_role(qpn),
        ) {
            (Ok(service), None) => (service, qpn),
            (_, Some(role)) if raw => (Service::Ud, role),
            _ => {
                return Err(Status::BadParameter.because(
                    "the service is not RC, UC or UD, or not that of a special queue pair",
                ));
            }
        };
        let (send_cq, receive_cq) = (Cqn(context.send_cq.get()), Cqn(context.receive_cq.get()));
        let cqs_exist = self.cqs.get(send_cq).is_some() && self.cqs.get(receive_cq).is_some();
        Status::BadResource.unless(cqs_exist, "a completion queue does not exist")?;

        // A queue of no entries looks like one of a single entry, so its buffer is checked only when used.
        let ring = |base: U32, log_entries, log_stride| {
            let start = Location {
                key: MemoryKey(context.wqe_key.get()),
                address: base.get().into(),
            };
            let ring = Ring {
                start,
                pd: Pd(context.pd.get()),
                log_entries,
                stride: wqe_stride(log_stride)?,
            };
            if log_entries == 0 {
                Ok(ring)
            } else {
                ring.checked(translator, LOG_MAX_WQES, Access::empty())
            }
        };
        let (uar, sizes) = (Uar(context.uar.get()), context.sizes);
        let shared_receives = context.srq.tag() != 0;
        let receive = if shared_receives {
            let srqn = Srqn(context.srq.number());
            Status::BadResource.unless(
                self.srqs.get(srqn).is_some(),
                "the shared receive queue does not exist",
            )?;
            Queue::Shared(srqn)
        } else {
            let ring = ring(
                context.receive_base,
                sizes.log_receives(),
                sizes.log_receive_stride(),
            )?;
            Queue::Own(ReceiveQueue::new(
                ring,
                translator.icm.record(uar, context.receive_record)?,
            ))
        };
        let send = SendQueue {
            ring: ring(
                context.send_base,
                sizes.log_sends(),
                sizes.log_send_stride(),
            )?,
            raw,
            signal_all: context.requester.signal_all(),
            batches: VecDeque::new(),
            announced: 0,
            last_signalled: false,
        };
        let mtu = if service == Service::Ud {
            mtu(context)?
        } else {
            Mtu::default()
        };
        let transport = softhca_roce::QueuePair::new(
            on_wire,
            service,
            Attributes {
                mtu,
                shared_receives,
                ..Attributes::default()
            },
        );
        Ok(QueuePair {
            context: *context,
            qpn,
            uar,
            transport,
            ticket: Ticket::default(),
            sent: Volume::default(),
            received: Volume::default(),
            send,
            receive,
            send_cq,
            receive_cq,
        })
    }

    fn count_uses(&mut self, (cqs, srq): ([Cqn; 2], Option<Srqn>), change: i32) {
        for cqn in cqs {
            self.cqs
                .get_mut(cqn)
                .into_iter()
                .for_each(|cq| cq.users = cq.users.saturating_add_signed(change));
        }
        if let Some(srq) = srq.and_then(|srqn| self.srqs.get_mut(srqn)) {
            srq.users = srq.users.saturating_add_signed(change);
        }
    }

    /// Any transition but the one to RESET. A refused one changes nothing.
    pub(in crate::mthca) fn modify_qp(
        &mut self,
        memory: &GuestMemory,
        icm: &Icm,
        opcode: Opcode,
        command: &Command,
    ) -> Result<(), Refusal> {
        let (qpn, mailbox): (_, QpMailbox) = (named_qpn(command)?, command.mailbox(memory)?);
        let context = &mailbox.context;
        let from = self.qps.table.get(qpn).map(|qp| qp.transport.state());
        let (state, required) = transition(opcode, command, from).ok_or(match from {
            Some(State::Error | State::SendError) => {
                Status::BadQpState.routinely("the queue pair has failed")
            }
            _ => Status::BadQpState
                .because("the queue pair is not in the state that this transition leaves"),
        })?;
        let fields = required | Fields::from_bits_truncate(mailbox.fields.get());
        if from.is_none() {
            let mut qp = self.build_qp(self.regions.translator(memory, icm), qpn, context)?;
            apply(qp.transport.attributes_mut(), context, fields)?;
            let uses = qp.uses();
            self.qps.table.insert(icm, qpn, qp)?;
            self.count_uses(uses, 1);
        }

        let qp = self.qps.table.named(qpn)?;
        let transport = &mut qp.transport;
        let mut attributes = *transport.attributes();
        apply(&mut attributes, context, fields)?;
        if opcode == Opcode::InitToRtr && transport.service() != Service::Ud {
            attributes.mtu = mtu(context)?;
            attributes.remote_qpn = context.remote_qpn.qpn();
            transport.set_receive_psn(context.rnr_timer_and_receive_psn.psn());
        } else if opcode == Opcode::RtrToRts {
            transport.set_send_psn(context.send_psn.psn());
        }
        if (transport.attributes().migration, attributes.migration)
            == (Migration::Armed, Migration::Migrated)
        {
            attributes.migrate();
            self.eqs.post(Event::Qp(qpn, softhca_roce::Event::Migrated));
        }
        *transport.attributes_mut() = attributes;
        transport.set_state(state);
        self.scheduler.wake(qpn, &mut qp.ticket);
        Ok(())
    }

    pub(in crate::mthca) fn reset_qp(
        &mut self,
        memory: &GuestMemory,
        command: &Command,
    ) -> Result<(), Refusal> {
        let qpn = named_qpn(command)?;
        let qp = self.qps.table.remove(qpn).ok();
        if let Some(qp) = &qp {
            self.scheduler.forget(qpn, &qp.ticket);
            self.count_uses(qp.uses(), -1);
            self.qps.load.update(qp.load(), Load::default());
        }
        command.reply_if_wanted(memory, &QpMailbox::describing(qp.as_ref()))
    }
}
