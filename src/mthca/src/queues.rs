//! A queue pair's rings in guest memory, as its transport sees them.

use softhca_firmware::mthca::{
    CompletionQueue, Cqn, Event, EventQueues, Queue, Ring, SendQueue, SharedQueue, Table,
    Translator,
};
use softhca_roce::{Arrival, Queues, ReceiveRequest, SendRequest, Status, WorkId};
use softhca_subnet::PortAgent;
use softhca_wire::{Qpn, Service};

use crate::cq::{self, Cqe};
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
    /// A completion had nowhere to go.
    pub lost_completion: bool,
}

impl Rings<'_> {
    fn push(&mut self, cqn: Cqn, cqe: &Cqe, solicited: bool) {
        match self
            .cqs
            .get_mut(cqn)
            .map(|cq| cq::push(cq, self.eqs, self.translator, cqe, solicited))
        {
            Some(Ok(())) => *self.completions += 1,
            _ => self.lost_completion = true,
        }
    }
}

impl Queues for Rings<'_> {
    fn next_send(&mut self) -> Option<SendRequest> {
        let mut batch = self.send.batches.pop_front()?;
        let memory = &self.translator.domain(self.send.ring.pd);
        let decoder = SendDecoder {
            queue: self.send,
            service: self.service,
            memory,
            agent: self.agent,
        };
        let request;
        (request, batch.shape) = decoder.decode(batch.counter, batch.shape);
        (batch.counter, batch.count) = (batch.counter.wrapping_add(1), batch.count - 1);
        if batch.count > 0 {
            self.send.batches.push_front(batch);
        }
        self.send.announced -= 1;
        Some(request)
    }

    fn next_receive(&mut self) -> Option<ReceiveRequest> {
        let Translator { memory, icm, .. } = self.translator;
        let decode = |ring: &Ring, index| {
            let at = ring.entry(index);
            let (segments, next) = wqe::decode_receive(&self.translator.domain(ring.pd), ring, at);
            (
                ReceiveRequest {
                    id: WorkId(at.address as u32),
                    segments,
                },
                next,
            )
        };
        match self.receive {
            Queue::Own(queue) => queue
                .consume(memory, icm)
                .map(|counter| decode(&queue.ring, counter.into()).0),
            Queue::Shared(srqn) => {
                let srq = self.srqs.get_mut(*srqn)?;
                srq.queue.consume(memory, icm)?;
                // The link is taken now, because software rewrites it once the WQE completes.
                let request;
                (request, srq.head) = decode(&srq.queue.ring, srq.head);
                if srq.limit > 0 && srq.queue.available(memory, icm) < srq.limit {
                    srq.limit = 0;
                    self.eqs.post(Event::SrqLimit(srq.srqn));
                }
                Some(request)
            }
        }
    }

    fn complete_send(&mut self, request: &SendRequest, outcome: Result<u32, Status>) {
        let cqe = match outcome {
            Ok(length) => Cqe::sent(self.qpn, request.id, (&request.verb).into(), length),
            Err(status) => Cqe::failed(self.qpn, request.id, true, status),
        };
        self.push(self.send_cq, &cqe, outcome.is_err());
    }

    fn complete_receive(&mut self, id: WorkId, outcome: Result<&Arrival, Status>) {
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
