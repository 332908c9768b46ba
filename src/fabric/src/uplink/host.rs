//! The thread that runs the switch, in whichever process holds it.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use socket2::Socket;
use softhca_subnet::cable::{Hello, Message};
use softhca_subnet::{PortNumber, Subnet};

use super::stream::Stream;
use super::venue::Venue;

const STOP: u64 = 0;
const LISTENER: u64 = 1;
/// Every port, and some callers that have yet to say who they are.
const MAX_CONNECTIONS: usize = 320;
/// A card that is this far behind loses packets, as behind a congested port of a real switch.
const DISCARD_BACKLOG: usize = 2 << 20;
/// One that is this far behind has missed too much of the tables, and must connect again.
const DISCONNECT_BACKLOG: usize = 4 << 20;
/// How often to look for a second switch of a subnet that spans hosts.
const RIVAL_INTERVAL: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// A running switch, which stops when this is dropped.
pub(super) struct Host {
    stop: Arc<EventFd>,
    thread: Option<JoinHandle<()>>,
}

impl Host {
    /// Starts the switch, unless another process holds it.
    pub fn start(venue: &Venue) -> io::Result<Self> {
        let listener = venue.listen()?;
        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(&*stop, EpollEvent::new(EpollFlags::EPOLLIN, STOP))?;
        epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
        let server = Server {
            next_search: (!venue.seniors().is_empty()).then(Instant::now),
            venue: venue.clone(),
            listener,
            epoll,
            subnet: Subnet::default(),
            connections: HashMap::new(),
            ports: HashMap::new(),
            last_token: LISTENER,
            last_warning: None,
        };
        let thread = thread::Builder::new().name("switch".into()).spawn(|| {
            if let Err(error) = server.run() {
                log::error!("the switch has stopped: {error}");
            }
        })?;
        log::info!(
            "this process now runs the switch of subnet {}",
            venue.subnet
        );
        Ok(Self {
            stop,
            thread: Some(thread),
        })
    }

    pub fn is_running(&self) -> bool {
        self.thread
            .as_ref()
            .is_some_and(|thread| !thread.is_finished())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let (Ok(_), Some(thread)) = (self.stop.write(1), self.thread.take()) {
            // A panic has been printed already.
            let _ = thread.join();
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Party {
    /// Has yet to say hello, and may claim only this address.
    Caller(Option<IpAddr>),
    Card(PortNumber, IpAddr),
    /// A senior member that we have called to see whether it runs a switch too.
    Senior,
}

struct Connection {
    stream: Stream,
    party: Party,
}

struct Server {
    venue: Venue,
    listener: Socket,
    epoll: Epoll,
    subnet: Subnet,
    connections: HashMap<u64, Connection>,
    ports: HashMap<PortNumber, u64>,
    last_token: u64,
    next_search: Option<Instant>,
    last_warning: Option<Instant>,
}

/// A senior member runs a switch, so this one should stop and its cards go there.
struct Outranked;

impl Server {
    fn run(mut self) -> io::Result<()> {
        let mut events = [EpollEvent::empty(); 64];
        loop {
            let now = Instant::now();
            self.search_for_rival(now);
            let deadline = self.settle(now).into_iter().chain(self.next_search).min();
            let timeout = deadline.map_or(EpollTimeout::NONE, |deadline| {
                let wait = deadline
                    .saturating_duration_since(now)
                    .as_micros()
                    .div_ceil(1000);
                EpollTimeout::try_from(wait).unwrap_or(EpollTimeout::MAX)
            });
            let count = match self.epoll.wait(&mut events, timeout) {
                Err(Errno::EINTR) => 0,
                count => count?,
            };
            let now = Instant::now();
            for event in &events[..count] {
                match event.data() {
                    STOP => return Ok(()),
                    LISTENER => self.accept(now)?,
                    token => match self.serve(now, token) {
                        Ok(None) => {}
                        Ok(Some(Outranked)) => return Ok(()),
                        Err(error) => self.disconnect(now, token, &error),
                    },
                }
            }
        }
    }

    fn warn(&mut self, now: Instant, error: &io::Error) {
        if self
            .last_warning
            .is_none_or(|last| now >= last + WARNING_INTERVAL)
        {
            self.last_warning = Some(now);
            log::warn!("the switch turned a connection away: {error}");
        }
    }

    fn accept(&mut self, now: Instant) -> io::Result<()> {
        let (socket, from) = match self.listener.accept() {
            Ok(accepted) => accepted,
            Err(error) => {
                use Errno::*;
                return match error.raw_os_error().map(Errno::from_raw) {
                    // The caller stays in the queue, so the listener would be ready for ever.
                    Some(EMFILE | ENFILE | ENOBUFS | ENOMEM) => Err(error),
                    _ => Ok(()),
                };
            }
        };
        let greeting = Message::Greeting(self.venue.subnet.greeting());
        let admitted = self.venue.admit(&socket, &from);
        match admitted.and_then(|address| self.add(socket, Party::Caller(address))) {
            Ok(stream) => greeting.encode(stream.output()),
            Err(error) => self.warn(now, &error),
        }
        Ok(())
    }

    fn add(&mut self, socket: Socket, party: Party) -> io::Result<&mut Stream> {
        if party != Party::Senior
            && self.connections.len() >= MAX_CONNECTIONS + self.venue.seniors().len()
        {
            return Err(io::Error::other("it has too many already"));
        }
        self.last_token += 1;
        let stream = Stream::new(socket, &self.epoll, self.last_token)?;
        let entry = self.connections.entry(self.last_token);
        Ok(&mut entry.or_insert(Connection { stream, party }).stream)
    }

    /// Two switches arise when members start together, or when a cut network heals.
    fn search_for_rival(&mut self, now: Instant) {
        if self.next_search.take_if(|due| *due <= now).is_none() {
            return;
        }
        self.next_search = Some(now + RIVAL_INTERVAL);
        for token in self.tokens(|party| party == Party::Senior) {
            self.disconnect(now, token, &io::ErrorKind::TimedOut.into());
        }
        for senior in self.venue.seniors().to_vec() {
            // A member that cannot be reached is no rival.
            let _ = self
                .venue
                .dial(senior)
                .and_then(|socket| self.add(socket, Party::Senior));
        }
    }

    fn tokens(&self, wanted: impl Fn(Party) -> bool) -> Vec<u64> {
        let connections = self
            .connections
            .iter()
            .filter(|(_, connection)| wanted(connection.party));
        connections.map(|(token, _)| *token).collect()
    }

    /// Reads from one connection, once, so that none starves the others.
    fn serve(&mut self, now: Instant, token: u64) -> io::Result<Option<Outranked>> {
        if let Some(connection) = self.connections.get_mut(&token) {
            connection.stream.fill()?;
        }
        while let Some(connection) = self.connections.get_mut(&token)
            && let Some(message) = connection.stream.next_message()?
        {
            match (connection.party, message) {
                (Party::Card(port, _), message) => self.subnet.receive(now, port, message),
                (Party::Caller(allowed), Message::Hello(hello))
                    if allowed.is_none_or(|allowed| allowed == hello.address()) =>
                {
                    self.plug(now, token, &hello)?;
                }
                (Party::Senior, Message::Greeting(greeting))
                    if greeting == self.venue.subnet.greeting() =>
                {
                    log::info!("another member runs the switch too, so this one stops");
                    return Ok(Some(Outranked));
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
            self.distribute();
        }
        Ok(None)
    }

    fn plug(&mut self, now: Instant, token: u64, hello: &Hello) -> io::Result<()> {
        let address = hello.address();
        // Only one live process has a wire address, so an older connection is a dead one.
        for old in self.tokens(|party| matches!(party, Party::Card(_, used) if used == address)) {
            self.disconnect(now, old, &io::ErrorKind::ConnectionReset.into());
        }
        let port = self.subnet.plug(now, hello);
        let Some(connection) = self.connections.get_mut(&token) else {
            return Ok(());
        };
        let Some(port) = port else {
            Message::Full.encode(connection.stream.output());
            connection.stream.flush(&self.epoll)?;
            return Err(io::ErrorKind::ConnectionRefused.into());
        };
        connection.party = Party::Card(port, address);
        self.ports.insert(port, token);
        Ok(())
    }

    fn disconnect(&mut self, now: Instant, token: u64, reason: &io::Error) {
        let Some(connection) = self.connections.remove(&token) else {
            return;
        };
        connection.stream.close(&self.epoll);
        if let Party::Card(port, address) = connection.party {
            log::debug!("the card at {address} has left switch port {port}: {reason}");
            self.ports.remove(&port);
            self.subnet.unplug(now, port);
            // What was meant for the old card must not wait for the port's next one.
            self.distribute();
        }
    }

    /// Moves the subnet's output to the connections' queues.
    fn distribute(&mut self) {
        while let Some((ports, message)) = self.subnet.next_output() {
            for port in ports.iter() {
                let token = self.ports.get(&port);
                let Some(connection) = token.and_then(|token| self.connections.get_mut(token))
                else {
                    continue;
                };
                match message {
                    Message::Packet(_) if connection.stream.backlog() > DISCARD_BACKLOG => {
                        self.subnet.count_discard(port);
                    }
                    // It is about to be disconnected.
                    _ if connection.stream.backlog() > DISCONNECT_BACKLOG => {}
                    _ => message.encode(connection.stream.output()),
                }
            }
        }
    }

    /// Polls the subnet and sends what it has to say. Returns when to do so again.
    fn settle(&mut self, now: Instant) -> Option<Instant> {
        let deadline = self.subnet.poll(now);
        self.distribute();
        let mut failures = Vec::new();
        for (&token, connection) in &mut self.connections {
            let outcome = match connection.stream.backlog() {
                ..=DISCONNECT_BACKLOG => connection.stream.flush(&self.epoll),
                _ => Err(io::Error::other("it has stopped reading")),
            };
            failures.extend(outcome.err().map(|error| (token, error)));
        }
        for (token, error) in &failures {
            self.disconnect(now, *token, error);
        }
        if failures.is_empty() {
            deadline
        } else {
            Some(now)
        }
    }
}
