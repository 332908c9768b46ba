//! The mailbox of the queue pair commands, and its translation to and from the transport's terms.

use std::fmt;
use std::mem::offset_of;

use bitflags::bitflags;
use softhca_roce::{Access, Address, GlobalAddress, Migration, Path, State};
use softhca_wire::{Gid, Lid, ServiceLevel, Tagged24, big_endian_bits, layout};
use zerocopy::FromZeros;
use zerocopy::big_endian::{U16, U32};

use super::QueuePair;
use crate::mthca::limits::{GIDS, PORT};

bitflags! {
    /// The fields that a transition changes, beyond those that it always does.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Fields: u32 {
        const ALTERNATE_PATH = 1;
        const REMOTE_READ = 1 << 1;
        const REMOTE_ATOMIC = 1 << 2;
        const REMOTE_WRITE = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const QKEY = 1 << 5;
        const RNR_TIMER = 1 << 6;
        const ADDRESS = 1 << 7;
        const INITIATOR_DEPTH = 1 << 8;
        const RESPONDER_DEPTH = 1 << 9;
        const MIGRATION = 1 << 10;
        const RETRIES = 1 << 12;
        const ALTERNATE_RNR_RETRIES = 1 << 13;
        const ACK_TIMEOUT = 1 << 14;
        const RNR_RETRIES = 1 << 15;
    }
}

big_endian_bits! { u32 as U32;
    pub struct QpFlags {
        #[bits(4)]
        pub state: u8,
        #[bits(9)]
        __: u16,
        /// A service, or [`QpContext::RAW_SERVICE`].
        #[bits(3)]
        pub service: u8,
        #[bits(3)]
        __: u8,
        #[bits(2)]
        pub migration: u8,
        #[bits(11)]
        __: u16,
    }

    pub struct Sizes {
        #[bits(3)]
        pub mtu: u8,
        #[bits(6)]
        __: u8,
        #[bits(4)]
        pub log_receives: u8,
        #[bits(3)]
        pub log_receive_stride: u8,
        __: bool,
        #[bits(4)]
        pub log_sends: u8,
        #[bits(3)]
        pub log_send_stride: u8,
        __: u8,
    }

    /// One layout serves the requester and the responder.
    pub struct Parameters {
        __: u8,
        #[bits(3)]
        pub log_depth: u8,
        #[bits(2)]
        __: u8,
        #[bits(3)]
        pub retries: u8,
        pub read: bool,
        pub write: bool,
        pub atomic: bool,
        #[bits(9)]
        __: u16,
        pub signal_all: bool,
        #[bits(3)]
        __: u8,
    }

    struct Local {
        #[bits(3)]
        rnr_retries: u8,
        #[bits(5)]
        __: u8,
        global: bool,
        #[bits(7)]
        source_bits: u8,
        dlid: u16,
    }

    struct Reach {
        #[bits(5)]
        ack_timeout: u8,
        #[bits(3)]
        __: u8,
        sgid_index: u8,
        #[bits(4)]
        __: u8,
        #[bits(4)]
        static_rate: u8,
        hop_limit: u8,
    }

    struct Class {
        #[bits(4)]
        service_level: u8,
        traffic_class: u8,
        #[bits(20)]
        flow_label: u32,
    }
}

layout! {
    /// A path in a context, and the address in a datagram's WQE.
    pub struct AddressVector {
        /// The number is a partition index in a context, and a protection domain in a WQE.
        pub port: Tagged24,
        local: Local,
        reach: Reach,
        class: Class,
        dgid: [u8; 16],
    }

    pub struct QpContext {
        pub flags: QpFlags,
        _0x04: U32,
        pub sizes: Sizes,
        pub uar: U32,
        _qpn: U32,
        pub remote_qpn: Tagged24,
        _0x18: [U32; 2],
        pub path: AddressVector,
        pub alternate: AddressVector,
        _reliable_datagram_domain: U32,
        pub pd: U32,
        _wqe_base_high: U32,
        pub wqe_key: U32,
        pub requester: Parameters,
        _0x74: U32,
        pub send_psn: Tagged24,
        pub send_cq: U32,
        pub send_base: U32,
        pub send_record: U32,
        _send_progress: [U32; 2],
        pub responder: Parameters,
        pub rnr_timer_and_receive_psn: Tagged24,
        _read_buffer: U32,
        pub receive_cq: U32,
        pub receive_base: U32,
        pub receive_record: U32,
        pub qkey: U32,
        /// A tag of 1 means that there is one.
        pub srq: Tagged24,
        _progress: [U16; 4],
    }

    pub struct QpMailbox {
        pub fields: U32,
        _0x04: U32,
        pub context: QpContext,
    }
}

const _: () =
    assert!(offset_of!(QpContext, requester) == 0x70 && offset_of!(QpContext, srq) == 0xac);

impl AddressVector {
    pub fn address(&self) -> Address {
        let global = self.local.global().then(|| GlobalAddress {
            dgid: Gid(self.dgid),
            sgid_index: self.reach.sgid_index() % GIDS as u8,
            traffic_class: self.class.traffic_class(),
            flow_label: self.class.flow_label(),
            hop_limit: self.reach.hop_limit(),
        });
        Address {
            dlid: Lid(self.local.dlid()),
            source_bits: self.local.source_bits(),
            service_level: ServiceLevel::new(self.class.service_level()),
            static_rate: self.reach.static_rate(),
            global,
        }
    }

    pub(super) fn path(&self) -> Path {
        Path {
            address: self.address(),
            pkey_index: self.port.number() as u16,
            ack_timeout: self.reach.ack_timeout(),
            rnr_retries: self.local.rnr_retries(),
        }
    }
}

impl From<&Path> for AddressVector {
    fn from(path: &Path) -> Self {
        let (address, global) = (path.address, path.address.global.unwrap_or_default());
        Self {
            port: Tagged24::new()
                .with_tag(PORT)
                .with_number(path.pkey_index.into()),
            local: Local::new()
                .with_rnr_retries(path.rnr_retries)
                .with_global(address.global.is_some())
                .with_source_bits(address.source_bits)
                .with_dlid(address.dlid.0),
            reach: Reach::new()
                .with_ack_timeout(path.ack_timeout)
                .with_sgid_index(global.sgid_index)
                .with_static_rate(address.static_rate)
                .with_hop_limit(global.hop_limit),
            class: Class::new()
                .with_service_level(address.service_level.get())
                .with_traffic_class(global.traffic_class)
                .with_flow_label(global.flow_label),
            dgid: global.dgid.0,
        }
    }
}

const MIGRATION_CODES: [(Migration, u8); 3] = [
    (Migration::Armed, 0),
    (Migration::Rearm, 1),
    (Migration::Migrated, 3),
];

fn state_code(state: State) -> u8 {
    match state {
        State::Init => 1,
        State::ReadyToReceive => 2,
        State::ReadyToSend => 3,
        State::SendError => 4,
        State::Drained => 5,
        State::Error => 6,
        State::Draining { .. } => 7,
    }
}

impl QpContext {
    /// The service of QP0 and QP1, whose WQEs bring their own headers.
    pub const RAW_SERVICE: u8 = 7;

    pub fn migration(&self) -> Option<Migration> {
        MIGRATION_CODES
            .iter()
            .find(|(_, code)| *code == self.flags.migration())
            .map(|(migration, _)| *migration)
    }
}

impl QpMailbox {
    /// What a query returns. A queue pair in RESET is all zeros.
    pub fn describing(qp: Option<&QueuePair>) -> Self {
        let mut mailbox = Self::new_zeroed();
        let Some(qp) = qp else { return mailbox };
        let (transport, attributes) = (&qp.transport, qp.transport.attributes());
        let migration = MIGRATION_CODES
            .iter()
            .find(|(migration, _)| *migration == attributes.migration);
        let log = |depth: u8| depth.max(1).ilog2() as u8;
        mailbox.context = QpContext {
            flags: qp
                .context
                .flags
                .with_state(state_code(transport.state()))
                .with_migration(migration.map_or(0, |(_, code)| *code)),
            sizes: qp.context.sizes.with_mtu(attributes.mtu.into()),
            remote_qpn: attributes.remote_qpn.into(),
            path: (&attributes.path).into(),
            // A port of zero tells the driver that there is no such path.
            alternate: if attributes.alternate.address == Address::default() {
                AddressVector::new_zeroed()
            } else {
                (&attributes.alternate).into()
            },
            requester: qp
                .context
                .requester
                .with_log_depth(log(attributes.initiator_depth))
                .with_retries(attributes.retries),
            send_psn: Tagged24::new().with_number(transport.send_psn().get()),
            responder: Parameters::new()
                .with_log_depth(log(attributes.responder_depth))
                .with_read(attributes.access.contains(Access::REMOTE_READ))
                .with_write(attributes.access.contains(Access::REMOTE_WRITE))
                .with_atomic(attributes.access.contains(Access::REMOTE_ATOMIC)),
            rnr_timer_and_receive_psn: Tagged24::new()
                .with_tag(attributes.rnr_timer)
                .with_number(transport.receive_psn().get()),
            qkey: attributes.qkey.0.into(),
            ..qp.context
        };
        mailbox
    }
}

impl fmt::Display for QpMailbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (context, path) = (&self.context, self.context.path.path());
        let (sizes, responder) = (context.sizes, context.responder);
        write!(
            f,
            "{:?} service:{} pd:{} uar:{}",
            Fields::from_bits_retain(self.fields.get()),
            context.flags.service(),
            context.pd,
            context.uar
        )?;
        write!(
            f,
            " send_cq:{:#x} receive_cq:{:#x} srq:{:#x}",
            context.send_cq.get(),
            context.receive_cq.get(),
            context.srq.number()
        )?;
        write!(
            f,
            " log_sends:{} log_receives:{} mtu:{}",
            sizes.log_sends(),
            sizes.log_receives(),
            sizes.mtu()
        )?;
        write!(
            f,
            " remote_qpn:{} dlid:{} pkey_index:{} qkey:{:#x}",
            context.remote_qpn.qpn(),
            path.address.dlid,
            path.pkey_index,
            context.qkey.get()
        )?;
        write!(
            f,
            " send_psn:{} receive_psn:{}",
            context.send_psn.psn(),
            context.rnr_timer_and_receive_psn.psn()
        )?;
        write!(
            f,
            " timeout:{} retries:{} rnr_retries:{}",
            path.ack_timeout,
            context.requester.retries(),
            path.rnr_retries
        )?;
        write!(
            f,
            " read:{} write:{} atomic:{}",
            responder.read(),
            responder.write(),
            responder.atomic()
        )
    }
}
