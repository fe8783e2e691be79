//! One object before and after a write.

use coppice_actors::{Action, PlannedWrite};
use serde::Serialize;
use serde_json::Value;

use super::{
    diff::{self, Field},
    merge::merge,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Verb {
    Create,
    Change,
    Delete,
}

#[derive(Clone, Debug, Serialize)]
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
        let [kind, name] =
            [&after["kind"], &after["metadata"]["name"]].map(|text| text.as_str().unwrap_or_default().to_owned());
        (before.as_ref() != Some(&after)).then(|| Self::new(&kind, None, &name, before, Some(after)))
    }

    pub(super) fn of_write(PlannedWrite { object, live, action, .. }: PlannedWrite) -> Self {
        let after = match action {
            Action::Create(created) => Some(created),
            Action::Patch(patch) => {
                let mut patched = live.clone().unwrap_or_default();
                merge(&mut patched, patch);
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
