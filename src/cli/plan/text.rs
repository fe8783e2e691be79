//! A plan, for people.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    change::{Change, Verb},
    diff::Field,
    pods::{Effect, Pods},
    preview::Held,
    reboots::Reboot,
    report::Report,
    unknown::Unknown,
    waves::{Rollout, Wave},
};
use crate::cli::{escape, output::counted};

/// Longer values are cut, and so are longer lists of one object's changes. `-o json` has them whole.
const WIDTH: usize = 100;
const HEIGHT: usize = 200;
const INVALID_GROUP: (&str, &str) = (
    "ValidationErrorUnderNodeGroups",
    "Nothing is written for an invalid group. While one finds no pool, removed groups also keep their objects.",
);

/// Any part of a line may be someone else's text, so each is escaped whole.
pub(super) fn of(report: &Report) -> String {
    let mut lines = vec![format!("Plan for {}, namespace {}", report.platform, report.namespace)];
    lines.extend(report.notes.iter().cloned());
    lines.extend(report.exporter_image.iter().map(|it| format!("Exporter image: {} ({})", it.image, it.source)));
    let mut section = |title: &str, entries: &mut dyn Iterator<Item = String>| {
        let mut entries = entries.map(|entry| format!("  {entry}")).peekable();
        if entries.peek().is_some() {
            lines.extend([String::new(), title.into()].into_iter().chain(entries));
        }
    };
    let [input, then] = match report.deletes {
        true => ["Deleting the input would:", "Kubernetes would then:"],
        false => ["Applying the input would:", "The operator would:"],
    };
    section(input, &mut report.resources.iter().chain(&report.other_resources).flat_map(change));
    section(then, &mut report.writes.iter().flat_map(change));
    section("Once nothing is paused, it would:", &mut report.later_writes.iter().flat_map(change));
    let later = report.later_pods.iter().map(|it| format!("{}, once nothing is paused", pods(it)));
    section("Pods:", &mut report.pods.iter().map(pods).chain(later));
    let now = report.reboots.iter().filter(|pool| !pool.paused).map(|pool| reboot(pool, ""));
    let when = |pool: &Reboot| if pool.paused { " once it is resumed" } else { " once nothing is paused" };
    let later = report.later_reboots.iter().map(|pool| reboot(pool, when(pool)));
    section("Reboots:", &mut now.chain(later).chain(report.unknown_reboots.iter().map(unknown)));
    section("Under spec.rollout:", &mut report.rollout.iter().flat_map(rollout));
    let consequence = report.held.iter().any(|held| held.reason == INVALID_GROUP.0).then(|| INVALID_GROUP.1.into());
    section("Held back:", &mut report.held.iter().map(held).chain(consequence));
    lines.extend([String::new(), summary(report)]);
    lines.iter().map(|line| escape::line(line) + "\n").collect()
}

fn summary(report: &Report) -> String {
    let count = |verb| report.writes.iter().filter(|write| write.action == verb).count();
    let [create, change, delete] = [Verb::Create, Verb::Change, Verb::Delete].map(count);
    let writes = match (report.writes.is_empty(), report.has_changes() || !report.later_writes.is_empty()) {
        (true, false) => "No changes.".into(),
        (true, true) if report.later_writes.is_empty() => "The operator would write nothing.".into(),
        (true, true) => "The operator would write nothing yet.".into(),
        (false, _) => format!("{create} to create, {change} to change, {delete} to delete."),
    };
    let size = |nodes: u64, reboots: &mut dyn Iterator<Item = &Reboot>| {
        format!("{} in {}", counted(nodes, "node"), counted(reboots.filter(|pool| pool.nodes > 0).count(), "pool"))
    };
    let now = size(report.rebooted_nodes, &mut report.reboots.iter().filter(|pool| !pool.paused));
    let when = match report.later_reboots.iter().all(|pool| pool.paused) {
        true => "once paused pools are resumed",
        false => "once nothing is paused",
    };
    let known = match (report.rebooted_nodes, report.later_rebooted_nodes) {
        (0, 0) => None,
        (0, later) => Some(format!("{} would REBOOT {when}.", size(later, &mut report.later_reboots.iter()))),
        (_, 0) => Some(format!("{now} would REBOOT.")),
        (_, later) => Some(format!("{now} would REBOOT now, and {later} {when}.")),
    };
    let reboots = match (known, report.unknown_reboots.is_empty()) {
        (None, true) => "No node would reboot.".into(),
        (None, false) => "Whether nodes would REBOOT is unknown.".into(),
        (Some(known), true) => known,
        (Some(known), false) => format!("{known} Whether more would is unknown."),
    };
    let held = (!report.held.is_empty()).then(|| format!(" {} held back.", report.held.len()));
    format!("{writes} {reboots}{}", held.unwrap_or_default())
}

fn change(change: &Change) -> Vec<String> {
    let verb = match change.action {
        Verb::Create => "create",
        Verb::Change => "change",
        Verb::Delete => "delete",
    };
    let mut details = change.fields.iter().flat_map(field).map(|line| format!("    {line}"));
    let mut lines = vec![format!("{verb} {} {}", change.kind, change.name)];
    lines.extend(details.by_ref().take(HEIGHT));
    lines.extend(Some(details.count()).filter(|more| *more > 0).map(|more| format!("    and {more} more")));
    lines
}

fn field(Field { path, from, to }: &Field) -> Vec<String> {
    match (from, to) {
        (Value::Null, _) => vec![format!("+ {path}: {}", cut(to))],
        (_, Value::Null) => vec![format!("- {path}: {}", cut(from))],
        // A configuration file: only its changed lines.
        (Value::String(old), Value::String(new)) if old.contains('\n') && new.contains('\n') => {
            let signed = [('-', old, new), ('+', new, old)].into_iter().flat_map(|(sign, text, other)| {
                surplus(text, other).into_iter().map(move |line| format!("    {sign} {line}"))
            });
            [format!("~ {path}:")].into_iter().chain(signed).collect()
        }
        _ => vec![format!("~ {path}: {} -> {}", cut(from), cut(to))],
    }
}

/// The lines that `text` has more often than `other`.
fn surplus<'a>(text: &'a str, other: &'a str) -> Vec<&'a str> {
    let mut counts = HashMap::<_, usize>::new();
    other.lines().for_each(|line| *counts.entry(line).or_default() += 1);
    let is_surplus = |line: &&str| counts.get_mut(*line).filter(|left| **left > 0).map(|left| *left -= 1).is_none();
    text.lines().filter(is_surplus).collect()
}

fn cut(value: &Value) -> String {
    let text = value.to_string();
    text.char_indices().nth(WIDTH).map_or(text.clone(), |(end, _)| format!("{}...", &text[..end]))
}

fn pods(Pods { effect, kind, name, count }: &Pods) -> String {
    match effect {
        Effect::Start => format!("start   {kind} {name}"),
        Effect::Restart => format!("restart {kind} {name} ({})", counted(*count, "pod")),
        Effect::Stop => format!("stop    {kind} {name} ({})", counted(*count, "pod")),
    }
}

fn reboot(Reboot { pool, nodes, machine_configs, .. }: &Reboot, when: &str) -> String {
    format!("pool {pool}: {}{when}, for {}", counted(*nodes, "node"), machine_configs.join(", "))
}

fn rollout(
    Rollout { max_rebooting_pools, approvals, window_opens_at, updating, waiting, waves }: &Rollout,
) -> Vec<String> {
    let wave = |(Wave { pools, nodes, alone, .. }, number): (&Wave, usize)| {
        let pools = pools.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        let alone = if *alone { "; more than maxRebootingPools, so it goes alone" } else { "" };
        format!("wave {number}: {} in {pools}{alone}", counted(*nodes, "node"))
    };
    let mut lines: Vec<_> = waves.iter().zip(1..).map(wave).collect();
    lines.extend(waiting.iter().map(|(pool, change)| format!("{pool} has a change waiting already: {change}")));
    if max_rebooting_pools.is_some() && !updating.is_empty() {
        lines.push(format!("these are updating now, and may hold the first slots: {}", updating.join(", ")));
    }
    if !approvals.is_empty() {
        lines.push(format!("each waits for its approval: coppice approve {}", approvals.join(" ")));
    }
    lines.extend(window_opens_at.iter().map(|time| format!("the next window opens at {:.0}", time.0)));
    lines
}

fn unknown(Unknown { pools, cause }: &Unknown) -> String {
    match &pools[..] {
        [] => format!("any node: unknown, since {cause}"),
        [pool] => format!("pool {pool}: unknown, since {cause}"),
        _ => format!("pools {}: unknown, since {cause}", pools.join(", ")),
    }
}

fn held(Held { kind, tree, failed, reason, message }: &Held) -> String {
    format!("{} would {} ({reason}): {message}", tree.as_ref().unwrap_or(kind), if *failed { "fail" } else { "wait" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_shows_each_line_that_it_gains_or_loses() {
        let [from, to] = ["a\nsame\nb\nsame\n", "a\nsame\nc\nsame\nd\nsame\n"].map(Value::from);
        let lines = field(&Field { path: "file".into(), from, to });
        assert_eq!(lines, ["~ file:", "    - b", "    + c", "    + d", "    + same"]);
    }
}
