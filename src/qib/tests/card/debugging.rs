//! Traces, violations, registers and injected hardware errors.

use softhca_card::{Card, Category, Fault, Strike};
use softhca_monitor::json;
use softhca_wire::Qpn;

use crate::driver::*;

#[test]
fn a_wrong_generation_is_a_violation_that_shows_its_descriptor() {
    let mut driver = Driver::active();
    driver.post_with(&buffer(&send(&[])), &[], |_, word| word | 2 << 30);
    let violations = driver.bench.journal.violations();
    assert_eq!(violations.len(), 1);
    assert_eq!(violations[0].object, "SDMA descriptor 0");
    assert!(violations[0].events.ends_with(&[
        "SDMA tail 1, with the head at 0 in generation 0".into(),
        "SDMA sdmadesc[0]: flags:-S-FL addr:0x0000000000010000 gen:2 len:28 bytes offset:0 bytes".into(),
    ]));
}

#[test]
fn each_broken_rule_is_named() {
    let cases: [(&[(u64, u64)], &str); 9] = [
        (&[(SDMA_TAIL, 1)], "the SDMA queue: the tail may not pass"),
        (&[(SDMA_BASE, RING)], "the SDMA queue: it may be moved"),
        (
            &[(0x10_1000, 7), (0x10_1000, 7)],
            "PIO buffer 1: a busy buffer",
        ),
        (&[(0x10_1880, 0)], "PIO buffer 1: a write must lie within"),
        (&[(0x10_1000, 0x400)], "PIO buffer 1: the PBC's length"),
        (
            &[(SEND_CTRL, 1 << 31 | 200 << 16)],
            "PIO buffer 200: only a buffer",
        ),
        (
            &[(0x20_0008, 33)],
            "receive context 0: the header head must be",
        ),
        (
            &[(0x20_0008, 64)],
            "receive context 0: the header head may not pass",
        ),
        (&[(0x20_0018, 2)], "receive context 0: the eager head"),
    ];
    for (writes, wanted) in cases {
        let mut driver = Driver::active();
        driver.text("sdma pause");
        driver.post(&send(&[1; 4]));
        driver.receive(&send(&[1; 4]));
        writes
            .iter()
            .for_each(|(offset, value)| driver.write(*offset, *value));
        let found = driver.violations();
        assert!(
            found.len() == 1 && found[0].starts_with(wanted),
            "{found:?}"
        );
    }
}

#[test]
fn work_is_traced_and_counted_by_queue_pair() {
    let mut driver = Driver::active();
    driver
        .bench
        .journal
        .set_wanted(Category::Wqes.bit() | Category::Cqes.bit());
    driver.post(&send(&[1; 8]));
    driver.write_bytes(0x10_0000, &buffer(&send(&[])));
    driver.receive(&send(&[1; 4]));
    let events: Vec<_> = driver.bench.journal.take_events().collect();
    assert!(
        events
            .iter()
            .all(|event| event.qps.contains(&Some(Qpn::new(2))))
    );
    assert_eq!(
        Vec::from_iter(events.iter().skip(2).map(|event| &event.text)),
        [
            "PIO buffer 0 launched, PBC 0x0000000000000006",
            "context 0 entry at word 0: RHF 0x0000000180001007 seq:1 len:7 eager:0"
        ]
    );
    let totals = driver.card.traffic().into_iter();
    let totals = totals.map(|qp| (qp.remote, qp.sent.bytes, qp.received.bytes));
    assert_eq!(Vec::from_iter(totals), [(false, 0, 4), (true, 8, 0)]);
}

#[test]
fn registers_have_names() {
    let mut driver = Driver::active();
    driver.receive(&send(&[]));
    assert_eq!(
        driver.json("regs --where name=rcvhdrtail[0]"),
        json!([{"name": "RcvHdrTail[0]", "offset": "0x200000", "value": "0x0000000000000020"}])
    );
    let names =
        [0x1208, 0x548, 0x10_3008].map(|offset| driver.card.register_name(0, offset).unwrap());
    assert_eq!(names, ["SendDmaTail", "IntRedirect[1]", "SendBuf[3]+8"]);
}

#[test]
fn a_frozen_chip_moves_nothing_until_it_is_thawed() {
    let mut driver = Driver::active();
    let error = |name: &str| Fault::HardwareError { name: name.into() };
    let refusal = driver.card.check_fault(&error("smoke"), None).unwrap_err();
    assert!(refusal.0.contains("pcie-poisoned"));
    let strike = Strike {
        fault: error("memoryerr"),
        qp: None,
    };
    driver.card.suffer(&mut driver.bench.io(), &strike);
    driver.post(&send(&[1; 4]));
    driver.receive(&send(&[]));
    assert_eq!(
        [HW_ERR_STATUS, ERR_STATUS, INT_STATUS, 0x8].map(|offset| driver.read(offset)),
        [1 << 48, 1 << 62, 1 << 29, 2]
    );
    assert!(driver.sent().is_empty());
    assert_eq!(driver.counter("rx_dropped_frozen"), 1);
    driver.write(0x8, 0);
    assert_eq!(driver.sent().len(), 1);
}
