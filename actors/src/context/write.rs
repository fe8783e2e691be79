//! Sends a draft: again if the object had moved on, and no more once it is clear that the server undoes it.

use std::sync::{Arc, atomic::Ordering};

use serde_json::Value;
use tokio::time::Instant;

use super::{
    Context, PlannedWrite,
    admission::Patch,
    draft::{Draft, Relation, Target, Write},
    history::{Part, WriteId, existence},
    unanswered::Attempt,
};
use crate::{
    Error,
    cache::{Cache, Content, Record},
    client::{Call, difference::digest, limiter::Permit, patch::differs_beyond},
    object::{AnyObject, Kind},
};

/// How often a write that met a newer object is worked out again before the pass fails and backs off.
pub(super) const REDRAFTS: usize = 5;
/// The same for a guarded write. Of many that race, only one gets through each time.
const GUARDED_REDRAFTS: usize = 32;

/// What [`Context::ensure`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ensured {
    /// The object did not exist, and does now.
    Created,
    /// The object, its status or both differed, and were patched.
    Patched,
    /// There was nothing to write, or nothing that the server would keep.
    Unchanged,
}

/// How far a write has come.
enum Stage {
    /// The next draft is to be sent.
    Unsent,
    /// The server stored something else, perhaps through another writer. A guarded patch will tell.
    Unexplained,
    /// The server made this of our write, so whatever still differs is its doing.
    Admitted(Arc<Record>),
}

/// One call of `ensure` or its like.
pub(super) struct Change<'a, K, F> {
    pub(super) target: Target<'a, K>,
    pub(super) change: F,
    /// If set, the result is checked at once, and admission may undo any field but these.
    pub(super) required: Option<&'a [&'a str]>,
    /// Every patch applies only to the version that it was worked out from.
    pub(super) guarded: bool,
    /// For a guarded change, the object as it last saw or left it.
    pub(super) last: Option<Arc<Record>>,
}

impl<'a, K, F> Change<'a, K, F> {
    pub(super) fn new(target: Target<'a, K>, change: F) -> Self {
        Self { target, change, required: None, guarded: false, last: None }
    }
}

impl Context {
    pub(super) async fn write<K: AnyObject, E: From<Error>>(
        &self,
        mut change: Change<'_, K, impl FnMut(&mut K) -> Result<(), E>>,
    ) -> Result<(Ensured, Option<Arc<Record>>), E> {
        let cache = self.follow(&change.target.kind, &change.target.key, Content::Either).await?;
        let mut outcome = Ensured::Unchanged;
        for part in [Part::Main, Part::Status] {
            let (effect, status_follows) = self.write_part(&cache, part, &mut change).await?;
            outcome = if outcome == Ensured::Unchanged { effect } else { outcome };
            if effect == Ensured::Created && cache.watch.has_selector() && !self.is_preview() {
                // This fails if the new object is outside the watch, where no change to it would be seen.
                Box::pin(self.follow(&change.target.kind, &change.target.key, Content::Either)).await?;
            }
            if !status_follows || (self.is_preview() && outcome != Ensured::Unchanged) {
                break;
            }
        }
        Ok((outcome, change.last))
    }

    /// Also tells whether the status differs.
    async fn write_part<K: AnyObject, E: From<Error>>(
        &self,
        cache: &Cache,
        part: Part,
        Change { target, change, required, guarded, last }: &mut Change<'_, K, impl FnMut(&mut K) -> Result<(), E>>,
    ) -> Result<(Ensured, bool), E> {
        let (kind, key, is_child) = (&target.kind, &target.key, target.relation == Relation::Child);
        let (id, mut made_here) = ((cache.id, key.clone(), part), None);
        let (mut stage, mut outcome, mut redrafts, mut held, mut whole) =
            (Stage::Unsent, Ensured::Unchanged, 0, None, None);
        // A first create is certain, so a draft made before a wait for the permit would be wasted.
        let creates = part == Part::Main && target.blank.is_some() && cache.get(key).is_none();
        if creates
            && !self.is_preview()
            && !self.subscriber.saw_deletion()
            && self.scope.services.pass_limiter.is_busy()
        {
            held = Some(self.permit().await?);
        }
        loop {
            let live = match (&stage, cache.get(key)) {
                (Stage::Admitted(stored), _) => Some(stored.clone()),
                (_, Some(cached)) if cached.trimmed => {
                    if whole.as_ref().is_none_or(|whole: &Arc<Record>| whole.version < cached.version) {
                        held = None;
                        whole = self.refresh(kind, key).await?;
                    }
                    whole.clone()
                }
                (_, cached) => cached,
            };
            *last = live.clone().filter(|_| *guarded);
            let Draft { main, status, objection } = target.draft(live.as_deref(), change)?;
            let status_differs = status.is_some();
            let Some(mut write) = (if part == Part::Main { main } else { status }) else {
                self.limits.history.lock().unaltered(&id);
                return Ok((outcome, status_differs));
            };
            if let Some(live) = &live {
                if let Some(problem) = objection.filter(|_| made_here != live.controller) {
                    held = None;
                    self.refuse_unless_made_here(kind, live, problem).await?;
                    made_here.clone_from(&live.controller);
                }
                let patch = Patch::new(&id, kind, live, &write.differences, required.unwrap_or_default());
                match stage {
                    Stage::Admitted(_) => {
                        self.accept_alteration(&patch, is_child && part == Part::Main).await?;
                        return Ok((outcome, status_differs));
                    }
                    _ if self.is_in_vain(&patch)? => return Ok((outcome, status_differs)),
                    Stage::Unexplained => write.guard(live),
                    Stage::Unsent if *guarded => write.guard(live),
                    Stage::Unsent => {}
                }
            }
            let effect = if live.is_some() { Ensured::Patched } else { Ensured::Created };
            if let Some(preview) = &self.preview {
                preview.lock().extend(PlannedWrite::new(kind.object(key), live.as_deref(), write.call));
                return Ok((effect, status_differs));
            }
            if held.is_none() {
                let values = if *guarded {
                    // Those who share a guarded field expect it to change, so only putting a value back is a fight.
                    self.check_unanswered(&id, live.as_deref());
                    self.limits.history.lock().restorations(&id, &write.differences)
                } else {
                    write.live_values()
                };
                self.check_contest(kind, &id, live.as_deref(), &values).await?;
            }
            if is_child && self.needs_confirming(live.as_deref()) {
                // Asking takes a permit of its own.
                held = None;
                self.confirm().await?;
            }
            let limiter = &self.scope.services.pass_limiter;
            let Some(permit) = held.take().or_else(|| limiter.try_acquire(&self.limits.last_request)) else {
                // Thousands may be waiting here. Each drops its draft, which would be stale by then anyway.
                drop((write, live));
                held = Some(self.permit().await?);
                continue;
            };
            let stale_codes: &[u16] = if live.is_some() { &[404, 409] } else { &[409] };
            let most = if *guarded { GUARDED_REDRAFTS } else { REDRAFTS };
            match self.store(permit, kind, &id, live.clone(), write).await {
                Ok(Stored { record, alone, effective }) => {
                    *last = guarded.then(|| record.clone());
                    // A Secret's `stringData` is never stored, and changes its `data`.
                    let changed = effective || live.is_some_and(|live| live.body() != record.body());
                    outcome = if outcome == Ensured::Unchanged && changed { effect } else { outcome };
                    if (effective && required.is_none()) || redrafts == most {
                        return Ok((outcome, status_differs));
                    }
                    (redrafts, whole) = (redrafts + 1, Some(record.clone()));
                    stage = if alone { Stage::Admitted(record) } else { Stage::Unexplained };
                }
                Err(error) if redrafts < most && error.code().is_some_and(|code| stale_codes.contains(&code)) => {
                    redrafts += 1;
                    whole = self.refresh(kind, key).await?;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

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
    alone: bool,
    /// It changed some of what it was meant to.
    effective: bool,
}

/// An object without the counters that any write moves.
fn content(record: &Record) -> Value {
    let mut object: Value = serde_json::from_str(record.json()).unwrap_or_default();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| !matches!(field.as_str(), "resourceVersion" | "generation"));
    }
    object
}
