//! A queue pair: its state machine, and the checks that every arriving packet passes.

use std::time::Instant;

use softhca_wire::{Bth, Envelope, Headers, Lid, Opcode, Operation, Psn, Qpn, Service};

use crate::congestion::Pacer;
use crate::conversation::Conversation;
use crate::requester::Requester;
use crate::responder::Responder;
use crate::{
    Attributes, Context, Event, Memory, Migration, Path, Progress, SendRequest, State, Wait,
};

/// The packets or flushed requests that one half of a queue pair gets in one turn.
pub(crate) const TURN: u32 = 32;
/// The reserved bytes that follow a RoCEv2 congestion notice's BTH.
const CNP_PAYLOAD: usize = 16;

/// What the requester and the responder share.
#[derive(Debug)]
pub(crate) struct Connection {
    pub qpn: Qpn,
    pub service: Service,
    pub state: State,
    pub attributes: Attributes,
    pub pacer: Pacer,
    pub conversation: Conversation,
}

impl Connection {
    pub fn is_reliable(&self) -> bool {
        self.service == Service::Rc
    }

    pub fn envelope(&self, cx: &Context<'_>) -> Envelope {
        cx.port.envelope(&self.attributes.path.address)
    }

    /// The headers of a packet to the connection's other end.
    pub fn headers(&self, cx: &Context<'_>, operation: Operation, psn: Psn) -> Headers {
        let Attributes {
            path,
            remote_qpn,
            migration,
            ..
        } = &self.attributes;
        let mut bth = Bth::new(
            Opcode::new(self.service, operation),
            cx.pkey(path.pkey_index),
            *remote_qpn,
            psn,
        );
        bth.flags.set_migrated(*migration == Migration::Migrated);
        Headers::new(bth)
    }

    /// Switches to the alternate path.
    pub fn migrate(&mut self, cx: &mut Context<'_>) {
        self.attributes.migrate();
        cx.queues.report(Event::Migrated);
    }

    /// Whether a packet may be sent now. If not, says what to wait for.
    pub fn may_send(&mut self, cx: &mut Context<'_>, envelope: &Envelope, wait: &mut Wait) -> bool {
        if let Some(time) = self.pacer.held_until(cx.now) {
            wait.until(time);
        } else if !cx.port.has_room(envelope) {
            wait.room = Some(*envelope);
        } else {
            return true;
        }
        false
    }
}

/// A packet that has passed the queue pair's checks.
pub(crate) struct Admitted<'a> {
    pub envelope: &'a Envelope,
    pub headers: &'a Headers,
    pub payload: &'a [u8],
    pub pkey_index: u16,
}

fn comes_by(path: &Path, envelope: &Envelope) -> bool {
    let gids = path.address.global.zip(envelope.global);
    // A path without a LID names its peer by GID alone.
    (path.address.dlid == envelope.slid || path.address.dlid == Lid::UNASSIGNED)
        && gids.is_none_or(|(expected, actual)| expected.dgid == actual.sgid)
}

/// One queue pair's transport, from INIT until it is reset.
#[derive(Debug)]
pub struct QueuePair {
    connection: Connection,
    requester: Requester,
    responder: Responder,
    /// The latest turn kept an acknowledgement back, and no request has arrived since.
    holds_ack: bool,
    last_receive_reported: bool,
}

impl QueuePair {
    /// A queue pair in INIT. `qpn` is its number on the wire.
    pub fn new(qpn: Qpn, service: Service, attributes: Attributes) -> Self {
        Self {
            connection: Connection {
                qpn,
                service,
                state: State::Init,
                attributes,
                pacer: Pacer::default(),
                conversation: Conversation::default(),
            },
            requester: Requester::default(),
            responder: Responder::default(),
            holds_ack: false,
            last_receive_reported: false,
        }
    }

    pub fn state(&self) -> State {
        self.connection.state
    }

    /// Enters a state. Like every change, it takes effect in the next [`Self::run`].
    pub fn set_state(&mut self, state: State) {
        self.connection.state = state;
    }

    pub fn service(&self) -> Service {
        self.connection.service
    }

    pub fn attributes(&self) -> &Attributes {
        &self.connection.attributes
    }

    pub fn attributes_mut(&mut self) -> &mut Attributes {
        &mut self.connection.attributes
    }

    /// The PSN of the next request to send.
    pub fn send_psn(&self) -> Psn {
        self.requester.next_psn()
    }

    pub fn progress(&self) -> Progress {
        self.requester.progress_report(&self.connection)
    }

    /// What congestion notices divide its rate by at `now`, whether or not that holds it back.
    pub fn slowed_by(&self, now: Instant) -> Option<u32> {
        self.connection.pacer.divisor(now)
    }

    /// The requests that are fetched and not complete, each with its first PSN.
    pub fn requests(&self) -> impl ExactSizeIterator<Item = (&SendRequest, Psn)> {
        self.requester.requests()
    }

    /// The reads and atomics whose answers it keeps.
    pub fn answers_kept(&self) -> usize {
        self.responder.answers_kept()
    }

    /// Sets the first PSN to send, before any request has run.
    pub fn set_send_psn(&mut self, psn: Psn) {
        self.requester.start_at(psn);
    }

    /// The PSN of the next request expected.
    pub fn receive_psn(&self) -> Psn {
        self.responder.expected
    }

    pub fn set_receive_psn(&mut self, psn: Psn) {
        self.responder.expected = psn;
    }

    /// Takes a packet addressed to this queue pair. Answers leave in the next [`Self::run`], so that
    /// one acknowledgement covers many packets.
    pub fn receive(
        &mut self,
        cx: &mut Context<'_>,
        envelope: &Envelope,
        headers: &Headers,
        payload: &[u8],
    ) {
        let Some(pkey_index) = self.admit(cx, envelope, &headers.bth) else {
            return;
        };
        let packet = Admitted {
            envelope,
            headers,
            payload,
            pkey_index,
        };
        let connection = &mut self.connection;
        let opcode = headers.bth.opcode();
        if opcode.is_cnp() {
            cx.counters.cnps_received += 1;
            return connection.pacer.notified(cx.now);
        }
        if headers.bth.met_congestion() && connection.pacer.should_notify(cx.now) {
            self.notify_congestion(cx, &packet);
        }
        match opcode.operation() {
            Some(operation) if operation.is_response() => {
                self.requester
                    .receive(&mut self.connection, cx, operation, &packet)
            }
            operation => {
                self.holds_ack = false;
                self.responder
                    .receive(&mut self.connection, cx, operation, &packet)
            }
        }
    }

    /// Checks state, service, source and partition. Returns the index of the partition's key.
    fn admit(&mut self, cx: &mut Context<'_>, envelope: &Envelope, bth: &Bth) -> Option<u16> {
        let (opcode, connection) = (bth.opcode(), &mut self.connection);
        if matches!(connection.state, State::Init | State::Error) {
            cx.counters.dropped_qp_state += 1;
            return None;
        }
        if opcode.service() != Some(connection.service) && !opcode.is_cnp() {
            cx.counters.dropped_wrong_service += 1;
            return None;
        }
        if connection.service != Service::Ud {
            match (connection.attributes.migration, bth.flags.migrated()) {
                _ if opcode.is_cnp() => {}
                (Migration::Armed, true)
                    if comes_by(&connection.attributes.alternate, envelope) =>
                {
                    connection.migrate(cx)
                }
                (Migration::Armed, true) => {
                    cx.queues.report(Event::MigrationFailed);
                    cx.counters.dropped_wrong_source += 1;
                    return None;
                }
                (Migration::Rearm, false) => connection.attributes.migration = Migration::Armed,
                _ => {}
            }
            if !comes_by(&connection.attributes.path, envelope) {
                cx.counters.dropped_wrong_source += 1;
                return None;
            }
        }
        let own = connection.attributes.path.pkey_index;
        let index = match connection.qpn {
            Qpn::SMI => Some(own),
            Qpn::GSI => cx
                .port
                .pkeys()
                .iter()
                .position(|pkey| pkey.admits(bth.pkey()))
                .map(|index| index as u16),
            _ => cx.pkey(own).admits(bth.pkey()).then_some(own),
        };
        if index.is_none() {
            cx.counters.dropped_bad_pkey += 1;
            cx.port.count_bad_pkey();
        }
        index
    }

    fn notify_congestion(&self, cx: &mut Context<'_>, packet: &Admitted<'_>) {
        let (envelope, qpn) = match packet.headers.deth {
            Some(_) if packet.envelope.dlid.is_multicast() => return,
            Some(deth) => (packet.envelope.reversed(), deth.source.qpn()),
            None => (
                self.connection.envelope(cx),
                self.connection.attributes.remote_qpn,
            ),
        };
        let headers = Headers::new(Bth::congestion_notice(cx.pkey(packet.pkey_index), qpn));
        let zeros = |_: &dyn Memory, payload: &mut [u8]| {
            payload.fill(0);
            Ok(())
        };
        cx.counters.cnps_sent +=
            u64::from(cx.send(&envelope, &headers, CNP_PAYLOAD, zeros).is_ok());
    }

    /// The time until which the owed acknowledgement waits for a reply to leave with, if it does.
    /// A queue pair that waits for an acknowledgement itself must not keep its peer waiting too.
    fn ack_waits_until(&self, now: Instant) -> Option<Instant> {
        let Connection {
            conversation,
            state,
            ..
        } = &self.connection;
        conversation.expects_reply(now).filter(|_| {
            *state == State::ReadyToSend
                && self.requests().len() == 0
                && self.responder.owes_only_ack()
        })
    }

    /// Sends the acknowledgement that is waiting for a reply, if any. A card calls this before it
    /// resets the queue pair, since software has seen the message that it is for.
    pub fn release_ack(&mut self, cx: &mut Context<'_>) {
        if std::mem::take(&mut self.holds_ack) {
            self.responder
                .answer(&mut self.connection, cx, &mut Wait::default());
        }
    }

    /// Takes one bounded turn: answers the peer, sends requests, and handles timers and flushing.
    pub fn run(&mut self, cx: &mut Context<'_>) -> Wait {
        let mut wait = Wait::default();
        let ack_due = self.ack_waits_until(cx.now);
        if ack_due.is_some() {
            cx.counters.acks_held += u64::from(!std::mem::replace(&mut self.holds_ack, true));
        } else if self.state() != State::Error {
            self.responder.answer(&mut self.connection, cx, &mut wait);
        }
        if matches!(self.state(), State::ReadyToSend | State::Draining { .. }) {
            self.requester.run(&mut self.connection, cx, &mut wait);
        }
        // After the reply, so that the two share a UDP send.
        match ack_due.and_then(|_| self.ack_waits_until(cx.now)) {
            Some(due) => wait.until(due),
            None => self.release_ack(cx),
        }
        let connection = &mut self.connection;
        if matches!(connection.state, State::SendError | State::Error) {
            wait.another_turn |= self.requester.flush(cx);
        }
        if connection.state == State::Error {
            let shared = connection.attributes.shared_receives;
            wait.another_turn |= self.responder.flush(cx, shared);
            if shared && !std::mem::replace(&mut self.last_receive_reported, true) {
                cx.queues.report(Event::LastReceive);
            }
        }
        wait
    }
}
