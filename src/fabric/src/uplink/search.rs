//! Finding the subnet's switch, or becoming it.

use std::io;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::host::Host;
use super::venue::Venue;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Goes round the places where the switch may be, until the caller has found it.
pub(super) struct Search {
    venue: Venue,
    host: Option<Host>,
    /// Which of the other members to try next.
    next: usize,
    /// This round has come to its last place: a switch at our own address.
    tried_own: bool,
    rounds: u32,
}

/// What to do next.
pub(super) enum Lead {
    /// A connection that may yet fail, and whether it goes to this process.
    Try(Socket, bool),
    /// Ask again then.
    Wait(Instant),
}

impl Search {
    pub fn new(venue: Venue) -> Self {
        Self {
            venue,
            host: None,
            next: 0,
            tried_own: false,
            rounds: 0,
        }
    }

    pub fn venue(&self) -> &Venue {
        &self.venue
    }

    /// The switch has answered, so that a later search starts afresh.
    pub fn succeed(&mut self) {
        (self.next, self.tried_own, self.rounds) = (0, false, 0);
    }

    /// When to begin another round.
    pub fn pause(&mut self, now: Instant) -> Instant {
        (self.next, self.tried_own) = (0, false);
        self.rounds = self.rounds.saturating_add(1);
        now + FIRST_PAUSE
            .saturating_mul(2_u32.saturating_pow(self.rounds))
            .min(LONGEST_PAUSE)
    }

    pub fn next_lead(&mut self, now: Instant) -> io::Result<Lead> {
        self.host.take_if(|host| !host.is_running());
        let own = self.venue.own;
        while self.host.is_none()
            && !self.tried_own
            && let Some(&member) = self.venue.others.get(self.next)
        {
            self.next += 1;
            if let Ok(socket) = self.venue.dial(member) {
                return Ok(Lead::Try(socket, false));
            }
        }
        // The most senior member gets the first chance to hold the switch.
        let defers = self.rounds == 0 && !self.venue.seniors().is_empty() && self.host.is_none();
        if defers || self.tried_own {
            return Ok(Lead::Wait(self.pause(now)));
        }
        self.tried_own = true;
        if self.host.is_none() {
            match Host::start(&self.venue) {
                Ok(host) => self.host = Some(host),
                Err(error)
                    if error.kind() == io::ErrorKind::AddrInUse && !self.venue.spans_hosts() => {}
                Err(error) => {
                    let reason = format!("cannot run the switch at {own}: {error}");
                    return Err(io::Error::new(error.kind(), reason));
                }
            }
        }
        match self.venue.dial(own) {
            Ok(socket) => Ok(Lead::Try(socket, self.host.is_some())),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(error),
            // The holder has yet to listen, or has just died.
            Err(_) => Ok(Lead::Wait(self.pause(now))),
        }
    }
}
