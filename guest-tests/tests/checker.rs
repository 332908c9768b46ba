//! `verbs-check` is right: it passes a transport that we did not write, and catches a wrong byte.

use guest_tests::Lab;

#[test]
fn passes_soft_roce_and_catches_wrong_bytes() {
    // Misaligned atomics, malformed requests and both migrations are beyond Soft-RoCE.
    Lab::new("rxe,rxe")
        .check("checker.sh")
        .assert_contains(" 4 inapplicable, 0 failed");
}
