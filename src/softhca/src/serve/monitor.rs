//! The monitor commands of a served card: those that every model has, and the model's own.

use std::fs::File;

use clap::Subcommand;
use softhca_monitor::{Answer, Monitor, Outcome, Refusal, Value, json};
use softhca_wire::Counter;

use super::capture::Capture;
use super::host::{Host, SharedHost};
use super::top::{self, Top};
use super::watchdog::Violations;
use super::{fault, trace};

#[derive(Subcommand)]
enum Common {
    /// Show the card, its port and its address
    Info,
    /// Count events and drops, in the card and on its link
    Counters,
    /// Show the subnet's ports, master manager and multicast groups
    Subnet,
}

#[derive(Subcommand)]
enum Instruments {
    /// Show each queue pair's rates, live
    Top(top::Options),
    /// Stream events, one to a line
    Trace(trace::Selection),
    /// Write packets to a pcapng file
    #[command(subcommand)]
    Capture(CaptureAction),
    /// List what the driver did that hardware forbids
    Violations {
        /// Forget them once listed
        #[arg(long)]
        clear: bool,
    },
    /// Make something go wrong
    Fault(fault::Request),
}

#[derive(Subcommand)]
enum CaptureAction {
    /// Start, replacing what the file held
    Start { file: String },
    /// Stop, and complete the file
    Stop,
}

fn start_capture(host: &mut Host, name: String, file: Option<File>) -> Outcome {
    let file = file.ok_or(Refusal(
        "the client must open the file: run this through `softhca monitor`, on the host".into(),
    ))?;
    if host.tap.capture.is_some() {
        return Err(Refusal(
            "a capture is running; end it with `capture stop`".into(),
        ));
    }
    host.tap.capture = Some(
        Capture::start(file)
            .map_err(|error| Refusal(format!("cannot start the capture: {error}")))?,
    );
    Ok(Answer::new(json!({ "capturing": name })))
}

fn use_instrument(shared: &SharedHost, command: Instruments, file: Option<File>) -> Outcome {
    match command {
        Instruments::Top(options) => Ok(Answer::stream(Top::new(shared.clone(), options))),
        Instruments::Trace(selection) => {
            Ok(Answer::stream(shared.step(|host| {
                host.tracer.subscribe(&mut host.journal, selection)
            })))
        }
        Instruments::Capture(CaptureAction::Start { file: name }) => {
            shared.step(|host| start_capture(host, name, file))
        }
        Instruments::Capture(CaptureAction::Stop) => {
            let capture = shared.step(|host| host.tap.capture.take());
            capture
                .ok_or(Refusal(
                    "no capture is running; begin one with `capture start FILE`".into(),
                ))?
                .finish()
                .map(Answer::new)
        }
        Instruments::Violations { clear } => shared.step(|host| {
            let list = Violations(host.journal.violations());
            if clear {
                host.journal.clear_violations();
            }
            Ok(Answer::with_text(list))
        }),
        Instruments::Fault(request) => shared.step(|host| request.run(host)),
    }
}

fn info(host: &mut Host, model: &str) -> Answer {
    let mut info = json!({ "model": model, "address": host.port().address() });
    if let (Some(info), Value::Object(card)) =
        (info.as_object_mut(), host.call(|card, _| card.info()))
    {
        info.extend(card);
    }
    Answer::new(info)
}

fn counters(host: &mut Host) -> Answer {
    let (mut card, link) = (host.call(|card, _| card.counters()), host.port().counters());
    card.extend([
        ("violations", host.journal.violation_count()),
        ("faults_injected", host.faults.strikes()),
    ]);
    let object = |counters: Vec<Counter>| Value::from_iter(counters);
    Answer::deferred(move || Answer::new(json!({ "card": object(card), "link": object(link) })))
}

pub fn commands(host: &SharedHost, model: String) -> Monitor {
    let (common, own, instruments) = (host.clone(), host.clone(), host.clone());
    Monitor::default()
        .with(move |command| {
            Ok(common.step(|host| match command {
                Common::Info => info(host, &model),
                Common::Counters => counters(host),
                Common::Subnet => super::subnet_view::subnet(host.port()),
            }))
        })
        .with_declared(
            |monitor| host.step(|host| host.call(|card, _| card.declare_commands(monitor))),
            move |command| own.step(|host| host.inspect(|card, io| card.run_command(io, command))),
        )
        .with_files(move |command, file| use_instrument(&instruments, command, file))
}
