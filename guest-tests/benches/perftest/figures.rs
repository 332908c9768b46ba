//! The measurements, and their table.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::guests::Pairing;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    MibPerSecond,
    ThousandsPerSecond,
    GbitPerSecond,
    Microseconds,
    Milliseconds,
    Seconds,
    Mib,
    Percent,
}

impl Unit {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::MibPerSecond => "MiB/s",
            Self::ThousandsPerSecond => "k/s",
            Self::GbitPerSecond => "Gbit/s",
            Self::Microseconds => "µs",
            Self::Milliseconds => "ms",
            Self::Seconds => "s",
            Self::Mib => "MiB",
            Self::Percent => "%",
        }
    }
}

/// A number with three significant digits, or all of its whole ones.
pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

/// The repeated measurements of one figure, in rising order.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add(&mut self, sample: f64) {
        self.0.push(sample);
        self.0.sort_by(f64::total_cmp);
    }

    pub fn median(&self) -> Option<f64> {
        let last = self.0.len().checked_sub(1)?;
        Some(self.0[last / 2].midpoint(self.0[last.div_ceil(2)]))
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.median().map(rounded).unwrap_or_default())?;
        match self.0[..] {
            [least, .., most] => write!(f, " ({}–{})", rounded(least), rounded(most)),
            _ => Ok(()),
        }
    }
}

/// One measurement, with the name of its row.
pub struct Figure {
    pub name: String,
    pub unit: Unit,
    pub value: f64,
}

impl Figure {
    pub fn new(name: impl Into<String>, unit: Unit, value: f64) -> Self {
        let name = name.into();
        Self { name, unit, value }
    }
}

struct Row {
    name: String,
    unit: Unit,
    columns: BTreeMap<Pairing, Samples>,
}

/// Rows in the order in which they were first measured.
#[derive(Default)]
pub struct Table(Vec<Row>);

impl Table {
    pub fn add(&mut self, pairing: Pairing, Figure { name, unit, value }: Figure) {
        let row = match self.0.iter().position(|row| row.name == name) {
            Some(index) => &mut self.0[index],
            None => self.0.push_mut(Row {
                name,
                unit,
                columns: BTreeMap::new(),
            }),
        };
        row.columns.entry(pairing).or_default().add(value);
    }

    pub fn median(&self, name: &str, pairing: Pairing) -> Option<f64> {
        let row = self.0.iter().find(|row| row.name == name)?;
        row.columns.get(&pairing)?.median()
    }
}

/// As Markdown.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairings: BTreeSet<_> = self.0.iter().flat_map(|row| row.columns.keys()).collect();
        write!(f, "| Row | Unit |")?;
        for pairing in &pairings {
            write!(f, " {} |", pairing.name())?;
        }
        writeln!(f, "\n|---|---|{}", "---|".repeat(pairings.len()))?;
        for row in &self.0 {
            write!(f, "| `{}` | {} |", row.name, row.unit.symbol())?;
            for pairing in &pairings {
                let samples = row.columns.get(pairing).cloned().unwrap_or_default();
                write!(f, " {samples} |")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
