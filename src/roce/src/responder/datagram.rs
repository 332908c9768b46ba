//! Receiving an unreliable datagram.

use softhca_wire::{Grh, Operation, Qkey, Qpn};
use zerocopy::IntoBytes;

use super::{Refusal, Responder};
use crate::queue_pair::{Admitted, Connection};
use crate::{Context, State, Status};

/// Every datagram's receive starts with room for a GRH, whether one came or not.
const GRH_ROOM: u32 = size_of::<Grh>() as u32;

impl Responder {
    pub(super) fn receive_datagram(
        &mut self,
        connection: &mut Connection,
        cx: &mut Context<'_>,
        operation: Operation,
        packet: &Admitted<'_>,
    ) {
        let (headers, payload) = (packet.headers, packet.payload);
        let Some(deth) = headers
            .deth
            .filter(|_| payload.len() <= connection.attributes.mtu.bytes() as usize)
        else {
            cx.counters.dropped_invalid_request += 1;
            return;
        };
        let admitted = match connection.qpn {
            Qpn::SMI => true,
            Qpn::GSI => deth.qkey() == Qkey::GSI,
            _ => deth.qkey() == connection.attributes.qkey,
        };
        if !admitted {
            cx.counters.dropped_bad_qkey += 1;
            return cx.port.count_bad_qkey();
        }
        let stored =
            self.scatter(cx, GRH_ROOM, payload)
                .and_then(|()| match &packet.envelope.global {
                    Some(route) => self.scatter(
                        cx,
                        0,
                        route.header(headers.body_size(payload.len())).as_bytes(),
                    ),
                    None => Ok(()),
                });
        match stored {
            Ok(()) => {
                cx.counters.messages_received += 1;
                self.complete_receive(
                    cx,
                    operation,
                    packet,
                    GRH_ROOM + payload.len() as u32,
                    deth.source.qpn(),
                );
            }
            Err(Refusal::Receive(status)) => {
                self.fail_receive(cx, status);
                // Anyone can send a datagram that is too long, so that must not stop the queue pair.
                if status != Status::LocalLength {
                    connection.state = State::Error;
                }
            }
            Err(_) => cx.counters.dropped_no_receive += 1,
        }
    }
}
