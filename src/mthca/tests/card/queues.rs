//! Doorbells, WQEs, completions and events.

use std::time::Duration;

use softhca_card::{Card, Fault, Trigger};
use softhca_wire::*;
use zerocopy::FromZeros;

use crate::driver::*;

const TO_RESET: u32 = 3 << 12 | 0x021;
const COMPLETION_EVENT: [u32; 2] = [0, CQN];

#[test]
fn inline_and_gathered_data_arrive_with_exact_completions() {
    let mut driver = Driver::connected();
    driver.put(DATA, &[0x0506_0708]);
    driver.post_receive(DATA + 0x100, 64);
    driver.send(
        SEND,
        &[1 << 31 | 4, 0x0102_0304, 0, 0, 3, KEY, 0, DATA as u32],
    );
    assert_eq!(driver.get(DATA + 0x100), [0x0102_0304, 0x0506_0700]);
    let received = [
        QPN,
        0,
        QPN,
        LID.into(),
        0,
        7,
        RECEIVE_RING as u32,
        0x0400_0000,
    ];
    assert_eq!(
        driver.completions(),
        [
            received,
            [QPN, 0, 0, 0, 0, 7, SEND_RING as u32, 0x0a80_0000]
        ]
    );
    assert_eq!(driver.violations(), [""; 0]);
}

#[test]
fn a_malformed_wqe_is_a_local_operation_error() {
    let too_long_inline = [1 << 31 | 13, 0, 0, 0];
    for (opcode, segments) in [
        (0x1f, &[][..]),
        (WRITE, &[]),
        (SEND, &too_long_inline),
        (SEND, &[0; 16]),
    ] {
        let mut driver = Driver::connected();
        driver.send(opcode, segments);
        assert_eq!(
            driver.completions(),
            [[QPN, 0, 0, 0, 2 << 24, 0, SEND_RING as u32, 0xff00_0000]]
        );
        assert_eq!(driver.violations().len(), 1);
    }
}

#[test]
fn a_doorbell_may_come_in_halves_but_only_from_its_own_region() {
    let mut driver = Driver::connected();
    let [high, low] = driver.build_send(WRITE, &[0; 4]);
    driver.write(2, 2 * UAR + 0x10, &[high, low]);
    assert_eq!(
        driver.violations(),
        ["a send doorbell must be rung in the queue pair's own UAR"]
    );
    driver.write(2, UAR + 0x10, &[high]);
    assert_eq!(driver.completions().len(), 0);
    driver.write(2, UAR + 0x14, &[low]);
    assert_eq!(driver.completions().len(), 1);
}

#[test]
fn counters_wrap_at_sixteen_bits() {
    let mut driver = Driver::connected();
    for _ in 0..66_000 {
        driver.post_receive(DATA, 0);
        driver.send(SEND, &[]);
        assert_eq!(driver.completions().len(), 2);
    }
}

#[test]
fn arming_reports_missed_completions_once() {
    let mut driver = Driver::connected();
    driver.empty_write();
    driver.arm(1, 1);
    assert_eq!(driver.events().len(), 0, "it was not solicited");
    driver.arm(1, 2);
    driver.arm(1, 2);
    assert_eq!(
        driver.events(),
        [COMPLETION_EVENT],
        "the second arm came before software took the event"
    );
    driver.completions();
    driver.arm(2, 2);
    assert_eq!(driver.events().len(), 0);
    driver.empty_write();
    driver.empty_write();
    assert_eq!(driver.events(), [COMPLETION_EVENT]);
}

#[test]
fn rearming_before_polling_does_not_announce_a_completion_twice() {
    let mut driver = Driver::connected();
    driver.arm(1, 2);
    driver.empty_write();
    assert_eq!(driver.events(), [COMPLETION_EVENT]);
    driver.arm(2, 2);
    assert_eq!((driver.events().len(), driver.completions().len()), (0, 1));
    driver.empty_write();
    assert_eq!(driver.events(), [COMPLETION_EVENT]);
}

#[test]
fn an_overrun_fails_the_cq_and_then_the_queue_pair() {
    let mut driver = Driver::connected();
    (0..ENTRIES).for_each(|_| driver.empty_write());
    assert_eq!(driver.events(), [[0x0004_0000, CQN], [0x0005_0000, QPN]]);
    assert_eq!(
        (driver.completions().len(), driver.violations()),
        (7, vec!["a CQ must not be overrun"])
    );
}

#[test]
fn events_wait_for_a_full_queue_and_interrupt_again() {
    let mut driver = Driver::connected();
    (0..11).for_each(|token| driver.write(0, HCR + 0x14, &[token << 16, 3 << 22 | 0x031]));
    assert_eq!(driver.bench.interrupts.take_raised(), 1);
    assert_eq!(driver.events().len(), 8);
    assert_eq!(driver.bench.interrupts.take_raised(), 1);
    assert_eq!(
        driver.events(),
        [8, 9, 10].map(|token| [0x000a_0000, token])
    );
}

#[test]
fn receives_posted_in_the_error_state_are_flushed_without_a_doorbell() {
    let mut driver = Driver::connected();
    assert_eq!(driver.modify(0x01e), 0);
    driver.post_receive(DATA, 8);
    driver.wait(Duration::from_millis(100));
    assert_eq!(
        driver.completions(),
        [[QPN, 0, 0, 0, 5 << 24, 0, RECEIVE_RING as u32, 0xfe00_0000]]
    );
}

#[test]
fn overrun_work_queues_are_violations() {
    let mut driver = Driver::connected();
    driver.put(RECEIVE_RECORD, &[ENTRIES + 1]);
    driver.send(SEND, &[]);
    driver.write(2, UAR + 0x10, &[(ENTRIES + 1) << 24, QPN << 8 | 1]);
    assert_eq!(
        driver.violations(),
        [
            "a receive queue must not be overrun",
            "a send queue must not be overrun"
        ]
    );
}

#[test]
fn an_injected_error_replaces_a_completion_and_stops_the_queue_pair() {
    let mut driver = Driver::connected();
    let fault = Fault::CompletionError {
        status: "Remote_Access".into(),
    };
    driver
        .bench
        .faults
        .add(
            fault,
            Trigger {
                nth: Some(2),
                ..Trigger::default()
            },
        )
        .unwrap();
    (0..3).for_each(|_| driver.empty_write());
    assert_eq!(
        Vec::from_iter(driver.completions().iter().map(|entry| entry[4] >> 24)),
        [0, 0x13, 0x05]
    );
}

#[test]
fn a_command_does_not_pass_a_doorbell_of_the_same_batch() {
    let mut driver = Driver::connected();
    let doorbell = driver.build_send(WRITE, &[0; 4]);
    let reset = [0, 0, QPN, 0, 0, 0, 1 << 23 | TO_RESET];
    let Driver { card, bench, .. } = &mut driver;
    for (offset, words) in [(UAR + 0x10, &doorbell[..]), (0, &reset)] {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes()));
        card.write(&mut bench.io(), 2, offset, &bytes);
    }
    assert_eq!(bench.link.sent.len(), 1);
    assert_eq!(driver.monitor("qps").to_string(), "[]");
}

#[test]
fn a_reset_releases_the_acknowledgement_that_waits_for_a_reply() {
    let mut driver = Driver::connected();
    driver.stepwise = true;
    let arrive = |driver: &mut Driver, operation, psn| {
        let opcode = Opcode::new(Service::Rc, operation);
        let mut headers = Headers::new(Bth::new(
            opcode,
            Pkey::DEFAULT,
            Qpn::new(QPN),
            Psn::new(psn),
        ));
        headers.bth.sequence.set_ack_request(true);
        headers.reth = operation.has_reth().then(Reth::new_zeroed);
        headers.aeth = operation.has_aeth().then(|| Aeth::new(Syndrome::ACK, 0));
        let envelope = Envelope {
            dlid: Lid(LID),
            slid: Lid(LID),
            ..Envelope::default()
        };
        let Driver { card, bench, .. } = driver;
        bench.link.sent.clear();
        card.receive(
            &mut bench.io(),
            Packet::new(envelope, &headers.with_payload(&[])).unwrap(),
        );
        card.poll(&mut bench.io());
    };
    for psn in 0..40 {
        arrive(&mut driver, Operation::RdmaWriteOnly, psn);
        driver.empty_write();
        arrive(&mut driver, Operation::Acknowledge, psn);
        assert_eq!(driver.completions().len(), 1);
    }
    arrive(&mut driver, Operation::RdmaWriteOnly, 40);
    assert_eq!(driver.bench.link.sent.len(), 0);
    assert_eq!(driver.command(TO_RESET, 0, QPN), 0);
    let (ack, _) = Headers::parse(&driver.bench.link.sent[0].body).unwrap();
    assert_eq!(
        (ack.bth.psn(), ack.aeth.map(|aeth| aeth.syndrome())),
        (Psn::new(40), Some(Syndrome::ACK))
    );
}
