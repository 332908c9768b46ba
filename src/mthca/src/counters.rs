//! What the card counts, beside its transport.

softhca_wire::counters! {
    pub struct Counters {
        commands,
        commands_failed,
        send_doorbells,
        arm_doorbells,
        completions,
        events,
        interrupts,
        dropped_malformed,
        /// A packet came or was to leave while the port's state did not allow it.
        dropped_port_state,
        /// The LID, GID or lane was not one for this port and queue pair.
        dropped_misaddressed,
        dropped_no_qp,
    }
}
