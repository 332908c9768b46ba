//! Requests that the other end refuses, delays or never answers.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Cases, require, require_atomics, require_packets};
use crate::batch::Batch;
use crate::connection::{Connection, Queue, Setup};
use crate::message::{Fate, Message};
use crate::quirks::Quirk;
use crate::session::Side::{Requester, Responder};
use crate::session::{QUIET_SPELL, Session};
use crate::verbs::{Access, Event, Operation, QKey, QpState, SendFlags, Status, Transport};

pub fn add(cases: &mut Cases) {
    for operation in [Operation::Send, Operation::WriteImmediate] {
        cases.add(
            format!("rc/late-receive/{}", operation.name()),
            move |session| late_receive(session, operation),
        );
    }
    for operation in [Operation::Write, Operation::Read, Operation::FetchAdd] {
        cases.add(
            format!("error/qp-rights/{}", operation.name()),
            move |session| disabled(session, operation),
        );
    }
    cases.add("error/short-receive/one-packet", |session| {
        short_receive(session, 100)
    });
    cases.add("error/short-receive/many-packets", |session| {
        short_receive(session, 10_000)
    });
    cases.add("error/misaligned-atomic", misaligned_atomic);
    cases.add("error/retries", retries_exhausted);
    cases.add("error/rnr-retries", rnr_retries_exhausted);
    cases.add("error/ud-qkey", wrong_qkey);
    cases.add("provoke/malformed-wqe", malformed_request);
}

/// The index of the failing message in a batch from [`stage_failure`].
pub const VICTIM: usize = 1;

/// Stages `victim` between a send that succeeds and two that are flushed. The victim is
/// unsignalled, since an error must be reported all the same.
pub fn stage_failure<'a>(
    session: &'a mut Session,
    connection: &'a Connection,
    mut victim: Message,
) -> Batch<'a> {
    victim.flags -= SendFlags::SIGNALLED;
    let send = Message::new(Operation::Send, 50);
    let follower = send.clone().fated(Fate::Refused);
    Batch::stage(
        session,
        connection,
        vec![
            send,
            victim.fated(Fate::Refused),
            follower.clone(),
            follower,
        ],
    )
}

/// Checks the requester's completions of such a batch, and its state after them.
pub fn expect_requester_failure(batch: &mut Batch, status: Status, state: QpState) -> Result<()> {
    batch.expect(Queue::Send, VICTIM..=VICTIM, status)?;
    batch.expect(Queue::Send, VICTIM + 1.., Status::Flushed)?;
    batch.session.on(Requester, || {
        batch.connection.expect_state(batch.session, state)
    })
}

/// How a responder reports the request that it refused.
pub enum Report {
    /// By the receive that the request took.
    Receive(Status),
    Event(Event),
}

/// Runs such a batch, whose victim the responder must refuse. Both ends fail and flush.
pub fn expect_refusal(batch: &mut Batch, status: Status, report: Report) -> Result<()> {
    require_packets(batch.session)?;
    let unanswered = batch.session.has_quirk(Responder, Quirk::NoFatalNaks);
    batch.post_receives(..)?;
    if unanswered || batch.session.has_quirk(Requester, Quirk::MissesEarlyNaks) {
        batch.deliver(..VICTIM)?;
        batch.post_sends(VICTIM..)?;
    } else {
        batch.post_sends(..)?;
        batch.expect(Queue::Send, ..VICTIM, Status::Success)?;
        batch.expect(Queue::Receive, ..VICTIM, Status::Success)?;
    }
    if !unanswered {
        expect_requester_failure(batch, status, QpState::Error)?;
    }
    let (session, connection) = (&*batch.session, batch.connection);
    match report {
        Report::Receive(status) => batch.expect(Queue::Receive, VICTIM..=VICTIM, status)?,
        Report::Event(_) if session.has_quirk(Responder, Quirk::NoResponderErrorEvents) => {}
        Report::Event(event) => session.on(Responder, || {
            session.expect_event(event, connection.qp().id())
        })?,
    }
    batch.expect(Queue::Receive, VICTIM + 1.., Status::Flushed)?;
    if unanswered {
        // The requester would otherwise retry for seconds.
        batch.session.meet()?;
        batch
            .session
            .on(Requester, || connection.qp().move_to(QpState::Error))?;
        batch.expect(Queue::Send, VICTIM.., Status::Flushed)?;
    }
    connection.expect_state(batch.session, QpState::Error)
}

/// The right that a responder must grant for `operation`.
pub fn remote_right(operation: Operation) -> Access {
    match operation {
        Operation::Read => Access::REMOTE_READ,
        _ if operation.is_atomic() => Access::REMOTE_ATOMIC,
        _ => Access::REMOTE_WRITE,
    }
}

/// The responder's queue pair does not allow the operation at all.
fn disabled(session: &mut Session, operation: Operation) -> Result<()> {
    if operation.is_atomic() {
        require_atomics(session)?;
    }
    let usual = Setup::new(session, Transport::Rc);
    let connection = Setup {
        access: usual.access - remote_right(operation),
        ..usual
    }
    .connect(session)?;
    let mut batch = stage_failure(session, &connection, Message::new(operation, 64));
    expect_refusal(
        &mut batch,
        Status::RemoteInvalidRequest,
        Report::Event(Event::QpInvalidRequest),
    )?;
    batch.finish()
}

fn short_receive(session: &mut Session, length: usize) -> Result<()> {
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    let has = |quirk| session.has_quirk(Responder, quirk);
    let status = if has(Quirk::ShortReceiveIsOperational) {
        Status::RemoteOperation
    } else {
        Status::RemoteInvalidRequest
    };
    let report = if has(Quirk::VagueReceiveErrors) {
        Status::LocalQpOperation
    } else {
        Status::LocalLength
    };
    let victim = Message {
        receive: Some(vec![length - 1]),
        ..Message::new(Operation::Send, length)
    };
    let mut batch = stage_failure(session, &connection, victim);
    expect_refusal(&mut batch, status, Report::Receive(report))?;
    batch.forgive_receive(VICTIM, 0..length);
    batch.finish()
}

fn misaligned_atomic(session: &mut Session) -> Result<()> {
    require_atomics(session)?;
    require(
        !session.has_quirk(Requester, Quirk::ChecksAlignmentWhenPosting),
        "a provider that posts it",
    )?;
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    let mut batch = stage_failure(session, &connection, Message::new(Operation::FetchAdd, 8));
    batch.transfers[VICTIM].remote.address += 4;
    // The specification files this NAK under invalid requests, but its event under access.
    expect_refusal(
        &mut batch,
        Status::RemoteInvalidRequest,
        Report::Event(Event::QpAccessViolation),
    )?;
    batch.finish()
}

/// Messages wait for their receives, however late, and what follows them waits too.
fn late_receive(session: &mut Session, operation: Operation) -> Result<()> {
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    for length in [20, 9000] {
        let waiting = Message::new(operation, length);
        let messages = vec![
            waiting.clone(),
            Message::new(Operation::Write, 77),
            waiting,
            Message::new(Operation::Read, 78),
        ];
        let mut batch = Batch::stage(session, &connection, messages);
        batch.post_sends(..)?;
        for pair in [0..2, 2..4] {
            batch.session.meet()?;
            sleep(QUIET_SPELL);
            connection.expect_no_completion()?;
            batch.session.meet()?;
            batch.post_receives(pair.clone())?;
            batch.expect(Queue::Send, pair.clone(), Status::Success)?;
            batch.expect(Queue::Receive, pair, Status::Success)?;
        }
        batch.finish()?;
    }
    Ok(())
}

/// Sends to a responder that will not take the message. Giving up must take `at_least`.
fn give_up(session: &mut Session, setup: Setup, status: Status, at_least: Duration) -> Result<()> {
    let connection = setup.connect(session)?;
    let messages = vec![Message::new(Operation::Send, 64).fated(Fate::Dropped); 3];
    let mut batch = Batch::stage(session, &connection, messages);
    let start = Instant::now();
    batch.post_sends(..)?;
    batch.expect(Queue::Send, ..1, status)?;
    let took = start.elapsed();
    batch.expect(Queue::Send, 1.., Status::Flushed)?;
    batch.session.on(Requester, || {
        ensure!(
            took >= at_least,
            "gave up after {took:?}, expected at least {at_least:?}"
        );
        connection.expect_state(batch.session, QpState::Error)
    })?;
    batch.finish()
}

fn retries_exhausted(session: &mut Session) -> Result<()> {
    let setup = Setup {
        timeout: 12,
        retries: 2,
        responder_state: QpState::Init,
        ..Setup::new(session, Transport::Rc)
    };
    // Three tries of 16.8 ms, less a margin for timers that count in scheduler ticks.
    let at_least = Duration::from_millis(if session.bypasses_transport() { 0 } else { 30 });
    give_up(session, setup, Status::RetriesExceeded, at_least)
}

fn rnr_retries_exhausted(session: &mut Session) -> Result<()> {
    let setup = Setup {
        rnr_timer: 22,
        rnr_retries: 3,
        ..Setup::new(session, Transport::Rc)
    };
    // Three waits of 20.5 ms, with the same margin.
    give_up(
        session,
        setup,
        Status::RnrRetriesExceeded,
        Duration::from_millis(35),
    )
}

/// UC has no reads. A provider that builds the request all the same leaves it to the card.
fn malformed_request(session: &mut Session) -> Result<()> {
    require(
        !session.has_quirk(Requester, Quirk::ChecksOpcodeInSoftware),
        "a card that decodes requests",
    )?;
    let connection = Setup::new(session, Transport::Uc).connect(session)?;
    let mut batch = stage_failure(session, &connection, Message::new(Operation::Read, 64));
    batch.post_receives(..VICTIM)?;
    batch.deliver(..VICTIM)?;
    batch.post_sends(VICTIM..)?;
    expect_requester_failure(
        &mut batch,
        Status::LocalQpOperation,
        QpState::SendQueueError,
    )?;
    batch.finish()
}

/// A datagram with the wrong Q_Key vanishes, and takes no receive.
fn wrong_qkey(session: &mut Session) -> Result<()> {
    let connection = Setup::new(session, Transport::Ud).connect(session)?;
    let messages = vec![
        Message::new(Operation::Send, 30).fated(Fate::Dropped),
        Message::new(Operation::Send, 60),
    ];
    let mut batch = Batch::stage(session, &connection, messages);
    batch.transfers[0].qkey = QKey(1);
    batch.run()
}
