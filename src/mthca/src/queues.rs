//! A queue pair's rings in guest memory, as its transport sees them.

use softhca_card::{Category, Fault, Faults, Journal, Occasion};
use softhca_firmware::mthca::{
    CompletionQueue, Cqn, Event, EventQueues, Queue, ReceiveQueue, SendQueue, SharedQueue, Table,
    Translator,
};
use softhca_roce::{
    Arrival, Queues, ReceiveRequest, SegmentList, SendRequest, Status, Verb, WorkId,
};
use softhca_subnet::PortAgent;
use softhca_wire::{Qpn, Service};

use crate::cq::{self, Cqe, Failure};
use crate::faults;
use crate::port::path_mask;
use crate::wqe::{self, SendDecoder};

pub struct Rings<'a> {
    pub qpn: Qpn,
    pub service: Service,
    pub send: &'a mut SendQueue,
    pub receive: &'a mut Queue,
    pub send_cq: Cqn,
    pub receive_cq: Cqn,
    pub cqs: &'a mut Table<CompletionQueue>,
    pub srqs: &'a mut Table<SharedQueue>,
    pub eqs: &'a mut EventQueues,
    pub translator: Translator<'a>,
    pub agent: &'a PortAgent,
    pub completions: &'a mut u64,
    pub journal: &'a Journal,
    pub faults: &'a Faults,
    /// Why the queue pair cannot go on, if it cannot.
    pub stopped: Option<Stop>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// A completion had nowhere to go.
    LostCompletion,
    InjectedError,
}

impl Rings<'_> {
    fn push(&mut self, cqn: Cqn, cqe: &Cqe, solicited: bool) {
        let Some(cq) = self.cqs.get_mut(cqn) else {
            self.stopped = Some(Stop::LostCompletion);
            return;
        };
        self.journal.trace(Category::Cqes, None, || {
            format!("CQ {cqn}[{}] {cqe}", cq.producer)
        });
        match cq::push(cq, self.eqs, self.translator, cqe, solicited) {
            Ok(()) => *self.completions += 1,
            Err(failure) => {
                self.stopped = Some(Stop::LostCompletion);
                if failure == Failure::Overrun {
                    self.journal
                        .violation(format_args!("CQ {cqn}"), "a CQ must not be overrun");
                }
            }
        }
    }

    /// Turns a success into the error that a fault asks for. What follows that is flushed.
    fn tamper<T>(&mut self, outcome: Result<T, Status>) -> Result<T, Status> {
        if self.stopped == Some(Stop::InjectedError) {
            return Err(Status::Flushed);
        }
        let success = outcome?;
        let Some(Fault::CompletionError { status }) =
            self.faults
                .strike(Occasion::Completion, [Some(self.qpn), None], |_| true)
        else {
            return Ok(success);
        };
        self.stopped = Some(Stop::InjectedError);
        Err(faults::named(&status).unwrap_or(Status::LocalOperation))
    }
}

impl Queues for Rings<'_> {
    fn next_send(&mut self) -> Option<SendRequest> {
        let mut batch = self.send.batches.pop_front()?;
        let memory = &self.translator.domain(self.send.ring.pd);
        let request = SendDecoder {
            queue: self.send,
            service: self.service,
            memory,
            agent: self.agent,
        }
        .next(&mut batch);
        if batch.count > 0 {
            self.send.batches.push_front(batch);
        }
        self.send.announced -= 1;
        softhca_roce::release_spare(&mut self.send.batches);
        self.send.last_signalled = request.signalled;
        self.journal.trace(Category::Wqes, None, || {
            format!("QP {} send wqe:{:#x} {request}", self.qpn, request.id.0)
        });
        if request.verb == Verb::Invalid(Status::LocalOperation) {
            let rule = "a send WQE must be readable, with an opcode, size and address vector that fit its queue pair";
            self.journal
                .violation(format_args!("QP {}", self.qpn), rule);
        }
        Some(request)
    }

    fn next_receive(&mut self) -> Option<ReceiveRequest> {
        let Translator { memory, icm, .. } = self.translator;
        let take = |queue: &mut ReceiveQueue, index: Option<u32>| {
            let overrun = |_| {
                self.journal.violation(
                    format_args!("QP {}", self.qpn),
                    "a receive queue must not be overrun",
                )
            };
            let counter = queue.consume(memory, icm).map_err(overrun).ok()??;
            let at = queue.ring.entry(index.unwrap_or(counter.into()));
            let (segments, next) =
                wqe::decode_receive(&self.translator.domain(queue.ring.pd), &queue.ring, at);
            self.journal.trace(Category::Wqes, None, || {
                format!(
                    "QP {} receive wqe:{:#x} {}",
                    self.qpn,
                    at.address,
                    SegmentList(&segments)
                )
            });
            Some((
                ReceiveRequest {
                    id: WorkId(at.address as u32),
                    segments,
                },
                next,
            ))
        };
        match self.receive {
            Queue::Own(queue) => take(queue, None).map(|(request, _)| request),
            Queue::Shared(srqn) => {
                let srq = self.srqs.get_mut(*srqn)?;
                // The link is taken now, because software rewrites it once the WQE completes.
                let request;
                (request, srq.head) = take(&mut srq.queue, Some(srq.head))?;
                if srq.limit > 0 && srq.queue.available(memory, icm) < srq.limit {
                    srq.limit = 0;
                    self.eqs.post(Event::SrqLimit(srq.srqn));
                }
                Some(request)
            }
        }
    }

    fn complete_send(&mut self, request: &SendRequest, outcome: Result<u32, Status>) {
        let outcome = self.tamper(outcome);
        let cqe = match outcome {
            Ok(length) => Cqe::sent(self.qpn, request.id, (&request.verb).into(), length),
            Err(status) => Cqe::failed(self.qpn, request.id, true, status),
        };
        self.push(self.send_cq, &cqe, outcome.is_err());
    }

    fn complete_receive(&mut self, id: WorkId, outcome: Result<&Arrival, Status>) {
        let outcome = self.tamper(outcome);
        let cqe = match outcome {
            Ok(arrival) => {
                let has_grh = self.service == Service::Ud && arrival.envelope.global.is_some();
                Cqe::received(self.qpn, id, arrival, has_grh, path_mask(self.agent))
            }
            Err(status) => Cqe::failed(self.qpn, id, false, status),
        };
        self.push(
            self.receive_cq,
            &cqe,
            outcome.map_or(true, |arrival| arrival.solicited),
        );
    }

    fn report(&mut self, event: softhca_roce::Event) {
        self.eqs.post(Event::Qp(self.qpn, event));
    }
}
