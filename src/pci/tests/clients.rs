//! The adapter on a real socket, with clients that are sound and clients that are not.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use softhca_pci::{Bar, Device, DmaError, Endpoint, GuestAddress, Identity, Msix, Server};
use tempfile::TempDir;
use vfio_bindings::bindings::vfio::*;
use vfio_user::{Client, Command};
use vmm_sys_util::sock_ctrl_msg::ScmSocket;
use zerocopy::IntoBytes;

const NO_REPLY: u8 = 1 << 4;
const IDENTITY: Identity = Identity {
    vendor: 1,
    device: 2,
    revision: 3,
    bars: &[Bar {
        index: 0,
        size: 1 << 20,
        prefetchable: false,
    }],
    msix: Msix {
        vectors: 1,
        table: 0x1000,
        pending_bits: 0x2000,
    },
};

#[derive(Clone)]
struct Slot(Arc<Mutex<Endpoint>>);

impl Device for Slot {
    fn with_endpoint<R>(&mut self, change: impl FnOnce(&mut Endpoint) -> R) -> R {
        change(&mut self.0.lock().unwrap())
    }

    fn read(&mut self, _: u8, _: u64, _: &mut [u8]) {}
    fn write(&mut self, _: u8, _: u64, _: &[u8]) {}
    fn flush(&mut self) {}
    fn reset(&mut self) {}
}

struct Served {
    server: Arc<Server>,
    slot: Slot,
    path: PathBuf,
    _folder: TempDir,
    /// The limit on files is the whole process's, so the tests take turns.
    _turn: MutexGuard<'static, ()>,
}

impl Served {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("card");
        let (server, setup) = Server::new(UnixListener::bind(&path).unwrap(), IDENTITY).unwrap();
        let server = Arc::new(server);
        let slot = Slot(Arc::new(Mutex::new(Endpoint::new(IDENTITY))));
        let (mut device, other, serving) = (slot.clone(), slot.clone(), server.clone());
        std::thread::spawn(move || setup.run(other));
        std::thread::spawn(move || while serving.serve_client(&mut device).is_ok() {});
        Self {
            server,
            slot,
            path,
            _folder: folder,
            _turn: TURN.lock().unwrap_or_else(|turn| turn.into_inner()),
        }
    }

    /// A client that has turned bus mastering on.
    fn attach(&self) -> Client {
        let mut client = Client::new(&self.path).unwrap();
        let config = VFIO_PCI_CONFIG_REGION_INDEX;
        client.region_write(config, 4, &[4, 0]).unwrap();
        client
    }

    fn dma(&self, address: u64) -> Result<u64, DmaError> {
        let endpoint = self.slot.0.lock().unwrap();
        endpoint.memory.get(GuestAddress(address))
    }
}

impl Drop for Served {
    /// The next client is served only once the last one's memory has been let go.
    fn drop(&mut self) {
        Client::new(&self.path).unwrap();
    }
}

fn ram(pages: u64) -> File {
    let file = tempfile::tempfile().unwrap();
    file.set_len(pages << 12).unwrap();
    file
}

fn message(command: u32, size: u32, body: &[u32]) -> Vec<u8> {
    [&[command << 16, size, 0, 0], body]
        .concat()
        .as_bytes()
        .into()
}

#[test]
fn a_malformed_client_is_dropped_and_the_next_is_served() {
    let served = Served::new();
    let (version, read) = (Command::Version as u32, Command::RegionRead as u32);
    let cases = [
        b"info and more words\n".to_vec(),
        message(Command::RegionWrite as u32, u32::MAX, &[]),
        message(Command::RegionWrite as u32, 36, &[0, 0, 0, 8, 0]),
        message(Command::GetIrqInfo as u32, 32, &[16, 0, 99, 0]),
        vec![0xff; 4096],
        message(version, 0, &[0]),
        message(version, 24, &[0, u32::MAX]),
        message(version, 24, &[0, u32::from_ne_bytes(*b"{{{\0")]),
        message(read, 32, &[0, 0, 0, u32::MAX]),
        message(Command::DmaRead as u32, 32, &[0; 4]),
    ];
    for bytes in cases {
        let mut rude = UnixStream::connect(&served.path).unwrap();
        rude.set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        rude.write_all(&bytes).unwrap();
        match rude.read(&mut [0; 16]) {
            Ok(length) => assert_eq!(length, 0, "{bytes:x?} got an answer"),
            Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
        }
        let (mut ids, config) = ([0; 4], VFIO_PCI_CONFIG_REGION_INDEX);
        served.attach().region_read(config, 0, &mut ids).unwrap();
        assert_eq!(ids, [1, 0, 2, 0]);
    }
}

#[test]
fn a_silent_client_gives_way_to_the_next() {
    let served = Served::new();
    for start in [&b""[..], b"info\n"] {
        let mut silent = UnixStream::connect(&served.path).unwrap();
        silent.write_all(start).unwrap();
        served.attach();
        assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_busy_client_sees_an_end_and_not_a_reset() {
    let served = Served::new();
    let mut client = UnixStream::connect(&served.path).unwrap();
    let mut write = message(Command::RegionWrite as u32, 36, &[0, 0, 0, 4, 0]);
    client.write_all(&write).unwrap();
    client.read_exact(&mut [0; 32]).unwrap();
    write[8] = NO_REPLY;
    client.write_all(&write.repeat(2000)).unwrap();
    served.server.hang_up();
    let late = client.write(&write).unwrap_err();
    assert_eq!(late.kind(), std::io::ErrorKind::BrokenPipe);
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
}

#[test]
fn descriptors_stay_with_their_messages_however_the_stream_is_cut() {
    let (served, file) = (Served::new(), ram(1));
    file.write_all_at(&[7], 0).unwrap();
    let mut socket = UnixStream::connect(&served.path).unwrap();
    let master = message(Command::RegionWrite as u32, 36, &[4, 0, 7, 4, 4]);
    for cut in 1..=48 {
        let map = |page: u32| {
            let mut map = message(
                Command::DmaMap as u32,
                48,
                &[32, 3, 0, 0, page << 12, 0, 4096, 0],
            );
            map[8] = NO_REPLY;
            map
        };
        let pages @ [rom, page, next] = [0, 1, 2].map(|index| 3 * cut + index);
        let whole = map(page);
        let (first, rest) = whole.split_at(cut as usize);
        // The server is kept waiting, so that it finds all of them in the socket together.
        let held = served.slot.0.lock().unwrap();
        socket.write_all(&master).unwrap();
        socket.write_all(&map(rom)).unwrap();
        socket.send_with_fd(first, file.as_raw_fd()).unwrap();
        socket.write_all(rest).unwrap();
        socket
            .send_with_fd(&map(next)[..], file.as_raw_fd())
            .unwrap();
        socket.write_all(&master).unwrap();
        drop(held);
        socket.read_exact(&mut [0; 2 * 32]).unwrap();
        let [rom, page, next] = pages.map(|page| u64::from(page) << 12);
        assert_eq!([served.dma(page), served.dma(next)], [Ok(7); 2]);
        assert_eq!(served.dma(rom), Err(DmaError::Unmapped(rom)));
    }
}

#[test]
fn no_dma_follows_an_unmap_a_reset_or_a_departure() {
    let (served, file) = (Served::new(), ram(2));
    let mut client = served.attach();
    client.dma_map(0, 0, 4096, file.as_raw_fd()).unwrap();
    client.dma_map(4096, 4096, 4096, file.as_raw_fd()).unwrap();
    assert_eq!([served.dma(0), served.dma(4096)], [Ok(0); 2]);
    client.dma_unmap(0, 4096).unwrap();
    assert_eq!(served.dma(0), Err(DmaError::Unmapped(0)));
    client.reset().unwrap();
    assert_eq!(served.dma(4096), Err(DmaError::NotBusMaster));
    drop(client);
    let _next = served.attach();
    assert_eq!(served.dma(4096), Err(DmaError::Unmapped(4096)));
}

#[test]
fn qemus_way_to_unmap_everything_is_understood() {
    let (served, file) = (Served::new(), ram(1));
    let mut socket = UnixStream::connect(&served.path).unwrap();
    let map = message(Command::DmaMap as u32, 48, &[32, 3, 0, 0, 0, 0, 4096, 0]);
    socket.send_with_fd(&map[..], file.as_raw_fd()).unwrap();
    let master = message(Command::RegionWrite as u32, 36, &[4, 0, 7, 4, 4]);
    socket.write_all(&master).unwrap();
    socket.read_exact(&mut [0; 16 + 32]).unwrap();
    assert_eq!(served.dma(0), Ok(0));
    let unmap = message(Command::DmaUnmap as u32, 40, &[24, 2, 0, 0, 0, 0]);
    socket.write_all(&unmap).unwrap();
    socket.read_exact(&mut [0; 40]).unwrap();
    assert_eq!(served.dma(0), Err(DmaError::Unmapped(0)));
}

#[test]
fn an_iommus_many_pages_share_one_descriptor() {
    const PAGES: u64 = 2000;
    let (served, file) = (Served::new(), ram(PAGES));
    let mut client = served.attach();
    for page in 0..PAGES {
        file.write_all_at(page.as_bytes(), page << 12).unwrap();
        let (offset, address) = (page << 12, (PAGES - page) << 13);
        client
            .dma_map(offset, address, 4096, file.as_raw_fd())
            .unwrap();
        assert_eq!(served.dma(address), Ok(page));
        let beyond = address + 4096;
        assert_eq!(served.dma(beyond), Err(DmaError::Unmapped(beyond)));
    }
    assert!(fs::read_dir("/proc/self/fd").unwrap().count() < 100);
}

#[test]
fn files_past_the_limit_are_refused() {
    let served = Served::new();
    let mut client = served.attach();
    for page in 0..=256 {
        client
            .dma_map(0, page << 12, 4096, ram(1).as_raw_fd())
            .unwrap();
    }
    assert_eq!(served.dma(255 << 12), Ok(0));
    assert_eq!(served.dma(256 << 12), Err(DmaError::Unmapped(256 << 12)));
}

#[test]
fn an_interrupt_that_nobody_reads_does_not_block() {
    let (served, (_unread, line)) = (Served::new(), std::io::pipe().unwrap());
    let mut client = served.attach();
    let flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
    let (intx, events) = (VFIO_PCI_INTX_IRQ_INDEX, [line.as_raw_fd()]);
    client.set_irqs(intx, flags, 0, 1, &events).unwrap();
    let resample = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_UNMASK;
    client.set_irqs(intx, resample, 0, 1, &events).unwrap();
    let (mut endpoint, mut now) = (served.slot.0.lock().unwrap(), Instant::now());
    endpoint.interrupts.intx = true;
    // More than a pipe holds.
    for _ in 0..200_000 {
        now = endpoint.deliver_interrupts(now).expect("it repeats");
    }
}
