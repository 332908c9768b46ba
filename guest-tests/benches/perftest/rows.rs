//! What is measured, and how perftest is asked for it.

/// How long perftest may take, beyond the time that it measures for.
pub const GRACE_SECONDS: u32 = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Quantity {
    Bandwidth,
    MessageRate,
    Latency,
}

pub struct Row {
    pub quantity: Quantity,
    verb: &'static str,
    bytes: usize,
}

impl Row {
    pub fn all() -> Vec<Self> {
        let sizes = [
            (Quantity::Bandwidth, &[4 << 10, 64 << 10, 1 << 20][..]),
            (Quantity::MessageRate, &[64]),
            (Quantity::Latency, &[64]),
        ];
        let mut rows = Vec::new();
        for (quantity, sizes) in sizes {
            for verb in ["write", "read", "send"] {
                rows.extend(sizes.iter().map(|&bytes| Self {
                    quantity,
                    verb,
                    bytes,
                }));
            }
        }
        rows
    }

    /// Such as `write-bw-64k`.
    pub fn name(&self) -> String {
        let quantity = match self.quantity {
            Quantity::Bandwidth => "bw",
            Quantity::MessageRate => "rate",
            Quantity::Latency => "lat",
        };
        let size = match self.bytes.ilog2() {
            20.. => format!("{}m", self.bytes >> 20),
            10.. => format!("{}k", self.bytes >> 10),
            _ => self.bytes.to_string(),
        };
        format!("{}-{quantity}-{size}", self.verb)
    }

    pub fn unit(&self) -> &'static str {
        match self.quantity {
            Quantity::Bandwidth => "MiB/s",
            Quantity::MessageRate => "k/s",
            Quantity::Latency => "µs",
        }
    }

    /// This row's line of `/share/commands`.
    pub fn command(&self, seconds: u32) -> String {
        let Self { verb, bytes, .. } = self;
        let (kind, length) = match self.quantity {
            Quantity::Latency => ("lat", "--iters 1000".into()),
            _ => ("bw", format!("--duration {seconds}")),
        };
        format!(
            "timeout {} ib_{verb}_{kind} --size {bytes} {length}\n",
            seconds + GRACE_SECONDS
        )
    }

    /// Picks this row's figure from perftest's line. There is none if the tool failed, or could
    /// not calibrate its clock.
    pub fn figure(&self, line: &str) -> Option<f64> {
        // The average bandwidth, the millions of messages a second, and the median latency.
        let (column, scale) = match self.quantity {
            Quantity::Bandwidth => (3, 1.0),
            Quantity::MessageRate => (4, 1000.0),
            Quantity::Latency => (4, 1.0),
        };
        let figure: f64 = line.split_whitespace().nth(column)?.parse().ok()?;
        figure.is_normal().then_some(figure * scale)
    }
}
