//! Columns, paragraphs and bars for any command's output.

use console::{Alignment, Style, Term, measure_text_width, pad_str, style, truncate_str};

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

/// Breaks text between words, and inside a word that is longer than a line.
pub(super) fn wrap(text: &str, width: usize) -> Vec<String> {
    let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0usize);
    for word in printable(text).split_whitespace() {
        if used > 0 && used + 1 + measure_text_width(word) > width {
            lines.push(std::mem::take(&mut line));
            used = 0;
        }
        for letter in (used > 0).then_some(' ').into_iter().chain(word.chars()) {
            let size = measure_text_width(letter.encode_utf8(&mut [0; 4]));
            if used > 0 && used + size > width {
                lines.push(std::mem::take(&mut line));
                used = 0;
            }
            line.push(letter);
            used += size;
        }
    }
    lines.extend((!line.is_empty()).then_some(line));
    lines
}

/// Text from a cluster must not move the cursor, or reorder what follows it.
pub(super) fn printable(text: &str) -> String {
    text.replace(escape::is_active, " ")
}

/// The terminal's columns and rows, if standard output is one that can move its cursor.
pub(in crate::cli) fn terminal() -> Option<(usize, usize)> {
    let term = Term::stdout();
    let capable = term.is_term() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    capable.then(|| term.size()).map(|(rows, columns)| (columns.into(), rows.into()))
}
