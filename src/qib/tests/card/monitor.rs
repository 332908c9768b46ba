//! The `sdma` commands.

use std::time::Duration;

use softhca_card::Card;
use softhca_monitor::json;

use crate::driver::*;

const HEADERS_LINE: &str = "len:22 sc:0 dlid:0x0001 slid:0x0002 lnh:2,LRH_BTH lver:0 sl:0 \
    op:0x04,RC_SEND_ONLY se:0 m:0 pad:0 tver:0 pkey:0xffff f:0 b:0 qpn:0x000002 a:0 \
    psn:0x00000005 hlen:0";

/// Paused, with two packets queued across the wrap.
fn paused() -> Driver {
    let mut driver = Driver::active();
    (0..3).for_each(|_| driver.post(&send(&[0; 64])));
    driver.sent();
    driver.text("sdma pause");
    (0..2).for_each(|_| driver.post(&send(&[0; 64])));
    driver
}

#[test]
fn the_dump_has_the_kernels_lines_grouped_into_packets() {
    let mut driver = paused();
    let counters = driver.card.counters();
    let dump = driver.text("sdma");
    let wanted = format!(
        "SDMA ppd->sdma_descq_head: 6\n\
         SDMA ppd->sdma_descq_tail: 2\n\
         SDMA sdma_descq_freecnt: 3\n\
         SDMA packet first:6 next:0 {HEADERS_LINE}\n\
         SDMA sdmadesc[6]: flags:-S-F- addr:0x000000000001c000 gen:0 len:28 bytes offset:0 bytes\n\
         SDMA sdmadesc[7]: flags:-S--L addr:0x000000000001e000 gen:0 len:64 bytes offset:28 bytes\n\
         SDMA packet first:0 next:2 {HEADERS_LINE}\n\
         SDMA sdmadesc[0]: flags:-S-F- addr:0x0000000000010000 gen:1 len:28 bytes offset:0 bytes\n\
         SDMA sdmadesc[1]: flags:-S--L addr:0x0000000000012000 gen:1 len:64 bytes offset:28 bytes\n"
    );
    assert!(dump.starts_with("SDMA engine paused: "), "{dump}");
    assert!(dump.ends_with(&wanted), "{dump}");
    assert_eq!(driver.text("sdma"), dump, "looking changes nothing");
    assert_eq!(driver.card.counters(), counters);

    let data = driver.json("sdma");
    assert_eq!(data["registers"]["senddmabase"], "0x0000000000003000");
    assert_eq!(
        data["packets"][1]["descriptors"][1],
        json!({"index": 1, "flags": "-S--L", "addr": "0x0000000000012000", "gen": 1, "len": 64, "offset": 28})
    );
}

#[test]
fn stepping_stops_within_a_packet_and_keeps_the_driver_informed() {
    let mut driver = paused();
    let step = driver.json("sdma step");
    assert_eq!(step["consumed"][0]["descriptors"][0]["index"], 6);
    assert!(driver.sent().is_empty());
    driver.wait(Duration::from_millis(1));
    assert_eq!(driver.peek(HEAD_COPY), 7);
    let within = format!("SDMA packet first:6 next:0 {HEADERS_LINE}\nSDMA sdmadesc[7]");
    assert!(driver.text("sdma").contains(&within));
    assert!(driver.text("sdma step").starts_with(&within));
    assert_eq!(driver.sent().len(), 1);

    driver.text("sdma resume");
    assert_eq!(driver.sent().len(), 1);
    let history = driver.json("sdma history 4");
    assert_eq!(history["state"], "idle");
    assert_eq!([0, 1].map(|n| &history["consumed"][n]["first"]), [6, 0]);
    assert_eq!(driver.json("sdma step 9")["consumed"], json!([]));
}

#[test]
fn the_state_at_an_error_outlives_the_clean_up() {
    let mut driver = paused();
    assert!(driver.command("sdma error").is_err());
    let before = driver.json("sdma");
    driver.text("sdma fail sdmagenmismatcherr");
    assert_eq!(driver.read(PORT_ERR_STATUS), HALT_ERROR | 1 << 39);
    assert!(driver.command("sdma fail base").is_err(), "halted already");
    driver.restart_sdma();
    assert_eq!(driver.json("sdma")["outstanding"], 0);
    let kept = driver.json("sdma error");
    assert_eq!(kept["state"], "failed");
    assert!(
        driver.violations().is_empty(),
        "it was not the driver's doing"
    );
    assert_eq!(kept["packets"], before["packets"]);
}
