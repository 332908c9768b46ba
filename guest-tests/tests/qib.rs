//! What is particular to the qib card, under the stock driver.

use guest_tests::Lab;

#[test]
fn sdma_dumps_errors_contexts_and_reloads() {
    Lab::new("qib,qib")
        .check("qib.sh")
        .assert_contains("ok our dump is the driver's")
        .assert_contains("ok each context received");
}
