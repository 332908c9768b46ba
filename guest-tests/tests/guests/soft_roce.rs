//! Our cards against Linux's Soft-RoCE, and their packets against tshark and scapy.

use guest_tests::Lab;

#[test]
fn mthca_to_soft_roce() {
    Lab::new("rxe,mthca").check("traffic.sh");
}

#[test]
fn soft_roce_to_mthca() {
    let transcript = Lab::new("mthca,rxe").check("traffic.sh");
    let skipped = transcript.text.contains("inapplicable error/invalidate");
    assert!(!skipped, "{transcript}");
}

#[test]
fn rping_between_qib_and_soft_roce() {
    Lab::new("qib,rxe").check("rping.sh");
}

#[test]
fn ipv6_on_the_wire() {
    Lab::new("mthca,rxe").arg("--wire=ipv6").check("ipv6.sh");
}

#[test]
fn tshark_and_scapy_accept_our_packets_and_the_cards_their_congestion_notices() {
    Lab::new("rxe,mthca,qib")
        .arg("--package=python3-scapy")
        .arg("--package=tcpdump")
        .arg("--package=tshark")
        .file("icrc.py", include_str!("../../scripts/icrc.py").into())
        .file("cnp.py", include_str!("../../scripts/cnp.py").into())
        .check("wire.sh");
}
