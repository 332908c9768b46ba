//! A client that sends any messages and descriptors to the vfio-user adapter, on a real socket.

use std::fs::File;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use softhca_card::Card;
use softhca_mthca::Mthca;
use softhca_pci::{Device, Endpoint, GuestAddress, Identity, Server};
use softhca_wire::Guid;
use vmm_sys_util::sock_ctrl_msg::ScmSocket;
use zerocopy::IntoBytes;

use crate::input::Input;

const PLACES: &[u32] = &[0, 0x1000, 0x2000, 0xffc, 0xf_fffc, u32::MAX - 0xfff];
const CONFIGURATION: u32 = 7;

/// A card that holds the adapter to its promises, and tries DMA and interrupts after every batch.
#[derive(Clone)]
struct Probe {
    endpoint: Arc<Mutex<Endpoint>>,
    identity: Identity,
}

impl Device for Probe {
    fn with_endpoint<R>(&mut self, change: impl FnOnce(&mut Endpoint) -> R) -> R {
        change(&mut self.endpoint.lock().unwrap())
    }

    fn read(&mut self, bar: u8, offset: u64, data: &mut [u8]) {
        self.write(bar, offset, data);
    }

    fn write(&mut self, index: u8, offset: u64, data: &[u8]) {
        let bar = self.identity.bars.iter().find(|bar| bar.index == index);
        assert!((1..=8).contains(&data.len()) && offset + data.len() as u64 <= bar.unwrap().size);
    }

    fn flush(&mut self) {
        self.with_endpoint(|endpoint| {
            for place in PLACES {
                for address in [u64::from(*place), !u64::from(*place)].map(GuestAddress) {
                    let _ = endpoint.memory.get::<[u8; 16]>(address);
                    let _ = endpoint.memory.put(address, &[1u8; 16]);
                }
            }
            endpoint.interrupts.raise(0);
            endpoint.interrupts.intx ^= true;
            endpoint.deliver_interrupts(Instant::now());
        });
    }

    fn reset(&mut self) {}
}

/// A command's number, and a sound body for it.
fn command(input: &mut Input<'_>) -> (u32, Vec<u32>) {
    let [place, size] = [input.word(PLACES), input.word(&[0x1000, 0x2000])];
    let high = input.pick(&[0, 0, 0, u32::MAX]);
    let (region, index) = (input.pick(&[0, 2, CONFIGURATION, 1]), input.below(6) as u32);
    match input.below(12) {
        0 => (1, vec![0, u32::from_ne_bytes(*b"{ }\0")]),
        1 | 2 => (
            2,
            vec![32, index, input.word(PLACES), 0, place, high, size, 0],
        ),
        3 => (3, vec![24, index, place, high, size, 0]),
        4 => (4, vec![16, 0, 0, 0]),
        5 => (5, vec![32, 0, region, 0, 0, 0, 0, 0]),
        6 => (7, vec![16, 0, index, 0]),
        7 => (
            8,
            vec![
                20,
                input.pick(&[0x24, 0x21, 0x09, 0x11, 0x14]),
                index,
                input.word(&[0]),
                input.word(&[1]),
            ],
        ),
        8 => (9, vec![place, 0, region, input.pick(&[1, 4, 8, 100])]),
        9 => (10, vec![place, 0, region, 4, input.word(&[])]),
        10 => (10, vec![4, 0, CONFIGURATION, 4, 6]),
        _ => (13, Vec::new()),
    }
}

fn speak(mut socket: &UnixStream, bytes: &[u8], ram: &File) {
    Input::new(bytes).script(|input| {
        let (number, body) = command(input);
        let header = [
            number << 16,
            16 + 4 * body.len() as u32,
            input.pick(&[0, 0x10]),
            0,
        ];
        let mut words = [&header[..], &body].concat();
        if input.below(4) == 1 {
            input.spoil(&mut words, |input| input.word(PLACES));
        }
        let message = words.as_bytes();
        let (first, rest) = message.split_at(1 + input.below(message.len()));
        let descriptors = vec![ram.as_raw_fd(); input.pick(&[1, 1, 0, 2, 20])];
        // The adapter may have dropped us.
        let _ = socket.send_with_fds(&[first], &descriptors);
        let _ = socket.write_all(rest);
    });
    let _ = socket.shutdown(Shutdown::Write);
}

pub fn run(bytes: &[u8]) {
    let (folder, ram) = (tempfile::tempdir().unwrap(), tempfile::tempfile().unwrap());
    ram.set_len(0x4000).unwrap();
    let (path, identity) = (folder.path().join("card"), Mthca::new(Guid(1)).identity());
    let (server, setup) = Server::new(UnixListener::bind(&path).unwrap(), identity).unwrap();
    let endpoint = Arc::new(Mutex::new(Endpoint::new(identity)));
    let mut probe = Probe { endpoint, identity };
    let (socket, other) = (UnixStream::connect(&path).unwrap(), probe.clone());
    thread::scope(|scope| {
        scope.spawn(|| setup.run(other).unwrap());
        scope.spawn(|| speak(&socket, bytes, &ram));
        scope.spawn(|| io::copy(&mut &socket, &mut io::sink()));
        server.serve_client(&mut probe).unwrap();
        drop(server);
    });
    let memory = &probe.endpoint.lock().unwrap().memory;
    assert!(
        memory.get::<u8>(GuestAddress(0)).is_err(),
        "DMA after the client left"
    );
}
