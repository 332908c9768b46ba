//! Lending a queue pair's transport the card, for one packet or one turn.

use std::time::{Duration, Instant};

use softhca_card::{Category, Io, Journal};
use softhca_firmware::mthca::limits::{MAX_ANSWERS, MAX_FETCHED};
use softhca_firmware::mthca::{Firmware, Hca, Queue};
use softhca_roce::{Context, Event, QueuePair, Queues, State};
use softhca_wire::Qpn;

use crate::Mthca;
use crate::port::CardPort;
use crate::queues::{Rings, Stop};

/// The turns in one poll. Each sends at most a few dozen packets.
const TURNS_PER_POLL: usize = 16;
/// No doorbell announces a receive, so a queue pair in error looks this often for more to flush.
const FLUSH_INTERVAL: Duration = Duration::from_millis(20);

/// Traces a change of state, if there was one. No state is RESET.
#[inline]
pub fn trace_state(journal: &Journal, qpn: Qpn, before: Option<State>, after: Option<State>) {
    if before != after {
        let name = |state: Option<State>| state.map_or("RESET", State::name);
        journal.trace(Category::States, Some(qpn), || {
            format!("QP {qpn} {} -> {}", name(before), name(after))
        });
    }
}

impl Mthca {
    /// Calls a queue pair's transport, if the queue pair exists.
    #[inline]
    pub(crate) fn with_transport<R>(
        &mut self,
        io: &mut Io<'_>,
        qpn: Qpn,
        call: impl FnOnce(&mut QueuePair, &mut Context<'_>) -> R,
    ) -> Option<R> {
        let Firmware {
            port,
            icm,
            hca:
                Hca {
                    regions,
                    eqs,
                    cqs,
                    srqs,
                    qps,
                    scheduler,
                    ..
                },
            ..
        } = &mut self.firmware;
        let qp = qps.table.get_mut(qpn)?;
        let translator = regions.translator(io.memory, icm);
        let receive_pd = qp
            .srq()
            .and_then(|srqn| srqs.get(srqn))
            .map(|srq| srq.queue.ring.pd);
        let (before, load) = (qp.transport.state(), qp.load());
        io.journal.work_for(Some(qpn));
        let (pd, agent) = (qp.send.ring.pd, &port.agent);
        let mut rings = Rings {
            qpn,
            service: qp.transport.service(),
            send: &mut qp.send,
            receive: &mut qp.receive,
            send_cq: qp.send_cq,
            receive_cq: qp.receive_cq,
            cqs,
            srqs,
            eqs,
            translator,
            agent,
            completions: &mut self.counters.completions,
            journal: io.journal,
            faults: io.faults,
            stopped: None,
        };
        let mut context = Context {
            now: io.now,
            queues: &mut rings,
            memory: &translator.domain(pd),
            receive_memory: &translator.domain(receive_pd.unwrap_or(pd)),
            port: &mut CardPort::new(io.link, agent, &mut self.multicast, &mut self.tally),
            counters: &mut self.transport_counters,
            crowded: qps.load.fetched >= MAX_FETCHED,
            has_room_for_answers: qps.load.answers < MAX_ANSWERS,
        };
        let result = call(&mut qp.transport, &mut context);
        if let Some(stop) = rings
            .stopped
            .filter(|_| qp.transport.state() != State::Error)
        {
            qp.transport.set_state(State::Error);
            if stop == Stop::LostCompletion {
                rings.report(Event::Fatal);
            }
            scheduler.wake(qpn, &mut qp.ticket);
        }
        trace_state(io.journal, qpn, Some(before), Some(qp.transport.state()));
        io.journal.work_for(None);
        qps.load.update(load, qp.load());
        self.counters.dropped_port_state += self.tally.settle(&mut port.agent, &mut qp.sent);
        Some(result)
    }

    /// Runs the queue pairs that have work, and returns when to do so again.
    pub(crate) fn deal_turns(&mut self, io: &mut Io<'_>) -> Option<Instant> {
        for _ in 0..TURNS_PER_POLL {
            let Some(turn) = self.firmware.hca.scheduler.next_turn(io.now, io.link) else {
                return self.firmware.hca.scheduler.next_timer();
            };
            let Some(mut wait) =
                self.with_transport(io, turn.qpn, |transport, context| transport.run(context))
            else {
                continue;
            };
            let Hca { qps, scheduler, .. } = &mut self.firmware.hca;
            let Some(qp) = qps.table.get_mut(turn.qpn) else {
                continue;
            };
            if qp.transport.state() == State::Error && matches!(qp.receive, Queue::Own(_)) {
                wait.until(io.now + FLUSH_INTERVAL);
            }
            scheduler.end_turn(turn, &mut qp.ticket, wait);
        }
        Some(io.now)
    }
}
