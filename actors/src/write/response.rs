//! What the server's response to a write means for the memory, and for the rest of the call.

use std::sync::Arc;

use serde_json::Value;

use super::{
    applied::Legacy,
    decide::{Situation, Stage, TRIES},
    intent::{Goal, Intent, Purpose, Relation},
    memory::Memory,
};
use crate::{
    Error, NoRetry,
    cache::Record,
    client::{
        difference::{Difference, digest, fingerprint},
        patch::differs_beyond,
    },
};

/// Like [`TRIES`], for a guarded write. Of many that race, only one gets through each time.
const GUARDED_TRIES: usize = 32;

/// What is kept of a request while it is on its way.
pub(super) struct Sent {
    pub(super) differences: Vec<Difference>,
    pub(super) purpose: Purpose,
    /// The patch, if it names no version, so that another writer's change may be mixed into the response.
    pub(super) unguarded: Option<Value>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Accepted {
    /// The write has changed the object.
    pub(super) has_effect: bool,
    /// No other writer's change can be mixed in, so its event is an echo.
    pub(super) is_alone: bool,
    /// `None` if the call is done with this part.
    pub(super) next: Option<Stage>,
}

/// Takes in the object that the server has made of a create, a patch or an apply.
pub(super) fn accepted(intent: &Intent, sent: Sent, stored: &Record, at: &Situation, memory: &mut Memory) -> Accepted {
    let Sent { differences, purpose, unguarded } = sent;
    if purpose == Purpose::Note {
        memory.rename_alteration(fingerprint(stored.body(), &differences));
        return Accepted { has_effect: false, is_alone: true, next: None };
    }
    let (mut is_alone, mut is_effective) = (true, true);
    if let Some(before) = at.live {
        let after = content(stored);
        // A patch that changes nothing is answered with someone else's version, whose event is no echo.
        let has_news = |patch| before.version != stored.version && differs_beyond(&content(before), &after, &patch);
        let left: Vec<_> = differences.iter().map(|it| (it.path.clone(), digest(it.path.of(&after)))).collect();
        is_alone = !unguarded.is_some_and(has_news);
        is_effective = differences.iter().zip(&left).any(|(before, (_, after))| before.live != *after);
        memory.wrote(at.revision, left, at.now);
    } else if at.deletions > 0 {
        // A first create is not remembered, which spares each of thousands of trees the memory.
        memory.wrote(at.revision, differences.into_iter().map(|it| (it.path, it.wanted)), at.now);
    }
    let next = match purpose {
        Purpose::Preparation => Some(Stage::Unsent),
        _ if is_effective && intent.required.is_none() => None,
        _ => Some(if is_alone { Stage::Admitted } else { Stage::Unexplained }),
    };
    // A Secret's `stringData` is never stored, and changes its `data`.
    Accepted { has_effect: is_effective || at.live.is_some_and(|live| live.body() != stored.body()), is_alone, next }
}

/// An object without the counters that any write moves.
fn content(record: &Record) -> Value {
    let mut object = record.value();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| !matches!(field.as_str(), "resourceVersion" | "generation"));
    }
    object
}

/// How a call goes on after the server has refused a request.
#[derive(Debug, PartialEq)]
pub(super) enum Recovery {
    /// The object has moved on. Read it, and decide again.
    Reread,
    /// Apply again, by force.
    OverruleSelf,
    /// Delete the object, and make it again.
    Replace,
}

/// `None` if the error stands. `controllers` are the names of the runtime's.
pub(super) fn recovery(intent: &Intent, error: &Error, at: &Situation, controllers: &[Arc<str>]) -> Option<Recovery> {
    if at.progress.tries >= if intent.is_guarded() { GUARDED_TRIES } else { TRIES } {
        return None;
    }
    match (error, &intent.goal, at.live) {
        (Error::Conflict { conflicts, .. }, Goal::Apply { object, force, .. }, Some(live)) => {
            // What `ensure` or `update` wrote counts as another manager's, though it has our name. Controllers that share
            // an unowned object share its fields, and one of them must change a value first.
            let is_shared = intent.relation != Relation::Child && object.legacy(at.keeper, live) == Legacy::Nothing;
            let is_ours = |manager: &str| match is_shared {
                true => manager == at.keeper.manager || controllers.iter().any(|name| **name == *manager),
                false => at.keeper.is_or_was(manager),
            };
            let was_forced = *force || at.progress.found.overrules_self;
            (!was_forced && conflicts.iter().all(|it| is_ours(&it.manager))).then_some(Recovery::OverruleSelf)
        }
        (_, Goal::Apply { replace: Some(_), .. }, Some(_)) if error.no_retry() == Some(NoRetry::Immutable) => {
            Some(Recovery::Replace)
        }
        _ => match (error.code()?, &intent.goal, at.live) {
            (409, ..) | (404, _, Some(_)) | (422, Goal::Apply { .. }, None) => Some(Recovery::Reread),
            _ => None,
        },
    }
}

/// Whether the response to a delete is an object that finalizers or a grace period keep in being.
pub(super) fn lingers(response: &str) -> bool {
    let Ok(object) = serde_json::from_str::<Value>(response) else { return false };
    let has_finalizers = |part: &str| object[part]["finalizers"].as_array().is_some_and(|names| !names.is_empty());
    has_finalizers("metadata")
        || (object["kind"] == "Namespace" && has_finalizers("spec"))
        || object["metadata"]["deletionGracePeriodSeconds"].as_i64().is_some_and(|seconds| seconds > 0)
}
