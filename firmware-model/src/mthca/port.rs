//! The port's commands: opening and closing it, and its management agents behind MAD_IFC.

use std::time::{Duration, Instant};

use softhca_subnet::{LinkRequest, NodeIdentity, PortAgent};
use softhca_wire::{Guid, Link, big_endian_bits, layout};
use zerocopy::big_endian::{U32, U64};

use super::{Bus, Command, Refusal, Status, limits};

/// Linux opens the port before it can answer a manager, and counts on the link taking a while to
/// train. It next queries the port once it can, so the link trains then, or else after this long.
const TRAINING: Duration = Duration::from_secs(2);
/// Mellanox's OUI.
const VENDOR_OUI: u32 = 0x00_02c9;

big_endian_bits! { u32 as U32;
    struct PortFlags {
        #[bits(13)]
        __: u16,
        set_system_image: bool,
        set_node_guid: bool,
        set_port_guid: bool,
        #[bits(15)]
        __: u16,
        reset_qkey_violations: bool,
    }
}

layout! {
    struct InitIb {
        flags: PortFlags,
        _sizes_and_guids: [u8; 0x1c],
        system_image: U64,
    }

    struct SetIb {
        flags: PortFlags,
        capabilities: U32,
        system_image: U64,
    }
}

pub struct Port {
    pub agent: PortAgent,
    /// Between INIT_IB and CLOSE_IB.
    open: bool,
    /// When the card turns its end of the link on.
    trained_at: Option<Instant>,
}

fn check_port(command: &Command) -> Result<(), Refusal> {
    Status::BadParameter.unless(
        command.input_modifier as u8 == limits::PORT,
        "the card has only port 1",
    )
}

impl Port {
    pub(super) fn new(guid: Guid) -> Self {
        let agent = PortAgent::new(NodeIdentity {
            guid,
            vendor_id: VENDOR_OUI,
            device_id: limits::DEVICE,
            revision: limits::REVISION.into(),
            description: "softhca InfiniHost III Ex",
            mtu: limits::MTU,
            gids: limits::GIDS,
            pkeys: limits::PKEYS,
        });
        Self {
            agent,
            open: false,
            trained_at: None,
        }
    }

    /// Turns the link on if that is due, or else returns when it will be.
    #[inline]
    pub fn train(&mut self, now: Instant, link: &mut dyn Link) -> Option<Instant> {
        if self.trained_at.take_if(|due| *due <= now).is_some() {
            link.set_enabled(true);
        }
        self.trained_at
    }

    pub fn link_changed(&mut self, up: bool) {
        self.agent.set_link(up && self.open);
    }

    pub(super) fn open(&mut self, bus: &mut Bus<'_>, command: &Command) -> Result<(), Refusal> {
        check_port(command)?;
        let init: InitIb = command.mailbox(bus.memory)?;
        let keeps_guids = !init.flags.set_node_guid() && !init.flags.set_port_guid();
        Status::BadParameter.unless(
            keeps_guids,
            "the GUIDs follow from the card's address and cannot be set",
        )?;
        if init.flags.set_system_image() {
            self.agent
                .set_system_image_guid(Guid(init.system_image.get()));
        }
        self.open = true;
        self.trained_at = Some(bus.now + TRAINING);
        Ok(())
    }

    pub(super) fn close(&mut self, bus: &mut Bus<'_>, command: &Command) -> Result<(), Refusal> {
        check_port(command)?;
        self.shut(bus.link);
        Ok(())
    }

    pub(super) fn shut(&mut self, link: &mut dyn Link) {
        (self.open, self.trained_at) = (false, None);
        self.drop_link(link);
    }

    fn drop_link(&mut self, link: &mut dyn Link) {
        link.set_enabled(false);
        self.agent.set_link(false);
    }

    pub(super) fn configure(
        &mut self,
        bus: &mut Bus<'_>,
        command: &Command,
    ) -> Result<(), Refusal> {
        check_port(command)?;
        let set: SetIb = command.mailbox(bus.memory)?;
        if set.flags.set_system_image() {
            self.agent
                .set_system_image_guid(Guid(set.system_image.get()));
        }
        if set.flags.reset_qkey_violations() {
            self.agent.reset_qkey_violations();
        }
        self.agent.set_capabilities(set.capabilities.get());
        if let Some(trap) = self.agent.take_trap() {
            bus.link.send(trap.as_packet());
        }
        Ok(())
    }

    pub(super) fn process_mad(
        &mut self,
        bus: &mut Bus<'_>,
        command: &Command,
    ) -> Result<(), Refusal> {
        const IGNORE_MKEY: u8 = 1;
        check_port(command)?;
        self.trained_at = self.trained_at.map(|_| bus.now);
        let response = self.agent.process(
            bus.now,
            &command.mailbox(bus.memory)?,
            command.opcode_modifier & IGNORE_MKEY == 0,
        );
        if let Some(request) = self.agent.take_link_request() {
            if request != LinkRequest::Enable {
                self.drop_link(bus.link);
            }
            bus.link
                .set_enabled(self.open && request != LinkRequest::Disable);
        }
        command.reply(
            bus.memory,
            &response
                .ok_or(Status::BadPacket.routinely("no agent on the card takes this datagram"))?,
        )
    }
}
