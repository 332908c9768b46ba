//! What the card says about itself: the mailboxes of QUERY_FW, QUERY_DEV_LIM and QUERY_ADAPTER.

use std::mem::offset_of;

use bitflags::bitflags;
use softhca_wire::layout;
use zerocopy::FromZeros;
use zerocopy::big_endian::{U16, U32, U64};

use super::lifecycle::FIRMWARE_PAGES;
use super::limits::{self, register};

layout! {
    pub struct FirmwareInfo {
        pages: U16,
        major: U16,
        subminor: U16,
        minor: U16,
        _0x08: [u8; 7],
        log_outstanding_commands: u8,
        has_command_doorbell: U32,
        _0x14: [u8; 12],
        clear_interrupt: U64,
        _0x28: [u8; 8],
        error_buffer: U64,
        error_buffer_words: U32,
        _0x3c: [u8; 4],
        eq_arm: U64,
        eq_consumer: U64,
        command_doorbell_offsets: [U16; 8],
        command_doorbell: U64,
        _0x68: [u8; 0x98],
    }

    /// Fields named `log_*` are powers of two, and a `*_and_*` byte holds a nibble of each.
    pub struct DeviceLimits {
        _0x00: [u8; 0x10],
        log_srq_wqes: u8,
        log_qp_wqes: u8,
        log_reserved_qps: u8,
        log_qps: u8,
        log_reserved_srqs_and_zero: u8,
        log_srqs: u8,
        _end_to_end_contexts: [u8; 3],
        log_cqes: u8,
        log_reserved_cqs: u8,
        log_cqs: u8,
        _0x1c: u8,
        log_regions: u8,
        log_reserved_eqs: u8,
        log_eqs: u8,
        _reserved_translations_and_region_size: [u8; 2],
        log_reserved_regions: u8,
        _0x23: [u8; 6],
        log_initiator_depth: u8,
        _0x2a: u8,
        log_responder_depth: u8,
        _0x2c: [u8; 9],
        ack_delay: u8,
        mtu_and_widths: u8,
        lanes_and_ports: u8,
        _0x38: [u8; 3],
        log_gids: u8,
        static_rates: U16,
        _0x3e: u8,
        log_pkeys: u8,
        _0x40: [u8; 4],
        features: U32,
        reserved_uars_and_zero: u8,
        log_uar_megabytes: u8,
        _0x4a: u8,
        log_page_size: u8,
        _0x4c: [u8; 5],
        send_segments: u8,
        send_wqe_size: U16,
        _0x54: u8,
        receive_segments: u8,
        receive_wqe_size: U16,
        _0x58: [u8; 11],
        log_groups: u8,
        reserved_pds_and_zero: u8,
        log_pds: u8,
        _0x66: [u8; 0x1a],
        end_to_end_context_size: U16,
        qp_context_size: U16,
        extended_end_to_end_context_size: U16,
        extended_qp_context_size: U16,
        eq_context_size: U16,
        cq_context_size: U16,
        srq_context_size: U16,
        uar_scratch_size: U16,
        translation_size: U16,
        region_context_size: U16,
        _0x94: [u8; 12],
        max_icm: U64,
        _0xa8: [u8; 0x58],
    }

    pub struct Adapter {
        _0x00: [u8; 0x10],
        intx_pin: u8,
        _0x11: [u8; 0xdf],
        /// Text, with the bytes of each word reversed.
        board_id: [[u8; 4]; 4],
    }
}

const _: () = assert!(
    offset_of!(FirmwareInfo, command_doorbell) == 0x60
        && offset_of!(DeviceLimits, features) == 0x44
        && offset_of!(DeviceLimits, max_icm) == 0xa0
        && offset_of!(Adapter, board_id) == 0xf0
);

bitflags! {
    struct Features: u32 {
        const RC = 1;
        const UC = 1 << 1;
        const UD = 1 << 2;
        const SRQ = 1 << 6;
        const BAD_PKEY_COUNTER = 1 << 8;
        const BAD_QKEY_COUNTER = 1 << 9;
        const PATH_MIGRATION = 1 << 17;
        const ATOMICS = 1 << 18;
        const ADDRESS_PORT_CHECK = 1 << 20;
        const MULTICAST = 1 << 21;
    }
}

const WIDTHS_1X_AND_4X: u8 = 0b11;
const FULL_HALF_QUARTER_AND_EIGHTH_RATE: u16 = 0b1111;
/// One data lane, as PortInfo encodes it.
const ONE_LANE: u8 = 1;
/// About 134 ms, which connection managers add to their timeouts.
const ACK_DELAY: u8 = 15;
/// The size given for ICM tables that the card never uses. The driver needs a power of two.
const UNUSED_ENTRY_SIZE: u16 = 32;

fn nibbles(high: u8, low: u8) -> u8 {
    high << 4 | low
}

pub fn firmware() -> FirmwareInfo {
    let [major, minor, subminor] = limits::FIRMWARE_VERSION.map(U16::new);
    FirmwareInfo {
        pages: FIRMWARE_PAGES.into(),
        major,
        subminor,
        minor,
        log_outstanding_commands: 4,
        has_command_doorbell: 1.into(),
        clear_interrupt: register::CLEAR_INTERRUPT.into(),
        error_buffer: register::ERROR_BUFFER.into(),
        error_buffer_words: register::ERROR_BUFFER_WORDS.into(),
        eq_arm: register::EQ_ARM.into(),
        eq_consumer: register::EQ_CONSUMER.into(),
        command_doorbell_offsets: std::array::from_fn(|word| (word as u16 * 4).into()),
        command_doorbell: limits::COMMAND_DOORBELL.into(),
        ..FromZeros::new_zeroed()
    }
}

pub fn device_limits() -> DeviceLimits {
    DeviceLimits {
        log_srq_wqes: limits::LOG_MAX_WQES,
        log_qp_wqes: limits::LOG_MAX_WQES,
        log_reserved_qps: limits::QPS.log_reserved,
        log_qps: limits::QPS.log_max,
        log_reserved_srqs_and_zero: nibbles(limits::SRQS.log_reserved, 0),
        log_srqs: limits::SRQS.log_max,
        log_cqes: limits::LOG_MAX_CQES,
        log_reserved_cqs: limits::CQS.log_reserved,
        log_cqs: limits::CQS.log_max,
        log_regions: limits::REGIONS.log_max,
        log_reserved_eqs: limits::EQS.log_reserved,
        log_eqs: limits::EQS.log_max,
        log_reserved_regions: limits::REGIONS.log_reserved,
        log_initiator_depth: limits::LOG_MAX_READ_DEPTH,
        log_responder_depth: limits::LOG_MAX_READ_DEPTH,
        ack_delay: ACK_DELAY,
        mtu_and_widths: nibbles(limits::MTU.into(), WIDTHS_1X_AND_4X),
        lanes_and_ports: nibbles(ONE_LANE, limits::PORT),
        log_gids: limits::GIDS.ilog2() as u8,
        static_rates: FULL_HALF_QUARTER_AND_EIGHTH_RATE.into(),
        log_pkeys: limits::PKEYS.ilog2() as u8,
        features: Features::all().bits().into(),
        reserved_uars_and_zero: nibbles(1, 0),
        log_uar_megabytes: (limits::UAR_SPACE >> 20).ilog2() as u8,
        log_page_size: 12,
        send_segments: limits::MAX_SEGMENTS,
        send_wqe_size: limits::MAX_WQE_SIZE.into(),
        receive_segments: limits::MAX_SEGMENTS,
        receive_wqe_size: limits::MAX_WQE_SIZE.into(),
        log_groups: limits::LOG_MAX_GROUPS,
        reserved_pds_and_zero: nibbles(1, 0),
        log_pds: 24,
        end_to_end_context_size: UNUSED_ENTRY_SIZE.into(),
        qp_context_size: limits::QPS.entry_size.into(),
        extended_end_to_end_context_size: UNUSED_ENTRY_SIZE.into(),
        extended_qp_context_size: UNUSED_ENTRY_SIZE.into(),
        eq_context_size: limits::EQS.entry_size.into(),
        cq_context_size: limits::CQS.entry_size.into(),
        srq_context_size: limits::SRQS.entry_size.into(),
        uar_scratch_size: UNUSED_ENTRY_SIZE.into(),
        translation_size: 8.into(),
        region_context_size: limits::REGIONS.entry_size.into(),
        max_icm: limits::MAX_ICM.into(),
        ..FromZeros::new_zeroed()
    }
}

pub fn adapter() -> Adapter {
    let board_id =
        [b"SOFT", b"HCA_", b"MTHC", b"A\0\0\0"].map(|word| u32::from_be_bytes(*word).to_le_bytes());
    Adapter {
        intx_pin: limits::INTX_PIN,
        board_id,
        ..FromZeros::new_zeroed()
    }
}
