//! A monitor client that types anything at a busy card.

use std::sync::{Arc, Mutex};

use clap::Subcommand;
use softhca_card::{Bench, Card, Fault, Trigger};
use softhca_monitor::{Answer, Format, Monitor, Outcome, Value};

use crate::input::Input;
use crate::mthca::Guest;
use crate::{promises, qib, qib_driver};

const WORDS: &str = "qps cqs srqs eqs mrs regs icm sdma fault help complete --json --where --limit \
    --from --qp --nth --rate --status --seed pause step resume history fail error event \
    command-fail command-hang completion-error catastrophe hardware-error delay loss qp-fatal \
    SW2HW_CQ retries-exceeded state=rts qpn!=0x11 name= 0 1 8 0x11 0x1100 0x10008 50% \
    0xffffffffffffffff -- ' \" \\ ?";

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

fn line(input: &mut Input<'_>, words: &[&str]) -> String {
    let line = (0..=input.below(7)).map(|_| match input.below(16) {
        0 => String::from_utf8_lossy(&input.bytes()).into_owned(),
        1 => input.long(&[]).to_string(),
        _ => input.pick(words).into(),
    });
    Vec::from_iter(line).join(" ")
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
    let (mut input, words) = (Input::new(bytes), Vec::from_iter(WORDS.split(' ')));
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
        if input.flag() {
            match &mut *machine.lock().unwrap() {
                Machine::Mthca(guest) => guest.act(input),
                Machine::Qib(driver) => qib::act(driver, input),
            }
        } else if let Some((outcome, format)) = monitor.answer(&line(input, &words), None) {
            check(outcome, format);
        }
    });
}
