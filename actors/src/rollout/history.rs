//! The last turns of one budget, for people. No decision rests on them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::TurnRequest;

/// How much of a turn is kept, so that a record stays far below a ConfigMap's limit.
const COVERS_LIMIT: usize = 20;
const NOTE_LIMIT: usize = 1_000;

/// A turn that was granted. See [`Budget::remembering`](crate::Budget::remembering).
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RecordedTurn {
    /// Its name.
    pub name: String,
    /// The first 20 of what it covered.
    pub covers: Vec<String>,
    /// The first 1,000 characters of its note.
    pub note: Option<String>,
    /// When its token was first seen on the root.
    pub approved: Option<Time>,
    /// When it was granted.
    pub began: Time,
    /// When its disruption was over, which is before any soak.
    pub ended: Option<Time>,
    /// It went past its times and the soak. See [`Turn::may_be_hurried`](crate::Turn::may_be_hurried).
    pub was_hurried: bool,
    /// It ended because a turn with its name began for another change.
    pub was_replaced: bool,
}

#[derive(Default)]
pub(super) struct History {
    pub(super) limit: usize,
    /// Oldest first.
    pub(super) turns: Vec<RecordedTurn>,
}

impl History {
    /// A turn that goes on with the same note, and on no new approval, stays one entry.
    pub(super) fn begin(&mut self, request: &TurnRequest, approved: Option<Time>, is_hurried: bool, now: Time) {
        let note = request.terms.note.as_ref().map(|note| note.chars().take(NOTE_LIMIT).collect());
        match self.last(&request.name).filter(|last| last.ended.is_none()) {
            Some(last) if last.note == note && (approved.is_none() || approved == last.approved) => {
                return last.was_hurried |= is_hurried;
            }
            Some(last) => (last.ended, last.was_replaced) = (Some(now.clone()), true),
            None => {}
        }
        self.turns.push(RecordedTurn {
            name: request.name.to_string(),
            covers: request.covers.iter().take(COVERS_LIMIT).map(|name| name.to_string()).collect(),
            note,
            approved,
            began: now,
            ended: None,
            was_hurried: is_hurried,
            was_replaced: false,
        });
        self.turns.drain(..self.turns.len().saturating_sub(self.limit));
    }

    /// Changes the end of the last turn with this name, if that is `from`.
    pub(super) fn move_end(&mut self, name: &str, from: &Option<Time>, to: Option<Time>) {
        if let Some(last) = self.last(name).filter(|last| last.ended == *from) {
            last.ended = to;
        }
    }

    /// Takes back a turn under which nothing was written.
    pub(super) fn cancel(&mut self, name: &str) {
        self.turns.retain(|turn| turn.name != name || turn.ended.is_some());
    }

    fn last(&mut self, name: &str) -> Option<&mut RecordedTurn> {
        self.turns.iter_mut().rfind(|turn| turn.name == name)
    }
}
