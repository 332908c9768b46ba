//! Each failure, by its real cause: the status and event on each side, and the NAK between them.

use softhca_roce::*;
use softhca_wire::*;

use crate::node::*;
use crate::pair::*;

fn write(to: Location) -> Verb {
    Verb::Write {
        immediate: None,
        to,
    }
}

fn keyed(key: MemoryKey) -> Location {
    Location { key, address: 0 }
}

/// Checks that the first request failed, the second was flushed, and both ends are in error.
#[track_caller]
fn assert_refused(pair: &Pair, nak: Nak, status: Status, event: Option<Event>) {
    assert_eq!(pair.naks(), [Syndrome::Nak(nak)]);
    assert_eq!(pair.a.sent(), [Err(status), Err(Status::Flushed)]);
    assert_eq!(pair.b.lists.events, Vec::from_iter(event));
    assert_eq!(
        (pair.a.qp.state(), pair.b.qp.state()),
        (State::Error, State::Error)
    );
}

fn attempt(
    verb: Verb,
    length: usize,
    prepare: impl FnOnce(&mut Pair),
    tamper: impl Fn(&mut Headers, &mut Vec<u8>),
) -> Pair {
    let mut pair = Pair::new(Service::Rc);
    prepare(&mut pair);
    pair.a.post(verb, &[segment(0, length)]);
    pair.a.post(write(at(9000)), &[segment(0, 8)]);
    let untouched = pair.b.bytes(9000, 8);
    pair.settle(|headers, payload| {
        tamper(headers, payload);
        true
    });
    assert_eq!(
        pair.b.bytes(9000, 8),
        untouched,
        "nothing runs after a failure"
    );
    pair
}

fn remote_operations(target: Location) -> [Verb; 4] {
    let swap = Verb::CompareSwap {
        at: target,
        compare: 0,
        swap: 1,
    };
    [
        write(target),
        Verb::Read { from: target },
        Verb::FetchAdd { at: target, add: 1 },
        swap,
    ]
}

#[test]
fn a_bad_key_right_or_bound_draws_an_access_nak_though_no_receive_is_used() {
    for target in [
        keyed(UNKNOWN_KEY),
        keyed(POWERLESS_KEY),
        at(MEMORY),
        at(usize::MAX - 7),
    ] {
        for verb in remote_operations(target) {
            let pair = attempt(verb, 8, |_| {}, |_, _| {});
            assert_refused(
                &pair,
                Nak::RemoteAccess,
                Status::RemoteAccess,
                Some(Event::AccessViolation),
            );
        }
    }
}

#[test]
fn a_write_that_overruns_its_region_changes_nothing() {
    let pair = attempt(write(at(MEMORY - 2 * MTU)), 3 * MTU, |_| {}, |_, _| {});
    assert_refused(
        &pair,
        Nak::RemoteAccess,
        Status::RemoteAccess,
        Some(Event::AccessViolation),
    );
    assert_eq!(
        pair.b.bytes(0, MEMORY),
        Pair::new(Service::Rc).b.bytes(0, MEMORY)
    );
}

#[test]
fn an_operation_that_is_not_enabled_is_invalid() {
    for verb in remote_operations(at(0)) {
        let pair = attempt(
            verb,
            8,
            |pair| pair.b.qp.attributes_mut().access = Access::empty(),
            |_, _| {},
        );
        assert_refused(
            &pair,
            Nak::InvalidRequest,
            Status::RemoteInvalidRequest,
            Some(Event::InvalidRequest),
        );
    }
}

#[test]
fn a_refused_write_with_immediate_fails_its_receive() {
    let verb = Verb::Write {
        immediate: Some(1),
        to: keyed(UNKNOWN_KEY),
    };
    let pair = attempt(verb, 8, |pair| pair.b.post_receive(&[]), |_, _| {});
    assert_refused(&pair, Nak::RemoteAccess, Status::RemoteAccess, None);
    assert_eq!(pair.b.received(), [Err(Status::LocalAccess)]);
}

#[test]
fn a_misaligned_atomic_is_invalid() {
    let pair = attempt(Verb::FetchAdd { at: at(4), add: 1 }, 8, |_| {}, |_, _| {});
    assert_refused(
        &pair,
        Nak::InvalidRequest,
        Status::RemoteInvalidRequest,
        Some(Event::AccessViolation),
    );
}

#[test]
fn a_receive_that_is_too_small_or_unwritable_fails_on_both_sides() {
    let pair = attempt(
        SEND,
        600,
        |pair| pair.b.post_receive(&[segment(0, 599)]),
        |_, _| {},
    );
    assert_refused(
        &pair,
        Nak::InvalidRequest,
        Status::RemoteInvalidRequest,
        None,
    );
    assert_eq!(pair.b.received(), [Err(Status::LocalLength)]);

    let unwritable = Segment {
        start: keyed(POWERLESS_KEY),
        length: 600,
    };
    let pair = attempt(
        SEND,
        600,
        |pair| pair.b.post_receive(&[unwritable]),
        |_, _| {},
    );
    assert_refused(&pair, Nak::RemoteOperation, Status::RemoteOperation, None);
    assert_eq!(pair.b.received(), [Err(Status::LocalProtection)]);
}

#[test]
fn a_first_or_middle_packet_must_fill_the_mtu_and_a_write_must_match_its_length() {
    for operation in [
        Operation::RdmaWriteFirst,
        Operation::RdmaWriteMiddle,
        Operation::RdmaWriteLast,
    ] {
        let shorten = |headers: &mut Headers, payload: &mut Vec<u8>| {
            payload.truncate(if is(headers, operation) { 4 } else { MTU })
        };
        let pair = attempt(write(at(0)), 600, |_| {}, shorten);
        assert_refused(
            &pair,
            Nak::InvalidRequest,
            Status::RemoteInvalidRequest,
            Some(Event::AccessViolation),
        );
    }
}

#[test]
fn a_packet_out_of_its_messages_order_fails_the_receive() {
    let swap = |headers: &mut Headers, _: &mut Vec<u8>| {
        if is(headers, Operation::SendMiddle) {
            headers.bth.opcode = Opcode::new(Service::Rc, Operation::RdmaWriteMiddle).0;
        }
    };
    let pair = attempt(
        SEND,
        600,
        |pair| pair.b.post_receive(&[segment(0, 600)]),
        swap,
    );
    assert_refused(
        &pair,
        Nak::InvalidRequest,
        Status::RemoteInvalidRequest,
        None,
    );
    assert_eq!(pair.b.received(), [Err(Status::RemoteInvalidRequest)]);
}

#[test]
fn send_with_invalidate_and_reserved_opcodes_are_invalid() {
    for (opcode, invalidate) in [(0x17, Some(7.into())), (0x1f, None)] {
        let replace = |headers: &mut Headers, _: &mut Vec<u8>| {
            if is(headers, Operation::SendOnly) {
                (headers.bth.opcode, headers.invalidate) = (opcode, invalidate);
            }
        };
        let pair = attempt(
            SEND,
            8,
            |pair| pair.b.post_receive(&[segment(0, 8)]),
            replace,
        );
        assert_refused(
            &pair,
            Nak::InvalidRequest,
            Status::RemoteInvalidRequest,
            Some(Event::InvalidRequest),
        );
        assert_eq!(pair.b.received(), [Err(Status::Flushed)]);
    }
}

#[test]
fn one_read_too_many_is_refused_after_the_others_are_answered() {
    let mut pair = Pair::new(Service::Rc);
    pair.b.qp.attributes_mut().responder_depth = 2;
    for _ in 0..3 {
        pair.a.post(Verb::Read { from: at(0) }, &[segment(0, 600)]);
    }
    pair.flow();
    assert_eq!(
        pair.a.sent(),
        [Ok(600), Ok(600), Err(Status::RemoteInvalidRequest)]
    );
}

#[test]
fn an_answer_of_the_wrong_kind_or_length_fails_the_request() {
    let read = Verb::Read { from: at(0) };
    let outcome = |tamper: fn(&mut Headers, &mut Vec<u8>)| {
        let mut pair = Pair::new(Service::Rc);
        pair.a.post(read, &[segment(0, 8)]);
        pair.settle(|headers, payload| {
            if headers.aeth.is_some() {
                tamper(headers, payload);
            }
            true
        });
        pair.a.sent()
    };
    assert_eq!(
        outcome(|_, payload| payload.push(0)),
        [Err(Status::LocalLength)]
    );
    assert_eq!(
        outcome(|headers, _| headers.bth.opcode = Operation::AtomicAcknowledge.into()),
        [Err(Status::BadResponse)]
    );
}

#[test]
fn a_local_error_waits_for_earlier_requests() {
    let cases = [
        (
            write(at(0)),
            Segment {
                start: keyed(UNKNOWN_KEY),
                length: 8,
            },
            Status::LocalProtection,
        ),
        (
            Verb::Read { from: at(0) },
            Segment {
                start: keyed(POWERLESS_KEY),
                length: 8,
            },
            Status::LocalProtection,
        ),
        (
            Verb::FetchAdd { at: at(0), add: 1 },
            segment(0, 4),
            Status::LocalLength,
        ),
        (write(at(0)), segment(0, (1 << 31) + 1), Status::LocalLength),
        (datagram(QKEY), segment(0, 8), Status::LocalOperation),
    ];
    for (verb, segment, status) in cases {
        let mut pair = Pair::new(Service::Rc);
        pair.a.post(write(at(0)), &[]);
        pair.a.post(verb, &[segment]).signalled = false;
        pair.a.post(write(at(0)), &[]);
        pair.settle(lose_first(Operation::Acknowledge));
        assert_eq!(pair.a.sent(), [Ok(0), Err(status), Err(Status::Flushed)]);
        assert_eq!(pair.b.qp.state(), State::ReadyToSend);
    }
}

#[test]
fn empty_messages_work_and_need_no_key() {
    let mut pair = Pair::new(Service::Rc);
    pair.b.post_receive(&[]);
    for verb in [
        SEND,
        write(keyed(UNKNOWN_KEY)),
        Verb::Read {
            from: keyed(UNKNOWN_KEY),
        },
    ] {
        pair.a.post(
            verb,
            &[Segment {
                start: keyed(UNKNOWN_KEY),
                length: 0,
            }],
        );
    }
    pair.flow();
    assert_eq!(
        (pair.a.sent(), pair.b.received()),
        (vec![Ok(0); 3], vec![Ok(0)])
    );
}

#[test]
fn strangers_and_other_partitions_are_dropped_and_counted() {
    let mut pair = Pair::new(Service::Uc);
    pair.b.post_receive(&[segment(0, 8)]);
    pair.a.qp.attributes_mut().path.pkey_index = 1;
    pair.a.post(SEND, &[]);
    pair.flow();
    pair.a.qp.attributes_mut().path.address.source_bits = 1;
    pair.a.post(SEND, &[]);
    pair.flow();
    assert_eq!(
        (
            pair.b.counters.dropped_bad_pkey,
            pair.b.counters.dropped_wrong_source,
            pair.b.port.bad_keys
        ),
        (1, 1, 1)
    );
    assert_eq!(pair.b.received(), []);
}

#[test]
fn an_unreliable_message_that_loses_a_packet_leaves_its_receive_to_the_next() {
    let mut pair = Pair::new(Service::Uc);
    pair.b.post_receive(&[segment(0, 600)]);
    pair.a.post(SEND, &[segment(0, 600)]);
    pair.a.post(SEND, &[segment(1000, 300)]);
    pair.settle(lose_first(Operation::SendMiddle));
    assert_eq!(
        (pair.a.sent(), pair.b.received()),
        (vec![Ok(600), Ok(300)], vec![Ok(300)])
    );
    assert_eq!(pair.b.bytes(0, 300), pair.a.bytes(1000, 300));
}

#[test]
fn bad_datagrams_do_not_stop_the_receiver() {
    let mut pair = Pair::new(Service::Ud);
    pair.b.post_receive(&[segment(0, 47)]);
    pair.b.post_receive(&[segment(0, 48)]);
    // A key with its top bit set stands for the sender's own.
    for qkey in [Qkey(1), QKEY, Qkey(1 << 31), QKEY] {
        pair.a.post(datagram(qkey), &[segment(0, 8)]);
    }
    pair.flow();
    assert_eq!(pair.b.received(), [Err(Status::LocalLength), Ok(48)]);
    assert_eq!(
        (
            pair.b.counters.dropped_bad_qkey,
            pair.b.counters.dropped_no_receive
        ),
        (1, 1)
    );
}
