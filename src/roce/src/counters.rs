//! What the transport counts, over all of a card's queue pairs.

softhca_wire::counters! {
    pub struct Counters {
        messages_sent,
        messages_received,
        packets_retransmitted,
        ack_timeouts,
        /// Resendings ahead of the timeout, on a path that has lately lost packets.
        early_retries,
        /// A later answer showed that a read's or atomic's answer was lost.
        implied_naks,
        sequence_naks_sent,
        sequence_naks_received,
        rnr_naks_sent,
        rnr_naks_received,
        fatal_naks_sent,
        fatal_naks_received,
        duplicate_requests,
        /// Acknowledgements that waited to leave with a reply.
        acks_held,
        cnps_sent,
        cnps_received,
        dropped_qp_state,
        /// The opcode belongs to another service than the queue pair's, or to none.
        dropped_wrong_service,
        /// The packet did not come from the connection's other end.
        dropped_wrong_source,
        dropped_bad_pkey,
        dropped_bad_qkey,
        dropped_out_of_sequence,
        dropped_stale_response,
        dropped_no_receive,
        /// An unreliable request that a reliable connection would have answered with a NAK.
        dropped_invalid_request,
    }
}
