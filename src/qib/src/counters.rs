//! The card's event counts, and the counter registers that show some of them to the driver.

use crate::registers::{CONTEXTS, Register, WIDTH};

softhca_wire::counters! {
    /// Every dropped packet is in exactly one of the `_dropped_` counters.
    pub struct Counters {
        tx_packets,
        tx_bytes,
        tx_pio_packets,
        tx_dropped_link_down,
        tx_dropped_bad_length,
        tx_dropped_length_mismatch,
        tx_dropped_bad_header,
        tx_dropped_wrong_buffer,
        /// Launched, then disarmed or drained before the link had room. What SDMA had queued at a
        /// clean-up is not here: the driver takes it back.
        tx_dropped_flushed,
        sdma_descriptors,
        sdma_waits_for_link,
        sdma_errors,
        rx_packets,
        rx_bytes,
        /// Packets that had to wait in the card for a buffer.
        rx_waited,
        rx_dropped_link_down,
        rx_dropped_frozen,
        rx_dropped_wrong_lid,
        rx_dropped_wrong_pkey,
        rx_dropped_malformed,
        rx_dropped_too_long,
        rx_dropped_congestion_notice,
        rx_dropped_psm,
        rx_dropped_context_disabled,
        rx_dropped_bad_buffer,
        rx_dropped_header_queue_full,
        rx_dropped_eager_full,
        link_changes,
        link_downs,
        interrupts,
        register_reads,
        register_writes,
        unknown_register_accesses,
        /// Writes to guest memory that did not happen.
        failed_dma_writes,
    }
}

const INTERRUPTS: u64 = 0x1_1000;
const INVALID_BUFFERS: u64 = 0x1_10d8;
/// One for each context.
const OVERFLOWS: u64 = 0x1_10e8;
const TX_DESCRIPTORS: u64 = 0x1_2010;
const TX_PACKETS: u64 = 0x1_2020;
const TX_WORDS: u64 = 0x1_2030;
const TX_LENGTH_MISMATCH: u64 = 0x1_2038;
const TX_BAD_LENGTH: u64 = 0x1_2040;
const TX_STALLS: u64 = 0x1_2050;
const TX_DROPPED: u64 = 0x1_2058;
const RX_DROPPED: u64 = 0x1_2060;
const RX_PACKETS: u64 = 0x1_2068;
const RX_WORDS: u64 = 0x1_2078;
const RX_BAD_LENGTH: u64 = 0x1_2088;
const RX_BAD_FORMAT: u64 = 0x1_20a8;
const RX_WRONG_PKEY: u64 = 0x1_20e0;
const LINK_DOWNS: u64 = 0x1_2180;
const LINK_CHANGES: u64 = 0x1_2190;
const RX_WRONG_LID: u64 = 0x1_21c0;
const RX_BAD_CONTEXT: u64 = 0x1_21d8;
const TX_BAD_HEADER: u64 = 0x1_21f8;

impl Counters {
    /// One register of a counter block. Those for faults of a real cable stay at zero.
    pub fn register(&self, block: Register, index: usize, overflows: &[u64; CONTEXTS]) -> u64 {
        match block as u64 + index as u64 * WIDTH {
            INTERRUPTS => self.interrupts,
            INVALID_BUFFERS => self.rx_dropped_bad_buffer,
            TX_DESCRIPTORS => self.sdma_descriptors,
            TX_PACKETS => self.tx_packets,
            TX_WORDS => self.tx_bytes / 4,
            TX_LENGTH_MISMATCH => self.tx_dropped_length_mismatch,
            TX_BAD_LENGTH => self.tx_dropped_bad_length,
            TX_STALLS => self.sdma_waits_for_link,
            TX_DROPPED => self.tx_dropped_link_down,
            RX_DROPPED => self.rx_dropped_link_down,
            RX_PACKETS => self.rx_packets,
            RX_WORDS => self.rx_bytes / 4,
            RX_BAD_LENGTH => self.rx_dropped_too_long,
            RX_BAD_FORMAT => self.rx_dropped_malformed,
            RX_WRONG_PKEY => self.rx_dropped_wrong_pkey,
            LINK_DOWNS => self.link_downs,
            LINK_CHANGES => self.link_changes,
            RX_WRONG_LID => self.rx_dropped_wrong_lid,
            RX_BAD_CONTEXT => self.rx_dropped_context_disabled,
            TX_BAD_HEADER => self.tx_dropped_bad_header,
            offset => offset
                .checked_sub(OVERFLOWS)
                .and_then(|past| overflows.get((past / WIDTH) as usize))
                .map_or(0, |count| *count),
        }
    }
}
