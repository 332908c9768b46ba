//! Bandwidth and latency at every power of two from 2 bytes to 8 MiB, and their plot.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::figures::{Figure, Table, Unit};
use crate::guests::{Guests, Pairing};
use crate::perftest::{latency, size_name, throughput};

const POWERS: std::ops::RangeInclusive<i32> = 1..=23;
/// How long each size is measured for, going by the size before.
const SECONDS: f64 = 0.25;
/// The fewest iterations that perftest takes.
const FEWEST: f64 = 5.0;

fn row(quantity: &str, power: i32) -> String {
    format!("{quantity}-{}", size_name(1 << power))
}

/// Calls `measure` with each size's options. It returns a figure, and the iterations in a second.
fn each_size(
    quantity: &str,
    unit: Unit,
    mut measure: impl FnMut(&str) -> Result<(f64, f64)>,
) -> Result<Vec<Figure>> {
    let mut iterations = 2000;
    let figure = |power| {
        let (value, rate) = measure(&format!("--size {} --iters {iterations}", 1 << power))?;
        iterations = (rate * SECONDS).max(FEWEST) as u32;
        Ok(Figure::new(row(quantity, power), unit, value))
    };
    POWERS.map(figure).collect()
}

pub fn bandwidth(guests: &mut Guests) -> Result<Vec<Figure>> {
    each_size("bw", Unit::MibPerSecond, |options| {
        let flow = throughput(guests, &format!("perftest ib_send_bw --noPeak {options}"))?;
        Ok((flow.mib_per_second, flow.messages_per_second))
    })
}

pub fn latencies(guests: &mut Guests) -> Result<Vec<Figure>> {
    each_size("lat", Unit::Microseconds, |options| {
        let one_way = latency(guests, &format!("perftest ib_send_lat {options}"))?.typical;
        Ok((one_way, 1e6 / (2.0 * one_way)))
    })
}

fn curve(table: &Table, quantity: &str, pairing: Pairing) -> Vec<(i32, f64)> {
    let point = |power| Some((power, table.median(&row(quantity, power), pairing)?));
    POWERS.filter_map(point).collect()
}

/// The lowest bandwidth of any size, as a share of the best among the sizes below it.
pub fn worst_step(table: &Table, pairing: Pairing) -> Option<f64> {
    let mut best = 0.0_f64;
    let shares = curve(table, "bw", pairing).into_iter().map(|(_, value)| {
        best = best.max(value);
        value / best
    });
    shares.min_by(f64::total_cmp)
}

/// Draws both curves of each kind of device, as SVG.
pub fn plot(table: &Table, path: &Path) -> Result<()> {
    let colours = [
        (Pairing::Mthca, RGBColor(0, 114, 178)),
        (Pairing::Qib, RGBColor(0, 158, 115)),
        (Pairing::Rxe, RGBColor(213, 94, 0)),
    ];
    let panels = [
        ("bw", "ib_send_bw, MiB/s", 0.01..1e4),
        ("lat", "ib_send_lat, µs", 10.0..1e6),
    ];
    let sheet = SVGBackend::new(path, (960, 400)).into_drawing_area();
    sheet.fill(&WHITE)?;
    for (area, (quantity, title, range)) in sheet.split_evenly((1, 2)).iter().zip(panels) {
        let mut chart = ChartBuilder::on(area)
            .caption(title, ("sans-serif", 20))
            .margin(15)
            .x_label_area_size(40)
            .y_label_area_size(55)
            .build_cartesian_2d(0..*POWERS.end() + 1, range.log_scale())?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .label_style(("sans-serif", 14))
            .x_desc("message size, bytes")
            .x_labels(13)
            .x_label_formatter(&|power| size_name(1 << power))
            .y_label_formatter(&|value: &f64| format!("{}", (value * 100.0).round() / 100.0))
            .draw()?;
        for (pairing, colour) in colours {
            let style = colour.stroke_width(2);
            chart
                .draw_series(LineSeries::new(curve(table, quantity, pairing), style))?
                .label(pairing.name())
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(("sans-serif", 14))
            .background_style(WHITE)
            .draw()?;
    }
    Ok(sheet.present()?)
}
