//! A plan, for people.

use std::fmt::{self, Display, Formatter};

use serde_json::Value;

use super::{
    change::{Change, Verb},
    diff::Field,
    effects::{Effect, Pods, Reboot},
    report::{Held, Report},
};

/// Longer values are cut. `-o json` has them whole.
const WIDTH: usize = 100;
/// What follows from a reason, beyond the tree that has it.
const CONSEQUENCES: [(&str, &str); 2] = [
    (
        "MachineConfigPoolPaused",
        "Nothing is written for a group with a paused pool. Its changes, and any reboot, follow once that is resumed.",
    ),
    (
        "ValidationErrorUnderNodeGroups",
        "Nothing is written for an invalid group. While one finds no pool, removed groups also keep their objects.",
    ),
];

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "Plan for {}, namespace {}", self.platform, self.namespace)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        section(f, "Applying the input would:", &self.resources)?;
        section(f, "The operator would:", &self.writes)?;
        section(f, "Pods:", &self.pods)?;
        section(f, "Reboots:", &self.reboots)?;
        section(f, "Held back:", &self.held)?;
        for (reason, consequence) in CONSEQUENCES {
            if self.held.iter().any(|held| held.reason == reason) {
                writeln!(f, "  {consequence}")?;
            }
        }

        let count = |verb| self.writes.iter().filter(|write| write.action == verb).count();
        let [create, change, delete] = [Verb::Create, Verb::Change, Verb::Delete].map(count);
        match (self.writes.is_empty(), self.has_changes()) {
            (true, false) => write!(f, "\nNo changes.")?,
            (true, true) => write!(f, "\nThe operator would write nothing.")?,
            (false, _) => write!(f, "\n{create} to create, {change} to change, {delete} to delete.")?,
        }
        let pools = self.reboots.iter().filter(|pool| !pool.paused && pool.nodes > 0).count() as u64;
        let waiting: u64 = self.reboots.iter().filter(|pool| pool.paused).map(|pool| u64::from(pool.nodes)).sum();
        match self.rebooted_nodes {
            0 => write!(f, " No node would reboot")?,
            nodes => write!(f, " {} in {} would REBOOT", counted(nodes, "node"), counted(pools, "pool"))?,
        }
        if waiting > 0 {
            write!(f, " now, and {waiting} once paused pools are resumed")?;
        }
        if !self.held.is_empty() {
            write!(f, ". {} held back", self.held.len())?;
        }
        writeln!(f, ".")
    }
}

fn section(f: &mut Formatter<'_>, title: &str, entries: &[impl Display]) -> fmt::Result {
    if !entries.is_empty() {
        writeln!(f, "\n{title}")?;
    }
    entries.iter().try_for_each(|entry| writeln!(f, "  {entry}"))
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Verb::Create => "create",
            Verb::Change => "change",
            Verb::Delete => "delete",
        };
        write!(f, "{verb} {} {}", self.kind, self.name)?;
        self.fields.iter().try_for_each(|field| write!(f, "\n      {field}"))
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { path, from, to } = self;
        match (from, to) {
            (Value::Null, _) => write!(f, "+ {path}: {}", cut(to)),
            (_, Value::Null) => write!(f, "- {path}: {}", cut(from)),
            // A configuration file: only its changed lines.
            (Value::String(old), Value::String(new)) if old.contains('\n') && new.contains('\n') => {
                write!(f, "~ {path}:")?;
                [('-', old, new), ('+', new, old)].into_iter().try_for_each(|(sign, text, other)| {
                    let mut only_here = text.lines().filter(|line| !other.lines().any(|other| other == *line));
                    only_here.try_for_each(|line| write!(f, "\n          {sign} {line}"))
                })
            }
            _ => write!(f, "~ {path}: {} -> {}", cut(from), cut(to)),
        }
    }
}

fn cut(value: &Value) -> String {
    let text = value.to_string();
    text.char_indices().nth(WIDTH).map_or(text.clone(), |(end, _)| format!("{}...", &text[..end]))
}

impl Display for Pods {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (workload, pods) = (format!("{} {}", self.kind, self.name), counted(self.count, "pod"));
        match self.effect {
            Effect::Start => write!(f, "start   {workload}"),
            Effect::Restart => write!(f, "restart {workload} ({pods})"),
            Effect::Stop => write!(f, "stop    {workload} ({pods})"),
        }
    }
}

impl Display for Reboot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (nodes, when) = (counted(self.nodes.into(), "node"), if self.paused { " once it is resumed" } else { "" });
        write!(f, "pool {}: {nodes}{when}, for {}", self.pool, self.machine_configs.join(", "))
    }
}

impl Display for Held {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let state = if self.failed { "would fail" } else { "would wait" };
        write!(f, "{} {state} ({}): {}", self.tree.as_ref().unwrap_or(&self.kind), self.reason, self.message)
    }
}
