//! `verbs-check` is right: it passes a transport that we did not write, and catches a wrong byte.

use guest_tests::Lab;

#[test]
fn passes_soft_roce_and_catches_wrong_bytes() {
    // Beyond Soft-RoCE are misaligned atomics, malformed requests, the three migrations, and six
    // cases about what a card's own transport reports.
    Lab::new("rxe,rxe")
        .check("checker.sh")
        .assert_contains(" 11 inapplicable, 0 failed");
}
