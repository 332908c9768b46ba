//! The log: its format, and a limit on how fast anyone can make it grow.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use log::{Level, Log, Metadata, Record};

/// The lines that one statement in the source may write in a period.
const BURST: u64 = 100;
const PERIOD: Duration = Duration::from_secs(600);

/// A file and a line.
type Statement = (Option<&'static str>, Option<u32>);

/// What one statement has asked to write since its period began.
struct Allowance {
    since: Instant,
    lines: u64,
}

impl Allowance {
    /// Counts a line, and returns its number in the period.
    fn count(&mut self, now: Instant) -> u64 {
        if now >= self.since + PERIOD {
            (self.since, self.lines) = (now, 0);
        }
        self.lines += 1;
        self.lines
    }
}

struct Limited<L> {
    inner: L,
    statements: Mutex<HashMap<Statement, Allowance>>,
}

impl<L: Log> Limited<L> {
    fn log_at(&self, now: Instant, record: &Record<'_>) {
        // Whoever turns on debugging wants every line.
        if record.level() > Level::Info || !self.enabled(record.metadata()) {
            return self.inner.log(record);
        }
        let (since, lines) = (now, 0);
        let number = (self.statements.lock())
            .unwrap_or_else(PoisonError::into_inner)
            .entry((record.file_static(), record.line()))
            .or_insert(Allowance { since, lines })
            .count(now);
        match number {
            ..BURST => self.inner.log(record),
            BURST => self.inner.log(
                &Record::builder()
                    .metadata(record.metadata().clone())
                    .args(format_args!(
                        "{} (more lines like this are left out for up to {} minutes)",
                        record.args(),
                        PERIOD.as_secs() / 60
                    ))
                    .build(),
            ),
            _ => {}
        }
    }
}

impl<L: Log> Log for Limited<L> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.inner.enabled(metadata)
    }

    fn log(&self, record: &Record<'_>) {
        self.log_at(Instant::now(), record);
    }

    fn flush(&self) {
        self.inner.flush();
    }
}

pub fn init() {
    let wanted = env_logger::Env::default().default_filter_or("warn,softhca=info");
    let inner = env_logger::Builder::from_env(wanted)
        .format(|out, record| match record.level() {
            Level::Info => writeln!(out, "{}", record.args()),
            Level::Warn => writeln!(out, "warning: {}", record.args()),
            Level::Error => writeln!(out, "error: {}", record.args()),
            _ => writeln!(out, "{}: {}", record.target(), record.args()),
        })
        .build();
    let (level, statements) = (inner.filter(), Mutex::default());
    log::set_max_level(level);
    log::set_logger(Box::leak(Box::new(Limited { inner, statements }))).expect("the first logger");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Kept(Mutex<Vec<String>>);

    impl Log for Kept {
        fn enabled(&self, _: &Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &Record<'_>) {
            self.0.lock().unwrap().push(record.args().to_string());
        }

        fn flush(&self) {}
    }

    #[test]
    fn a_flood_is_cut_off_for_a_time_and_hides_nothing_else() {
        let (inner, statements) = (Kept::default(), Mutex::default());
        let (log, start) = (Limited { inner, statements }, Instant::now());
        let write = |now, line| {
            let mut record = Record::builder();
            let record = record.level(Level::Warn).line(Some(line));
            log.log_at(now, &record.args(format_args!("line {line}")).build());
        };
        (0..5000).for_each(|_| write(start, 1));
        write(start, 2);
        write(start + PERIOD, 1);
        let last = "line 1 (more lines like this are left out for up to 10 minutes)";
        let kept = log.inner.0.lock().unwrap();
        assert_eq!(kept[98..], ["line 1", last, "line 2", "line 1"]);
    }
}
