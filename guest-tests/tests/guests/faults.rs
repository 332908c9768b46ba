//! Injected faults, and the stock driver's ways out of them.

use guest_tests::Lab;

#[test]
fn mthca_and_its_transport_recover_from_each_kind_of_fault() {
    Lab::new("mthca,mthca").check("faults.sh");
}

#[test]
fn mthca_survives_the_failure_of_each_command_of_its_probe() {
    // The driver sleeps through most of each probe, so four nodes fit on two cores.
    let lab = Lab::new("mthca,mthca,mthca,mthca")
        .arg("--wait")
        .arg("boot");
    let transcript = lab.check("probe-failures.sh");
    assert_eq!(transcript.text.matches("spared command").count(), 2);
}
