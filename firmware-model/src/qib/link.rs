//! The link's state machine: from a disabled port, through training, to Active.

use std::time::{Duration, Instant};

use num_enum::{FromPrimitive, IntoPrimitive};

/// How long a link stays down once the driver has seen it so. The driver resets a link that it
/// finds down, which would knock over one that had trained again at once.
const TRAINING_TIME: Duration = Duration::from_millis(50);

/// The logical state, in the chip's encoding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, IntoPrimitive)]
#[repr(u8)]
pub enum LinkState {
    #[default]
    Down = 0,
    Init = 1,
    Armed = 2,
    Active = 3,
}

/// The training state, in the chip's encoding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoPrimitive)]
#[repr(u8)]
pub enum PhysicalState {
    #[default]
    Disabled = 0,
    LinkUp = 1,
    Polling = 2,
    Sleep = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive)]
#[repr(u8)]
pub enum LinkCommand {
    #[default]
    None = 0,
    Down = 1,
    Arm = 2,
    Activate = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromPrimitive)]
#[repr(u8)]
pub enum PhysicalCommand {
    #[default]
    None = 0,
    Disable = 1,
    Poll = 2,
    Sleep = 3,
}

/// How far a link has come since it last went down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Progress {
    /// Waits for the driver to look, so that no outage goes unnoticed.
    #[default]
    Unseen,
    Training(Instant),
    /// Our end of the cable is on.
    Ready,
}

/// One port's link. Its partner always polls, so a sleeping port trains too.
#[derive(Debug, Default)]
pub struct LinkTraining {
    powered: bool,
    /// Disabled, Polling or Sleep: what the port does while its link is down.
    resting: PhysicalState,
    progress: Progress,
    state: LinkState,
}

impl LinkTraining {
    pub fn state(&self) -> LinkState {
        self.state
    }

    pub fn physical_state(&self) -> PhysicalState {
        match self.state {
            _ if !self.powered => PhysicalState::Disabled,
            LinkState::Down => self.resting,
            _ => PhysicalState::LinkUp,
        }
    }

    /// Whether the port's end of the cable is on.
    pub fn wants_cable(&self) -> bool {
        self.progress == Progress::Ready
    }

    fn go_down(&mut self) {
        self.state = LinkState::Down;
        self.progress = Progress::Unseen;
    }

    /// Applies a write to the link controller. `powered` is its enable bit.
    pub fn command(&mut self, powered: bool, link: LinkCommand, physical: PhysicalCommand) {
        let before = (self.state, self.physical_state());
        let progress = self.progress;
        self.powered = powered;
        self.resting = match physical {
            PhysicalCommand::None => self.resting,
            PhysicalCommand::Disable => PhysicalState::Disabled,
            PhysicalCommand::Poll => PhysicalState::Polling,
            PhysicalCommand::Sleep => PhysicalState::Sleep,
        };
        match (link, self.state) {
            _ if !powered || physical != PhysicalCommand::None => self.go_down(),
            (LinkCommand::Down, _) => self.go_down(),
            (LinkCommand::Arm, LinkState::Init | LinkState::Active) => {
                self.state = LinkState::Armed
            }
            (LinkCommand::Activate, LinkState::Armed) => self.state = LinkState::Active,
            _ => {}
        }
        // With no change to report, the driver will not look again.
        if before == (self.state, self.physical_state()) {
            self.progress = progress;
        }
    }

    /// The driver has read the present state.
    pub fn seen(&mut self, now: Instant) {
        if self.progress == Progress::Unseen && self.physical_state() != PhysicalState::Disabled {
            self.progress = Progress::Training(now + TRAINING_TIME);
        }
    }

    /// The far end of the cable has answered, or has gone.
    pub fn cable_changed(&mut self, up: bool) {
        match (up, self.state) {
            (true, LinkState::Down) if self.wants_cable() => self.state = LinkState::Init,
            (false, LinkState::Init | LinkState::Armed | LinkState::Active) => self.go_down(),
            _ => {}
        }
    }

    /// Returns when to be polled next.
    pub fn poll(&mut self, now: Instant) -> Option<Instant> {
        match self.progress {
            Progress::Training(until) if now < until => return Some(until),
            Progress::Training(_) => self.progress = Progress::Ready,
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn train(link: &mut LinkTraining) {
        let now = Instant::now();
        link.seen(now);
        link.poll(now + TRAINING_TIME);
        link.cable_changed(true);
    }

    #[test]
    fn a_link_climbs_one_state_at_a_time() {
        let mut link = LinkTraining::default();
        link.command(true, LinkCommand::None, PhysicalCommand::Disable);
        train(&mut link);
        assert_eq!(link.state(), LinkState::Down);
        link.command(true, LinkCommand::None, PhysicalCommand::Sleep);
        train(&mut link);
        for (command, state) in [
            (LinkCommand::Activate, LinkState::Init),
            (LinkCommand::Arm, LinkState::Armed),
            (LinkCommand::Activate, LinkState::Active),
            (LinkCommand::None, LinkState::Active),
        ] {
            link.command(true, command, PhysicalCommand::None);
            assert_eq!(link.state(), state);
        }
    }

    #[test]
    fn a_lost_link_stays_down_until_the_driver_has_looked() {
        let mut link = LinkTraining::default();
        link.command(true, LinkCommand::None, PhysicalCommand::Poll);
        train(&mut link);
        link.cable_changed(false);
        link.poll(Instant::now() + 100 * TRAINING_TIME);
        link.cable_changed(true);
        assert_eq!(link.physical_state(), PhysicalState::Polling);
        train(&mut link);
        assert_eq!(link.state(), LinkState::Init);
    }

    #[test]
    fn a_repeated_command_does_not_stop_training() {
        let mut link = LinkTraining::default();
        link.command(true, LinkCommand::Down, PhysicalCommand::Poll);
        let now = Instant::now();
        link.seen(now);
        link.command(true, LinkCommand::Down, PhysicalCommand::Poll);
        link.poll(now + TRAINING_TIME);
        assert!(link.wants_cable());
    }
}
