//! Queue pairs, as the monitor shows them.

use std::time::Instant;

use serde::Serialize;
use softhca_firmware::mthca::{Cqn, Queue, QueuePair, Srqn, Translator};
use softhca_monitor::{Answer, Shown, Value, json};
use softhca_roce::{Hold, SendRequest, State};
use softhca_wire::{Lid, Psn, Qpn, Service};

use super::queues::receive_row;
use super::{SHOWN, detailed};
use crate::Mthca;
use crate::wqe::SendDecoder;

#[derive(Serialize)]
pub struct Row {
    qpn: Shown<Qpn>,
    r#type: &'static str,
    state: &'static str,
    pd: u32,
    remote_lid: Option<Shown<Lid>>,
    remote_qpn: Option<Shown<Qpn>>,
    send_cq: Shown<Cqn>,
    receive_cq: Shown<Cqn>,
    srq: Option<Shown<Srqn>>,
    /// Posted and not complete.
    sends: usize,
    /// Posted and not used.
    receives: Option<u16>,
    waiting_for: Option<&'static str>,
}

fn send_row(request: &SendRequest, psn: Option<Psn>) -> Value {
    json!({ "wqe": format!("{:#x}", request.id.0), "first_psn": psn.map(Shown), "request": request.to_string() })
}

impl Mthca {
    pub(super) fn qp_row(&self, translator: Translator<'_>, qp: &QueuePair) -> Row {
        let (transport, progress) = (&qp.transport, qp.transport.progress());
        let (attributes, connected) = (
            transport.attributes(),
            transport.service() != Service::Ud && transport.state() != State::Init,
        );
        let sends = progress.in_progress + qp.send.announced as usize;
        Row {
            qpn: Shown(qp.qpn),
            r#type: match (
                self.firmware.hca.qps.special_role(qp.qpn),
                transport.service(),
            ) {
                (Some(Qpn::SMI), _) => "SMI",
                (Some(_), _) => "GSI",
                (None, Service::Rc) => "RC",
                (None, Service::Uc) => "UC",
                (None, Service::Ud) => "UD",
            },
            state: transport.state().name(),
            pd: qp.send.ring.pd.0,
            remote_lid: connected.then_some(Shown(attributes.path.address.dlid)),
            remote_qpn: connected.then_some(Shown(attributes.remote_qpn)),
            send_cq: Shown(qp.send_cq),
            receive_cq: Shown(qp.receive_cq),
            srq: qp.srq().map(Shown),
            sends,
            receives: match &qp.receive {
                Queue::Own(queue) => Some(queue.available(translator.memory, translator.icm)),
                Queue::Shared(_) => None,
            },
            waiting_for: match transport.state() {
                _ if sends == 0 => None,
                State::Init | State::ReadyToReceive | State::Drained => Some("the move to RTS"),
                _ if !self.is_active() && transport.service() == Service::Rc => {
                    Some("the port to be active")
                }
                _ => progress.hold.map(Hold::explanation),
            },
        }
    }

    /// The WQEs that are announced and not fetched.
    fn unfetched(&self, translator: Translator<'_>, qp: &QueuePair) -> Vec<SendRequest> {
        let memory = &translator.domain(qp.send.ring.pd);
        let decoder = SendDecoder {
            queue: &qp.send,
            service: qp.transport.service(),
            memory,
            agent: &self.firmware.port.agent,
        };
        let decoder = &decoder;
        let batches = qp.send.batches.iter().copied();
        batches
            .flat_map(|mut batch| {
                std::iter::from_fn(move || (batch.count > 0).then(|| decoder.next(&mut batch)))
            })
            .take(SHOWN)
            .collect()
    }

    pub(super) fn qp_view(
        &self,
        translator: Translator<'_>,
        qp: &QueuePair,
        now: Instant,
    ) -> Answer {
        let (transport, progress) = (&qp.transport, qp.transport.progress());
        let (attributes, path) = (transport.attributes(), transport.attributes().path);
        let fetched = transport
            .requests()
            .map(|(request, psn)| send_row(request, Some(psn)));
        let unfetched = self
            .unfetched(translator, qp)
            .into_iter()
            .map(|request| send_row(&request, None));
        let mut receives = Vec::new();
        if let Queue::Own(queue) = &qp.receive {
            let posted =
                usize::from(queue.available(translator.memory, translator.icm)).min(SHOWN) as u32;
            for index in (0..posted).map(|step| u32::from(queue.consumed) + step) {
                receives.push(receive_row(translator, &queue.ring, index).0);
            }
        }
        let details = json!({
            "mtu": attributes.mtu.bytes(),
            "pkey_index": path.pkey_index,
            "qkey": Shown(attributes.qkey),
            "service_level": path.address.service_level.get(),
            "remote_gid": path.address.global.map(|global| Shown(global.dgid)),
            "remote_access": super::memory::rights(attributes.access),
            "migration": format!("{:?}", attributes.migration).to_lowercase(),
            "send_psn": Shown(progress.next_psn),
            "unacknowledged_psn": Shown(progress.unacknowledged_psn),
            "receive_psn": Shown(transport.receive_psn()),
            "window": progress.window,
            "slowed_by": transport.slowed_by(now),
            "credits": progress.credits,
            "ack_timeout": path.ack_timeout,
            "timer_ms": progress.timer.map(|time| time.saturating_duration_since(now).as_micros() as f64 / 1e3),
            "retries": attributes.retries,
            "retries_used": progress.retries_used,
            "rnr_retries": path.rnr_retries,
            "rnr_retries_used": progress.rnr_retries_used,
            "rnr_timer": attributes.rnr_timer,
            "initiator_depth": attributes.initiator_depth,
            "responder_depth": attributes.responder_depth,
            "packets_sent": qp.sent.packets,
            "packets_received": qp.received.packets,
            "pending_sends": Vec::from_iter(fetched.chain(unfetched).take(SHOWN)),
            "posted_receives": receives,
        });
        detailed(self.qp_row(translator, qp), details)
    }
}
