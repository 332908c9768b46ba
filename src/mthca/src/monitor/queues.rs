//! Completion, shared receive and event queues, as the monitor shows them.

use std::fmt::Display;

use serde::Serialize;
use softhca_firmware::mthca::{
    Arm, CompletionQueue, Cqn, EventKind, EventQueue, EventQueues, Ring, SharedQueue, Signal, Srqn,
    Translator,
};
use softhca_monitor::{Answer, Shown, Value, json};
use softhca_roce::{Access, Memory, SegmentList};
use strum::VariantArray;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{SHOWN, detailed};
use crate::cq::Cqe;
use crate::eq::Eqe;
use crate::wqe;

/// `count` entries from `first`, each decoded and as the words that the driver's `dump_cqe` prints.
fn entries<T: FromBytes + IntoBytes + Immutable + Display>(
    translator: Translator<'_>,
    ring: &Ring,
    first: u32,
    count: u32,
) -> Vec<Value> {
    let read = |index: u32| {
        let mut entry = T::new_zeroed();
        translator
            .domain(ring.pd)
            .read(ring.entry(index), Access::empty(), entry.as_mut_bytes())
            .ok()?;
        let words = entry
            .as_bytes()
            .as_chunks()
            .0
            .iter()
            .map(|word| format!("{:08x}", u32::from_be_bytes(*word)));
        Some(
            json!({ "index": index, "words": Vec::from_iter(words).join(" "), "entry": entry.to_string() }),
        )
    };
    (0..count.min(ring.entries()))
        .take(SHOWN)
        .filter_map(|step| read(first.wrapping_add(step)))
        .collect()
}

#[derive(Serialize)]
pub struct CqRow {
    cqn: Shown<Cqn>,
    size: u32,
    produced: u32,
    unread: u32,
    armed: &'static str,
    events: u32,
    eqn: u32,
    work_queues: u32,
    failed: bool,
}

pub fn cq_row(translator: Translator<'_>, cq: &CompletionQueue) -> CqRow {
    CqRow {
        cqn: Shown(cq.cqn),
        size: cq.ring.entries(),
        produced: cq.producer,
        unread: cq.occupancy(translator.memory, translator.icm),
        armed: match cq.arm {
            Arm::None => "no",
            Arm::Solicited => "solicited",
            Arm::Any => "any",
        },
        events: cq.events,
        eqn: cq.eqn.0,
        work_queues: cq.users,
        failed: cq.failed,
    }
}

pub fn cq_view(translator: Translator<'_>, cq: &CompletionQueue) -> Answer {
    /// Entries that software has polled stay in the ring until they are overwritten.
    const POLLED: u32 = 8;
    let row = cq_row(translator, cq);
    let consumer = cq.producer.wrapping_sub(row.unread);
    let polled = POLLED
        .min(consumer)
        .min(row.size.saturating_sub(row.unread));
    let details = json!({
        "key": Shown(cq.ring.start.key),
        "last_polled": entries::<Cqe>(translator, &cq.ring, consumer - polled, polled),
        "entries": entries::<Cqe>(translator, &cq.ring, consumer, row.unread),
    });
    detailed(row, details)
}

#[derive(Serialize)]
pub struct SrqRow {
    srqn: Shown<Srqn>,
    size: u32,
    pd: u32,
    receives: u16,
    limit: u16,
    queue_pairs: u32,
}

pub fn srq_row(translator: Translator<'_>, srq: &SharedQueue) -> SrqRow {
    let (ring, receives) = (
        &srq.queue.ring,
        srq.queue.available(translator.memory, translator.icm),
    );
    SrqRow {
        srqn: Shown(srq.srqn),
        size: ring.entries(),
        pd: ring.pd.0,
        receives,
        limit: srq.limit,
        queue_pairs: srq.users,
    }
}

/// A posted receive, and the index of the WQE that it links to.
pub fn receive_row(translator: Translator<'_>, ring: &Ring, index: u32) -> (Value, u32) {
    let at = ring.entry(index);
    let (segments, next) = wqe::decode_receive(&translator.domain(ring.pd), ring, at);
    let scatter = SegmentList(&segments).to_string();
    let row = json!({ "wqe": format!("{:#x}", at.address), "scatter": scatter });
    (row, next)
}

pub fn srq_view(translator: Translator<'_>, srq: &SharedQueue) -> Answer {
    let (row, ring, mut index) = (srq_row(translator, srq), &srq.queue.ring, srq.head);
    let next = |_| {
        let receive;
        (receive, index) = receive_row(translator, ring, index);
        receive
    };
    let posted = Vec::from_iter((0..row.receives).take(SHOWN).map(next));
    detailed(
        row,
        json!({ "key": Shown(ring.start.key), "posted_receives": posted }),
    )
}

pub fn eq_row(eq: &EventQueue) -> Value {
    json!({
        "eqn": eq.eqn.0,
        "size": eq.ring.entries(),
        "produced": eq.producer,
        "unread": eq.producer.wrapping_sub(eq.consumer),
        "waiting_for_room": eq.waiting.len(),
        "armed": eq.armed,
        "interrupt": match eq.signal {
            Signal::Intx => "INTx".into(),
            Signal::Vector(vector) => format!("MSI-X {vector}"),
        },
    })
}

pub fn eq_view(translator: Translator<'_>, eqs: &EventQueues, eq: &EventQueue) -> Answer {
    const LATEST: u32 = 16;
    let count = LATEST.min(eq.producer).min(eq.ring.entries());
    let mapped = EventKind::VARIANTS
        .iter()
        .filter(|kind| eqs.route(**kind) == Some(eq.eqn))
        .map(Shown);
    let details = json!({
        "key": Shown(eq.ring.start.key),
        "mapped_events": Vec::from_iter(mapped),
        "latest": entries::<Eqe>(translator, &eq.ring, eq.producer - count, count),
    });
    detailed(eq_row(eq), details)
}
