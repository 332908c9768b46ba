//! The most that this host's UDP can carry: one core sends and receives on loopback, in batches,
//! with no checksum and no protocol.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::socket::{setsockopt, sockopt};

/// A middle packet at an MTU of 2048, with its transport header and CRC.
const DATAGRAM: usize = 2064;
/// As many as fit in one send.
const BATCH: usize = 31;
const SPELL: Duration = Duration::from_secs(1);

/// Measures the ceiling, in MiB/s.
pub fn measure() -> Result<f64> {
    let sender = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    let receiver = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    setsockopt(&sender, sockopt::UdpGsoSegment, &(DATAGRAM as i32))?;
    setsockopt(&receiver, sockopt::UdpGroSegment, &true)?;
    receiver.set_read_timeout(Some(SPELL))?;
    let address = receiver.local_addr()?;

    let (outgoing, mut incoming) = (vec![1; DATAGRAM * BATCH], vec![0; DATAGRAM * BATCH]);
    let (mut sent, mut received) = (0, 0);
    let start = Instant::now();
    while start.elapsed() < SPELL {
        sent += sender.send_to(&outgoing, address)?;
        while received < sent {
            received += receiver.recv(&mut incoming)?;
        }
    }
    Ok(received as f64 / f64::from(1 << 20) / start.elapsed().as_secs_f64())
}
