//! The cases, by name.

mod errors;
mod events;
mod migration;
mod mismatches;
mod protection;
mod states;
mod traffic;

use std::fmt;

use anyhow::{Result, ensure};

use crate::quirks::Driver;
use crate::session::{Session, Side};
use crate::verbs::Transport;

const TRANSPORTS: [Transport; 3] = [Transport::Rc, Transport::Uc, Transport::Ud];

type Body = dyn Fn(&mut Session) -> Result<()>;

pub struct Case {
    pub name: String,
    pub body: Box<Body>,
}

#[derive(Default)]
struct Cases(Vec<Case>);

impl Cases {
    fn add(
        &mut self,
        name: impl Into<String>,
        body: impl Fn(&mut Session) -> Result<()> + 'static,
    ) {
        self.0.push(Case {
            name: name.into(),
            body: Box::new(body),
        });
    }

    /// Adds `rc/<name>`, `uc/<name>` and `ud/<name>`.
    fn add_each(&mut self, name: &str, body: fn(&mut Session, Transport) -> Result<()>) {
        for transport in TRANSPORTS {
            self.add(format!("{}/{name}", transport.name()), move |session| {
                body(session, transport)
            });
        }
    }
}

pub fn all() -> Vec<Case> {
    let mut cases = Cases::default();
    traffic::add(&mut cases);
    events::add(&mut cases);
    states::add(&mut cases);
    migration::add(&mut cases);
    protection::add(&mut cases);
    errors::add(&mut cases);
    mismatches::add(&mut cases);
    cases.0
}

/// Ends a case that needs something which one of the devices lacks.
#[derive(Debug)]
pub struct Lacking(&'static str);

impl fmt::Display for Lacking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "needs {}", self.0)
    }
}

impl std::error::Error for Lacking {}

fn require(present: bool, feature: &'static str) -> Result<()> {
    ensure!(present, Lacking(feature));
    Ok(())
}

/// For cases about what a card's own transport reports, which Linux's software ones word otherwise.
fn require_card(session: &Session, side: Side) -> Result<()> {
    require(
        session.ends[side].driver == Driver::Other,
        "a transport that runs on the card",
    )
}

fn require_atomics(session: &Session) -> Result<()> {
    require(session.least(|end| end.has_atomics), "atomics")
}

/// For cases in which rdmavt's copying between two queue pairs of one port goes wrong.
fn require_packets(session: &Session) -> Result<()> {
    require(
        !session.bypasses_transport(),
        "packets between the two ends",
    )
}

fn require_srq(session: &Session) -> Result<()> {
    require(session.least(|end| end.has_srq), "shared receive queues")
}
