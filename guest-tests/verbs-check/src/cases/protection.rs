//! Memory protection: each way for a key to be wrong, in each place where a key is used.

use anyhow::{Result, ensure};

use super::errors::{
    Report, VICTIM, expect_refusal, expect_requester_failure, remote_right, stage_failure,
};
use super::traffic::exercise;
use super::{Cases, require_atomics, require_card, require_packets};
use crate::batch::Batch;
use crate::connection::{Queue, Setup};
use crate::message::{Fate, Message};
use crate::plan::Span;
use crate::quirks::Quirk;
use crate::session::Session;
use crate::session::Side::{Requester, Responder};
use crate::verbs::{Access, Domain, Event, Key, Operation, QpState, Region, Status, Transport};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    WrongKey,
    StaleKey,
    BeforeStart,
    PastEnd,
    NoRight,
    OtherDomain,
}

const FLAWS: [(Flaw, &str); 6] = [
    (Flaw::WrongKey, "wrong-key"),
    (Flaw::StaleKey, "stale-key"),
    (Flaw::BeforeStart, "before-start"),
    (Flaw::PastEnd, "past-end"),
    (Flaw::NoRight, "no-right"),
    (Flaw::OtherDomain, "other-domain"),
];

/// Which of a message's buffers.
#[derive(Clone, Copy, PartialEq)]
enum Buffer {
    Local,
    Remote,
    Receive,
}

pub fn add(cases: &mut Cases) {
    cases.add("rc/exact-regions", exact_regions);
    cases.add("rc/empty-needs-no-key", empty_needs_no_key);
    for (flaw, name) in FLAWS {
        for operation in [Operation::Write, Operation::Read, Operation::FetchAdd] {
            cases.add(
                format!("error/rkey/{name}/{}", operation.name()),
                move |session| bad_remote(session, flaw, operation),
            );
        }
        for operation in [Operation::Send, Operation::Read] {
            // Every region may be read locally.
            if flaw != Flaw::NoRight || operation.fetches() {
                cases.add(
                    format!("error/lkey/{name}/{}", operation.name()),
                    move |session| bad_local(session, Transport::Rc, flaw, operation),
                );
            }
        }
        cases.add(format!("error/lkey/{name}/receive"), move |session| {
            bad_receive(session, flaw)
        });
    }
    for transport in [Transport::Uc, Transport::Ud] {
        cases.add(format!("error/{}-lkey", transport.name()), move |session| {
            bad_local(session, transport, Flaw::WrongKey, Operation::Send)
        });
    }
    cases.add("error/rkey/write-imm", bad_remote_with_receive);
    cases.add("error/uc-rkey", unreliable_bad_remote);
}

/// Gives one buffer a region of its own, with just the bytes and rights that it needs, but for
/// `flaw`. The end that owns the buffer gets the region, to keep while it is in use.
fn register(
    batch: &mut Batch,
    index: usize,
    buffer: Buffer,
    flaw: Option<Flaw>,
) -> Result<Option<Region>> {
    let (session, transfer) = (&mut *batch.session, &mut batch.transfers[index]);
    let (plan, operation) = (&transfer.plan, transfer.plan.message.operation);
    let (owner, span, segment, right) = match buffer {
        Buffer::Local if operation.fetches() => (
            Requester,
            &plan.local[0],
            &mut transfer.local[0],
            Access::LOCAL_WRITE,
        ),
        Buffer::Local => (
            Requester,
            &plan.local[0],
            &mut transfer.local[0],
            Access::empty(),
        ),
        Buffer::Remote => (
            Responder,
            &plan.remote,
            &mut transfer.remote,
            remote_right(operation),
        ),
        Buffer::Receive => (
            Responder,
            &plan.receive[0],
            &mut transfer.receive[0],
            Access::LOCAL_WRITE,
        ),
    };
    let mut region = (session.side == owner)
        .then(|| new_region(session, span.clone(), right, flaw))
        .transpose()?;
    let ours = region.as_ref().map(|region| {
        if buffer == Buffer::Remote {
            region.remote_key
        } else {
            region.local_key
        }
    });
    if flaw == Some(Flaw::StaleKey) {
        region = None;
    }
    let key = ours
        .or(session.link.exchange(&ours)?)
        .expect("one end owns the buffer");
    segment.key = if flaw == Some(Flaw::WrongKey) {
        Key(key.0 ^ 1)
    } else {
        key
    };
    Ok(region)
}

fn new_region(
    session: &Session,
    mut span: Span,
    right: Access,
    flaw: Option<Flaw>,
) -> Result<Region> {
    let mut domain = session.domain.clone();
    let mut access = right;
    match flaw {
        Some(Flaw::BeforeStart) => span.start += 1,
        Some(Flaw::PastEnd) => span.end -= 1,
        Some(Flaw::NoRight) if right.contains(Access::LOCAL_WRITE) => access = Access::REMOTE_READ,
        Some(Flaw::NoRight) => access = Access::all() - right,
        Some(Flaw::OtherDomain) => domain = Domain::new(&session.device)?,
        Some(Flaw::WrongKey | Flaw::StaleKey) | None => {}
    }
    // The verbs grant no remote change without the local right to write.
    if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC) {
        access |= Access::LOCAL_WRITE;
    }
    Region::new(&domain, &session.memory, span, access)
}

/// Regions that start and end at odd places serve to their first and last byte.
fn exact_regions(session: &mut Session) -> Result<()> {
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    let messages = [Operation::Send, Operation::Write, Operation::Read]
        .into_iter()
        .flat_map(|operation| {
            [1, 13_001].map(|length| Message {
                receive: operation.is_send().then(|| vec![length]),
                ..Message::new(operation, length)
            })
        });
    let mut batch = Batch::stage(session, &connection, messages.collect());
    let mut regions = Vec::new();
    for index in 0..batch.transfers.len() {
        let is_send = batch.transfers[index].plan.message.operation.is_send();
        for buffer in [
            Buffer::Local,
            if is_send {
                Buffer::Receive
            } else {
                Buffer::Remote
            },
        ] {
            regions.push(register(&mut batch, index, buffer, None)?);
        }
    }
    batch.run()
}

/// The key and address of an empty write or read are not looked at.
fn empty_needs_no_key(session: &mut Session) -> Result<()> {
    require_packets(session)?;
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    let messages = [Operation::Write, Operation::WriteImmediate, Operation::Read]
        .map(|operation| Message::new(operation, 0));
    let mut batch = Batch::stage(session, &connection, messages.into());
    for transfer in &mut batch.transfers {
        transfer.remote = Default::default();
    }
    batch.run()
}

fn bad_remote(session: &mut Session, flaw: Flaw, operation: Operation) -> Result<()> {
    if operation.is_atomic() {
        require_atomics(session)?;
    }
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    let mut batch = stage_failure(session, &connection, Message::new(operation, 200));
    let _region = register(&mut batch, VICTIM, Buffer::Remote, Some(flaw))?;
    expect_refusal(
        &mut batch,
        Status::RemoteAccess,
        Report::Event(Event::QpAccessViolation),
    )?;
    batch.finish()
}

/// A write with immediate data has a receive to bear the responder's error.
fn bad_remote_with_receive(session: &mut Session) -> Result<()> {
    require_card(session, Responder)?;
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    let victim = Message::new(Operation::WriteImmediate, 200);
    let mut batch = stage_failure(session, &connection, victim);
    let _region = register(&mut batch, VICTIM, Buffer::Remote, Some(Flaw::WrongKey))?;
    let report = Report::Receive(Status::LocalAccess);
    expect_refusal(&mut batch, Status::RemoteAccess, report)?;
    batch.finish()
}

fn bad_receive(session: &mut Session, flaw: Flaw) -> Result<()> {
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    let report = if session.has_quirk(Responder, Quirk::VagueReceiveKeyErrors) {
        Status::LocalQpOperation
    } else {
        Status::LocalProtection
    };
    let victim = Message {
        receive: Some(vec![200]),
        ..Message::new(Operation::Send, 200)
    };
    let mut batch = stage_failure(session, &connection, victim);
    let _region = register(&mut batch, VICTIM, Buffer::Receive, Some(flaw))?;
    expect_refusal(&mut batch, Status::RemoteOperation, Report::Receive(report))?;
    batch.finish()
}

/// The requester fails alone. RC loses the queue pair; the others only stop sending, and recover.
fn bad_local(
    session: &mut Session,
    transport: Transport,
    flaw: Flaw,
    operation: Operation,
) -> Result<()> {
    let connection = Setup::new(session, transport).connect(session)?;
    let mut batch = stage_failure(session, &connection, Message::new(operation, 200));
    let _region = register(&mut batch, VICTIM, Buffer::Local, Some(flaw))?;
    let has = |quirk| batch.session.has_quirk(Requester, quirk);
    let (refuses_post, flushes_all) = (
        has(Quirk::ChecksKeysWhenPosting),
        has(Quirk::LocalErrorFlushesAll) && operation.is_send(),
    );
    let recovers = transport != Transport::Rc && !has(Quirk::NoSendQueueErrorState);
    batch.post_receives(..VICTIM)?;
    if refuses_post {
        batch.deliver(..VICTIM)?;
        let refused = batch.post_sends(VICTIM..=VICTIM).is_err();
        ensure!(
            refused || batch.session.side == Responder,
            "the driver accepted a bad key"
        );
        return batch.finish();
    }
    if flushes_all {
        batch.deliver(..VICTIM)?;
        batch.post_sends(VICTIM..)?;
    } else {
        batch.post_sends(..)?;
        batch.expect(Queue::Send, ..VICTIM, Status::Success)?;
        batch.expect(Queue::Receive, ..VICTIM, Status::Success)?;
    }
    let state = if recovers {
        QpState::SendQueueError
    } else {
        QpState::Error
    };
    let status = if flushes_all {
        Status::Flushed
    } else {
        Status::LocalProtection
    };
    expect_requester_failure(&mut batch, status, state)?;
    batch.finish()?;
    if recovers {
        session.on(Requester, || connection.qp().move_to(QpState::ReadyToSend))?;
        exercise(session, &connection, 10)?;
    }
    Ok(())
}

/// UC drops a write with a bad key in silence, and carries on.
fn unreliable_bad_remote(session: &mut Session) -> Result<()> {
    require_packets(session)?;
    let connection = Setup::new(session, Transport::Uc).connect(session)?;
    let write = Message::new(Operation::Write, 5000);
    let messages = vec![
        write.clone().fated(Fate::Dropped),
        write,
        Message::new(Operation::Send, 10),
    ];
    let mut batch = Batch::stage(session, &connection, messages);
    let _region = register(&mut batch, 0, Buffer::Remote, Some(Flaw::WrongKey))?;
    batch.run()
}
