//! The writes that a preview holds back.

use serde_json::Value;

use crate::{ObjectName, cache::Record, client::Call};

/// One write that a preview held back.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PlannedWrite {
    /// The object.
    pub object: ObjectName,
    /// The object as it is, if it exists.
    pub live: Option<Value>,
    /// The request.
    pub action: Action,
}

/// The request of a [`PlannedWrite`].
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// A create, with the object.
    Create(Value),
    /// A JSON merge patch. For an apply, the one that is expected to have the same effect.
    Patch(Value),
    /// A delete.
    Delete,
}

impl PlannedWrite {
    pub(crate) fn new(object: ObjectName, live: Option<&Record>, call: Call) -> Option<Self> {
        let action = match call {
            Call::Create(object) => Action::Create(serde_json::from_slice(&object).ok()?),
            Call::Patch(patch) | Call::PatchStatus(patch) | Call::PatchScale(patch) => Action::Patch(patch),
            Call::Delete { .. } => Action::Delete,
            Call::Get | Call::GetMetadata | Call::GetScale => return None,
            Call::Apply { .. } | Call::PatchRootStatus(_) | Call::DryRun(_) => return None,
        };
        Some(Self { object, live: live.and_then(|live| serde_json::from_str(live.json()).ok()), action })
    }
}
