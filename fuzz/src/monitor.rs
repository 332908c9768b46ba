//! A monitor client that types anything at a busy card.

use std::sync::{Arc, Mutex};

use clap::Subcommand;
use softhca_card::{Bench, Card, Fault, Trigger};
use softhca_monitor::{Answer, Format, Monitor, Outcome, Value};

use crate::input::Input;
use crate::mthca::Guest;
use crate::{promises, qib, qib_driver};

const LINES: &[&str] = &[
    "qps 0x11",
    "qps --where state=rts --where qpn!=0x11 --limit 2",
    "cqs 0x10008",
    "srqs 8",
    "eqs 1",
    "mrs 0x1100 --from 0x1000",
    "regs --where name=Control --json",
    "icm",
    "sdma pause",
    "sdma step 2",
    "sdma history 9",
    "sdma fail base",
    "sdma error",
    "fault event qp-fatal --qp 0x11",
    "fault event srq-limit --qp 0x14",
    "fault event completion --qp 0x13",
    "fault command-fail NOP --status 3 --nth 2",
    "fault command-hang",
    "fault completion-error retries-exceeded --rate 50% --seed 7",
    "fault catastrophe",
    "fault hardware-error memory",
    "help fault",
    "complete sdma fail",
];

#[derive(Subcommand)]
enum Common {
    Fault {
        #[command(subcommand)]
        fault: Fault,
        #[command(flatten)]
        trigger: Trigger,
    },
}

enum Machine {
    Mthca(Box<Guest>),
    Qib(Box<qib_driver::Driver>),
}

impl Machine {
    fn parts(&mut self) -> (&mut dyn Card, &mut Bench) {
        match self {
            Self::Mthca(guest) => (&mut guest.driver.card, &mut guest.driver.bench),
            Self::Qib(driver) => (&mut driver.card, &mut driver.bench),
        }
    }

    fn arm(&mut self, Common::Fault { fault, trigger }: Common) -> Outcome {
        let (card, bench) = self.parts();
        card.check_fault(&fault, trigger.qp)?;
        let armed = bench.faults.add(fault, trigger)?;
        for strike in bench.faults.take_due() {
            card.suffer(&mut bench.io(), &strike);
        }
        promises::poll(card, bench);
        Ok(Answer::new(armed))
    }
}

fn line(input: &mut Input<'_>) -> String {
    let sound = input.pick(LINES).split(' ').chain([""; 2]);
    let mut words = Vec::from_iter(sound.map(String::from));
    input.spoil(&mut words, |input| match input.below(4) {
        0 => String::from_utf8_lossy(&input.bytes()).into_owned(),
        1 => input.long(&[]).to_string(),
        _ => {
            let words = Vec::from_iter(input.pick(LINES).split(' '));
            input.pick(&words).into()
        }
    });
    words.join(" ")
}

/// JSON is one line that parses, and text cannot drive a terminal.
fn check(outcome: Outcome, format: Format) {
    let text = match outcome {
        Ok(answer) => answer.render(format),
        Err(refusal) => refusal.render(format),
    };
    match format {
        Format::Json => {
            serde_json::from_str::<Value>(&text).expect("JSON");
            assert_eq!(text.lines().count(), 1);
        }
        Format::Text => assert!(!text.contains(|c: char| c.is_control() && !"\n\t".contains(c))),
    }
}

pub fn run(bytes: &[u8]) {
    let mut input = Input::new(bytes);
    let machine = Arc::new(Mutex::new(match input.flag() {
        false => Machine::Mthca(Guest::new().into()),
        true => Machine::Qib(qib_driver::Driver::active().into()),
    }));
    let (own, faults) = (machine.clone(), machine.clone());
    let monitor = Monitor::default()
        .with(move |command| faults.lock().unwrap().arm(command))
        .with_declared(
            |grammar| machine.lock().unwrap().parts().0.declare_commands(grammar),
            move |command| {
                let mut machine = own.lock().unwrap();
                let (card, bench) = machine.parts();
                card.run_command(&mut bench.io(), command)
            },
        );
    input.script(|input| {
        if input.below(4) != 0 {
            match &mut *machine.lock().unwrap() {
                Machine::Mthca(guest) => guest.act(input),
                Machine::Qib(driver) => qib::act(driver, input),
            }
        } else if let Some((outcome, format)) = monitor.answer(&line(input), None) {
            check(outcome, format);
        }
    });
}
