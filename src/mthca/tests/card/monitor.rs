//! What the monitor and the trace show.

use serde_json::json;
use softhca_card::Category;

use crate::driver::*;

#[test]
fn a_waiting_queue_pair_says_why_and_shows_its_wqes() {
    let mut driver = Driver::connected();
    driver.send(SEND, &[3, KEY, 0, DATA as u32]);
    driver.empty_write();
    let view = driver.monitor("qps 0x20010");
    assert_eq!(
        view["waiting_for"],
        "the end of an RNR pause: the peer has no receive posted"
    );
    assert_eq!(
        (&view["state"], &view["sends"], &view["timer_ms"]),
        (&json!("RTS"), &json!(2), &json!(0.01))
    );
    assert_eq!(
        view["pending_sends"][0]["request"],
        "SEND [0x00001000:0x10000+3] signalled"
    );
    assert_eq!(
        view["pending_sends"][1]["request"],
        "WRITE to:0x00000000:0x0 [] signalled"
    );
    assert_eq!(
        driver.monitor("qps 0x20010"),
        view,
        "looking changes nothing"
    );
    assert_eq!(driver.monitor("qps --where state=err"), json!([]));
    assert!(driver.try_monitor("qps 7").is_err());
}

#[test]
fn a_cq_shows_the_words_that_the_driver_would_dump() {
    let mut driver = Driver::connected();
    driver.send(0x1f, &[]);
    let entry = json!({
        "index": 0,
        "words": "00020010 00000000 00000000 00000000 02000000 00000000 00005000 ff000000",
        "entry": "qpn:0x020010 wqe:0x5000 send failed: local-operation",
    });
    assert_eq!(driver.monitor("cqs 0x10008")["entries"], json!([entry]));
}

#[test]
fn a_key_translates_through_icm() {
    let mut driver = Driver::opened();
    driver.put(ICM + 0x6_0000, &[0, 0x9001, 0, 0x7001, 0, 0]);
    assert_eq!(
        driver.mailbox(
            0x00d,
            17,
            &[
                (0, 0x100),
                (8, 17),
                (0x14, 0x4_0f00),
                (0x1c, 0x2000),
                (0x30, 0x6_0000)
            ]
        ),
        0
    );
    let pages = driver.monitor("mrs 0x1100")["pages"].clone();
    let guests = Vec::from_iter(
        pages
            .as_array()
            .unwrap()
            .iter()
            .map(|page| page["guest"].as_str()),
    );
    assert_eq!(
        guests,
        [Some("0x0000000000009f00"), Some("0x0000000000007000"), None]
    );
}

#[test]
fn the_trace_follows_a_send_from_doorbell_to_completion() {
    let mut driver = Driver::connected();
    driver
        .bench
        .journal
        .set_wanted(Category::Doorbells.bit() | Category::Wqes.bit() | Category::Cqes.bit());
    driver.empty_write();
    let lines = [
        "send qpn:0x020010 counter:0 count:1 opcode:0x08 size:2 uar:1",
        "QP 0x020010 send wqe:0x5000 WRITE to:0x00000000:0x0 [] signalled",
        "CQ 0x010008[0] qpn:0x020010 wqe:0x5000 sent Write bytes:0",
    ];
    assert_eq!(
        Vec::from_iter(driver.bench.journal.take_events().map(|event| event.text)),
        lines
    );
}
