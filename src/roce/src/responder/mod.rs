//! The half of a queue pair that takes requests: their order, and what a refusal means for each service.

mod answers;
mod datagram;
mod execute;

use softhca_wire::{Nak, Operation, Psn, Service, Syndrome};

use self::answers::Answers;
use self::execute::Message;
use crate::queue_pair::{Admitted, Connection, TURN};
use crate::{Context, Event, ReceiveRequest, State, Status};

/// Why a request was not executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Refusal {
    NoReceive,
    /// A wrong opcode or order, or an operation that is not enabled.
    Invalid,
    /// A wrong length or alignment, or too many reads.
    Violation,
    /// The remote key does not cover the request.
    Access,
    /// The card has no room for the answer.
    Exhausted,
    /// The receive that the message goes to is at fault.
    Receive(Status),
}

#[derive(Debug, Default)]
pub struct Responder {
    pub expected: Psn,
    /// The message that has begun and not ended.
    message: Option<Message>,
    /// A receive that was fetched and is not complete. An unreliable message that breaks off leaves it to the next.
    receive: Option<ReceiveRequest>,
    /// The requester has been told to go back, so packets past the expected one are dropped in silence.
    awaiting_retry: bool,
    established: bool,
    answers: Answers,
}

impl Responder {
    /// Takes a request. Its operation is unknown if its opcode is reserved.
    pub fn receive(
        &mut self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
        operation: Option<Operation>,
        packet: &Admitted<'_>,
    ) {
        if connection.state == State::ReadyToReceive
            && connection.service != Service::Ud
            && !std::mem::replace(&mut self.established, true)
        {
            cx.queues.report(Event::Established);
        }
        match (connection.service, operation) {
            (Service::Rc, _) => self.receive_reliable(connection, cx, operation, packet),
            (Service::Uc, Some(operation)) => {
                self.receive_unreliable(connection, cx, operation, packet)
            }
            (Service::Ud, Some(operation)) => {
                self.receive_datagram(connection, cx, operation, packet)
            }
            (_, None) => cx.counters.dropped_invalid_request += 1,
        }
    }

    fn receive_reliable(
        &mut self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
        operation: Option<Operation>,
        packet: &Admitted<'_>,
    ) {
        let psn = packet.headers.bth.psn();
        if self.answers.is_failing() {
            cx.counters.dropped_qp_state += 1;
        } else if psn.precedes(self.expected) {
            cx.counters.duplicate_requests += 1;
            self.answers
                .repeat(connection, cx, packet.headers, self.expected);
        } else if psn != self.expected {
            cx.counters.dropped_out_of_sequence += 1;
            if !std::mem::replace(&mut self.awaiting_retry, true) {
                cx.counters.sequence_naks_sent += 1;
                self.answers
                    .owe(self.expected, Syndrome::Nak(Nak::Sequence));
            }
        } else {
            let outcome = operation
                .ok_or(Refusal::Invalid)
                .and_then(|operation| self.execute(connection, cx, operation, packet));
            self.awaiting_retry = outcome.is_err();
            match outcome {
                Ok(()) => {
                    self.answers.executed(packet.headers);
                    if self.message.is_none()
                        && operation.is_some_and(|done| done.is_send() || done.is_write())
                    {
                        connection.conversation.heard(cx.now);
                    }
                }
                Err(refusal) => self.refuse(connection, cx, refusal),
            }
        }
    }

    /// Answers the expected request with a NAK. A receive that the message was using reports the
    /// failure, and an event does if there was none.
    fn refuse(&mut self, connection: &Connection, cx: &mut Context<'_>, refusal: Refusal) {
        let (nak, status, event) = match refusal {
            Refusal::NoReceive => {
                cx.counters.rnr_naks_sent += 1;
                let timer = connection.attributes.rnr_timer;
                return self
                    .answers
                    .owe(self.expected, Syndrome::ReceiverNotReady { timer });
            }
            Refusal::Invalid => (
                Nak::InvalidRequest,
                Status::RemoteInvalidRequest,
                Event::InvalidRequest,
            ),
            Refusal::Violation => (
                Nak::InvalidRequest,
                Status::RemoteInvalidRequest,
                Event::AccessViolation,
            ),
            Refusal::Access => (
                Nak::RemoteAccess,
                Status::LocalAccess,
                Event::AccessViolation,
            ),
            Refusal::Exhausted => (Nak::RemoteOperation, Status::Flushed, Event::Fatal),
            Refusal::Receive(status @ Status::LocalLength) => {
                (Nak::InvalidRequest, status, Event::InvalidRequest)
            }
            Refusal::Receive(status) => (Nak::RemoteOperation, status, Event::Fatal),
        };
        let event = (!self.fail_receive(cx, status)).then_some(event);
        self.answers.fail(self.expected, nak, event);
    }

    fn receive_unreliable(
        &mut self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
        operation: Operation,
        packet: &Admitted<'_>,
    ) {
        let psn = packet.headers.bth.psn();
        if operation.place().starts() {
            (self.expected, self.message) = (psn, None);
        } else if psn != self.expected || self.message.is_none() {
            cx.counters.dropped_out_of_sequence += 1;
            self.message = None;
            return;
        }
        let Err(refusal) = self.execute(connection, cx, operation, packet) else {
            return;
        };
        self.message = None;
        match refusal {
            Refusal::NoReceive => cx.counters.dropped_no_receive += 1,
            Refusal::Invalid | Refusal::Violation | Refusal::Access | Refusal::Exhausted => {
                cx.counters.dropped_invalid_request += 1
            }
            Refusal::Receive(status) => {
                self.fail_receive(cx, status);
                connection.state = State::Error;
            }
        }
    }

    /// The receive in use, or else the next in the queue.
    fn claim_receive(&mut self, cx: &mut Context<'_>) -> Result<&ReceiveRequest, Refusal> {
        if self.receive.is_none() {
            self.receive = cx.queues.next_receive();
        }
        self.receive.as_ref().ok_or(Refusal::NoReceive)
    }

    /// Fails the receive in use, and returns whether there was one.
    fn fail_receive(&mut self, cx: &mut Context<'_>, status: Status) -> bool {
        self.receive
            .take()
            .map(|receive| cx.queues.complete_receive(receive.id, Err(status)))
            .is_some()
    }

    /// Whether all that the peer is owed is the acknowledgement of whole messages.
    pub fn owes_only_ack(&self) -> bool {
        self.message.is_none() && self.answers.is_only_ack()
    }

    pub fn answers_kept(&self) -> usize {
        self.answers.kept()
    }

    pub fn answer(
        &mut self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
        wait: &mut crate::Wait,
    ) {
        self.answers.send(connection, cx, wait);
    }

    /// Completes receives as flushed, and returns whether more may be left.
    pub fn flush(&mut self, cx: &mut Context<'_>, shared: bool) -> bool {
        self.fail_receive(cx, Status::Flushed);
        !shared
            && (0..TURN)
                .all(|_| self.claim_receive(cx).is_ok() && self.fail_receive(cx, Status::Flushed))
    }
}
