//! What a card has to tell: trace events while someone listens, and the driver's violations.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::fmt::Display;

use clap::ValueEnum;
use serde::Serialize;
use softhca_wire::Qpn;

/// The notes that a violation shows as having led to it.
const HISTORY: usize = 12;
/// The distinct violations that are kept. Further ones are only counted.
pub const MAX_VIOLATIONS: usize = 1000;

/// A kind of trace event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Category {
    /// Reads and writes of the BARs
    Registers,
    /// Firmware commands, with their mailboxes
    Commands,
    /// Doorbells and queue tails
    Doorbells,
    /// Work queue entries and SDMA descriptors
    Wqes,
    /// Completions and event queue entries
    Cqes,
    /// MSI-X messages and the INTx level
    Interrupts,
    /// Changes of state, faults and violations
    States,
    /// Packets in and out, decoded
    Packets,
}

impl Category {
    pub fn bit(self) -> u8 {
        1 << self as u8
    }
}

#[derive(Clone, Debug)]
pub struct TraceEvent {
    pub category: Category,
    /// The queue pairs that it concerns.
    pub qps: [Option<Qpn>; 2],
    pub text: String,
}

/// An event kept as numbers, which costs next to nothing until someone wants it in words.
#[derive(Clone, Copy)]
pub struct Note {
    pub values: [u64; 4],
    pub describe: fn([u64; 4]) -> String,
}

impl Note {
    fn text(&self) -> String {
        (self.describe)(self.values)
    }
}

/// Something that the driver did and hardware forbids.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub object: String,
    pub rule: &'static str,
    pub count: u64,
    /// What led to the first time, oldest first.
    pub events: Vec<String>,
}

#[derive(Default)]
struct Violations {
    list: Vec<Violation>,
    index: HashMap<(String, &'static str), usize>,
    total: u64,
    /// How many of the list have been announced.
    announced: usize,
}

/// It is shared within a step, so that the card and its link write one sequence of events.
#[derive(Default)]
pub struct Journal {
    wanted: u8,
    current_qp: Cell<Option<Qpn>>,
    events: RefCell<Vec<TraceEvent>>,
    history: RefCell<VecDeque<Note>>,
    violations: RefCell<Violations>,
}

impl Journal {
    /// Chooses the categories to trace, as a set of [`Category::bit`].
    pub fn set_wanted(&mut self, categories: u8) {
        self.wanted = categories;
    }

    #[inline]
    pub fn wants(&self, category: Category) -> bool {
        self.wanted & category.bit() != 0
    }

    /// Says which queue pair the card is working for, so that all it causes can be filtered by that.
    #[inline]
    pub fn work_for(&self, qp: Option<Qpn>) {
        self.current_qp.set(qp);
    }

    pub fn current_qp(&self) -> Option<Qpn> {
        self.current_qp.get()
    }

    /// Records an event if its category is wanted. Otherwise `text` is not called.
    #[inline]
    pub fn trace(&self, category: Category, qp: Option<Qpn>, text: impl FnOnce() -> String) {
        if self.wants(category) {
            self.record(category, qp, text());
        }
    }

    #[cold]
    fn record(&self, category: Category, qp: Option<Qpn>, text: String) {
        self.events.borrow_mut().push(TraceEvent {
            category,
            qps: [self.current_qp(), qp],
            text,
        });
    }

    /// Remembers one of the driver's actions, to show before a violation.
    #[inline]
    pub fn remember(&self, note: Note) {
        let mut history = self.history.borrow_mut();
        if history.len() == HISTORY {
            history.pop_front();
        }
        history.push_back(note);
    }

    /// Remembers an action and traces it.
    #[inline]
    pub fn note(&self, category: Category, qp: Option<Qpn>, note: Note) {
        self.remember(note);
        self.trace(category, qp, || note.text());
    }

    /// Reports that the driver broke `rule` on `object`. A repeat only adds to the count.
    #[cold]
    pub fn violation(&self, object: impl Display, rule: &'static str) {
        let key = (object.to_string(), rule);
        self.trace(Category::States, None, || {
            format!("violation: {}: {rule}", key.0)
        });
        let violations = &mut *self.violations.borrow_mut();
        violations.total += 1;
        if let Some(index) = violations.index.get(&key) {
            violations.list[*index].count += 1;
        } else if violations.list.len() < MAX_VIOLATIONS {
            let events = self.history.borrow().iter().map(Note::text).collect();
            violations.list.push(Violation {
                object: key.0.clone(),
                rule,
                count: 1,
                events,
            });
            violations.index.insert(key, violations.list.len() - 1);
        }
    }

    pub fn violations(&self) -> Vec<Violation> {
        self.violations.borrow().list.clone()
    }

    /// Every violation so far, repeats and cleared ones included.
    pub fn violation_count(&self) -> u64 {
        self.violations.borrow().total
    }

    pub fn clear_violations(&mut self) {
        let violations = self.violations.get_mut();
        *violations = Violations {
            total: violations.total,
            ..Violations::default()
        };
    }

    /// The violations that this method has not returned before.
    #[inline]
    pub fn take_new_violations(&mut self) -> &[Violation] {
        let violations = self.violations.get_mut();
        &violations.list[std::mem::replace(&mut violations.announced, violations.list.len())..]
    }

    #[inline]
    pub fn take_events(&mut self) -> std::vec::Drain<'_, TraceEvent> {
        self.events.get_mut().drain(..)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_violation_is_announced_once_with_what_led_to_it() {
        let mut journal = Journal::default();
        for step in 0..20 {
            journal.note(
                Category::Doorbells,
                None,
                Note {
                    values: [step; 4],
                    describe: |[step, ..]| step.to_string(),
                },
            );
        }
        journal.violation("QP 1", "a rule");
        journal.violation("QP 1", "a rule");
        let events = (8..20).map(|step: u8| step.to_string()).collect();
        assert_eq!(
            journal.take_new_violations(),
            [Violation {
                object: "QP 1".into(),
                rule: "a rule",
                count: 2,
                events
            }]
        );
        assert_eq!(journal.take_new_violations(), []);
        assert_eq!(journal.take_events().count(), 0);
    }

    #[test]
    fn a_flood_of_violations_is_bounded() {
        let journal = Journal::default();
        (0..5000).for_each(|object| journal.violation(object, "a rule"));
        assert_eq!(
            (journal.violations().len(), journal.violation_count()),
            (MAX_VIOLATIONS, 5000)
        );
    }
}
