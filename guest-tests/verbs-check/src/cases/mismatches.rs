//! Ends that disagree about their connection, or about what a card can do.

use anyhow::Result;

use super::errors::{Report, VICTIM, expect_refusal, expect_requester_failure, stage_failure};
use super::{Cases, require, require_card};
use crate::batch::Batch;
use crate::connection::{Connection, Queue, Setup};
use crate::message::{Fate, Message};
use crate::quirks::Driver;
use crate::session::Side::{Requester, Responder};
use crate::session::{Session, Side};
use crate::verbs::{Event, Mtu, Operation, QpState, Status, Transport};

const NARROW: Mtu = Mtu(1);
const WIDE: Mtu = Mtu(3);

pub fn add(cases: &mut Cases) {
    cases.add("error/mtu/short-packet", short_packet);
    // The answer has several packets where one is due.
    cases.add("error/mtu/wrong-answer", |session| {
        narrow_answer(session, WIDE.bytes(), Status::BadResponse)
    });
    cases.add("error/mtu/short-answer", |session| {
        narrow_answer(session, 2 * WIDE.bytes(), Status::LocalLength)
    });
    cases.add("error/short-atomic", short_atomic);
    cases.add("error/invalidate", invalidate);
}

fn connect_with_narrow(session: &mut Session, side: Side) -> Result<Connection> {
    let setup = Setup {
        mtu: if session.side == side { NARROW } else { WIDE },
        ..Setup::new(session, Transport::Rc)
    };
    setup.connect(session)
}

/// A message's first packet is short of the responder's MTU.
fn short_packet(session: &mut Session) -> Result<()> {
    require_card(session, Responder)?;
    let connection = connect_with_narrow(session, Requester)?;
    let victim = Message::new(Operation::Write, 2 * WIDE.bytes());
    let mut batch = stage_failure(session, &connection, victim);
    let report = Report::Event(Event::QpAccessViolation);
    expect_refusal(&mut batch, Status::RemoteInvalidRequest, report)?;
    batch.finish()
}

/// A read is answered in packets that are smaller than the requester's MTU.
fn narrow_answer(session: &mut Session, length: usize, status: Status) -> Result<()> {
    require_card(session, Requester)?;
    let connection = connect_with_narrow(session, Responder)?;
    let read = Message::new(Operation::Read, length).fated(Fate::Refused);
    let mut batch = Batch::stage(session, &connection, vec![read]);
    batch.post_sends(..)?;
    batch.expect(Queue::Send, .., status)?;
    let session = &*batch.session;
    session.on(Requester, || {
        connection.expect_state(session, QpState::Error)
    })?;
    batch.finish()
}

/// An atomic's result has no room.
fn short_atomic(session: &mut Session) -> Result<()> {
    require_card(session, Requester)?;
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    let mut batch = stage_failure(session, &connection, Message::new(Operation::FetchAdd, 8));
    batch.transfers[VICTIM].local[0].length = 4;
    batch.post_receives(..VICTIM)?;
    batch.deliver(..VICTIM)?;
    batch.post_sends(VICTIM..)?;
    expect_requester_failure(&mut batch, Status::LocalLength, QpState::Error)?;
    batch.finish()
}

/// The responder's card is older than the operation.
fn invalidate(session: &mut Session) -> Result<()> {
    require_card(session, Responder)?;
    require(
        session.ends[Requester].driver == Driver::SoftRoce,
        "a requester that can invalidate",
    )?;
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    let victim = Message::new(Operation::SendInvalidate, 64);
    let mut batch = stage_failure(session, &connection, victim);
    let report = Report::Event(Event::QpInvalidRequest);
    expect_refusal(&mut batch, Status::RemoteInvalidRequest, report)?;
    batch.finish()
}
