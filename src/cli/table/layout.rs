//! Lays an overview out as lines that fit a terminal.

use std::{cmp::Reverse, collections::BTreeMap};

use console::{Alignment, Style, measure_text_width, pad_str, style, truncate_str};

use super::{
    overview::{Overview, Phase, Row, VerdictType},
    text::{bar, printable, wrap},
    turns,
};

/// With more trees than this, a terminal gets a count for each phase and the slowest trees.
pub(super) const MAX_ROWS: usize = 20;
const SLOWEST: usize = 8;
const BAR: usize = 20;
const PHASE: usize = "Rebooting".len();
/// Wide enough for two-digit counts, so that the columns stay put as rows change.
const COUNT: usize = "10/10 nodes".len();
const COVERED: &str = "COVERED";
/// A message column narrower than this would say nothing.
const MIN_MESSAGE: usize = 14;
const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) width: usize,
    /// The most lines to use. With `None` every tree gets a row.
    pub(super) height: Option<usize>,
    /// Turns the spinners of a table that is redrawn.
    pub(super) tick: Option<usize>,
}

impl Frame {
    pub(super) const UNBOUNDED: Self = Self { width: usize::MAX, height: None, tick: None };
}

pub(super) fn lines(overview: &Overview, frame: Frame) -> Vec<String> {
    let height = frame.height.unwrap_or(usize::MAX);
    let mut lines = headline(overview, frame.width);
    lines.truncate((height / 4).max(1));
    let mut uncovered = wrap(&overview.coverage_warning().unwrap_or_default(), frame.width);
    uncovered.truncate(height / 8);
    let notes = overview.notes.iter().flat_map(|note| wrap(note, frame.width));
    lines.extend(notes.chain(uncovered).map(|line| style(line).yellow().to_string()));
    let image = overview.exporter_image.iter().map(|it| format!("Exporter image: {} ({})", it.image, it.source));
    lines.extend(image.flat_map(|image| wrap(&image, frame.width)).take(height / 8));
    lines.extend(overview.scheduler.iter().flat_map(|it| wrap(&it.to_string(), frame.width)).take(height / 8));
    if !overview.trees.is_empty() {
        lines.push(String::new());
        let mut rows: Vec<_> = overview.trees.iter().collect();
        let room = |lines: &[String]| height.saturating_sub(lines.len() + 1);
        let summarised = frame.height.is_some() && rows.len() > room(&lines).min(MAX_ROWS);
        if summarised {
            lines.extend(summary(overview, frame));
            lines.push(String::new());
            rows.sort_by_key(|row| lateness(row));
            rows.truncate(room(&lines).clamp(1, SLOWEST));
        }
        lines.extend(table(if summarised { "SLOWEST" } else { "TREE" }, &rows, frame));
    }
    if !overview.turns.is_empty() {
        lines.extend([String::new(), style("  TURNS").dim().to_string()]);
        let shown = turns::lines(&overview.turns).into_iter().take(frame.height.map_or(usize::MAX, |_| SLOWEST));
        lines.extend(shown.flat_map(|turn| wrap(&turn, frame.width.saturating_sub(2))).map(|it| format!("  {it}")));
    }
    if let Some(end) = &overview.estimated_end {
        let text =
            format!("By the last turns it ends at about {:.0}, if no further window or approval is waited for.", end.0);
        lines.extend(wrap(&text, frame.width.saturating_sub(2)).into_iter().map(|it| format!("  {it}")));
    }
    lines.truncate(height);
    lines.iter().map(|line| cut(line.trim_end(), frame.width)).collect()
}

/// Sorts unfinished trees by how much they have left, and finished ones by how late they finished.
fn lateness(row: &Row) -> impl Ord + use<> {
    let left = row.progress.map_or(0, |progress| progress.total.saturating_sub(progress.done));
    let since = row.since.as_ref().map_or(0, |time| time.0.as_millisecond());
    (row.phase, Reverse(left), if row.phase == Phase::Available { -since } else { since })
}

fn headline(overview: &Overview, width: usize) -> Vec<String> {
    let Some(verdict) = &overview.condition else { return Vec::new() };
    let (word, colour) = (
        format!("{:?}", verdict.type_),
        match verdict.type_ {
            VerdictType::Available => Style::new().green(),
            VerdictType::Progressing => Style::new().cyan(),
            VerdictType::Degraded => Style::new().red(),
        },
    );
    let text = if verdict.message.is_empty() { word.clone() } else { format!("{word}: {}", verdict.message) };
    let mut lines: Vec<_> = text.lines().flat_map(|line| wrap(line, width)).collect();
    if let Some(first) = lines.first_mut() {
        *first = first.replacen(&word, &colour.bold().apply_to(&word).to_string(), 1);
    }
    lines
}

pub(super) fn counts(overview: &Overview) -> BTreeMap<Phase, usize> {
    let mut counts = BTreeMap::new();
    overview.trees.iter().for_each(|row| *counts.entry(row.phase).or_default() += 1);
    counts
}

fn summary(overview: &Overview, frame: Frame) -> Vec<String> {
    let total = overview.trees.len();
    let digits = total.to_string().len();
    let width = frame.width.saturating_sub(PHASE + digits + 12).min(2 * BAR);
    let line = |(phase, count): (Phase, usize)| {
        let (word, bar) = (colour(phase).apply_to(format!("{phase:?}")), bar(&colour(phase), count, total, width));
        let unit = if count == 1 { "tree" } else { "trees" };
        format!("{} {word:PHASE$}  {bar}  {count:digits$} {unit}", mark(phase, frame))
    };
    counts(overview).into_iter().rev().map(line).collect()
}

/// As the terminal narrows, the bar shrinks, then the messages go, then the bar.
fn table(title: &str, rows: &[&Row], frame: Frame) -> Vec<String> {
    let count = rows.iter().map(|row| row.count().len()).fold(COUNT, usize::max);
    let covered = rows.iter().map(|row| row.coverage().len()).max().filter(|width| *width > 0);
    let covered = covered.map(|width| width.max(COVERED.len()));
    let coverage = |text: &str| covered.map(|width| format!("  {text:width$}")).unwrap_or_default();
    let spare = frame.width.saturating_sub(2 + 2 + PHASE + 2 + count + coverage("").len());
    let name = rows.iter().map(|row| measure_text_width(&row.name)).fold(title.len(), usize::max);
    let name = name.min(spare.max(title.len()));
    let spare = spare.saturating_sub(name);
    let bar_width = match spare {
        0..6 => 0,
        6..48 => (spare - 1).min(BAR / 2),
        _ => BAR,
    };
    let progress = count + if bar_width > 0 { bar_width + 1 } else { 0 };
    let message = Some(spare.saturating_sub(progress - count + 2)).filter(|width| *width >= MIN_MESSAGE);

    let last = if message.is_some() { "MESSAGE" } else { "" };
    let header = format!("  {title:name$}  {:PHASE$}  {:progress$}{}  {last}", "PHASE", "PROGRESS", coverage(COVERED));
    let mut lines = vec![style(header.trim_end()).dim().to_string()];
    for row in rows {
        let size = |count: i32| usize::try_from(count).unwrap_or(0);
        let (done, total) = row.progress.map_or((usize::from(row.phase == Phase::Available), 1), |progress| {
            (size(progress.done), size(progress.total))
        });
        let gauge = if bar_width > 0 { bar(&colour(row.phase), done, total, bar_width) + " " } else { String::new() };
        let remark = printable(row.remark());
        // What went wrong is never cut short: it goes under its row.
        let below = row.phase.is_failure() && message.is_none_or(|width| measure_text_width(&remark) > width);
        lines.push(format!(
            "{} {}  {:PHASE$}  {gauge}{:count$}{}  {}",
            mark(row.phase, frame),
            pad_str(&cut(&printable(&row.name), name), name, Alignment::Left, None),
            colour(row.phase).apply_to(format!("{:?}", row.phase)),
            row.count(),
            coverage(&row.coverage()),
            message.filter(|_| !below).map(|width| cut(&remark, width)).unwrap_or_default(),
        ));
        if below {
            lines.extend(wrap(&remark, frame.width.saturating_sub(4)).iter().map(|line| format!("    {line}")));
        }
    }
    lines
}

fn colour(phase: Phase) -> Style {
    match phase {
        Phase::Failed | Phase::Degraded => Style::new().red(),
        Phase::Paused | Phase::Waiting => Style::new().yellow(),
        Phase::Rebooting => Style::new().cyan(),
        Phase::Rolling => Style::new().magenta(),
        Phase::Pending => Style::new(),
        Phase::Available => Style::new().green(),
    }
}

fn mark(phase: Phase, frame: Frame) -> String {
    let mark = match phase {
        Phase::Failed | Phase::Degraded => "✗",
        Phase::Paused | Phase::Waiting => "‖",
        Phase::Available => "✓",
        _ => frame.tick.map_or("•", |tick| SPINNER[tick % SPINNER.len()]),
    };
    colour(phase).apply_to(mark).to_string()
}

pub(super) fn cut(text: &str, width: usize) -> String {
    match measure_text_width(text) {
        length if length <= width => text.into(),
        _ if width == 0 => String::new(),
        _ => truncate_str(text, width, "…").into(),
    }
}
