//! Traffic that must arrive, in every shape.

use anyhow::Result;

use super::{Cases, TRANSPORTS, require, require_atomics, require_srq};
use crate::batch::Batch;
use crate::connection::{Connection, Queue, Setup};
use crate::message::{Message, split};
use crate::quirks::Quirk;
use crate::session::{LARGEST_MESSAGE, Session, Side};
use crate::stream::transfer;
use crate::verbs::{Mtu, Operation, Psn, QpState, SendFlags, Status, Transport};

pub fn add(cases: &mut Cases) {
    for transport in TRANSPORTS {
        for &operation in transport.operations() {
            let name = format!("{}/sizes/{}", transport.name(), operation.name());
            cases.add(name, move |session| sizes(session, transport, operation));
        }
    }
    for operation in [Operation::Send, Operation::Write, Operation::Read] {
        cases.add(format!("rc/large/{}", operation.name()), move |session| {
            large(session, operation)
        });
    }
    for transport in [Transport::Rc, Transport::Uc] {
        cases.add(format!("{}/path-mtus", transport.name()), move |session| {
            path_mtus(session, transport)
        });
    }
    cases.add_each("segments", |session, transport| {
        segments(session, transport, false)
    });
    cases.add_each("empty-segments", |session, transport| {
        segments(session, transport, true)
    });
    cases.add_each("inline", inline);
    cases.add_each("unsignalled", unsignalled);
    cases.add_each("ring-wrap", ring_wrap);
    cases.add_each("psn-wrap", psn_wrap);
    cases.add_each("grh", |session, transport| {
        mixed_on(
            session,
            Setup {
                global: true,
                ..Setup::new(session, transport)
            },
            40,
        )
    });
    cases.add_each("service-level", |session, transport| {
        mixed_on(
            session,
            Setup {
                service_level: 5,
                ..Setup::new(session, transport)
            },
            10,
        )
    });
    cases.add_each("srq", shared_receives);
    cases.add_each("both-ways", both_ways);
    cases.add_each("reuse", reuse);
    cases.add("rc/many-qps", many_qps);
    cases.add("rc/long-chain", long_chain);
    cases.add("rc/atomics", atomics);
    cases.add("rc/read-depths", read_depths);
    cases.add("rc/ordering", ordering);
    cases.add("rc/fence", fence);
    cases.add("rc/srq-out-of-order", srq_out_of_order);
}

/// The longest message of the everyday cases: a few packets, or one datagram.
fn longest(setup: &Setup) -> usize {
    setup.mtu.bytes()
        * if setup.transport == Transport::Ud {
            1
        } else {
            3
        }
}

/// Random operations of random lengths, on random lanes.
fn mixed(session: &mut Session, setup: &Setup, count: usize) -> Vec<Message> {
    let mut operations = setup.transport.operations().to_vec();
    if setup.transport == Transport::Rc && session.least(|end| end.has_atomics) {
        operations.extend([Operation::CompareSwap, Operation::FetchAdd]);
    }
    let rng = &mut session.rng;
    let message = |_| {
        let limit = if rng.bool() { 100 } else { longest(setup) };
        let message = Message::new(
            operations[rng.usize(..operations.len())],
            rng.usize(..=limit),
        );
        Message {
            lane: rng.usize(..setup.lanes),
            ..message
        }
    };
    (0..count).map(message).collect()
}

/// Delivers `count` random messages on a connection that must be in working order.
pub fn exercise(session: &mut Session, connection: &Connection, count: usize) -> Result<()> {
    let messages = mixed(session, &connection.setup, count);
    transfer(session, connection, messages)
}

fn mixed_on(session: &mut Session, setup: Setup, count: usize) -> Result<()> {
    let connection = setup.connect(session)?;
    exercise(session, &connection, count)
}

/// The lengths on and beside the first few packet boundaries.
fn packet_edges(mtu: Mtu) -> impl Iterator<Item = usize> {
    (1..=3).flat_map(move |packets| packets * mtu.bytes() - 1..=packets * mtu.bytes() + 1)
}

fn sizes(session: &mut Session, transport: Transport, operation: Operation) -> Result<()> {
    let connection = Setup::new(session, transport).connect(session)?;
    let mtu = connection.setup.mtu;
    let lengths = (0..=9)
        .chain([15, 16, 17, 63, 255, 1021])
        .chain(packet_edges(mtu))
        .chain([65535, 65537]);
    let lengths = lengths.filter(|&length| transport != Transport::Ud || length <= mtu.bytes());
    transfer(
        session,
        &connection,
        lengths.map(|length| Message::new(operation, length)),
    )
}

fn large(session: &mut Session, operation: Operation) -> Result<()> {
    let connection = Setup {
        segments: 3,
        ..Setup::new(session, Transport::Rc)
    }
    .connect(session)?;
    let crawls =
        operation == Operation::Read && session.has_quirk(Side::Responder, Quirk::UnpacedReads);
    let largest = if crawls { 128 << 10 } else { LARGEST_MESSAGE };
    let largest = largest.min(session.least(|end| end.max_message) as usize);
    let odd = largest / 8 + 3;
    let pieces = Message {
        local: split(&mut session.rng, odd, 3, false),
        ..Message::new(operation, odd)
    };
    transfer(
        session,
        &connection,
        [pieces, Message::new(operation, largest)],
    )
}

fn path_mtus(session: &mut Session, transport: Transport) -> Result<()> {
    let usual = Setup::new(session, transport);
    for mtu in (1..=usual.mtu.0).map(Mtu) {
        let connection = Setup { mtu, ..usual }.connect(session)?;
        connection.expect_attributes(session)?;
        let each_edge =
            |&operation| packet_edges(mtu).map(move |length| Message::new(operation, length));
        transfer(
            session,
            &connection,
            transport.operations().iter().flat_map(each_edge),
        )?;
    }
    Ok(())
}

fn segments(session: &mut Session, transport: Transport, empties: bool) -> Result<()> {
    let most = session.least(|end| end.max_segments).min(16) as usize;
    let connection = Setup {
        segments: most,
        ..Setup::new(session, transport)
    }
    .connect(session)?;
    let rng = &mut session.rng;
    let mut messages = Vec::new();
    for &operation in transport.operations() {
        for count in [1, 2, 3, 4, 7, most - 1, most].map(|count| count.clamp(1, most)) {
            for length in [
                rng.usize(..3),
                rng.usize(..100),
                rng.usize(..=longest(&connection.setup)),
            ] {
                let room = transport.receive_header() + length + rng.usize(..2) * 9;
                let entries = rng.usize(1..=most);
                messages.push(Message {
                    local: split(rng, length, count, empties),
                    receive: operation
                        .is_send()
                        .then(|| split(rng, room, entries, empties)),
                    ..Message::new(operation, length)
                });
            }
        }
    }
    transfer(session, &connection, messages)
}

/// Inline data needs no key, and its buffer is free again as soon as it is posted.
fn inline(session: &mut Session, transport: Transport) -> Result<()> {
    let connection = Setup {
        segments: 3,
        ..Setup::new(session, transport)
    }
    .connect(session)?;
    let most = connection.inline_bytes[Side::Requester].min(connection.setup.mtu.bytes());
    require(most > 0, "inline data")?;
    for &operation in transport
        .operations()
        .iter()
        .filter(|operation| !operation.fetches())
    {
        let lengths =
            [0, 1, 11, 12, 13, 28, 29, 60, 61, most - 1, most].map(|length| length.min(most));
        let mut messages = Vec::from(lengths.map(|length| {
            let count = session.rng.usize(1..=3);
            let local = split(&mut session.rng, length, count, false);
            Message {
                local,
                ..Message::new(operation, length).with(SendFlags::INLINE)
            }
        }));
        messages.push(Message::new(Operation::Send, 0));
        let mut batch = Batch::stage(session, &connection, messages);
        for segment in batch
            .transfers
            .iter_mut()
            .flat_map(|transfer| &mut transfer.local)
        {
            segment.key = Default::default();
        }
        batch.post_receives(..)?;
        batch.post_sends(..)?;
        if batch.session.side == Side::Requester {
            for at in batch
                .transfers
                .iter()
                .flat_map(|transfer| transfer.plan.local.clone())
                .flatten()
            {
                batch.session.memory.invert(at);
                batch.session.expected[Side::Requester][at] ^= 0xff;
            }
        }
        batch.expect(Queue::Send, .., Status::Success)?;
        batch.expect(Queue::Receive, .., Status::Success)?;
        batch.finish()?;
    }
    Ok(())
}

fn unsignalled(session: &mut Session, transport: Transport) -> Result<()> {
    let connection = Setup::new(session, transport).connect(session)?;
    let mut messages = mixed(session, &connection.setup, 100);
    for message in &mut messages {
        message
            .flags
            .set(SendFlags::SIGNALLED, session.rng.u8(..5) == 0);
    }
    transfer(session, &connection, messages)
}

/// Work and completion queues of four entries, filled to the brim lap after lap.
fn ring_wrap(session: &mut Session, transport: Transport) -> Result<()> {
    let connection = Setup {
        depth: 4,
        ..Setup::new(session, transport)
    }
    .connect(session)?;
    for count in [3, 16, 1, 16, 2, 16] {
        exercise(session, &connection, count)?;
    }
    Ok(())
}

/// The wrap falls within a message of each operation, and then among random ones.
fn psn_wrap(session: &mut Session, transport: Transport) -> Result<()> {
    let near_the_end = |packets: u32| Setup {
        psn: Some(Psn((1 << 24) - packets)),
        ..Setup::new(session, transport)
    };
    let (within, among) = (near_the_end(2), near_the_end(9));
    for &operation in transport
        .operations()
        .iter()
        .filter(|operation| !operation.has_immediate())
    {
        let connection = within.connect(session)?;
        transfer(
            session,
            &connection,
            vec![Message::new(operation, longest(&within)); 3],
        )?;
    }
    mixed_on(session, among, 30)
}

fn shared_receives(session: &mut Session, transport: Transport) -> Result<()> {
    require_srq(session)?;
    mixed_on(
        session,
        Setup {
            shared_receives: true,
            depth: 8,
            ..Setup::new(session, transport)
        },
        60,
    )
}

/// Requests and responses share each direction.
fn both_ways(session: &mut Session, transport: Transport) -> Result<()> {
    let connection = Setup::new(session, transport).connect(session)?;
    let mut messages = mixed(session, &connection.setup, 120);
    for message in messages.iter_mut().step_by(2) {
        message.from = Side::Responder;
    }
    transfer(session, &connection, messages)
}

/// A queue pair that is reset starts afresh.
fn reuse(session: &mut Session, transport: Transport) -> Result<()> {
    let connection = Setup::new(session, transport).connect(session)?;
    exercise(session, &connection, 11)?;
    connection.qp().move_to(QpState::Reset)?;
    connection.expect_state(session, QpState::Reset)?;
    connection.bring_up(session)?;
    connection.expect_attributes(session)?;
    exercise(session, &connection, 40)
}

fn many_qps(session: &mut Session) -> Result<()> {
    mixed_on(
        session,
        Setup {
            lanes: 24,
            depth: 128,
            ..Setup::new(session, Transport::Rc)
        },
        384,
    )
}

/// One post of more requests than an mthca doorbell can announce.
fn long_chain(session: &mut Session) -> Result<()> {
    let connection = Setup {
        depth: 600,
        ..Setup::new(session, Transport::Rc)
    }
    .connect(session)?;
    let operations = Transport::Rc.operations().iter().cycle();
    let messages = (0..600)
        .zip(operations)
        .map(|(index, &operation)| Message::new(operation, index % 50));
    Batch::stage(session, &connection, messages.collect()).run()
}

/// Atomics on words of their own, then a run of them on one word.
fn atomics(session: &mut Session) -> Result<()> {
    require_atomics(session)?;
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    for same_word in [false, true] {
        let messages = (0..32).map(|index| Message {
            remote_of: (same_word && index > 0).then_some(0),
            ..Message::new(
                if session.rng.bool() {
                    Operation::FetchAdd
                } else {
                    Operation::CompareSwap
                },
                8,
            )
        });
        let messages = messages.collect();
        Batch::stage(session, &connection, messages).run()?;
    }
    Ok(())
}

/// More reads are posted than may be outstanding.
fn read_depths(session: &mut Session) -> Result<()> {
    for read_depth in [1, session.least(|end| end.max_read_depth).min(128) as u8] {
        let depth = usize::from(read_depth) + 20;
        let connection = Setup {
            read_depth,
            depth,
            ..Setup::new(session, Transport::Rc)
        }
        .connect(session)?;
        let reads = (0..depth)
            .map(|index| Message::new(Operation::Read, index * 29))
            .collect();
        Batch::stage(session, &connection, reads).run()?;
    }
    Ok(())
}

/// A later write wins, and a read sees the writes before it.
fn ordering(session: &mut Session) -> Result<()> {
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    for length in [5, 20_001] {
        let again = |operation| Message {
            remote_of: Some(0),
            ..Message::new(operation, length)
        };
        let messages = vec![
            Message::new(Operation::Write, length),
            again(Operation::Write),
            again(Operation::Read),
        ];
        Batch::stage(session, &connection, messages).run()?;
    }
    Ok(())
}

/// A fenced request sends on what a read has just fetched, or overwrites what it has just read.
fn fence(session: &mut Session) -> Result<()> {
    let connection = Setup::new(session, Transport::Rc).connect(session)?;
    for length in [9, 100_001] {
        let fenced = |operation| Message::new(operation, length).with(SendFlags::FENCE);
        for follower in [
            Message {
                local_of: Some(0),
                ..fenced(Operation::Send)
            },
            Message {
                remote_of: Some(0),
                ..fenced(Operation::Write)
            },
        ] {
            // mthca carries the fence in the chain or, for a post's first request, in the doorbell.
            for first_post in [2, 1] {
                let mut batch = Batch::stage(
                    session,
                    &connection,
                    vec![Message::new(Operation::Read, length), follower.clone()],
                );
                batch.post_receives(..)?;
                batch.post_sends(..first_post)?;
                batch.post_sends(first_post..)?;
                batch.expect(Queue::Send, .., Status::Success)?;
                batch.expect(Queue::Receive, .., Status::Success)?;
                batch.finish()?;
            }
        }
    }
    Ok(())
}

/// Receives are reaped in another order than they were used in, which shuffles the free list.
fn srq_out_of_order(session: &mut Session) -> Result<()> {
    require_srq(session)?;
    let setup = Setup {
        shared_receives: true,
        lanes: 3,
        cq_per_lane: true,
        depth: 7,
        ..Setup::new(session, Transport::Rc)
    };
    let connection = setup.connect(session)?;
    for _ in 0..8 {
        let lanes: Vec<usize> = (0..setup.depth)
            .map(|_| session.rng.usize(..setup.lanes))
            .collect();
        let messages = lanes.iter().map(|&lane| Message {
            lane,
            ..Message::new(Operation::Send, 300 + lane)
        });
        let mut batch = Batch::stage(session, &connection, messages.collect());
        batch.post_receives(..)?;
        // One at a time, so that we know which receive each takes.
        for index in 0..lanes.len() {
            batch.post_sends(index..=index)?;
            batch.expect(Queue::Send, index..=index, Status::Success)?;
        }
        let mut order: Vec<usize> = (0..lanes.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(lanes[index]));
        for index in order {
            batch.expect(Queue::Receive, index..=index, Status::Success)?;
        }
        batch.finish()?;
    }
    Ok(())
}
