//! The monitor commands of a served card: those that every model has, and the model's own.

use clap::Subcommand;
use softhca_monitor::{Answer, Monitor, Value, json};
use softhca_wire::Counter;

use super::host::{Host, SharedHost};

#[derive(Subcommand)]
enum Common {
    /// Show the card, its port and its address
    Info,
    /// Count events and drops, in the card and on its link
    Counters,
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
    let (card, link) = (host.call(|card, _| card.counters()), host.port().counters());
    let object = |counters: Vec<Counter>| Value::from_iter(counters);
    Answer::deferred(move || Answer::new(json!({ "card": object(card), "link": object(link) })))
}

pub fn commands(host: &SharedHost, model: String) -> Monitor {
    let (common, own) = (host.clone(), host.clone());
    Monitor::default()
        .with(move |command| {
            Ok(common.step(|host| match command {
                Common::Info => info(host, &model),
                Common::Counters => counters(host),
            }))
        })
        .with_declared(
            |monitor| host.step(|host| host.call(|card, _| card.declare_commands(monitor))),
            move |command| own.step(|host| host.call(|card, io| card.run_command(io, command))),
        )
}
