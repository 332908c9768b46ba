//! The guest's `hotplug` command: has QEMU take the card out of its slot, and put it back.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::request::Answer;
use crate::attach;

/// How long the guest's driver may take to let go of the card.
const PATIENCE: Duration = Duration::from_secs(60);

/// A card's place in a machine, worked through QEMU's machine protocol.
pub(super) struct Slot {
    qemu: BufReader<UnixStream>,
    card: Value,
    greeted: bool,
    occupied: bool,
}

impl Slot {
    pub(super) fn new(qemu: UnixStream, socket: &Path) -> Result<Self> {
        qemu.set_read_timeout(Some(PATIENCE))?;
        Ok(Self {
            qemu: BufReader::new(qemu),
            card: attach::device(socket)?,
            greeted: false,
            occupied: true,
        })
    }

    fn next_message(&mut self) -> Result<Value> {
        let mut line = String::new();
        match self.qemu.read_line(&mut line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("the driver keeps the card; end the programs that use verbs, and it will go")
            }
            read => read?,
        };
        let message: Value = serde_json::from_str(&line).context("QEMU has gone")?;
        if message["event"] == "DEVICE_DELETED" && message["data"]["device"] == self.card["id"] {
            self.occupied = false;
        }
        Ok(message)
    }

    fn execute(&mut self, command: &str, arguments: Value) -> Result<()> {
        let request = json!({ "execute": command, "arguments": arguments });
        writeln!(self.qemu.get_ref(), "{request}")?;
        loop {
            let message = self.next_message()?;
            if let Some(reason) = message["error"]["desc"].as_str() {
                bail!("QEMU refuses: {reason}");
            } else if message.get("return").is_some() {
                return Ok(());
            }
        }
    }

    fn run(&mut self, action: &str) -> Result<()> {
        // Either command reads past the news of a card that the guest has ejected meanwhile.
        let greeted = std::mem::replace(&mut self.greeted, true);
        let opening = ["qmp_capabilities", "query-status"][usize::from(greeted)];
        self.execute(opening, json!({}))?;
        match (action.to_ascii_lowercase().as_str(), self.occupied) {
            ("remove", true) => {
                self.execute("device_del", json!({ "id": self.card["id"] }))?;
                while self.occupied {
                    self.next_message()?;
                }
            }
            ("add", false) => {
                self.execute("device_add", self.card.clone())?;
                self.occupied = true;
            }
            ("remove", false) => bail!("the slot is empty; `hotplug add` fills it"),
            ("add", true) => bail!("the card is in its slot; `hotplug remove` takes it out"),
            _ => bail!("say `hotplug remove` or `hotplug add`"),
        }
        Ok(())
    }
}

pub(super) fn ask(slot: Option<&mut Slot>, action: &str) -> Answer {
    let slot = slot.ok_or("hotplug: this takes a card, in a lab started with --hotplug")?;
    let outcome = slot.run(action).map(|()| String::new());
    outcome.map_err(|error| format!("hotplug: {error:#}"))
}
