//! What one doorbell or packet can make the card do.

use softhca_card::Card;
use softhca_wire::{
    Bth, Deth, Envelope, GlobalRoute, Headers, Lid, Opcode, Operation, Packet, Pkey, Psn, Qkey,
    Qpn, Service,
};

use crate::driver::*;

#[test]
fn a_wqe_that_links_to_itself_runs_only_as_often_as_it_is_announced() {
    let mut driver = Driver::connected();
    let doorbell = driver.build_send(WRITE, &[0; 4]);
    driver.put(SEND_RING, &[SEND_RING as u32 | u32::from(WRITE), 2]);
    driver.write(2, UAR + 0x10, &doorbell);
    assert_eq!(driver.completions().len(), 1);
}

#[test]
fn a_long_message_leaves_a_little_at_a_time() {
    const UNRELIABLE: u32 = 0x11;
    let mut driver = Driver::connected();
    for opcode in [0x019, 0x01a, 0x01b] {
        assert_eq!(driver.modify_with(opcode, UNRELIABLE, &[(0, 1 << 16)]), 0);
    }
    driver.stepwise = true;
    let [high, _] = driver.build_send(SEND, &[MEMORY as u32, KEY, 0, 0]);
    driver.write(2, UAR + 0x10, &[high, UNRELIABLE << 8 | 2]);
    let Driver { card, bench, .. } = &mut driver;
    assert!((1..=1024).contains(&bench.link.sent.len()));
    while card.poll(&mut bench.io()) == Some(bench.now) {}
    assert_eq!(bench.link.sent.len(), MEMORY / 1024);
}

#[test]
fn a_multicast_chain_that_loops_is_given_up() {
    let mut driver = Driver::connected();
    for entry in 0..3 {
        assert_eq!(driver.mailbox(0x026, entry, &[(0, 2 << 6), (0x10, 1)]), 0);
    }
    let opcode = Opcode::new(Service::Ud, Operation::SendOnly);
    let headers = Headers {
        deth: Some(Deth::new(Qkey(0), Qpn::new(9))),
        ..Headers::new(Bth::new(opcode, Pkey::DEFAULT, Qpn::MULTICAST, Psn::new(0)))
    };
    let envelope = Envelope {
        dlid: Lid(0xc000),
        global: Some(GlobalRoute::default()),
        ..Envelope::default()
    };
    let body = headers.with_payload(&[]);
    let packet = Packet::new(envelope, &body).unwrap();
    driver.card.receive(&mut driver.bench.io(), packet);
    assert!(driver.card.counters().contains(&("dropped_no_qp", 1)));
}

#[test]
fn padding_is_zeros_whatever_the_buffer_held() {
    let mut driver = Driver::connected();
    driver.stepwise = true;
    driver.put(DATA, &[u32::MAX]);
    driver.send(WRITE, &[0, 0, KEY, 0, 1, KEY, 0, DATA as u32]);
    assert_eq!(driver.bench.link.sent[0].body[28..], [0xff, 0, 0, 0]);
}
