//! Shapes receives around the faults of the driver that will fill them.

use crate::message::{GRH_BYTES, Message};
use crate::quirks::Quirk;
use crate::session::Session;
use crate::verbs::Transport;

/// The bytes that the receiving driver wrongly adds to `message`.
pub fn excess(session: &Session, transport: Transport, message: &Message) -> usize {
    let affected = transport == Transport::Ud
        && message.operation.has_immediate()
        && session.has_wire_quirk(message.from.other(), Quirk::CountsDatagramImmediate);
    if affected { size_of::<u32>() } else { 0 }
}

/// Lengthens or shortens the message's receive, if its driver needs that.
pub fn accommodate(session: &Session, transport: Transport, message: &mut Message) {
    let (length, excess) = (message.length(), excess(session, transport, message));
    if excess > 0 {
        let receive = message.receive.get_or_insert(vec![GRH_BYTES + length]);
        *receive.last_mut().expect("a header's room") += excess;
    }
    if transport == Transport::Uc
        && message.operation.is_send()
        && session.has_wire_quirk(message.from.other(), Quirk::UnfilledUcReceiveReleasedTwice)
    {
        let mut left = length;
        for entry in message.receive.get_or_insert(vec![length]) {
            *entry = left.min(*entry);
            left -= *entry;
        }
    }
}
