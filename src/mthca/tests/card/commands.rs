//! The command interface, and hardware's status for each kind of bad command.

use softhca_card::{Card, Fault, Strike, Trigger};

use crate::driver::*;

#[test]
fn commands_before_their_time_are_refused() {
    let mut driver = Driver::new();
    assert_eq!(driver.command(0x777, 0, 0), 0x02);
    assert_eq!(driver.command(0xff8, 0, 0), 0x22);
    for opcode in [
        0xff6, 0x003, 0xffd, 0xffa, 0x007, 0x00d, 0x013, 0x016, 0x019, 0x024,
    ] {
        assert_eq!(driver.mailbox(opcode, 1, &[]), 0x04, "opcode {opcode:#x}");
    }
    assert_eq!(Driver::opened().mailbox(0x007, 0, &[]), 0x04);
}

#[test]
fn bad_contexts_are_refused_and_change_nothing() {
    let mut driver = Driver::opened();
    assert_eq!(driver.create_cq(1), 0x05, "reserved");
    assert_eq!(driver.command(0x017, 0, CQN), 0x09, "not owned");
    assert_eq!(driver.modify(0x019), 0x05, "no CQ yet");
    assert_eq!(
        driver.mailbox(0x016, CQN, &[(12, 18 << 24 | 1), (0x14, EQN)]),
        0x08,
        "too large"
    );
    assert_eq!(
        driver.mailbox(0x016, CQN, &[(12, 1), (0x14, EQN), (0x18, 2), (0x1c, KEY)]),
        0x03,
        "another domain's key"
    );
    assert_eq!(
        driver.command(0x016, u64::MAX - 7, CQN),
        0x01,
        "mailbox outside memory"
    );
    assert_eq!(driver.command(0x00f, 0, 64), 0x0a, "past the table");
    assert_eq!(
        [driver.create_cq(CQN), driver.create_cq(CQN ^ 1 << 20)],
        [0, 0x09],
        "one index, two generations"
    );
    assert_eq!(
        [
            driver.modify(0x01a),
            driver.modify(0x019),
            driver.modify(0x01b)
        ],
        [0x10, 0, 0x10]
    );
    assert_eq!(
        [
            driver.modify(0x01a),
            driver.modify(0x01e),
            driver.command(0x021, 0, QPN)
        ],
        [0; 3]
    );
}

#[test]
fn a_context_needs_its_icm() {
    let mut driver = Driver::opened();
    assert_eq!(
        [driver.command(0xff9, 0x2_0000, 1), driver.create_cq(CQN)],
        [0, 0x05]
    );
    assert_eq!(driver.violations(), ["the context's ICM is not mapped"]);
    assert_eq!(driver.command(0xff9, 0x3_0000, 1), 0);
    assert_eq!(
        driver.violations(),
        ["ICM must not be unmapped while it holds a context that the card owns"]
    );
}

#[test]
fn freeing_a_cq_in_use_succeeds_and_is_a_violation() {
    let mut driver = Driver::connected();
    assert_eq!(driver.violations(), [""; 0]);
    assert_eq!(driver.command(0x017, 0, CQN), 0);
    let violation = &driver.bench.journal.violations()[0];
    assert_eq!(
        (&*violation.object, violation.rule),
        (
            "HW2SW_CQ 0x10008",
            "a CQ must not be freed while a queue pair uses it"
        )
    );
    assert!(
        violation
            .events
            .iter()
            .any(|event| event.starts_with("RTR2RTS modifier:0x20010"))
    );
    driver.empty_write();
    assert_eq!(driver.events(), [[0x0005_0000, QPN]]);
}

#[test]
fn a_command_by_doorbell_completes_with_an_event_and_its_token() {
    let mut driver = Driver::connected();
    for (index, word) in [0, 0, 0, 0, 0, 0x1234 << 16, 3 << 22 | 0x031, 0]
        .into_iter()
        .enumerate()
    {
        driver.write(2, 4 * index as u64, &[word]);
    }
    assert_eq!(driver.bench.interrupts.take_raised(), 1);
    assert_eq!(driver.events(), [[0x000a_0000, 0x1234]]);
}

#[test]
fn a_hung_command_keeps_the_register_busy_until_reset() {
    let mut driver = Driver::new();
    driver
        .bench
        .faults
        .add(
            Fault::CommandHang {
                command: Some("query_fw".into()),
            },
            Trigger::default(),
        )
        .unwrap();
    assert_eq!(driver.command(0x031, 0, 0), 0);
    driver.command(0x004, 0, 0);
    assert_ne!(driver.read(HCR + 0x18) & 1 << 23, 0);
    driver.command(0x031, 0, 0);
    assert_eq!(
        driver.violations(),
        ["a command must not be posted while another is running"]
    );
    driver.write(0, 0xf_0010, &[1]);
    assert_eq!(
        (driver.command(0x004, 0, 0), driver.get(OUTBOX)),
        (0, [16 << 16 | 5, 3])
    );
}

#[test]
fn a_reset_clears_a_catastrophic_error_and_the_link() {
    let mut driver = Driver::connected();
    driver.card.suffer(
        &mut driver.bench.io(),
        &Strike {
            fault: Fault::Catastrophe,
            qp: None,
        },
    );
    assert_ne!(driver.read(0x1_0000), 0);
    driver.write(0, 0xf_0010, &[1]);
    assert_eq!(
        (driver.read(0x1_0000), driver.bench.link.enabled),
        (0, false)
    );
}
