//! Retries, pauses, depth limits, credits and congestion.

use std::time::Duration;

use softhca_roce::*;
use softhca_wire::*;

use crate::node::*;
use crate::pair::*;

const READ: Verb = Verb::Read {
    from: Location {
        key: KEY,
        address: 0,
    },
};

#[test]
fn an_atomic_whose_answer_is_lost_runs_once_and_replays_its_result() {
    let mut pair = Pair::new(Service::Rc);
    pair.b.memory.0.borrow_mut()[..8].copy_from_slice(&40u64.to_le_bytes());
    pair.a
        .post(Verb::FetchAdd { at: at(0), add: 2 }, &[segment(0, 8)]);
    pair.settle(lose_first(Operation::AtomicAcknowledge));
    assert_eq!(pair.packets(Operation::FetchAdd).len(), 2);
    assert_eq!(
        (pair.a.bytes(0, 8), pair.b.bytes(0, 8)),
        (40u64.to_le_bytes().into(), 42u64.to_le_bytes().into())
    );
}

#[test]
fn a_read_resumes_at_its_lost_packet_without_a_timeout() {
    let mut pair = Pair::new(Service::Rc);
    pair.a.post(READ, &[segment(0, 4 * MTU)]);
    pair.exchange(lose_first(Operation::RdmaReadResponseMiddle));
    let lengths = pair
        .packets(Operation::RdmaReadRequest)
        .into_iter()
        .map(|sent| sent.headers.reth.unwrap().length.get());
    assert_eq!(Vec::from_iter(lengths), [1024, 768]);
    assert_eq!(
        (pair.a.sent(), pair.a.bytes(0, 1024)),
        (vec![Ok(1024)], pair.b.bytes(0, 1024))
    );
}

#[test]
fn a_gap_draws_one_nak() {
    let mut pair = Pair::new(Service::Rc);
    pair.a.post(WRITE, &[segment(0, 20 * MTU)]);
    pair.exchange(lose_first(Operation::RdmaWriteMiddle));
    assert_eq!(
        (pair.naks(), pair.a.sent()),
        (vec![Syndrome::Nak(Nak::Sequence)], vec![Ok(20 * 256)])
    );
}

/// A pair that has recovered from one gap.
fn lossy_pair() -> Pair {
    let mut pair = Pair::new(Service::Rc);
    pair.a.post(WRITE, &[segment(0, 3 * MTU)]);
    pair.exchange(lose_first(Operation::RdmaWriteMiddle));
    pair.log.clear();
    pair
}

#[test]
fn after_a_gap_a_silent_loss_is_repaired_long_before_the_timeout() {
    let mut pair = lossy_pair();
    let start = pair.now;
    pair.a.post(WRITE, &[]);
    pair.settle(lose_first(Operation::RdmaWriteOnly));
    assert_eq!(pair.a.sent()[1..], [Ok(0)]);
    assert_eq!(pair.log[1].time - start, Duration::from_micros(500));
    assert_eq!(pair.a.counters.ack_timeouts, 0);
}

#[test]
fn early_retries_are_few_and_do_not_hasten_the_failure() {
    let mut pair = lossy_pair();
    let start = pair.now;
    pair.a.qp.attributes_mut().retries = 1;
    pair.a.post(WRITE, &[]);
    pair.settle(|_, _| false);
    assert_eq!(pair.a.sent()[1..], [Err(Status::RetriesExceeded)]);
    assert_eq!(pair.now - start, 3 * Duration::from_nanos(4096 << 14));
    assert_eq!((pair.log.len(), pair.a.counters.early_retries), (6, 4));
}

#[test]
fn retries_follow_the_timeout_and_the_count() {
    let mut pair = Pair::new(Service::Rc);
    pair.a.qp.attributes_mut().retries = 3;
    pair.a.post(WRITE, &[]);
    pair.settle(|_, _| false);
    let timeout = Duration::from_nanos(4096 << 14);
    let gaps = pair.log.windows(2).map(|sent| sent[1].time - sent[0].time);
    assert_eq!(Vec::from_iter(gaps), [timeout, 2 * timeout, 4 * timeout]);
    assert_eq!(pair.a.sent(), [Err(Status::RetriesExceeded)]);
}

#[test]
fn a_timeout_of_zero_waits_forever() {
    let mut pair = Pair::new(Service::Rc);
    pair.a.qp.attributes_mut().path.ack_timeout = 0;
    pair.a.post(WRITE, &[]);
    pair.settle(|_, _| false);
    assert_eq!((pair.log.len(), pair.a.sent()), (1, vec![]));
}

#[test]
fn a_retry_after_rnr_waits_the_advertised_time_and_follows_the_count() {
    let mut pair = Pair::new(Service::Rc);
    pair.a.qp.attributes_mut().path.rnr_retries = 2;
    pair.b.qp.attributes_mut().rnr_timer = 21;
    pair.a.post(SEND, &[]);
    pair.settle(|_, _| true);
    let sends = pair.packets(Operation::SendOnly);
    let gaps = sends.windows(2).map(|sent| sent[1].time - sent[0].time);
    assert_eq!(Vec::from_iter(gaps), [Duration::from_micros(15_360); 2]);
    assert_eq!(pair.naks(), [Syndrome::ReceiverNotReady { timer: 21 }; 3]);
    assert_eq!(
        (pair.a.sent(), pair.b.qp.state()),
        (vec![Err(Status::RnrRetriesExceeded)], State::ReadyToSend)
    );
}

#[test]
fn seven_rnr_retries_means_no_limit() {
    let mut pair = Pair::new(Service::Rc);
    pair.a.post(SEND, &[]);
    for _ in 0..300 {
        pair.flow();
        pair.advance();
    }
    pair.b.post_receive(&[]);
    pair.flow();
    assert_eq!(pair.a.sent(), [Ok(0)]);
}

#[test]
fn reads_keep_to_the_depth_and_a_fence_waits_for_them() {
    let mut pair = Pair::new(Service::Rc);
    for _ in 0..6 {
        pair.a.post(READ, &[segment(0, 8)]);
    }
    pair.a.post(WRITE, &[segment(0, 8)]).fenced = true;
    pair.flow();
    let letters =
        pair.log.iter().map(
            |sent| match sent.headers.bth.opcode().operation().unwrap() {
                Operation::RdmaReadRequest => 'R',
                Operation::RdmaWriteOnly => 'W',
                _ => '.',
            },
        );
    assert_eq!(String::from_iter(letters), "RRRR....RR..W.");
}

#[test]
fn without_credits_a_send_probes_with_one_packet() {
    let mut pair = Pair::new(Service::Rc);
    let no_credits = |headers: &mut Headers, _: &mut Vec<u8>| {
        headers.aeth = headers
            .aeth
            .map(|aeth| Aeth::new(Syndrome::Ack { credits: 0 }, aeth.msn()));
        true
    };
    pair.a.post(WRITE, &[]);
    pair.exchange(no_credits);
    pair.log.clear();
    for _ in 0..2 {
        pair.b.post_receive(&[segment(0, 600)]);
        pair.a.post(SEND, &[segment(0, 600)]);
    }
    pair.exchange(no_credits);
    let letters = pair.log.iter().map(|sent| {
        if sent.headers.aeth.is_some() {
            '.'
        } else {
            'S'
        }
    });
    assert_eq!(String::from_iter(letters), "S.SS.S.SS.");
}

#[test]
fn a_full_link_costs_no_retries() {
    let mut pair = Pair::new(Service::Rc);
    pair.a.port.link.limit = Some(0);
    pair.a.post(WRITE, &[segment(0, 8)]);
    pair.flow();
    assert!(pair.a.wait.room.is_some() && !pair.advance());
}

#[test]
fn a_congestion_mark_draws_a_notice_that_slows_the_sender_for_a_while() {
    let mut pair = Pair::new(Service::Rc);
    let transfer = |pair: &mut Pair, marked: bool| {
        let start = pair.now;
        for _ in 0..40 {
            pair.a.post(WRITE, &[segment(0, 64 * MTU)]);
        }
        pair.settle(|headers, _| {
            if marked && headers.aeth.is_none() && !headers.bth.opcode().is_cnp() {
                headers.bth.mark_congestion();
            }
            true
        });
        pair.now - start
    };
    assert_eq!(transfer(&mut pair, false), Duration::ZERO);
    assert!(transfer(&mut pair, true) > Duration::from_millis(100));
    assert!(pair.b.counters.cnps_sent > 0);
    let slowed_after = |ms| pair.a.qp.slowed_by(pair.now + Duration::from_millis(ms));
    assert_eq!([0, 5, 50].map(slowed_after), [Some(1024), Some(512), None]);
    assert_eq!(pair.a.counters.cnps_received, pair.b.counters.cnps_sent);
    assert!(
        (Duration::from_millis(1)..Duration::from_millis(60)).contains(&transfer(&mut pair, false))
    );
    pair.now += Duration::from_millis(50);
    assert_eq!(transfer(&mut pair, false), Duration::ZERO);
    assert_eq!(pair.a.sent(), [Ok(64 * 256); 160]);
}

#[test]
fn a_crowded_card_sends_one_request_at_a_time() {
    let mut pair = Pair::new(Service::Rc);
    pair.a.crowded = true;
    for _ in 0..3 {
        pair.a.post(WRITE, &[]);
    }
    pair.flow();
    assert_eq!(
        (pair.packets(Operation::Acknowledge).len(), pair.a.sent()),
        (3, vec![Ok(0); 3])
    );
}

/// `b` has replied at once to many writes, and has just been sent another.
fn conversing_pair() -> Pair {
    let mut pair = Pair::new(Service::Rc);
    for _ in 0..40 {
        pair.b.post(WRITE, &[]);
        pair.flow();
        pair.a.post(WRITE, &[]);
        pair.flow();
    }
    assert_eq!((pair.a.sent().len(), pair.b.sent().len()), (39, 40));
    pair.log.clear();
    pair
}

#[test]
fn in_a_conversation_an_acknowledgement_follows_the_reply() {
    let mut pair = conversing_pair();
    pair.b.post(WRITE, &[]);
    pair.flow();
    let sent = pair
        .log
        .iter()
        .map(|sent| sent.headers.bth.opcode().operation());
    let expected = [Operation::RdmaWriteOnly, Operation::Acknowledge];
    assert_eq!(Vec::from_iter(sent.flatten()), expected);
    assert_eq!(pair.a.sent().len(), 40);
}

#[test]
fn an_acknowledgement_waits_in_vain_only_once() {
    let mut pair = conversing_pair();
    let start = pair.now;
    pair.advance();
    pair.flow();
    assert_eq!(pair.now - start, Duration::from_micros(400));
    assert_eq!(pair.a.sent().len(), 40);
    pair.a.post(WRITE, &[]);
    pair.flow();
    assert_eq!(pair.a.sent().len(), 41);
}

#[test]
fn whatever_ends_a_conversation_releases_its_acknowledgement() {
    let ends: [fn(&mut Pair); 5] = [
        |pair| pair.b.release_ack(pair.now),
        |pair| pair.b.qp.set_state(State::Error),
        |pair| pair.b.qp.set_state(State::Draining { notify: false }),
        |pair| _ = pair.b.post(Verb::Invalid(Status::LocalOperation), &[]),
        |pair| _ = pair.a.post(WRITE, &[]),
    ];
    for (index, end) in ends.into_iter().enumerate() {
        let mut pair = conversing_pair();
        end(&mut pair);
        pair.flow();
        assert_eq!(pair.a.sent().get(39), Some(&Ok(0)), "end {index}");
    }
}

#[test]
fn a_card_without_room_for_an_answer_refuses_the_read() {
    let mut pair = Pair::new(Service::Rc);
    pair.b.has_room_for_answers = false;
    pair.a.post(WRITE, &[segment(0, 8)]);
    pair.a.post(READ, &[segment(0, 8)]);
    pair.flow();
    assert_eq!(pair.a.sent(), [Ok(8), Err(Status::RemoteOperation)]);
    assert_eq!(
        (pair.b.qp.state(), pair.b.qp.answers_kept()),
        (State::Error, 0)
    );
}
