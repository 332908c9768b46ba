//! Writing packets to a pcapng file, as InfiniBand packets from their LRH on.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use serde::Serialize;
use softhca_monitor::Refusal;
use softhca_wire::{Packet, icrc, layout};
use zerocopy::{IntoBytes, big_endian, little_endian};

/// The ICRC and the VCRC, which are left as zeros: the real ICRC covers the UDP datagram instead.
const CRCS: [u8; 6] = [0; 6];
/// The packets that may wait for the disk: 64 MiB at most.
const BACKLOG: usize = 16_384;

const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 1 << 2;

layout! {
    /// An Extensible Record Format header, the only wrapping in which Wireshark reads InfiniBand.
    struct ErfHeader {
        /// Seconds, with 32 bits of fraction.
        time: little_endian::U64,
        kind: u8,
        flags: u8,
        record_length: big_endian::U16,
        lost: big_endian::U16,
        wire_length: big_endian::U16,
    }
}

impl ErfHeader {
    fn new(time: Duration, length: usize) -> Self {
        Self {
            time: (((time.as_nanos() << 32) / Duration::from_secs(1).as_nanos()) as u64).into(),
            kind: ERF_INFINIBAND,
            flags: ERF_VARYING_LENGTH,
            record_length: ((size_of::<Self>() + length) as u16).into(),
            lost: 0.into(),
            wire_length: (length as u16).into(),
        }
    }
}

/// The values are pcapng's direction flags.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Direction {
    In = 1,
    Out = 2,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Totals {
    packets: u64,
    /// Packets left out because the file could not take them fast enough.
    lost: u64,
}

type Block = EnhancedPacketBlock<'static>;

/// A capture in progress. The file is written by a thread of its own, so a slow disk never slows the card.
pub struct Capture {
    queue: SyncSender<Block>,
    writer: JoinHandle<anyhow::Result<()>>,
    totals: Totals,
}

fn write(file: File, queue: &Receiver<Block>) -> anyhow::Result<()> {
    if file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    let mut out = PcapNgWriter::new(BufWriter::with_capacity(1 << 16, file))?;
    out.write_pcapng_block(InterfaceDescriptionBlock::new(DataLink::ERF, 0))?;
    loop {
        // Flushing at each lull lets a reader follow the file or pipe as it grows.
        out.get_mut().flush()?;
        let Ok(first) = queue.recv() else {
            return Ok(());
        };
        for block in std::iter::once(first).chain(queue.try_iter()) {
            out.write_pcapng_block(block)?;
        }
    }
}

impl Capture {
    pub fn start(file: File) -> io::Result<Self> {
        let (queue, blocks) = sync_channel(BACKLOG);
        let work = move || {
            write(file, &blocks)
                .inspect_err(|error| log::error!("the capture has stopped: {error:#}"))
        };
        Ok(Self {
            queue,
            writer: thread::Builder::new().name("capture".into()).spawn(work)?,
            totals: Totals::default(),
        })
    }

    pub fn record(&mut self, direction: Direction, packet: Packet<'_>) {
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO);
        let length = packet.envelope.wire_size(packet.body.len()) - icrc::SIZE + CRCS.len();
        let mut data = Vec::with_capacity(size_of::<ErfHeader>() + length);
        data.extend(ErfHeader::new(timestamp, length).as_bytes());
        packet.emit(&mut data);
        data.extend(CRCS);
        let block = Block {
            interface_id: 0,
            timestamp,
            original_len: data.len() as u32,
            data: Cow::Owned(data),
            options: vec![EnhancedPacketOption::Flags(direction as u32)],
        };
        match self.queue.try_send(block) {
            Ok(()) => self.totals.packets += 1,
            Err(_) => self.totals.lost += 1,
        }
    }

    /// Waits until the file is whole.
    pub fn finish(self) -> Result<Totals, Refusal> {
        drop(self.queue);
        match self.writer.join() {
            Ok(Ok(())) => Ok(self.totals),
            Ok(Err(error)) => Err(Refusal(format!(
                "the capture stopped early, and the file holds only its start: {error:#}"
            ))),
            Err(_) => Err(Refusal(
                "the capture's thread failed; this is a bug in softhca".into(),
            )),
        }
    }
}
