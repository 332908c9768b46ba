//! Automatic path migration. The alternate path leads to the same port, on another service level.

use anyhow::Result;

use super::traffic::exercise;
use super::{Cases, require, require_card};
use crate::batch::Batch;
use crate::connection::{Connection, Setup, same};
use crate::message::{Fate, Message};
use crate::session::Session;
use crate::session::Side::{Requester, Responder};
use crate::verbs::{
    AddressVector, Device, Event, Lid, Migration, Operation, QpAttributes, QpMask, QpState,
    QueuePair, Transport,
};

const ALTERNATE_LEVEL: u8 = 3;
/// No port has this LID.
const NOWHERE: Lid = Lid(0xbeee);

pub fn add(cases: &mut Cases) {
    cases.add("rc/migration/on-request", |session| {
        migrate(session, request_migration)
    });
    cases.add("rc/migration/on-failure", |session| {
        migrate(session, break_path)
    });
    cases.add("error/migration", refused_migration);
}

fn request_migration(qp: &QueuePair, _path: AddressVector) -> Result<()> {
    let attributes = QpAttributes {
        migration_state: Migration::Migrated as u32,
        ..Default::default()
    };
    qp.modify(QpState::ReadyToSend, &attributes, QpMask::MIGRATION)
}

/// Points the primary path at nothing, so that its retries soon run out.
fn break_path(qp: &QueuePair, path: AddressVector) -> Result<()> {
    let attributes = QpAttributes {
        path: AddressVector {
            lid: NOWHERE,
            ..path
        },
        timeout: 10,
        ..Default::default()
    };
    qp.move_to(QpState::SendQueueDrained)?;
    qp.modify(
        QpState::SendQueueDrained,
        &attributes,
        QpMask::PATH | QpMask::TIMEOUT,
    )?;
    qp.move_to(QpState::ReadyToSend)
}

fn expect_migration(connection: &Connection, wanted: Migration, service_level: u8) -> Result<()> {
    let (_, got) = connection.qp().query()?;
    same(
        "the migration state",
        got.migration_state.try_into()?,
        wanted,
    )?;
    same(
        "the path's service level",
        got.path.service_level,
        service_level,
    )
}

/// A connection that is armed on both ends. Our alternate path leads to `lid`, if not to the peer.
fn arm(session: &mut Session, setup: Setup, lid: Option<Lid>) -> Result<Connection> {
    require(
        session.least(|end| end.migrates_paths && !end.is_ethernet),
        "automatic path migration",
    )?;
    let connection = setup.connect(session)?;
    let path = setup.path(session);
    let attributes = QpAttributes {
        alternate_path: AddressVector {
            service_level: ALTERNATE_LEVEL,
            lid: lid.unwrap_or(path.lid),
            ..path
        },
        alternate_port: Device::PORT,
        alternate_timeout: setup.timeout,
        migration_state: Migration::Rearm as u32,
        ..Default::default()
    };
    connection.qp().modify(
        QpState::ReadyToSend,
        &attributes,
        QpMask::ALTERNATE_PATH | QpMask::MIGRATION,
    )?;
    exercise(session, &connection, 4)?;
    expect_migration(&connection, Migration::Armed, 0)?;
    session.meet()?;
    Ok(connection)
}

/// The requester migrates to a path that is not the responder's alternate, which says so and stays.
fn refused_migration(session: &mut Session) -> Result<()> {
    require_card(session, Responder)?;
    // Each retry would bring another event, so the first is a minute away.
    let setup = Setup {
        timeout: 24,
        ..Setup::new(session, Transport::Rc)
    };
    let connection = arm(
        session,
        setup,
        (session.side == Responder).then_some(NOWHERE),
    )?;
    let (qp, path) = (connection.qp(), connection.setup.path(session));
    session.on(Requester, || request_migration(qp, path))?;
    let write = Message::new(Operation::Write, 0).fated(Fate::Dropped);
    Batch::stage(session, &connection, vec![write]).post_sends(..)?;
    session.on(Responder, || {
        session.expect_event(Event::MigrationFailed, qp.id())?;
        expect_migration(&connection, Migration::Armed, 0)
    })?;
    session.meet()
}

/// The requester does `cause`, and traffic goes on by the alternate path. Each end learns of it by
/// an event.
fn migrate(
    session: &mut Session,
    cause: fn(&QueuePair, AddressVector) -> Result<()>,
) -> Result<()> {
    let connection = arm(session, Setup::new(session, Transport::Rc), None)?;
    let (qp, path) = (connection.qp(), connection.setup.path(session));
    session.on(Requester, || cause(qp, path))?;
    let mut batch = Batch::stage(
        session,
        &connection,
        vec![Message::new(Operation::Send, 5000); 3],
    );
    batch.post_receives(..)?;
    batch.deliver(..)?;
    batch.session.expect_event(Event::PathMigrated, qp.id())?;
    batch.finish()?;
    expect_migration(&connection, Migration::Migrated, ALTERNATE_LEVEL)?;
    exercise(session, &connection, 10)
}
