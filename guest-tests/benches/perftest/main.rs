//! Measures stock perftest on each card beside Soft-RoCE and the host's UDP ceiling, in one run.

mod ceiling;
mod rows;

use std::fmt;

use anyhow::{Result, ensure};
use clap::Parser;
use guest_tests::Lab;

use rows::{GRACE_SECONDS, Quantity, Row};

const SOFT_ROCE: &str = "rxe";

/// Measures perftest between two guests, and prints a Markdown table of medians and ranges.
#[derive(Parser)]
#[command(bin_name = "cargo bench -p softhca-guest-tests --")]
struct Options {
    /// Measure only the rows whose names contain one of these, such as write-bw-64k or lat
    rows: Vec<String>,
    /// The cards to measure, each against its own kind
    #[arg(long, value_delimiter = ',', default_value = "mthca,qib,rxe", value_parser = ["mthca", "qib", SOFT_ROCE])]
    cards: Vec<String>,
    /// How often to boot and measure each card
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// How long each bandwidth or rate is measured for
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// The repeated measurements of one figure, in rising order.
#[derive(Clone, Default)]
struct Samples(Vec<f64>);

impl Samples {
    fn add(&mut self, sample: Option<f64>) {
        self.0.extend(sample);
        self.0.sort_by(f64::total_cmp);
    }

    fn median(&self) -> Option<f64> {
        let last = self.0.len().checked_sub(1)?;
        Some(self.0[last / 2].midpoint(self.0[last.div_ceil(2)]))
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(median) = self.median() else {
            return f.write_str("no figure");
        };
        let (least, most) = (self.0[0], self.0[self.0.len() - 1]);
        let digits = usize::from(median < 100.0);
        write!(f, "{median:.digits$} ({least:.digits$}–{most:.digits$})")
    }
}

/// One card's samples, row by row.
struct Column<'a> {
    card: &'a str,
    samples: Vec<Samples>,
}

impl Column<'_> {
    /// Boots two guests and adds a sample to each row.
    fn measure(&mut self, rows: &[Row], seconds: u32) -> Result<()> {
        let mut lab = Lab::new(&format!("{0},{0}", self.card))
            .timeout(120 + rows.len() as u32 * (seconds + GRACE_SECONDS))
            .file(
                "commands",
                rows.iter().map(|row| row.command(seconds)).collect(),
            );
        if self.card == SOFT_ROCE {
            lab = lab.arg("--ethernet").arg("tap");
        }
        let transcript = lab.check("perftest.sh");
        let lines = transcript
            .text
            .lines()
            .filter_map(|line| line.strip_prefix("[node1] figures"));
        let lines: Vec<&str> = lines.collect();
        ensure!(
            lines.len() == rows.len(),
            "figures are missing from {transcript}"
        );
        for ((row, line), samples) in rows.iter().zip(lines).zip(&mut self.samples) {
            let figure = row.figure(line);
            if figure.is_none() {
                eprintln!("perftest gave no figure for {} this time", row.name());
            }
            samples.add(figure);
        }
        Ok(())
    }
}

/// One line of the table. Ratios to Soft-RoCE say how many times better a card is.
fn table_line(index: usize, row: &Row, columns: &[Column], ceiling: &Samples) -> String {
    let soft_roce = columns.iter().find(|column| column.card == SOFT_ROCE);
    let baseline = soft_roce.and_then(|column| column.samples[index].median());
    let mut line = format!("| {} | {} |", row.name(), row.unit());
    for column in columns {
        let samples = &column.samples[index];
        line += &format!(" {samples}");
        if let Some((ours, theirs)) = samples.median().zip(baseline)
            && column.card != SOFT_ROCE
        {
            let times = if row.quantity == Quantity::Latency {
                theirs / ours
            } else {
                ours / theirs
            };
            line += &format!(", {times:.1}× rxe");
        }
        if let Some((ours, most)) = samples.median().zip(ceiling.median())
            && row.quantity == Quantity::Bandwidth
        {
            line += &format!(", {:.1}% of UDP", 100.0 * ours / most);
        }
        line += " |";
    }
    line
}

fn main() -> Result<()> {
    let options = Options::parse();
    let mut rows = Row::all();
    let names: Vec<String> = rows.iter().map(Row::name).collect();
    rows.retain(|row| {
        options.rows.is_empty() || options.rows.iter().any(|part| row.name().contains(part))
    });
    ensure!(
        !rows.is_empty(),
        "no row matches; there are {}",
        names.join(", ")
    );

    let column = |card| Column {
        card,
        samples: vec![Samples::default(); rows.len()],
    };
    let mut columns: Vec<Column> = options
        .cards
        .iter()
        .map(String::as_str)
        .map(column)
        .collect();
    let mut ceiling = Samples::default();
    // The cards take turns, so that a host that drifts affects them all alike.
    for repeat in 1..=options.repeats {
        ceiling.add(Some(ceiling::measure()?));
        for column in &mut columns {
            eprintln!("measuring {}, {repeat} of {}", column.card, options.repeats);
            column.measure(&rows, options.seconds)?;
        }
    }

    println!("| Row | Unit | {} |", options.cards.join(" | "));
    println!("|---|---|{}", "---|".repeat(columns.len()));
    for (index, row) in rows.iter().enumerate() {
        println!("{}", table_line(index, row, &columns, &ceiling));
    }
    println!(
        "\nUDP ceiling: {ceiling} MiB/s. Each figure is the median (range) of {} runs.",
        options.repeats
    );
    Ok(())
}
