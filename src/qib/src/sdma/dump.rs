//! A snapshot decoded for the monitor. Its text follows the dump that `ib_qib` logs on an error.

use std::fmt;

use serde::{Serialize, Serializer};
use softhca_card::Note;
use softhca_monitor::Hex;
use softhca_wire::Described;

use super::State;
use super::descriptor::Descriptor;
use super::error::Fault;
use super::snapshot::{Entry, Snapshot};
use crate::transmit::Pbc;

#[derive(Serialize)]
struct DescriptorLine {
    index: u16,
    flags: String,
    addr: Hex,
    #[serde(rename = "gen")]
    generation: u8,
    len: usize,
    offset: usize,
}

/// A descriptor as the trace shows it.
pub fn note(index: u16, descriptor: Descriptor) -> Note {
    let bits = descriptor.into_bits();
    Note {
        values: [index.into(), bits as u64, (bits >> 64) as u64, 0],
        describe: |[index, low, high, _]| {
            let descriptor = u128::from(high) << 64 | u128::from(low);
            DescriptorLine::new(index as u16, descriptor.into()).to_string()
        },
    }
}

impl DescriptorLine {
    fn new(index: u16, descriptor: Descriptor) -> Self {
        let flags = [
            (descriptor.interrupt(), 'I', '-'),
            (descriptor.large_buffer(), 'L', 'S'),
            (descriptor.write_head(), 'H', '-'),
            (descriptor.first(), 'F', '-'),
            (descriptor.last(), 'L', '-'),
        ];
        let letters = flags.map(|(set, yes, no)| if set { yes } else { no });
        Self {
            index,
            flags: letters.iter().collect(),
            addr: Hex(descriptor.address()),
            generation: descriptor.generation(),
            len: descriptor.length(),
            offset: descriptor.offset(),
        }
    }
}

impl fmt::Display for DescriptorLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "SDMA sdmadesc[{}]: flags:{} addr:{} gen:{} len:{} bytes offset:{} bytes",
            self.index, self.flags, self.addr, self.generation, self.len, self.offset
        )
    }
}

/// The descriptors of one packet. The first and the last packet of a list may lack some.
#[derive(Serialize)]
pub struct PacketLines {
    /// Unknown if the packet began before the list does.
    first: Option<u16>,
    /// The index after its last descriptor. Unknown if the list ends before that.
    next: Option<u16>,
    headers: Option<String>,
    descriptors: Vec<DescriptorLine>,
}

impl fmt::Display for PacketLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let index = |index: Option<u16>| index.map_or("?".into(), |index| index.to_string());
        write!(
            f,
            "SDMA packet first:{} next:{}",
            index(self.first),
            index(self.next)
        )?;
        match &self.headers {
            Some(headers) => writeln!(f, " {headers}")?,
            None => writeln!(f)?,
        }
        self.descriptors
            .iter()
            .try_for_each(|line| writeln!(f, "{line}"))
    }
}

/// Groups consecutive entries. `begun` is the start of the packet that the first may continue.
pub fn packets(
    entries: &[Entry],
    mut begun: Option<(u16, Vec<u8>)>,
    after: impl Fn(u16) -> u16,
) -> Vec<PacketLines> {
    let groups = entries.chunk_by(|one, next| !one.descriptor.last() && !next.descriptor.first());
    let decode = |group: &[Entry]| {
        let (opening, closing) = (&group[0], &group[group.len() - 1]);
        let mut start = begun.take();
        if opening.descriptor.first() {
            start = Some((opening.index, Vec::new()));
        }
        let headers = start.as_mut().map(|(_, buffer)| {
            for entry in group {
                if entry.descriptor.offset() == buffer.len() {
                    buffer.extend(entry.lead());
                }
            }
            Described::from_bytes(Pbc::split(buffer).1).to_string()
        });
        PacketLines {
            first: start.map(|(first, _)| first),
            next: closing.descriptor.last().then(|| after(closing.index)),
            headers,
            descriptors: group
                .iter()
                .map(|entry| DescriptorLine::new(entry.index, entry.descriptor))
                .collect(),
        }
    };
    groups.map(decode).collect()
}

/// The engine's state, and what it means.
#[derive(Serialize)]
pub struct Status {
    state: State,
    reason: String,
    paused: bool,
    fault: Option<Fault>,
    head: u16,
    tail: u16,
    size: u16,
    outstanding: u16,
    free: u16,
    generation: u8,
}

fn reason(snapshot: &Snapshot) -> String {
    let reason = match (snapshot.state, &snapshot.fault, snapshot.blocked_on) {
        (State::Failed, Some(fault), _) => &format!(
            "{fault} at descriptor {}; the driver has to clean up",
            snapshot.head
        ),
        (State::Blocked, _, Some(lid)) => {
            &format!("the port at LID {lid} has no room, so the link holds the next packet back")
        }
        (State::Failed | State::Halted, ..) => {
            "the driver holds SDmaHalt, as it does until the port is Active"
        }
        (State::Frozen, ..) => "a hardware error has frozen the chip, until the driver is reloaded",
        (State::Disabled, ..) => "SDmaEnable is clear: no driver has started the engine",
        (State::SendDisabled, ..) => "SendEnable is clear: the driver has turned sending off",
        (State::Paused, ..) => {
            return "the monitor holds it, until `sdma step` or `sdma resume`".into();
        }
        (State::Idle, ..) => "the queue is empty",
        (State::Running | State::Blocked, ..) => "it is consuming descriptors",
    };
    let also = if snapshot.paused {
        "; it is also paused, until `sdma resume`"
    } else {
        ""
    };
    format!("{reason}{also}")
}

impl From<&Snapshot> for Status {
    fn from(snapshot: &Snapshot) -> Self {
        let ring = snapshot.ring;
        let outstanding = ring.outstanding(snapshot.head);
        Self {
            state: snapshot.state,
            reason: reason(snapshot),
            paused: snapshot.paused,
            fault: snapshot.fault.clone(),
            head: snapshot.head,
            tail: ring.tail,
            size: ring.size,
            outstanding: outstanding.unwrap_or(0),
            free: outstanding.map_or(0, |outstanding| ring.size - outstanding - 1),
            generation: snapshot.generation,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SDMA engine ")?;
        self.state.serialize(&mut *f)?;
        writeln!(f, ": {}", self.reason)?;
        writeln!(
            f,
            "SDMA queue: {} of {} descriptors outstanding, head {}, generation {}",
            self.outstanding, self.size, self.head, self.generation
        )
    }
}

struct Registers(Vec<(&'static str, Vec<u64>)>);

impl Serialize for Registers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().flat_map(|(label, words)| {
            words
                .iter()
                .enumerate()
                .map(move |(index, word)| match words.len() {
                    1 => (label.to_string(), Hex(*word)),
                    _ => (format!("{label}{index}"), Hex(*word)),
                })
        }))
    }
}

impl fmt::Display for Registers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|(label, words)| match words[..] {
                [word] => writeln!(f, "SDMA {label}: {}", Hex(word)),
                _ => {
                    let numbered = words.iter().enumerate();
                    let words: Vec<_> = numbered.map(|(n, word)| format!("{n}:{word:x}")).collect();
                    writeln!(f, "SDMA {label} {}", words.join("  "))
                }
            })
    }
}

/// Everything about the engine at one moment.
#[derive(Serialize)]
pub struct Dump {
    #[serde(flatten)]
    status: Status,
    registers: Registers,
    packets: Vec<PacketLines>,
    unreadable: Option<String>,
}

impl From<&Snapshot> for Dump {
    fn from(snapshot: &Snapshot) -> Self {
        let after = |index| snapshot.ring.after(index);
        Self {
            status: snapshot.into(),
            registers: Registers(snapshot.registers.clone()),
            packets: packets(&snapshot.entries, snapshot.begun.clone(), after),
            unreadable: snapshot.unreadable.map(|error| error.to_string()),
        }
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.status, self.registers)?;
        writeln!(f, "SDMA ppd->sdma_descq_head: {}", self.status.head)?;
        writeln!(f, "SDMA ppd->sdma_descq_tail: {}", self.status.tail)?;
        writeln!(f, "SDMA sdma_descq_freecnt: {}", self.status.free)?;
        self.packets.iter().try_for_each(|packet| packet.fmt(f))?;
        match &self.unreadable {
            Some(why) => writeln!(f, "SDMA the rest of the queue cannot be read: {why}"),
            None => Ok(()),
        }
    }
}

/// Descriptors that the engine has consumed, and where that has left it.
#[derive(Serialize)]
pub struct Progress {
    pub consumed: Vec<PacketLines>,
    #[serde(flatten)]
    pub status: Status,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.consumed.iter().try_for_each(|packet| packet.fmt(f))?;
        self.status.fmt(f)
    }
}
