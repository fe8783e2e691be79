//! What a run writes down: the timeline for a person, and the trace of requests for a comparison.

use std::fmt::{Display, Write};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use crate::Change;

const SHOWN_FIELDS: usize = 4;

/// A search keeps neither. It plays a failing history again to get them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Keep {
    Nothing,
    Timeline,
    Trace,
}

#[derive(Debug)]
pub(crate) struct Log {
    keep: Keep,
    began: Instant,
    lines: Mutex<Vec<(Instant, String)>>,
}

impl Log {
    pub(crate) fn new(keep: Keep) -> Self {
        Self { keep, began: Instant::now(), lines: Mutex::default() }
    }

    pub(super) fn note(&self, text: impl Display) {
        self.add(Keep::Timeline, Instant::now(), text);
    }

    pub(super) fn trace(&self, text: impl Display) {
        self.add(Keep::Trace, Instant::now(), text);
    }

    /// Notes a change that the controller made, with the fields that differ.
    pub(super) fn change(&self, change: &Change) {
        let Some(writer) = change.writer().filter(|_| self.keep == Keep::Timeline && change.resource() != "leases")
        else {
            return;
        };
        let mut fields = Vec::new();
        if !change.before().is_null() && !change.after().is_null() {
            differences("", change.before(), change.after(), &mut fields);
        }
        let more = fields.len().checked_sub(SHOWN_FIELDS + 1).map(|more| format!(" and {} more", more + 1));
        fields.truncate(SHOWN_FIELDS);
        let (colon, fields) = (if fields.is_empty() { "" } else { ": " }, fields.join(", "));
        let line = format!("  {}: {}{colon}{fields}{}", writer.identity, writer.request, more.unwrap_or_default());
        self.add(Keep::Timeline, change.at(), line);
    }

    fn add(&self, kind: Keep, at: Instant, text: impl Display) {
        if self.keep == kind {
            self.lines.lock().push((at, text.to_string()));
        }
    }

    /// The last `count` lines, each with its time.
    pub(crate) fn text(&self, count: usize) -> String {
        let (mut lines, mut text) = (self.lines.lock(), String::new());
        lines.sort_by_key(|(at, _)| *at);
        for (at, line) in &lines[lines.len().saturating_sub(count)..] {
            // Writing to a String cannot fail.
            let _ = writeln!(text, "{:9.3}s {line}", (*at - self.began).as_secs_f64());
        }
        text
    }
}

fn differences(path: &str, before: &Value, after: &Value, fields: &mut Vec<String>) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new)) => {
            for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
                if !matches!(name.as_str(), "resourceVersion" | "generation" | "managedFields") {
                    differences(&format!("{path}.{name}"), &before[name], &after[name], fields);
                }
            }
        }
        _ => fields.push(path.to_owned()),
    }
}
