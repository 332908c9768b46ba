//! The stock tools and `verbs-check` between each pair of cards.

use guest_tests::Lab;

fn carries_traffic(nodes: &str, kernel: &str) -> guest_tests::Transcript {
    Lab::new(nodes).kernel(kernel).check("traffic.sh")
}

fn mthca_passes_every_case(kernel: &str) {
    let transcript = carries_traffic("mthca,mthca", kernel);
    // Only Soft-RoCE can send an invalidation.
    let rest = transcript
        .text
        .replace("] inapplicable error/invalidate", "");
    assert!(!rest.contains("] inapplicable"), "{transcript}");
}

#[test]
fn mthca_on_the_stable_kernel() {
    mthca_passes_every_case("stable");
}

#[test]
fn mthca_on_the_backports_kernel() {
    mthca_passes_every_case("backports");
}

#[test]
fn qib_with_qib() {
    carries_traffic("qib,qib", "stable");
}

#[test]
fn mthca_to_qib() {
    carries_traffic("qib,mthca", "stable");
}

#[test]
fn qib_to_mthca() {
    carries_traffic("mthca,qib", "stable");
}
