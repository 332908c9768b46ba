//! Queue pairs in states other than ready-to-send.

use std::thread::sleep;

use anyhow::Result;

use super::traffic::exercise;
use super::{Cases, require_srq};
use crate::batch::Batch;
use crate::connection::{Queue, Setup};
use crate::message::{Fate, Message};
use crate::quirks::Quirk;
use crate::session::Side::{Requester, Responder};
use crate::session::{QUIET_SPELL, Session};
use crate::verbs::{Event, Operation, QpAttributes, QpMask, QpState, SendFlags, Status, Transport};

pub fn add(cases: &mut Cases) {
    cases.add("rc/established", |session| {
        established(session, Transport::Rc)
    });
    cases.add("uc/established", |session| {
        established(session, Transport::Uc)
    });
    cases.add_each("drain", drain);
    cases.add_each("flush", flush);
    cases.add("rc/flush-in-flight", flush_in_flight);
    cases.add("rc/last-wqe", last_wqe);
}

/// The first packet to reach a queue pair that is only ready to receive raises one event.
fn established(session: &mut Session, transport: Transport) -> Result<()> {
    let setup = Setup {
        responder_state: QpState::ReadyToReceive,
        ..Setup::new(session, transport)
    };
    let connection = setup.connect(session)?;
    let mut batch = Batch::stage(
        session,
        &connection,
        vec![Message::new(Operation::Send, 70); 3],
    );
    batch.post_receives(..)?;
    batch.deliver(..)?;
    let session = &*batch.session;
    if !session.has_quirk(Responder, Quirk::NoEstablishedEvent) && !session.bypasses_transport() {
        session.on(Responder, || {
            session.expect_event(Event::CommunicationEstablished, connection.qp().id())
        })?;
    }
    batch.finish()
}

/// A drained send queue says so, holds new requests, still receives, and then resumes.
fn drain(session: &mut Session, transport: Transport) -> Result<()> {
    let connection = Setup::new(session, transport).connect(session)?;
    let qp = connection.qp();
    let send = Message::new(Operation::Send, 200);
    let messages = vec![
        send.clone(),
        Message {
            from: Responder,
            ..send.clone()
        },
        send.clone(),
        send,
    ];
    let mut batch = Batch::stage(session, &connection, messages);
    batch.post_receives(..)?;
    batch.deliver(..1)?;
    batch.session.on(Requester, || {
        let attributes = QpAttributes {
            notify_drained: 1,
            ..Default::default()
        };
        qp.modify(
            QpState::SendQueueDrained,
            &attributes,
            QpMask::NOTIFY_DRAINED,
        )?;
        if !batch.session.has_quirk(Requester, Quirk::NoDrainedEvent) {
            batch
                .session
                .expect_event(Event::SendQueueDrained, qp.id())?;
        }
        connection.expect_state(batch.session, QpState::SendQueueDrained)
    })?;
    batch.post_sends(2..3)?;
    batch.session.meet()?;
    batch.deliver(1..2)?;
    sleep(QUIET_SPELL);
    connection.expect_no_completion()?;
    batch.session.meet()?;
    batch
        .session
        .on(Requester, || qp.move_to(QpState::ReadyToSend))?;
    if batch.session.has_quirk(Requester, Quirk::ResumesAtNextPost) {
        batch.post_sends(3..)?;
        batch.expect(Queue::Send, 2.., Status::Success)?;
        batch.expect(Queue::Receive, 2.., Status::Success)?;
    } else {
        batch.expect(Queue::Send, 2..3, Status::Success)?;
        batch.expect(Queue::Receive, 2..3, Status::Success)?;
        batch.deliver(3..)?;
    }
    batch.finish()
}

/// Requests that will be flushed. Even an unsignalled one must then complete.
fn doomed(count: usize) -> Vec<Message> {
    let mut messages = vec![Message::new(Operation::Send, 33).fated(Fate::Refused); count];
    messages[1].flags -= SendFlags::SIGNALLED;
    messages
}

/// The error state flushes what was posted before and what is posted after, until a reset.
fn flush(session: &mut Session, transport: Transport) -> Result<()> {
    let connection = Setup::new(session, transport).connect(session)?;
    exercise(session, &connection, 5)?;
    let mut batch = Batch::stage(session, &connection, doomed(8));
    batch.post_receives(..4)?;
    connection.qp().move_to(QpState::Error)?;
    batch.expect(Queue::Receive, ..4, Status::Flushed)?;
    for late in [0..4, 4..8] {
        batch.post_sends(late.clone())?;
        batch.expect(Queue::Send, late, Status::Flushed)?;
    }
    if !batch.session.has_quirk(Responder, Quirk::LateReceivesStay) {
        for late in [4..7, 7..8] {
            batch.post_receives(late.clone())?;
            batch.expect(Queue::Receive, late, Status::Flushed)?;
        }
    }
    batch.finish()?;
    connection.qp().move_to(QpState::Reset)?;
    connection.bring_up(session)?;
    exercise(session, &connection, 10)
}

/// Requests that are being retried are flushed too, along with the same queue pair's receives.
fn flush_in_flight(session: &mut Session) -> Result<()> {
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    let mut messages = doomed(8);
    for message in &mut messages[5..] {
        message.from = Responder;
    }
    let mut batch = Batch::stage(session, &connection, messages);
    batch.post_receives(5..)?;
    batch.post_sends(..5)?;
    sleep(QUIET_SPELL);
    connection.expect_no_completion()?;
    batch
        .session
        .on(Requester, || connection.qp().move_to(QpState::Error))?;
    batch.expect(Queue::Send, ..5, Status::Flushed)?;
    batch.expect(Queue::Receive, 5.., Status::Flushed)?;
    batch.finish()
}

/// A failed queue pair says when it has done with its shared queue, whose receives serve others.
fn last_wqe(session: &mut Session) -> Result<()> {
    require_srq(session)?;
    let setup = Setup {
        shared_receives: true,
        lanes: 2,
        ..Setup::new(session, Transport::Rc)
    };
    let connection = setup.connect(session)?;
    let messages = [0, 1, 1].map(|lane| Message {
        lane,
        ..Message::new(Operation::Send, 500)
    });
    let mut batch = Batch::stage(session, &connection, messages.into());
    batch.post_receives(..)?;
    batch.deliver(..1)?;
    batch.session.meet()?;
    batch.session.on(Responder, || {
        connection.qp().move_to(QpState::Error)?;
        batch
            .session
            .expect_event(Event::LastWqeReached, connection.qp().id())
    })?;
    batch.session.meet()?;
    batch.deliver(1..)?;
    batch.finish()
}
