//! What people run on a cluster: MPI and its libraries, storage, and more than two nodes.

use std::fs;

use guest_tests::{Lab, script};

fn lab(nodes: &str, libraries: &[&str]) -> Lab {
    libraries.iter().fold(Lab::new(nodes), |lab, name| {
        lab.file(name, fs::read_to_string(script(name)).unwrap())
    })
}

#[test]
fn mpi_its_libraries_and_srp_run_on_every_pairing_of_cards() {
    lab("mthca,mthca,qib,qib", &["subnet-checks.sh", "srp.sh"])
        .arg("--package=openmpi-bin,netpipe-openmpi,ucx-utils,libfabric-bin,qperf,srptools")
        .timeout(1200)
        .check("applications.sh");
}

#[test]
fn eight_guests_ping_each_other_and_write_to_one() {
    let transcript = lab(&["mthca,qib"; 4].join(","), &["subnet-checks.sh"])
        .arg("--memory=384M")
        .check("all-to-all.sh");
    assert_eq!(transcript.text.matches("ok ping node").count(), 8 * 7);
}
