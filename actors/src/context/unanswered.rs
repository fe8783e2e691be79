//! Writes whose answer was lost, and how a later look at the object tells whether they took effect.

use std::sync::Arc;

use tokio::time::Instant;

use super::history::{FieldValue, Part, existence};
use crate::{cache::Record, leadership::fence::Revision};

pub(super) struct Unanswered {
    pub(super) at: Instant,
    pub(super) revision: Revision,
    pub(super) attempt: Attempt,
}

pub(super) enum Attempt {
    /// With how many deletions the actor had seen.
    Create {
        deletions: u32,
    },
    Change {
        before: Arc<Record>,
        wanted: Vec<FieldValue>,
    },
    Delete {
        uid: String,
    },
}

impl Attempt {
    /// What the write left, if the object has moved on since as it would have by that write.
    pub(super) fn result(&self, part: Part, live: Option<&Record>, deletions_now: u32) -> Option<Vec<FieldValue>> {
        match self {
            Self::Create { deletions } => (*deletions != deletions_now).then(|| vec![existence(true)]),
            Self::Delete { uid } => live.is_none_or(|live| live.uid != *uid).then(|| vec![existence(false)]),
            Self::Change { before, wanted } => {
                let live = live.filter(|live| live.version > before.version)?;
                // The object's own controller writes its status whether or not our write arrives.
                let is_status_alone = live.same_intent(before) && live.status() != before.status();
                (part == Part::Status || !is_status_alone).then(|| wanted.clone())
            }
        }
    }
}
