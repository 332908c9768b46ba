//! `top`: each queue pair's rates, again and again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::Serialize;
use softhca_card::Traffic;
use softhca_monitor::{Answer, Stream, as_text};
use softhca_wire::Qpn;

use super::host::SharedHost;

#[derive(clap::Args, Clone, Copy)]
pub struct Options {
    /// The time between two views
    #[arg(long, default_value_t = 1000, value_name = "MILLISECONDS", value_parser = clap::value_parser!(u64).range(50..=5000))]
    interval: u64,
    /// Stop after this many views
    #[arg(long, value_name = "VIEWS")]
    count: Option<u64>,
    /// Show at most this many queue pairs, the busiest first
    #[arg(long, default_value_t = 20, value_name = "ROWS")]
    limit: usize,
}

#[derive(Serialize)]
struct Row {
    #[serde(serialize_with = "as_text")]
    qpn: Qpn,
    end: &'static str,
    sent_mib_s: f64,
    sent_packets_s: u64,
    received_mib_s: f64,
    received_packets_s: u64,
}

#[derive(Serialize)]
struct View {
    busy: usize,
    idle: usize,
    queue_pairs: Vec<Row>,
}

pub struct Top {
    host: SharedHost,
    options: Options,
    taken: Instant,
    before: HashMap<(Qpn, bool), Traffic>,
}

impl Top {
    pub fn new(host: SharedHost, options: Options) -> Self {
        let mut top = Self {
            host,
            options,
            taken: Instant::now(),
            before: HashMap::new(),
        };
        top.view();
        top
    }

    fn view(&mut self) -> View {
        let (traffic, now) = self
            .host
            .step(|host| host.call(|card, io| (card.traffic(), io.now)));
        let seconds = (now - std::mem::replace(&mut self.taken, now)).as_secs_f64();
        let before = std::mem::replace(
            &mut self.before,
            traffic
                .iter()
                .map(|qp| ((qp.qpn, qp.remote), *qp))
                .collect(),
        );
        let row = |qp: &Traffic| {
            let old = before
                .get(&(qp.qpn, qp.remote))
                .copied()
                .unwrap_or_default();
            let rate = |new: u64, old: u64| new.saturating_sub(old) as f64 / seconds;
            let mib = |new, old| (rate(new, old) / f64::from(1 << 20) * 100.0).round() / 100.0;
            Row {
                qpn: qp.qpn,
                end: if qp.remote { "remote" } else { "local" },
                sent_mib_s: mib(qp.sent.bytes, old.sent.bytes),
                sent_packets_s: rate(qp.sent.packets, old.sent.packets).ceil() as u64,
                received_mib_s: mib(qp.received.bytes, old.received.bytes),
                received_packets_s: rate(qp.received.packets, old.received.packets).ceil() as u64,
            }
        };
        let mut rows: Vec<Row> = traffic
            .iter()
            .map(row)
            .filter(|row| row.sent_packets_s + row.received_packets_s > 0)
            .collect();
        rows.sort_by(|a, b| {
            (b.sent_mib_s + b.received_mib_s).total_cmp(&(a.sent_mib_s + a.received_mib_s))
        });
        let busy = rows.len();
        rows.truncate(self.options.limit);
        View {
            busy,
            idle: traffic.len() - busy,
            queue_pairs: rows,
        }
    }
}

impl Stream for Top {
    fn next(&mut self, patience: Duration) -> Option<Vec<Answer>> {
        if self.options.count == Some(0) {
            return None;
        }
        let left =
            Duration::from_millis(self.options.interval).saturating_sub(self.taken.elapsed());
        std::thread::sleep(left.min(patience));
        if left > patience {
            return Some(Vec::new());
        }
        self.options.count = self.options.count.map(|count| count - 1);
        Some(vec![Answer::new(self.view()).on_a_new_page()])
    }
}
