//! The project's goals for speed, and whether this run met them.

use std::collections::BTreeMap;
use std::fmt;

use crate::figures::{Table, rounded};
use crate::guests::Pairing::{self, Mthca, Qib, QibToMthca, Rxe};
use crate::probes::Part;
use crate::sweep;

#[derive(Clone, Copy)]
enum Goal {
    AtLeast(f64),
    AtMost(f64),
}
use Goal::{AtLeast, AtMost};

/// A line of Markdown for each goal whose figures were measured.
pub struct Verdicts<'a> {
    tables: &'a BTreeMap<Part, Table>,
    lines: Vec<String>,
}

impl<'a> Verdicts<'a> {
    pub fn new(tables: &'a BTreeMap<Part, Table>, ceiling: Option<f64>) -> Self {
        let mut verdicts = Self {
            tables,
            lines: Vec::new(),
        };
        verdicts.speed(ceiling);
        verdicts.scale();
        verdicts
    }

    fn get(&self, row: &str, pairing: Pairing) -> Option<f64> {
        self.tables
            .values()
            .find_map(|table| table.median(row, pairing))
    }

    fn judge(&mut self, row: &str, pairing: Pairing, value: Option<f64>, unit: &str, goal: Goal) {
        let Some(value) = value else { return };
        let (goal, met) = match goal {
            AtLeast(bound) => (format!("≥ {bound}"), value >= bound),
            AtMost(bound) => (format!("≤ {bound}"), value <= bound),
        };
        let (card, value) = (pairing.name(), rounded(value));
        let verdict = if met { "met" } else { "**missed**" };
        self.lines.push(format!(
            "| `{row}` | {card} | {unit} | {goal} | {value} | {verdict} |"
        ));
    }

    fn plain(&mut self, row: &str, pairing: Pairing, unit: &str, goal: Goal) {
        self.judge(row, pairing, self.get(row, pairing), unit, goal);
    }

    /// Judges one of mthca's figures as a percentage of `whole`.
    fn share(&mut self, row: &str, name: &str, whole: Option<f64>, goal: Goal) {
        let share = self
            .get(row, Mthca)
            .zip(whole)
            .map(|(part, whole)| 100.0 * part / whole);
        self.judge(row, Mthca, share, &format!("% of {name}"), goal);
    }

    fn share_of_row(&mut self, row: &str, other: &str, goal: Goal) {
        self.share(row, &format!("`{other}`"), self.get(other, Mthca), goal);
    }

    fn against_rxe(&self, row: &str, pairing: Pairing) -> Option<f64> {
        Some(self.get(row, pairing)? / self.get(row, Rxe)?)
    }

    fn faster(&mut self, row: &str, pairing: Pairing, times: f64) {
        self.judge(
            row,
            pairing,
            self.against_rxe(row, pairing),
            "times rxe",
            AtLeast(times),
        );
    }

    /// Judges a typical latency and its 99th percentile.
    fn sooner(&mut self, row: &str, times: f64) {
        for row in [row, &format!("{row}-p99")] {
            let ratio = self.against_rxe(row, Mthca).map(f64::recip);
            self.judge(row, Mthca, ratio, "times below rxe", AtLeast(times));
        }
    }

    fn speed(&mut self, ceiling: Option<f64>) {
        let rows = |size| ["write", "read", "send"].map(|verb| format!("{verb}-bw-{size}"));
        for (size, percent) in [("1m", 50.0), ("64k", 33.3)] {
            for row in rows(size) {
                self.share(&row, "the UDP ceiling", ceiling, AtLeast(percent));
            }
        }
        for row in rows("4k") {
            self.faster(&row, Mthca, 30.0);
        }
        for row in ["write-rate-64", "ud-rate-64"] {
            self.faster(row, Mthca, 25.0);
        }
        for row in ["send-lat-64", "write-lat-64", "read-lat-64", "atomic-lat-8"] {
            self.sooner(row, 10.0);
        }
        for row in ["send-events-64", "read-events-64", "atomic-events-8"] {
            self.sooner(row, 3.0);
        }
        for pairing in [Qib, QibToMthca] {
            for row in rows("64k") {
                self.faster(&row, pairing, 6.0);
            }
        }
        self.faster("write-loss-64k", Mthca, 10.0);
        for pairing in [Mthca, Qib] {
            let ratio = self.against_rxe("iperf3", pairing);
            self.judge("iperf3", pairing, ratio, "times virtio-net", AtLeast(1.0));
            let table = self.tables.get(&Part::Sweep);
            let step = table.and_then(|table| sweep::worst_step(table, pairing));
            let unit = "worst size, % of the best smaller one";
            self.judge(
                "sweep-bandwidth",
                pairing,
                step.map(|step| 100.0 * step),
                unit,
                AtLeast(50.0),
            );
        }
    }

    fn scale(&mut self) {
        self.share_of_row("busy-1000-qps", "busy-1-qp", AtLeast(80.0));
        self.plain(
            "busy-1000-qps-least-share",
            Mthca,
            "% of the average QP",
            AtLeast(50.0),
        );
        self.share_of_row("beside-10000-qps", "beside-0-qps", AtLeast(95.0));
        for kind in ["qp", "cq", "mr", "cm"] {
            for step in ["create", "destroy"] {
                let [many, few] = ["10k", "1k"].map(|count| format!("{kind}-{step}-{count}"));
                self.share_of_row(&many, &few, AtMost(150.0));
            }
        }
        for pairing in [Mthca, Qib] {
            self.plain("idle-card-cpu", pairing, "% of a core", AtMost(1.0));
            self.plain("idle-card-memory", pairing, "MiB", AtMost(32.0));
        }
        self.plain("large-card-memory", Mthca, "MiB", AtMost(96.0));
    }
}

impl fmt::Display for Verdicts<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Row | Card | Measure | Target | Figure | Verdict |\n|---|---|---|---|---|---|"
        )?;
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
