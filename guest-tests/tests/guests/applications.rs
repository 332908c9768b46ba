//! What people run on a cluster: MPI and its libraries, storage, and more than two nodes.

use guest_tests::Lab;

#[test]
fn mpi_its_libraries_and_srp_run_on_every_pairing_of_cards() {
    Lab::new("mthca,mthca,qib,qib")
        .library("subnet-checks.sh")
        .library("srp.sh")
        .arg("--package=openmpi-bin,netpipe-openmpi,ucx-utils,libfabric-bin,qperf,srptools")
        .timeout(1200)
        .check("applications.sh");
}

#[test]
fn eight_guests_ping_each_other_and_write_to_one() {
    let transcript = Lab::new(&["mthca,qib"; 4].join(","))
        .library("subnet-checks.sh")
        .arg("--memory=384M")
        .check("all-to-all.sh");
    assert_eq!(transcript.text.matches("ok ping node").count(), 8 * 7);
}
