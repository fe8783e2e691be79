//! The nodes, for people.

use std::collections::BTreeMap;

use console::{Alignment, measure_text_width, pad_str, style, truncate_str};

use super::{Report, row::Row};
use crate::cli::escape;

const HEADER: [&str; 7] = ["NODE", "POOL", "POD", "STATE", "ZONES", "POLICY", "AGE"];
/// The longest name of a node or a pod. Anything longer is not what its column is for.
const MAX_CELL: usize = 253;

pub(in crate::cli::status) fn table(report: &Report) -> String {
    let mut lines = vec![headline(&report.nodes)];
    lines.extend(report.notes.iter().map(|note| style(escape::line(note)).yellow().to_string()));
    let (header, cells) = (HEADER.map(String::from), report.nodes.iter().map(cells).collect::<Vec<_>>());
    let widths: [usize; HEADER.len()] = std::array::from_fn(|column| {
        cells.iter().chain([&header]).map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    let aligned = |row: &[String]| {
        let padded = row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    if !cells.is_empty() {
        lines.extend([String::new(), style(format!("  {}", aligned(&header))).dim().to_string()]);
    }
    for (row, cells) in report.nodes.iter().zip(&cells) {
        let mark = if row.problems.is_empty() { style("✓").green() } else { style("✗").red() };
        lines.push(format!("{mark} {}", aligned(cells)));
        lines.extend(row.problems.iter().map(|it| format!("    {:?}: {}", it.reason, escape::line(&it.message))));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

fn headline(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "No node is in a node group.".into();
    }
    let mut counts = BTreeMap::<_, usize>::new();
    rows.iter().flat_map(|row| &row.problems).for_each(|problem| *counts.entry(problem.reason).or_default() += 1);
    let problems: String = counts.iter().map(|(reason, count)| format!(", {count} {reason:?}")).collect();
    format!(
        "{}/{} nodes have no problem{problems}",
        rows.iter().filter(|row| row.problems.is_empty()).count(),
        rows.len()
    )
}

fn cells(row: &Row) -> [String; HEADER.len()] {
    let (pod, topology) = (row.pod.as_ref(), row.topology.as_ref());
    let cells = [
        Some(row.name.clone()),
        row.pool.clone(),
        pod.map(|pod| pod.name.clone()),
        pod.map(|pod| pod.state.clone()),
        topology.map(|topology| topology.zones.len().to_string()),
        topology.map(|topology| topology.policy.to_string()),
        row.age_seconds.map(age),
    ];
    cells.map(|cell| truncate_str(&escape::line(cell.as_deref().unwrap_or("-")), MAX_CELL, "…").into())
}

/// In the largest unit of which there are at least two.
fn age(seconds: u64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}
