//! An [`Explanation`] as text.

use std::{fmt, time::Duration};

use k8s_openapi::jiff::SignedDuration;

use super::explanation::{Explanation, PastPass, RunningPass, SentWrite};
use crate::{Step, cause::Causes};

/// How much of what a tree follows is listed.
const MOST_FOLLOWED: usize = 32;

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { root, tree, step, step_age, .. } = self;
        let mut lines = vec![format!("Tree {tree} of {root}, for {}: {}", time(*step_age), outcome(Some(step)))];
        if let Some(RunningPass { causes, age, phase, requests, is_queued, writes }) = &self.running {
            lines.push(format!(
                "A pass has run for {}, because {}. It is in phase {phase}.",
                time(*age),
                Causes(causes)
            ));
            lines.extend(writes.iter().map(|it| format!("  {}", sent(it))));
            let waits = requests.iter().map(|it| format!("  has waited {} to {} {}", time(it.age), it.verb, it.object));
            lines.extend(waits.chain(is_queued.then(|| "  waits in the queue of requests".into())));
        }
        if !self.due.is_empty() {
            lines.push(format!("Another pass is due, because {}.", Causes(&self.due)));
        }
        lines.extend(self.timer.map(|left| format!("It runs again in {}.", time(left))));
        lines.push(format!(
            "It runs again when the tree changes{}",
            if self.follows.is_empty() { "." } else { ", or:" }
        ));
        lines.extend(self.follows.iter().take(MOST_FOLLOWED).map(|it| format!("  {it}")));
        if self.follows.len() > MOST_FOLLOWED {
            lines.push(format!("  and {} more", self.follows.len() - MOST_FOLLOWED));
        }
        lines.push(if self.passes.is_empty() { "No pass is remembered." } else { "Last passes, newest first:" }.into());
        // Passes that repeat each other take one entry, so that a hot loop stands out.
        let is_repeat = |a: &PastPass, b: &PastPass| (&a.causes, &a.writes, &a.step) == (&b.causes, &b.writes, &b.step);
        for alike in self.passes.chunk_by(is_repeat) {
            let Some((last, first)) = alike.first().zip(alike.last()) else { continue };
            let count = match alike.len() {
                1 => String::new(),
                count => format!(", {count} times within {}", time(first.age.saturating_sub(last.age))),
            };
            lines.push(format!("  {} ago{count}, because {}", time(last.age), Causes(&last.causes)));
            lines.extend(last.writes.iter().map(|it| format!("    {}", sent(it))));
            lines.push(format!("    after {}: {}", time(last.duration), outcome(last.step.as_ref())));
        }
        // Others write messages and the names of field managers, and must not be able to add a line.
        lines.iter().try_for_each(|line| writeln!(f, "{}", line.replace(char::is_control, " ")))
    }
}

fn outcome(step: Option<&Step>) -> String {
    match step {
        None => "superseded".into(),
        Some(Step::Done) => "done".into(),
        Some(step) => format!("{} ({}): {}", step.label(), step.reason(), step.message()),
    }
}

fn sent(SentWrite { verb, object, fields, result }: &SentWrite) -> String {
    let fields = if fields.is_empty() { String::new() } else { format!(" ({})", fields.join(", ")) };
    format!("{verb} {object}{fields}: {result}")
}

/// Such as `12ms` or `1m 5s`.
fn time(duration: Duration) -> String {
    let rounded = match i64::try_from(duration.as_secs()).unwrap_or(i64::MAX) {
        0 => SignedDuration::from_millis(duration.subsec_millis().into()),
        seconds => SignedDuration::from_secs(seconds),
    };
    format!("{rounded:#}")
}
