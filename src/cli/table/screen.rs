//! Shows overviews on standard output: a table redrawn in place on a terminal, and a line for each change elsewhere.

use std::{
    collections::HashMap,
    io::{self, Write},
    time::Duration,
};

use console::{measure_text_width, style};
use tokio::time::Instant;

use super::{
    layout::{self, Frame, MAX_ROWS},
    overview::{Overview, Row},
    text::{printable, terminal, wrap},
    turns,
};

/// How often to call [`Screen::show`], to keep the spinners turning and to follow a resized window.
pub(crate) const TICK: Duration = Duration::from_millis(100);
const HIDE_CURSOR: &str = "\x1b[?25l";
const SHOW_CURSOR: &str = "\x1b[?25h";
const CLEAR_LINE_END: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";

/// Dropping it gives the terminal its cursor back.
pub(crate) struct Screen {
    started: Instant,
    /// The lines that the next table replaces.
    drawn: Vec<String>,
    /// What the plain lines have told so far.
    told: Overview,
}

fn write(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}

/// The last column stays free, since terminals differ on where the cursor is after it.
fn frame((columns, rows): (usize, usize), tick: Option<usize>) -> Frame {
    Frame { width: columns.saturating_sub(1), height: Some(rows.saturating_sub(2).max(1)), tick }
}

impl Screen {
    pub(crate) fn new() -> Self {
        Self { started: Instant::now(), drawn: Vec::new(), told: Overview::default() }
    }

    /// The whole table, to be printed once.
    pub(crate) fn table(overview: &Overview) -> String {
        let frame = terminal().map_or(Frame::UNBOUNDED, |size| Frame { height: None, ..frame(size, None) });
        layout::lines(overview, frame).into_iter().map(|line| line + "\n").collect()
    }

    /// Brings the output up to date. Plain lines start with `stamp`.
    pub(crate) fn show(&mut self, stamp: &str, overview: &Overview) -> io::Result<()> {
        if let Some(size) = terminal() {
            let tick = usize::try_from(self.started.elapsed().as_millis() / TICK.as_millis()).ok();
            return self.draw(size.0, layout::lines(overview, frame(size, tick)));
        }
        if self.told != *overview {
            let lines = changes(&self.told, overview).into_iter();
            write(&lines.map(|line| format!("{stamp}  {}\n", printable(line.trim_end()))).collect::<String>())?;
            self.told = overview.clone();
        }
        Ok(())
    }

    /// Shows text in place of the last, as far as a terminal has room. Elsewhere it follows the last, under `stamp`.
    pub(crate) fn replace(&mut self, stamp: &str, text: &str) -> io::Result<()> {
        let Some((columns, rows)) = terminal() else { return write(&format!("{stamp}\n{text}\n")) };
        let (room, all) = (rows.saturating_sub(3), text.lines().count());
        let lines = text.lines().take(room).map(|line| layout::cut(line, columns.saturating_sub(1)));
        self.draw(columns, lines.chain((all > room).then(|| format!("and {} more lines", all - room))).collect())
    }

    /// Adds a line that stays, above the table.
    pub(crate) fn say(&mut self, stamp: &str, text: &str) -> io::Result<()> {
        let Some((columns, _)) = terminal() else { return write(&format!("{stamp}  {}\n", printable(text))) };
        let indent = measure_text_width(stamp) + 2;
        let text = wrap(text, columns.saturating_sub(indent + 1)).join(&format!("\n{:indent$}", ""));
        write(&format!("{}{CLEAR_BELOW}{}  {text}\n", self.rewind(columns), style(stamp).dim()))
    }

    fn draw(&mut self, columns: usize, mut lines: Vec<String>) -> io::Result<()> {
        lines.insert(0, String::new());
        if lines == self.drawn {
            return Ok(());
        }
        let text: String = lines.iter().flat_map(|line| [line, CLEAR_LINE_END, "\n"]).collect();
        let text = format!("{HIDE_CURSOR}{}{text}{CLEAR_BELOW}", self.rewind(columns));
        self.drawn = lines;
        write(&text)
    }

    /// Takes the cursor to the top of the table, whose lines a window that has narrowed may have folded.
    fn rewind(&mut self, columns: usize) -> String {
        match self.drawn.drain(..).map(|line| measure_text_width(&line).div_ceil(columns.max(1)).max(1)).sum() {
            0usize => "\r".into(),
            rows => format!("\r\x1b[{rows}A"),
        }
    }
}

#[cfg(feature = "demo")]
impl Screen {
    /// Adds text that stays, exactly as it is, so that it can be copied.
    pub(crate) fn quote(&mut self, text: &str) -> io::Result<()> {
        let erase = terminal().map(|(columns, _)| self.rewind(columns) + CLEAR_BELOW).unwrap_or_default();
        write(&format!("{erase}{text}\n"))
    }

    /// Leaves the table as it ends, with `closing` below it.
    pub(crate) fn finish(&mut self, overview: &Overview, closing: &str) -> io::Result<()> {
        let plain = Frame { height: Some(usize::MAX), ..Frame::UNBOUNDED };
        let frame = terminal().map_or(plain, |size| frame(size, None));
        let blank = || vec![String::new()];
        let lines = [blank(), layout::lines(overview, frame), blank(), wrap(closing, frame.width)];
        self.quote(&lines.concat().join("\n"))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if terminal().is_some() {
            // This also wipes the `^C` that the terminal echoed.
            let _ = write(&format!("\r{CLEAR_LINE_END}{SHOW_CURSOR}"));
        }
    }
}

/// What is new in `now`. Many trees get a count for each phase, and a line of their own only when they fail.
pub(super) fn changes(before: &Overview, now: &Overview) -> Vec<String> {
    let many = now.trees.len() > MAX_ROWS;
    let width = now.trees.iter().map(|row| row.name.len()).max().unwrap_or(0).min(40);
    let line = |row: &Row| {
        format!("{:width$}  {:9}  {:11}  {}", row.name, format!("{:?}", row.phase), row.count(), row.remark())
    };
    let mut old: HashMap<_, _> = before.trees.iter().map(|row| (&row.name, row)).collect();
    let mut lines: Vec<_> = now.notes.iter().filter(|note| !before.notes.contains(note)).cloned().collect();
    lines.extend(now.coverage_warning().filter(|warning| before.coverage_warning().as_ref() != Some(warning)));
    lines.extend(now.scheduler.iter().filter(|_| now.scheduler != before.scheduler).map(ToString::to_string));
    for row in &now.trees {
        let old = old.remove(&row.name);
        if (!many || row.phase.is_failure()) && old.is_none_or(|old| line(old) != line(row)) {
            lines.push(line(row));
        }
    }
    if !many && before.trees.len() <= MAX_ROWS && now.condition.is_some() {
        let gone = before.trees.iter().filter(|row| old.contains_key(&row.name));
        lines.extend(gone.map(|row| format!("{:width$}  Removed", row.name)));
    }
    if !many {
        // A removed group has no row to tell what it waits for.
        let has_row = |name: &str| now.trees.iter().any(|row| row.name == name);
        lines.extend(turns::lines(now.turns.iter().filter(|it| !has_row(&it.name) && !before.turns.contains(it))));
    }
    let counts = layout::counts(now);
    if many && counts != layout::counts(before) {
        let counts: Vec<_> = counts.iter().rev().map(|(phase, count)| format!("{count} {phase:?}")).collect();
        lines.push(format!("{} trees: {}", now.trees.len(), counts.join(", ")));
    }
    // While there are rows, a message that only counts them adds nothing.
    let gist = |overview: &Overview| {
        let explains = overview.trees.is_empty() || overview.trees.iter().all(|row| row.reason.is_empty());
        overview.condition.as_ref().map(|it| (it.type_, explains.then(|| it.message.clone())))
    };
    if let Some(verdict) = now.condition.as_ref().filter(|_| gist(before) != gist(now)) {
        let separator = if verdict.message.is_empty() { "" } else { ": " };
        lines.push(format!("=> {:?}{separator}{}", verdict.type_, verdict.message));
    }
    lines
}
