//! The writes that a preview holds back.

use serde_json::Value;

use super::{
    intent::{Goal, Intent},
    ownership::Keeper,
};
use crate::{
    Error, ObjectName,
    cache::Record,
    client::{Call, patch::MergePatch},
};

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

/// Describes a request that is not sent. Also returns the object that is expected of it.
pub(super) fn plan(
    intent: &Intent,
    keeper: Keeper,
    live: Option<&Record>,
    call: Call,
) -> Result<(Option<PlannedWrite>, Option<Record>), Error> {
    let action = match (&intent.goal, live, call) {
        (Goal::Apply { object, .. }, None, _) => Some(Action::Create(object.object.clone())),
        (Goal::Apply { object, .. }, Some(live), _) => {
            let (before, after) = object.foresee(keeper, live);
            MergePatch::between(&before, after).map(|patch| Action::Patch(patch.body))
        }
        (.., Call::Create(object)) => serde_json::from_slice(&object).ok().map(Action::Create),
        (.., Call::Patch(patch) | Call::PatchStatus(patch) | Call::PatchScale(patch)) => Some(Action::Patch(patch)),
        _ => Some(Action::Delete),
    };
    let live = live.map(Record::value);
    let mut expected = live.clone();
    match &action {
        Some(Action::Create(object)) => expected = Some(object.clone()),
        Some(Action::Patch(patch)) => expected.iter_mut().for_each(|object| json_patch::merge(object, patch)),
        Some(Action::Delete) => expected = None,
        None => {}
    }
    let expected = expected.map(|object| Record::parse(&intent.kind, &object.to_string())).transpose()?;
    Ok((action.map(|action| PlannedWrite { object: intent.kind.object(&intent.key), live, action }), expected))
}
