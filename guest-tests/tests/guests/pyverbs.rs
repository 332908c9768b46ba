//! rdma-core's own test suite, on both cards.

use guest_tests::Lab;

#[test]
fn every_test_passes_or_skips_itself() {
    Lab::new("mthca,qib")
        .arg("--package=python3-pyverbs")
        .file(
            "pyverbs-suite.py",
            include_str!("../../scripts/pyverbs-suite.py").into(),
        )
        .check("pyverbs.sh");
}
