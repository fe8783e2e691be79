//! Columns, paragraphs and bars for any command's output.

use console::{Alignment, Style, measure_text_width, pad_str, style, truncate_str};

use super::{layout::wrap, screen::terminal};
use crate::cli::escape;

/// The longest name of a node or a pod. Anything longer is not what its column is for.
const MAX_CELL: usize = 253;

/// Text from a cluster, made safe for [`columns`].
pub(in crate::cli) fn cell(text: &str) -> String {
    truncate_str(&escape::line(text), MAX_CELL, "…").into()
}

/// Aligns rows, of which the first is the header.
pub(in crate::cli) fn columns(rows: &[Vec<String>]) -> Vec<String> {
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(|it: &String| measure_text_width(it)).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |(row, number): (&Vec<String>, usize)| {
        let padded = row.iter().zip(&widths).map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None));
        let line = padded.collect::<Vec<_>>().join("  ").trim_end().to_owned();
        if number == 0 { style(line).dim().to_string() } else { line }
    };
    rows.iter().zip(0..).map(line).collect()
}

/// Any text after `start`. In a terminal it is wrapped, and indented as far as `start` is long.
pub(in crate::cli) fn paragraph(start: &str, text: &str) -> Vec<String> {
    let width = terminal().map_or(usize::MAX, |(columns, _)| columns.saturating_sub(start.len() + 1).max(20));
    let starts = [start.to_owned()].into_iter().chain(std::iter::repeat(" ".repeat(start.len())));
    starts.zip(wrap(&escape::line(text), width)).map(|(start, line)| start + &line).collect()
}

/// A bar that is empty only at none, and full only at all.
pub(in crate::cli) fn bar(colour: &Style, done: usize, total: usize, width: usize) -> String {
    let filled = (done.min(total).saturating_mul(width) / total.max(1)).max(usize::from(done > 0)).min(width);
    format!("{}{}", colour.apply_to("█".repeat(filled)), style("░".repeat(width - filled)).dim())
}
