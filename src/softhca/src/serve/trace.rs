//! Handing trace events to their readers, without ever waiting for one.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use serde::Serialize;
use softhca_card::{Category, Journal};
use softhca_monitor::{Answer, Stream};
use softhca_wire::Qpn;

/// The lines that may wait for one reader.
const BACKLOG: usize = 8192;

/// The options of `trace`.
#[derive(clap::Args, Clone, Default)]
pub struct Selection {
    /// What to trace [default: everything but registers]
    #[arg(value_delimiter = ',', ignore_case = true)]
    pub categories: Vec<Category>,
    /// Only what concerns this queue pair
    #[arg(long, value_name = "QPN")]
    pub qp: Option<Qpn>,
    /// Stop after this many lines
    #[arg(long, value_name = "LINES")]
    pub count: Option<u64>,
    /// Stop after this long
    #[arg(long)]
    pub seconds: Option<u32>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Line {
    Start {
        tracing: Vec<Category>,
    },
    Event {
        seconds: f64,
        category: Category,
        text: String,
    },
    Gap {
        lost: u64,
    },
}

fn name(category: Category) -> String {
    category
        .to_possible_value()
        .map(|value| value.get_name().into())
        .unwrap_or_default()
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start { tracing } => write!(
                f,
                "tracing {}",
                tracing
                    .iter()
                    .map(|c| name(*c))
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
            Self::Event {
                seconds,
                category,
                text,
            } => write!(f, "{seconds:11.6} {:10} {text}", name(*category)),
            Self::Gap { lost } => write!(f, "{lost} lines lost: the reader is too slow"),
        }
    }
}

struct Subscriber {
    categories: u8,
    qp: Option<Qpn>,
    lines: SyncSender<Line>,
    /// The lines lost since the last one that was queued. The reader shares it while it lives.
    lost: Arc<AtomicU64>,
}

impl Subscriber {
    fn offer(&self, line: Line) {
        let lost = self.lost.swap(0, Ordering::Relaxed);
        let untold = if lost > 0 && self.lines.try_send(Line::Gap { lost }).is_err() {
            lost
        } else {
            0
        };
        if untold > 0 || self.lines.try_send(line).is_err() {
            self.lost.fetch_add(untold + 1, Ordering::Relaxed);
        }
    }
}

pub struct Tracer {
    start: Instant,
    subscribers: Vec<Subscriber>,
}

impl Tracer {
    pub fn new(start: Instant) -> Self {
        Self {
            start,
            subscribers: Vec::new(),
        }
    }

    pub fn subscribe(&mut self, journal: &mut Journal, mut selection: Selection) -> Reader {
        if selection.categories.is_empty() {
            selection.categories.extend(
                Category::value_variants()
                    .iter()
                    .filter(|category| **category != Category::Registers),
            );
        }
        let categories = selection
            .categories
            .iter()
            .fold(0, |bits, category| bits | category.bit());
        let ((sender, lines), lost) = (sync_channel(BACKLOG), Arc::default());
        let subscriber = Subscriber {
            categories,
            qp: selection.qp,
            lines: sender,
            lost: Arc::clone(&lost),
        };
        subscriber.offer(Line::Start {
            tracing: selection.categories,
        });
        self.subscribers.push(subscriber);
        self.tell_journal(journal);
        let end = selection
            .seconds
            .map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
        Reader {
            lines,
            lost,
            left: selection.count.unwrap_or(u64::MAX),
            end,
        }
    }

    fn tell_journal(&self, journal: &mut Journal) {
        journal.set_wanted(
            self.subscribers
                .iter()
                .fold(0, |bits, subscriber| bits | subscriber.categories),
        );
    }

    /// Passes on a step's events, and forgets the readers that have left.
    #[inline]
    pub fn publish(&mut self, journal: &mut Journal, now: Instant) {
        if self.subscribers.is_empty() {
            return;
        }
        let seconds = (now - self.start).as_micros() as f64 / 1e6;
        for event in journal.take_events() {
            let wants = |reader: &&Subscriber| {
                reader.categories & event.category.bit() != 0
                    && (reader.qp.is_none() || event.qps.contains(&reader.qp))
            };
            for subscriber in self.subscribers.iter().filter(wants) {
                subscriber.offer(Line::Event {
                    seconds,
                    category: event.category,
                    text: event.text.clone(),
                });
            }
        }
        self.subscribers
            .retain(|subscriber| Arc::strong_count(&subscriber.lost) > 1);
        self.tell_journal(journal);
    }
}

pub struct Reader {
    lines: Receiver<Line>,
    lost: Arc<AtomicU64>,
    left: u64,
    end: Option<Instant>,
}

impl Stream for Reader {
    fn next(&mut self, patience: Duration) -> Option<Vec<Answer>> {
        if self.left == 0 || self.end.is_some_and(|end| end <= Instant::now()) {
            return None;
        }
        let first = match self.lines.recv_timeout(patience) {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Timeout) => Some(self.lost.swap(0, Ordering::Relaxed))
                .filter(|lost| *lost > 0)
                .map(|lost| Line::Gap { lost }),
            Err(RecvTimeoutError::Disconnected) => return None,
        };
        let within_count = |line: &Line| {
            let more = self.left > 0;
            self.left -= u64::from(more && matches!(line, Line::Event { .. }));
            more
        };
        let lines = first.into_iter().chain(self.lines.try_iter().take(BACKLOG));
        Some(
            lines
                .take_while(within_count)
                .map(Answer::with_text)
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use softhca_monitor::Format;

    use super::*;

    #[test]
    fn a_slow_reader_loses_lines_with_a_count_and_one_that_left_costs_nothing() {
        let (mut journal, now) = (Journal::default(), Instant::now());
        let mut tracer = Tracer::new(now);
        let qp = Some(Qpn::new(7));
        let mut reader = tracer.subscribe(
            &mut journal,
            Selection {
                categories: vec![Category::Cqes],
                qp,
                ..Selection::default()
            },
        );
        for _ in 0..BACKLOG + 99 {
            journal.trace(Category::Cqes, qp, || "ours".into());
            journal.trace(Category::Cqes, None, || "another's".into());
            journal.trace(Category::Wqes, qp, || unreachable!());
        }
        tracer.publish(&mut journal, now);
        let mut read = || {
            Vec::from_iter(
                reader
                    .next(Duration::ZERO)
                    .unwrap()
                    .into_iter()
                    .map(|line| line.render(Format::Text)),
            )
        };
        let lines = read();
        assert_eq!(
            lines[..2],
            ["tracing cqes\n", "   0.000000 cqes       ours\n"]
        );
        assert_eq!(lines.len(), BACKLOG);
        assert_eq!(read(), ["100 lines lost: the reader is too slow\n"]);

        drop(reader);
        tracer.publish(&mut journal, now);
        assert!(!journal.wants(Category::Cqes));
    }
}
