//! Sends one write, and notes what the server made of it.

use std::sync::{Arc, atomic::Ordering};

use serde_json::Value;
use tokio::time::Instant;

use super::{
    Context,
    draft::Write,
    history::{WriteId, existence},
    unanswered::Attempt,
};
use crate::{
    Error,
    cache::Record,
    client::{Call, difference::digest, limiter::Permit, patch::differs_beyond},
    object::Kind,
};

impl Context {
    /// Whether a write to this child adopts it or makes it again, and the root has not been read live yet. The garbage
    /// collector may have orphaned or deleted the child for a root whose end we have yet to hear of.
    pub(super) fn needs_confirming(&self, live: Option<&Record>) -> bool {
        let has_root = |live: &Record| live.controller.as_ref().is_some_and(|owner| *owner.uid == *self.scope.uid);
        let in_doubt = live.map_or_else(|| self.subscriber.saw_deletion(), |live| !has_root(live));
        in_doubt && !self.confirmed.load(Ordering::Relaxed)
    }

    pub(super) async fn store(
        &self,
        permit: Permit<'_>,
        kind: &Kind,
        id: &WriteId,
        live: Option<Arc<Record>>,
        Write { call, differences }: Write,
    ) -> Result<Stored, Error> {
        let (key, verb) = (&id.1, call.verb());
        let unguarded = match &call {
            Call::Patch(patch) | Call::PatchStatus(patch) if patch["metadata"]["resourceVersion"].is_null() => {
                Some(patch.clone())
            }
            _ => None,
        };
        let writing = self.subscriber.writing(id.0, key);
        let deletions = self.subscriber.deletions();
        let attempt = || match live.clone() {
            Some(before) => {
                Attempt::Change { before, wanted: differences.iter().map(|it| (it.path.clone(), it.wanted)).collect() }
            }
            None => Attempt::Create { deletions },
        };
        let record =
            self.scope.services.caches.answered(kind, self.request_write(permit, kind, id, call, attempt).await?)?;
        self.note_secret(kind, Some(&record));
        tracing::info!(verb, object = %kind.object(key), "wrote an object");
        let mut stored = Stored { record: record.clone(), alone: true, effective: true };
        let left = match live {
            // A first create is not remembered, which spares each of thousands of trees the memory.
            None => self.subscriber.saw_deletion().then(|| vec![existence(true)]),
            Some(before) => {
                let after = content(&record);
                // A patch that changes nothing is answered with someone else's version, whose event is no echo.
                let has_news =
                    |patch| before.version != record.version && differs_beyond(&content(&before), &after, &patch);
                stored.alone = !unguarded.is_some_and(has_news);
                let left: Vec<_> = differences.iter().map(|it| (it.path.clone(), digest(it.path.of(&after)))).collect();
                stored.effective = differences.iter().zip(&left).any(|(before, (_, after))| before.live != *after);
                Some(left)
            }
        };
        if let Some(left) = left {
            self.limits.history.lock().wrote(id, self.revision, left, Instant::now());
        }
        if stored.alone {
            writing.resulted_in(Some(record.version));
        }
        Ok(stored)
    }
}

/// What the server made of a request.
pub(super) struct Stored {
    pub(super) record: Arc<Record>,
    /// No other writer's change can be mixed in.
    pub(super) alone: bool,
    /// It changed some of what it was meant to.
    pub(super) effective: bool,
}

/// An object without the counters that any write moves.
fn content(record: &Record) -> Value {
    let mut object: Value = serde_json::from_str(record.json()).unwrap_or_default();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| !matches!(field.as_str(), "resourceVersion" | "generation"));
    }
    object
}
