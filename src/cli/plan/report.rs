//! A plan's findings, in the shape of `-o json`.

use coppice_actors::{Action, PlannedWrite, Step};
use serde::Serialize;
use serde_json::Value;

use super::{
    apply,
    diff::{self, Field},
    effects::{Pods, Reboot},
};
use crate::Settings;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) platform: String,
    pub(super) namespace: String,
    /// What applying the input does to the resources themselves.
    pub(super) resources: Vec<Change>,
    /// What the operator does then, in order.
    pub(super) writes: Vec<Change>,
    pub(super) reboots: Vec<Reboot>,
    /// Those of the pools that are not paused.
    pub(super) rebooted_nodes: u64,
    pub(super) pods: Vec<Pods>,
    pub(super) held: Vec<Held>,
    pub(super) notes: Vec<String>,
}

impl Report {
    pub(super) fn new(settings: &Settings, notes: Vec<String>) -> Self {
        Self {
            platform: settings.platform.to_string(),
            namespace: settings.namespace.clone(),
            notes,
            ..Self::default()
        }
    }

    pub(super) fn set_reboots(&mut self, reboots: Vec<Reboot>) {
        self.rebooted_nodes = reboots.iter().filter(|pool| !pool.paused).map(|pool| u64::from(pool.nodes)).sum();
        self.reboots = reboots;
    }

    pub(super) fn has_changes(&self) -> bool {
        !(self.resources.is_empty() && self.writes.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Verb {
    Create,
    Change,
    Delete,
}

#[derive(Debug, Serialize)]
pub(super) struct Change {
    pub(super) action: Verb,
    pub(super) kind: String,
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    /// Empty for a create or a delete.
    pub(super) fields: Vec<Field>,
    #[serde(skip)]
    pub(super) before: Option<Value>,
    #[serde(rename = "object")]
    pub(super) after: Option<Value>,
}

impl Change {
    pub(super) fn new(
        kind: &str,
        namespace: Option<&str>,
        name: &str,
        before: Option<Value>,
        after: Option<Value>,
    ) -> Self {
        let (action, fields) = match (&before, &after) {
            (Some(before), Some(after)) => (Verb::Change, diff::fields(before, after)),
            (None, Some(_)) => (Verb::Create, Vec::new()),
            (_, None) => (Verb::Delete, Vec::new()),
        };
        Self {
            action,
            kind: kind.into(),
            namespace: namespace.map(Into::into),
            name: name.into(),
            fields,
            before,
            after,
        }
    }

    pub(super) fn of_resource(before: Option<Value>, after: Value) -> Option<Self> {
        let [kind, name] = [&after["kind"], &after["metadata"]["name"]].map(|text| text.as_str().unwrap_or_default());
        (before.as_ref() != Some(&after)).then(|| Self::new(kind, None, name, before, Some(after.clone())))
    }

    pub(super) fn of_write(PlannedWrite { object, live, action, .. }: PlannedWrite) -> Self {
        let after = match action {
            Action::Create(created) => Some(created),
            Action::Patch(patch) => {
                let mut patched = live.clone().unwrap_or_default();
                apply::merge(&mut patched, patch);
                Some(patched)
            }
            Action::Delete => None,
        };
        Self::new(&object.kind, object.key.namespace(), object.key.name(), live, after)
    }

    /// Whether it alters anything at this JSON pointer.
    pub(super) fn touches(&self, pointer: &str) -> bool {
        let [before, after] = [&self.before, &self.after].map(|object| object.as_ref()?.pointer(pointer));
        before != after
    }
}

/// A part of a resource for which the operator would stop short.
#[derive(Debug, Serialize)]
pub(super) struct Held {
    pub(super) kind: String,
    /// `None` for the whole resource.
    pub(super) tree: Option<String>,
    /// Whether it makes the resource Degraded.
    pub(super) failed: bool,
    pub(super) reason: String,
    pub(super) message: String,
}

impl Held {
    pub(super) fn new(kind: &str, tree: String, step: &Step) -> Self {
        let (reason, message) = (step.reason().into(), step.message().into());
        Self { kind: kind.into(), tree: (tree != "(plan)").then_some(tree), failed: step.is_failed(), reason, message }
    }

    pub(super) fn paused(kind: &str) -> Self {
        let message = "its pause-reconciliation annotation stops all writes".into();
        Self { kind: kind.into(), tree: None, failed: false, reason: "ReconciliationPaused".into(), message }
    }
}
