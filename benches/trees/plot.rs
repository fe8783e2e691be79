//! The medians on the real API server, by the number of trees.

use plotters::prelude::*;

use crate::{
    Result,
    results::{Backend, Measure, Results},
};

/// Each panel's measure, its title, and the factor to the unit in that title.
const PANELS: [(Measure, &str, f64); 4] = [
    (Measure::Edit, "An edit reaches its DaemonSet (ms)", 1000.0),
    (Measure::EditCpu, "CPU time for that edit (ms)", 1000.0),
    (Measure::ColdStart, "Cold start (s)", 1.0),
    (Measure::PeakMemory, "Peak memory (MiB)", 1.0),
];
/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 5] =
    [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115), RGBColor(213, 94, 0), RGBColor(90, 90, 90)];

/// An SVG with both axes logarithmic.
pub(crate) fn draw(results: &Results) -> Result<String> {
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (900, 660)).into_drawing_area();
    page.fill(&WHITE)?;
    let (legend, panels) = page.split_vertically(40);
    let is_drawn =
        |name: &&str| results.series.iter().any(|it| it.contender == *name && it.measure == Measure::ColdStart);
    let contenders: Vec<_> = results.contenders().into_iter().filter(is_drawn).zip(COLOURS.iter().cycle()).collect();
    let mut left = 70;
    for (name, colour) in &contenders {
        legend.draw(&Circle::new((left, 20), 5, colour.filled()))?;
        legend.draw_text(name, &("sans-serif", 18).into(), (left + 12, 14))?;
        left += 50 + 8 * i32::try_from(name.len())?;
    }

    for (area, (measure, title, factor)) in panels.split_evenly((2, 2)).iter().zip(PANELS) {
        let shown = || results.series.iter().filter(|it| (it.api, it.measure) == (Backend::Real, measure));
        // A logarithmic axis has no zero.
        let point = |series: &crate::results::Series| (series.trees as f64, (series.median() * factor).max(0.01));
        let (trees, values): (Vec<_>, Vec<_>) = shown().map(point).unzip();
        let span = |all: &[f64]| {
            Some(all.iter().copied().reduce(f64::min)? / 1.5..all.iter().copied().reduce(f64::max)? * 1.5)
        };
        let Some((across, up)) = span(&trees).zip(span(&values)) else { continue };
        let round = (-2..6).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
        let ticks = round.filter(|tick| up.contains(tick)).collect();
        let mut chart = ChartBuilder::on(area)
            .caption(title, ("sans-serif", 19))
            .margin(10)
            .x_label_area_size(40)
            .y_label_area_size(55)
            .build_cartesian_2d(across.log_scale(), up.log_scale().with_key_points(ticks))?;
        let plain = |value: &f64| format!("{}", (value * 100.0).round() / 100.0);
        chart
            .configure_mesh()
            .max_light_lines(0)
            .x_desc("trees")
            .label_style(("sans-serif", 15))
            .x_label_formatter(&plain)
            .y_label_formatter(&plain)
            .draw()?;
        for (name, colour) in &contenders {
            let points = shown().filter(|series| series.contender == *name).map(point);
            chart.draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(3))?;
        }
    }
    page.present()?;
    drop((page, legend, panels));
    Ok(svg)
}
