//! The nodes' Ethernet, inside the lab's process: a frame is a datagram on a socket pair.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, RwLock};
use std::{io, thread};

use rustix::net::{SendFlags, send};

const MAX_FRAME: usize = 1 << 16;

type Mac = [u8; 6];

/// Sends a frame to the port that has its destination address, or else to all the others.
#[derive(Default)]
pub(super) struct Hub {
    ports: Arc<RwLock<Vec<Port>>>,
}

struct Port {
    mac: Mac,
    socket: Arc<UnixDatagram>,
}

impl Hub {
    /// Adds a port for the device with address `mac`, and gives the far end of its cable.
    pub(super) fn connect(&self, mac: Mac) -> io::Result<OwnedFd> {
        let (socket, far_end) = UnixDatagram::pair()?;
        let socket = Arc::new(socket);
        if let Ok(mut ports) = self.ports.write() {
            let socket = socket.clone();
            ports.push(Port { mac, socket });
        }
        let ports = self.ports.clone();
        thread::spawn(move || {
            let mut frame = vec![0; MAX_FRAME];
            while let (Ok(length @ 1..), Ok(ports)) = (socket.recv(&mut frame), ports.read()) {
                forward(&ports, mac, &frame[..length]);
            }
        });
        Ok(far_end.into())
    }
}

fn forward(ports: &[Port], from: Mac, frame: &[u8]) {
    let owns = |port: &Port| frame.starts_with(&port.mac);
    let flood = !ports.iter().any(owns);
    for port in ports {
        if port.mac != from && (flood || owns(port)) {
            // A node that does not keep up loses frames, and holds up nobody else.
            let _ = send(
                &port.socket,
                frame,
                SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
            );
        }
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        for port in self.ports.read().iter().flat_map(|ports| ports.iter()) {
            let _ = port.socket.shutdown(Shutdown::Both);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unicast_reaches_its_owner_and_broadcast_everyone_else() {
        let hub = Hub::default();
        let [a, b, c] = [2, 4, 6].map(|n| UnixDatagram::from(hub.connect([n; 6]).unwrap()));
        let next = |socket: &UnixDatagram| {
            let mut frame = [0; 60];
            socket.recv(&mut frame).unwrap();
            frame[0]
        };
        a.send(&[4; 60]).unwrap();
        a.send(&[0xff; 60]).unwrap();
        assert_eq!([next(&b), next(&b), next(&c)], [4, 0xff, 0xff]);
        c.send(&[2; 60]).unwrap();
        assert_eq!(next(&a), 2);
    }
}
