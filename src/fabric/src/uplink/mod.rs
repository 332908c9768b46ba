//! A card's link to the switch, which runs in one of the subnet's processes: perhaps this one.

mod host;
mod options;
mod routes;
mod search;
mod stream;
mod venue;

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
pub use options::{BadSubnetName, SubnetName, UplinkOptions};
use search::{Lead, Search};
use softhca_subnet::Station;
use softhca_subnet::cable::Message;
pub use softhca_subnet::{Directory, Event as UplinkEvent, Master, Peer, Settings};
use softhca_wire::{Gid, Packet};
use stream::Stream;
use venue::Venue;

/// With this much unsent there is no room.
const FULL_BACKLOG: usize = 256 << 10;
/// With this much, packets that did not ask for room are dropped.
const DISCARD_BACKLOG: usize = 4 << 20;
/// With this much the switch counts as dead.
const DISCONNECT_BACKLOG: usize = 8 << 20;
/// How long a member on another host has to greet us.
const GREETING_TIMEOUT: Duration = Duration::from_secs(1);
/// How long to wait for a port before going on without one.
const JOIN_PATIENCE: Duration = Duration::from_secs(2);
/// How far the switch's counters may lag behind direct traffic.
const REPORT_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Without a connection, until then.
    Pausing(Instant),
    /// Waiting for a switch's greeting.
    Calling {
        own: bool,
        until: Option<Instant>,
    },
    /// Hello has been said.
    Joining,
    Joined,
}

/// The link to the switch. Once it is open, no call blocks.
///
/// Call [`Uplink::next_event`] when the descriptor is readable, and [`Uplink::flush`] after
/// anything else.
pub struct Uplink {
    epoll: Epoll,
    timer: TimerFd,
    /// When the timer fires, or fired.
    alarm: Option<Instant>,
    station: Station,
    peers: Vec<IpAddr>,
    events: VecDeque<UplinkEvent>,
    stream: Option<Stream>,
    phase: Phase,
    search: Search,
    report_due: Option<Instant>,
    /// The last trouble that the user was told of.
    complaint: String,
}

impl Uplink {
    /// Joins a subnet as the card at `address`, with the card's end of the cable off.
    pub fn open(options: UplinkOptions, address: IpAddr) -> io::Result<Self> {
        let venue = Venue::new(&options, address);
        let mtu = routes::check(&options, address)?;
        let mut settings = options.settings;
        if !options.peers.is_empty() {
            // The port's GID is then the one that a peer derives from its address.
            settings.set_prefix(Gid::of_address(address).prefix());
        }
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        epoll.add(&timer, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        let now = Instant::now();
        let mut uplink = Self {
            epoll,
            timer,
            alarm: None,
            station: Station::new(address, mtu, settings),
            peers: options.peers,
            events: VecDeque::new(),
            stream: None,
            phase: Phase::Pausing(now),
            search: Search::new(venue),
            report_due: None,
            complaint: String::new(),
        };
        uplink.call(now)?;
        uplink.await_port(now + JOIN_PATIENCE)?;
        Ok(uplink)
    }

    /// Waiting lets a refusal end the command, and gives cards their ports in the order of starting.
    fn await_port(&mut self, until: Instant) -> io::Result<()> {
        loop {
            self.flush();
            let left = until.saturating_duration_since(Instant::now());
            if self.is_joined() || left.is_zero() {
                return Ok(());
            }
            let timeout = EpollTimeout::try_from(left).unwrap_or(EpollTimeout::MAX);
            // An interrupted wait is only a short one.
            let _ = self.epoll.wait(&mut [EpollEvent::empty()], timeout);
            match self.work(Instant::now()) {
                Err(error) if is_refusal(&error) => return Err(error),
                Err(error) => self.hang_up(Instant::now(), &error),
                Ok(()) => {}
            }
        }
    }

    pub fn subnet(&self) -> &SubnetName {
        &self.search.venue().subnet
    }

    /// It may be ahead of the events that have been taken.
    pub fn directory(&self) -> &Directory {
        self.station.directory()
    }

    /// The proxy of the peer at `address`, if this card named that peer and can reach it.
    pub fn foreign_peer(&self, address: IpAddr) -> Option<&Peer> {
        let peer = self
            .peers
            .contains(&address)
            .then(|| self.directory().peer_at(address))?;
        peer.filter(|peer| peer.port.flags.foreign())
    }

    /// Whether a switch has given this card a port.
    pub fn is_joined(&self) -> bool {
        self.phase == Phase::Joined
    }

    pub fn next_event(&mut self) -> Option<UplinkEvent> {
        if self.events.is_empty() {
            let now = Instant::now();
            if let Err(error) = self.work(now) {
                self.hang_up(now, &error);
            }
        }
        let event = self.events.pop_front();
        if self.events.is_empty() {
            self.flush();
        } else {
            self.set_alarm();
        }
        event
    }

    /// Turns the card's end of the cable on or off.
    pub fn set_enabled(&mut self, enabled: bool) {
        if enabled != self.station.is_enabled() {
            self.events.extend(self.station.set_enabled(enabled));
            self.tell(&Message::Link(enabled));
        }
    }

    /// Sends a packet. It is lost if the link is down or the subnet is between switches.
    pub fn send(&mut self, packet: Packet<'_>) {
        // The packet may ask for the switch's counters.
        self.report_traffic();
        if self.station.is_linked()
            && let Some(stream) = self.joined_stream()
            && stream.backlog() < DISCARD_BACKLOG
        {
            Message::encode_packet(packet, stream.output());
        }
    }

    pub fn has_room(&self) -> bool {
        self.stream
            .as_ref()
            .is_none_or(|stream| stream.backlog() < FULL_BACKLOG)
    }

    /// Counts, for the switch, a packet that went straight to another card.
    pub fn count_direct_sent(&mut self, wire_bytes: usize) {
        self.station.count_sent(wire_bytes);
    }

    /// Counts, for the switch, a packet that came straight from another card.
    pub fn count_direct_received(&mut self, wire_bytes: usize) {
        self.station.count_received(wire_bytes);
    }

    /// Sends what is waiting. It makes no system call when nothing is.
    pub fn flush(&mut self) {
        if let Some(stream) = &mut self.stream {
            let outcome = stream
                .flush(&self.epoll)
                .and_then(|()| match stream.backlog() {
                    ..DISCONNECT_BACKLOG => Ok(()),
                    _ => Err(io::Error::other("the switch has stopped reading")),
                });
            if let Err(error) = outcome {
                self.hang_up(Instant::now(), &error);
            }
        }
        if self.report_due.is_none() && self.station.has_traffic() {
            self.report_due = Some(Instant::now() + REPORT_INTERVAL);
        }
        self.set_alarm();
    }

    fn joined_stream(&mut self) -> Option<&mut Stream> {
        let said_hello = matches!(self.phase, Phase::Joining | Phase::Joined);
        self.stream.as_mut().filter(|_| said_hello)
    }

    fn tell(&mut self, message: &Message) {
        if let Some(stream) = self.joined_stream() {
            message.encode(stream.output());
        }
    }

    fn sponsor_peers(&mut self) {
        for peer in self.peers.clone() {
            self.tell(&Message::Hello(self.station.sponsor(peer)));
        }
    }

    fn report_traffic(&mut self) {
        if self.station.has_traffic() {
            let traffic = self.station.take_traffic();
            self.tell(&Message::Traffic(traffic));
        }
    }

    /// Makes the descriptor readable when there is next something to do.
    fn set_alarm(&mut self) {
        let phase = match self.phase {
            Phase::Pausing(until) => Some(until),
            Phase::Calling { until, .. } => until,
            Phase::Joining | Phase::Joined => None,
        };
        let alarm = if self.events.is_empty() {
            [phase, self.report_due, self.station.deadline()]
                .into_iter()
                .flatten()
                .min()
        } else {
            let now = Instant::now();
            Some(self.alarm.map_or(now, |alarm| alarm.min(now)))
        };
        if std::mem::replace(&mut self.alarm, alarm) == alarm {
            return;
        }
        // Setting the timer also clears it. A wait of zero would turn it off.
        let outcome = match alarm {
            None => self.timer.unset(),
            Some(alarm) => {
                let wait =
                    alarm.saturating_duration_since(Instant::now()) + Duration::from_nanos(1);
                self.timer
                    .set(Expiration::OneShot(wait.into()), TimerSetTimeFlags::empty())
            }
        };
        outcome.expect("a timer accepts any short wait");
    }

    fn work(&mut self, now: Instant) -> io::Result<()> {
        self.events.extend(self.station.poll(now));
        if self.report_due.take_if(|due| *due <= now).is_some() {
            self.report_traffic();
        }
        if let Some(stream) = &mut self.stream {
            stream.fill()?;
        }
        while let Some(stream) = &mut self.stream
            && let Some(message) = stream.next_message()?
        {
            self.receive(now, message)?;
        }
        match self.phase {
            Phase::Pausing(until) if until <= now => self.call(now),
            Phase::Calling {
                until: Some(until), ..
            } if until <= now => Err(io::ErrorKind::TimedOut.into()),
            _ => Ok(()),
        }
    }

    fn receive(&mut self, now: Instant, message: Message) -> io::Result<()> {
        let greeting = || self.subnet().greeting();
        let refusal = match (self.phase, message) {
            (Phase::Calling { own, .. }, Message::Greeting(theirs)) if theirs == greeting() => {
                self.phase = Phase::Joining;
                self.tell(&Message::Hello(self.station.hello(own)));
                self.sponsor_peers();
                return Ok(());
            }
            (Phase::Calling { .. }, Message::Greeting(theirs))
                if theirs.version == greeting().version =>
            {
                "a member's switch is another subnet's; give every member the same --subnet"
            }
            (Phase::Calling { .. }, _) => {
                "its switch belongs to another version of softhca; use one version, or another --subnet"
            }
            (_, Message::Full) => "all 254 ports of its switch are taken; use another --subnet",
            (_, message) => {
                if std::mem::replace(&mut self.phase, Phase::Joined) != Phase::Joined {
                    self.search.succeed();
                    self.complaint.clear();
                }
                // A peer that was a card of this subnet needs a proxy once it has left.
                let peer_left =
                    matches!(message, Message::Unplugged(address) if self.peers.contains(&address));
                let event = self.station.receive(now, message);
                if peer_left {
                    self.sponsor_peers();
                }
                if event != Some(UplinkEvent::Directory) || self.events.back() != event.as_ref() {
                    self.events.extend(event);
                }
                return Ok(());
            }
        };
        Err(io::Error::other(refusal))
    }

    fn call(&mut self, now: Instant) -> io::Result<()> {
        self.phase = match self.search.next_lead(now)? {
            Lead::Wait(until) => Phase::Pausing(until),
            Lead::Try(socket, own) => {
                self.stream = Some(Stream::new(socket, &self.epoll, 0)?);
                let until = self
                    .search
                    .venue()
                    .spans_hosts()
                    .then_some(now + GREETING_TIMEOUT);
                Phase::Calling { own, until }
            }
        };
        Ok(())
    }

    fn hang_up(&mut self, now: Instant, error: &io::Error) {
        let had_stream = self
            .stream
            .take()
            .map(|stream| stream.close(&self.epoll))
            .is_some();

        if self.phase == Phase::Joined {
            log::info!("lost the switch of subnet {}: {error}", self.subnet());
            self.events.push_back(self.station.lose_switch(now));
        } else if is_refusal(error) && self.complaint != error.to_string() {
            self.complaint = error.to_string();
            log::warn!("cannot join subnet {}: {error}", self.subnet());
        }
        self.phase = Phase::Pausing(if had_stream {
            now
        } else {
            self.search.pause(now)
        });
    }
}

/// Whether an error is one that we worded for the user. A switch that dies, or a member without
/// one, is ordinary.
fn is_refusal(error: &io::Error) -> bool {
    error.get_ref().is_some()
}

impl AsFd for Uplink {
    /// Readable while [`Uplink::next_event`] has work to do.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}
