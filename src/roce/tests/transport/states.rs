//! The state machine: flushing, draining, send errors and path migration.

use softhca_roce::*;
use softhca_wire::*;

use crate::node::*;
use crate::pair::*;

#[test]
fn the_error_state_flushes_both_queues_and_what_is_posted_later() {
    let mut pair = Pair::new(Service::Rc);
    pair.a.post(WRITE, &[segment(0, 8)]).signalled = false;
    pair.a.post_receive(&[]);
    pair.exchange(|_, _| false);
    pair.a.qp.set_state(State::Error);
    pair.flow();
    for _ in 0..100 {
        pair.a.post(WRITE, &[]);
        pair.a.post_receive(&[]);
    }
    pair.flow();
    assert_eq!(pair.a.sent(), [Err(Status::Flushed); 101]);
    assert_eq!(pair.a.received(), [Err(Status::Flushed); 101]);
    assert!(!pair.advance());
}

#[test]
fn a_shared_queue_is_not_flushed() {
    let mut pair = Pair::new(Service::Rc);
    pair.b.qp.attributes_mut().shared_receives = true;
    pair.b.post_receive(&[segment(0, 600)]);
    pair.b.post_receive(&[segment(0, 600)]);
    pair.a.post(SEND, &[segment(0, 600)]);
    pair.exchange(lose_first(Operation::SendLast));
    pair.b.qp.set_state(State::Error);
    pair.flow();
    assert_eq!(pair.b.received(), [Err(Status::Flushed)]);
    assert_eq!(pair.b.lists.events, [Event::LastReceive]);
}

#[test]
fn the_first_request_in_rtr_is_reported_and_sends_wait_for_rts() {
    let mut pair = Pair::new(Service::Rc);
    pair.b.qp.set_state(State::ReadyToReceive);
    pair.b.post(WRITE, &[]);
    pair.a.post(WRITE, &[]);
    pair.a.post(WRITE, &[]);
    pair.flow();
    assert_eq!(
        (pair.b.lists.events.clone(), pair.b.sent()),
        (vec![Event::Established], vec![])
    );
    pair.b.qp.set_state(State::ReadyToSend);
    pair.flow();
    assert_eq!(pair.b.sent(), [Ok(0)]);
}

#[test]
fn draining_finishes_what_has_begun_and_holds_the_rest() {
    let mut pair = Pair::new(Service::Rc);
    pair.a.post(WRITE, &[segment(0, 600)]);
    pair.exchange(lose_first(Operation::RdmaWriteLast));
    pair.a.qp.set_state(State::Draining { notify: true });
    pair.a.post(WRITE, &[segment(0, 8)]);
    pair.flow();
    assert_eq!(pair.a.lists.events, []);
    pair.settle(|_, _| true);
    assert_eq!(
        (pair.a.qp.state(), pair.a.sent()),
        (State::Drained, vec![Ok(600)])
    );
    assert_eq!(pair.a.lists.events, [Event::Drained]);
    pair.a.qp.set_state(State::ReadyToSend);
    pair.flow();
    assert_eq!(pair.a.sent(), [Ok(600), Ok(8)]);
}

#[test]
fn an_unreliable_send_error_stops_only_the_send_queue() {
    let mut pair = Pair::new(Service::Uc);
    pair.a.post(SEND, &[segment(MEMORY, 1)]);
    pair.a.post(SEND, &[]);
    pair.a.post_receive(&[]);
    pair.b.post(SEND, &[]);
    pair.flow();
    assert_eq!(
        (pair.a.qp.state(), pair.a.received()),
        (State::SendError, vec![Ok(0)])
    );
    pair.a.qp.set_state(State::ReadyToSend);
    pair.a.post(WRITE, &[segment(0, 8)]);
    pair.flow();
    assert_eq!(
        pair.a.sent(),
        [Err(Status::LocalProtection), Err(Status::Flushed), Ok(8)]
    );
    assert_eq!(pair.b.bytes(0, 8), pair.a.bytes(0, 8));
}

/// Both ends armed, with alternate paths between the odd LIDs.
fn armed() -> Pair {
    let mut pair = Pair::new(Service::Rc);
    for node in [&mut pair.a, &mut pair.b] {
        let attributes = node.qp.attributes_mut();
        attributes.alternate = attributes.path;
        attributes.alternate.address.dlid.0 |= 1;
        attributes.alternate.address.source_bits = 1;
        attributes.migration = Migration::Rearm;
    }
    pair.a.post(WRITE, &[]);
    pair.flow();
    assert_eq!(
        [&pair.a, &pair.b].map(|node| node.qp.attributes().migration),
        [Migration::Armed; 2]
    );
    pair
}

#[test]
fn an_armed_pair_migrates_when_retries_run_out() {
    let mut pair = armed();
    pair.a.post(WRITE, &[segment(0, 8)]);
    pair.settle(|headers, _| headers.bth.flags.migrated());
    assert_eq!(pair.a.sent(), [Ok(0), Ok(8)]);
    for node in [&pair.a, &pair.b] {
        assert_eq!(node.lists.events, [Event::Migrated]);
        assert_eq!(node.qp.attributes().path.address.source_bits, 1);
    }
}

#[test]
fn a_migration_to_another_path_than_the_alternate_is_refused() {
    let mut pair = armed();
    pair.a.qp.attributes_mut().alternate.address.source_bits = 2;
    pair.a.qp.attributes_mut().migrate();
    pair.a.post(WRITE, &[]);
    pair.flow();
    assert_eq!(pair.b.lists.events, [Event::MigrationFailed]);
    assert_eq!(pair.a.sent(), [Ok(0)]);
}
