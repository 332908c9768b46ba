//! Completion events, and completion and shared queues at their limits.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::traffic::exercise;
use super::{Cases, require_srq};
use crate::batch::Batch;
use crate::connection::{Queue, Setup, same};
use crate::message::{Fate, Message};
use crate::quirks::{Driver, Quirk};
use crate::session::Side::{Requester, Responder};
use crate::session::{QUIET_SPELL, Session};
use crate::verbs::{CompletionQueue, Event, Operation, QpState, SendFlags, Status, Transport};

pub fn add(cases: &mut Cases) {
    cases.add_each("cq-events", completion_events);
    cases.add_each("solicited", solicited);
    cases.add("rc/cq-resize", resize);
    cases.add("rc/srq-limit", srq_limit);
    cases.add("provoke/cq-overrun", overrun);
}

fn sends(count: usize) -> Vec<Message> {
    (0..count)
        .map(|index| Message::new(Operation::Send, 10 + index))
        .collect()
}

fn expect_wakeup(session: &Session, cq: &CompletionQueue) -> Result<()> {
    let attempt = || Ok(cq.take_event(Duration::from_millis(50))?.then_some(()));
    session.wait_for(|| "a completion event".into(), attempt)
}

fn expect_silence(cq: &CompletionQueue, when: &str) -> Result<()> {
    ensure!(
        !cq.take_event(QUIET_SPELL)?,
        "got a completion event {when}"
    );
    Ok(())
}

/// Each arming yields one event, on both ends. Six rounds pass mthca's two-bit arming sequence.
fn completion_events(session: &mut Session, transport: Transport) -> Result<()> {
    const ROUNDS: usize = 6;
    let connection = Setup::new(session, transport).connect(session)?;
    let qp = connection.qp();
    let cq = if session.side == Requester {
        &qp.send_cq
    } else {
        &qp.receive_cq
    };
    let mut batch = Batch::stage(session, &connection, sends(ROUNDS + 1));
    for round in 0..ROUNDS {
        cq.arm(false)?;
        if round == 1 {
            cq.arm(false)?;
            expect_silence(cq, "before any new completion")?;
        }
        batch.post_receives(round..=round)?;
        batch.post_sends(round..=round)?;
        expect_wakeup(batch.session, cq)?;
        batch.expect(Queue::Send, round..=round, Status::Success)?;
        batch.expect(Queue::Receive, round..=round, Status::Success)?;
    }
    batch.post_receives(ROUNDS..)?;
    batch.deliver(ROUNDS..)?;
    expect_silence(cq, "without arming")?;
    batch.finish()
}

/// A queue armed for solicited completions sleeps through the others, but not through errors.
fn solicited(session: &mut Session, transport: Transport) -> Result<()> {
    let connection = Setup::new(session, transport).connect(session)?;
    let cq = &connection.qp().receive_cq;
    for &operation in transport
        .operations()
        .iter()
        .filter(|operation| operation.takes_receive())
    {
        let length = if transport == Transport::Ud {
            100
        } else {
            5000
        };
        let plain = Message::new(operation, length);
        let mut batch = Batch::stage(
            session,
            &connection,
            vec![plain.clone(), plain.with(SendFlags::SOLICITED)],
        );
        batch.session.on(Responder, || cq.arm(true))?;
        batch.post_receives(..)?;
        batch.deliver(..1)?;
        batch.session.on(Responder, || {
            expect_silence(cq, "for an unsolicited message")
        })?;
        batch.session.meet()?;
        batch.deliver(1..)?;
        batch
            .session
            .on(Responder, || expect_wakeup(batch.session, cq))?;
        batch.finish()?;
    }
    if session.has_quirk(Responder, Quirk::FlushIsUnsolicited) {
        return Ok(());
    }
    let mut batch = Batch::stage(
        session,
        &connection,
        vec![Message::new(Operation::Send, 1).fated(Fate::Refused)],
    );
    batch.post_receives(..)?;
    batch.session.on(Responder, || {
        cq.arm(true)?;
        connection.qp().move_to(QpState::Error)?;
        expect_wakeup(batch.session, cq)
    })?;
    batch.expect(Queue::Receive, .., Status::Flushed)?;
    batch.finish()
}

/// A queue grows and shrinks with completions in it, and they keep their order.
fn resize(session: &mut Session) -> Result<()> {
    const PENDING: usize = 6;
    let setup = Setup {
        depth: 64,
        cq_capacity: Some(7),
        ..Setup::new(session, Transport::Rc)
    };
    let connection = setup.connect(session)?;
    let qp = connection.qp();
    session.on(Requester, || qp.send_cq.resize(setup.depth))?;
    // Start part of the way round, so that the pending entries straddle the ring's end.
    Batch::stage(session, &connection, sends(5)).run()?;
    for (capacity, total) in [(60, 50), (7, 7), (20, 20)] {
        let mut messages = sends(total);
        // When this read completes, the responder has dealt with everything before it.
        messages.insert(PENDING, Message::new(Operation::Read, 1));
        let mut batch = Batch::stage(session, &connection, messages);
        batch.post_receives(..)?;
        batch.post_sends(..=PENDING)?;
        batch.expect(Queue::Send, ..=PENDING, Status::Success)?;
        batch.session.meet()?;
        batch.session.on(Responder, || {
            ensure!(
                qp.receive_cq.resize(1).is_err(),
                "the CQ shrank below its contents"
            );
            qp.receive_cq.resize(capacity)?;
            ensure!(qp.receive_cq.capacity() >= capacity, "the CQ did not grow");
            Ok(())
        })?;
        batch.session.meet()?;
        batch.post_sends(PENDING + 1..)?;
        batch.expect(Queue::Send, PENDING + 1.., Status::Success)?;
        batch.session.meet()?;
        batch.expect(Queue::Receive, .., Status::Success)?;
        batch.finish()?;
    }
    Ok(())
}

/// The event comes once, when fewer receives remain than the limit, and disarms it.
fn srq_limit(session: &mut Session) -> Result<()> {
    const POSTED: usize = 10;
    const LIMIT: usize = 4;
    require_srq(session)?;
    let connection = Setup {
        shared_receives: true,
        ..Setup::new(session, Transport::Rc)
    }
    .connect(session)?;
    let srq = connection.srq.as_ref().expect("asked for");
    for _ in 0..2 {
        let mut batch = Batch::stage(session, &connection, sends(POSTED));
        batch.post_receives(..)?;
        batch.session.on(Responder, || {
            srq.set_limit(LIMIT as u32)?;
            same("the SRQ's limit", srq.limit()?, LIMIT as u32)
        })?;
        batch.session.meet()?;
        let crossing = POSTED - LIMIT;
        batch.deliver(..crossing)?;
        std::thread::sleep(QUIET_SPELL);
        batch.session.expect_no_event()?;
        batch.session.meet()?;
        batch.deliver(crossing..=crossing)?;
        batch.session.on(Responder, || {
            batch
                .session
                .expect_event(Event::SrqLimitReached, srq.id())?;
            same("the SRQ's limit after the event", srq.limit()?, 0)
        })?;
        batch.session.meet()?;
        batch.deliver(crossing + 1..)?;
        batch.finish()?;
    }
    Ok(())
}

/// A queue that nobody polls overflows, says so, and harms no other.
fn overrun(session: &mut Session) -> Result<()> {
    let usual = Setup::new(session, Transport::Rc);
    let bystander = usual.connect(session)?;
    {
        let connection = Setup {
            cq_capacity: Some(3),
            ..usual
        }
        .connect(session)?;
        let cq = &connection.qp().send_cq;
        let ours = cq.capacity();
        let capacity = ours.max(session.link.exchange(&ours)?);
        let writes = vec![Message::new(Operation::Write, 0); capacity + 2];
        Batch::stage(session, &connection, writes).post_sends(..)?;
        session.on(Requester, || session.expect_event(Event::CqError, cq.id()))?;
        if session.ends[Requester].driver == Driver::Other {
            session.on(Requester, || {
                session.expect_event(Event::QpFatal, connection.qp().id())
            })?;
        }
        session.meet()?;
        // Destroying the queues discards the further events that an overrun may bring.
    }
    exercise(session, &bystander, 10)
}
