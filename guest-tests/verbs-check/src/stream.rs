//! Cuts any number of messages into batches that are certain to arrive.

use anyhow::Result;

use crate::batch::Batch;
use crate::connection::Connection;
use crate::message::{Fate, Message};
use crate::session::{LARGEST_MESSAGE, Session};
use crate::verbs::{Operation, SendFlags, Transport};

/// The most bytes that we have in flight on UC and UD, where overrunning a buffer loses them.
const UNRELIABLE_BURST: usize = 96 << 10;

/// Delivers and checks `messages`, in as many batches as the queues and the memory require.
pub fn transfer(
    session: &mut Session,
    connection: &Connection,
    messages: impl IntoIterator<Item = Message>,
) -> Result<()> {
    let setup = &connection.setup;
    let budget = if setup.transport == Transport::Rc {
        LARGEST_MESSAGE / 8
    } else {
        UNRELIABLE_BURST
    };
    // Small packets cost a buffer far more than their length.
    let cost = |message: &Message| {
        message.length().div_ceil(setup.mtu.bytes()).max(1) * setup.mtu.bytes().max(1024)
    };
    let mut messages = messages.into_iter().peekable();
    while let Some(first) = messages.next() {
        let mut spent = cost(&first);
        let mut batch = vec![first];
        // UC keeps room for the messages that `conclude` may add.
        let room = setup.depth
            - if setup.transport == Transport::Uc {
                setup.lanes
            } else {
                0
            };
        while let Some(next) =
            messages.next_if(|next| batch.len() < room && spent + cost(next) <= budget)
        {
            spent += cost(&next);
            batch.push(next);
        }
        conclude(&mut batch, setup.transport);
        Batch::stage(session, connection, batch).run()?;
    }
    Ok(())
}

/// Makes sure that both ends learn when each lane's last message has arrived.
fn conclude(batch: &mut Vec<Message>, transport: Transport) {
    let mut seen = Vec::new();
    for index in (0..batch.len()).rev() {
        let Message {
            from,
            lane,
            operation,
            fate,
            ..
        } = batch[index];
        if !seen.contains(&(from, lane)) {
            seen.push((from, lane));
            batch[index].flags |= SendFlags::SIGNALLED;
            if transport != Transport::Rc && !(operation.takes_receive() && fate == Fate::Delivered)
            {
                batch.push(Message {
                    from,
                    lane,
                    ..Message::new(Operation::Send, 0)
                });
            }
        }
    }
}
