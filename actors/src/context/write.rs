//! Sends a draft: again if the object had moved on, and no more once it is clear that the server undoes it.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{
    Context, PlannedWrite,
    admission::Patch,
    draft::{Draft, Relation, Target},
    history::{Part, WriteId},
    ownership::Control,
    store::Stored,
};
use crate::{
    Error,
    cache::{Cache, Content, Owner, Record},
    client::limiter::Permit,
    object::AnyObject,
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
#[derive(Default)]
enum Stage {
    /// The next draft is to be sent.
    #[default]
    Unsent,
    /// The server stored something else, perhaps through another writer. A guarded patch will tell.
    Unexplained,
    /// The server made this of our write, so whatever still differs is its doing.
    Admitted(Arc<Record>),
}

/// What a write checks beyond the usual.
#[derive(Clone, Copy, Default)]
pub(super) struct Checks<'a> {
    /// If set, the result is checked at once, and admission may undo any field but these.
    pub(super) required: Option<&'a [&'a str]>,
    /// Every patch applies only to the version that it was worked out from.
    pub(super) guarded: bool,
}

impl Context {
    /// Also returns, for a guarded change, the object as it last saw or left it. Without `blank`, nothing is created.
    pub(super) async fn write<K: AnyObject, E: From<Error>>(
        &self,
        target: Target<'_>,
        blank: Option<fn() -> K>,
        checks: Checks<'_>,
        mut change: impl FnMut(&mut K) -> Result<(), E>,
    ) -> Result<(Ensured, Option<Arc<Record>>), E> {
        let mut writer = Writer::start(self, &target, checks, blank.is_some()).await?;
        loop {
            let draft = target.draft(writer.live.as_deref(), blank, &mut change)?;
            if writer.send(draft).await? == Next::Done {
                return Ok((writer.outcome, writer.last));
            }
        }
    }
}

/// One call of `ensure` or its like. It takes drafts and knows no type, so that it is compiled once and not for each
/// kind and closure.
struct Writer<'a> {
    cx: &'a Context,
    target: &'a Target<'a>,
    checks: Checks<'a>,
    cache: Arc<Cache>,
    id: WriteId,
    part: PartProgress<'a>,
    /// What the next draft is to be made from.
    live: Option<Arc<Record>>,
    last: Option<Arc<Record>>,
    outcome: Ensured,
}

/// What is known of the part that is being written.
#[derive(Default)]
struct PartProgress<'a> {
    stage: Stage,
    /// The effect of its requests, if they have had one.
    effect: Option<Ensured>,
    redrafts: usize,
    permit: Option<Permit<'a>>,
    /// The object as last read or written, in case the cache has it trimmed.
    whole: Option<Arc<Record>>,
    /// A controller of the object that has been found to be our own doing.
    made_here: Option<Box<Owner>>,
    /// The version of an object without our mark that has been found to be ours, or adopted.
    vetted: Option<u64>,
}

#[derive(PartialEq)]
enum Next {
    Draft,
    Done,
}

impl<'a> Writer<'a> {
    fn start(
        cx: &'a Context,
        target: &'a Target<'a>,
        checks: Checks<'a>,
        may_create: bool,
    ) -> BoxFuture<'a, Result<Self, Error>> {
        Box::pin(async move {
            let cache = cx.follow(&target.kind, &target.key, Content::Either).await?;
            if target.relation == Relation::Child {
                cx.note_child_kind(&cache).await?;
            }
            // A first create is certain, so a draft made before a wait for the permit would be wasted.
            let creates = may_create && cache.get(&target.key).is_none() && !cx.subscriber.saw_deletion();
            let waits = creates && !cx.is_preview() && cx.scope.services.pass_limiter.is_busy();
            let permit = if waits { Some(cx.permit().await?) } else { None };
            let (id, part) =
                ((cache.id, target.key.clone(), Part::Main), PartProgress { permit, ..Default::default() });
            let outcome = Ensured::Unchanged;
            let mut writer = Self { cx, target, checks, cache, id, part, live: None, last: None, outcome };
            writer.read().await?;
            Ok(writer)
        })
    }

    async fn read(&mut self) -> Result<(), Error> {
        let (Target { kind, key, .. }, part) = (self.target, &mut self.part);
        self.live = match (&part.stage, self.cache.get(key)) {
            (Stage::Admitted(stored), _) => Some(stored.clone()),
            (_, Some(cached)) if cached.trimmed => {
                if part.whole.as_ref().is_none_or(|whole| whole.version < cached.version) {
                    part.permit = None;
                    part.whole = Box::pin(self.cx.refresh(kind, key)).await?;
                }
                part.whole.clone()
            }
            (_, cached) => cached,
        };
        self.cx.note_secret(kind, self.live.as_ref());
        self.last = self.live.clone().filter(|_| self.checks.guarded);
        Ok(())
    }

    fn send(&mut self, draft: Draft) -> BoxFuture<'_, Result<Next, Error>> {
        Box::pin(async move {
            let (cx, status_differs) = (self.cx, draft.status.is_some());
            if self.send_part(draft).await? == Next::Done {
                let effect = std::mem::take(&mut self.part).effect;
                if self.outcome == Ensured::Unchanged {
                    self.outcome = effect.unwrap_or(Ensured::Unchanged);
                }
                if effect == Some(Ensured::Created) && self.cache.watch.has_selector() && !cx.is_preview() {
                    // This fails if the new object is outside the watch, where no change to it would be seen.
                    Box::pin(cx.follow(&self.target.kind, &self.target.key, Content::Either)).await?;
                }
                let is_previewed = cx.is_preview() && self.outcome != Ensured::Unchanged;
                if self.id.2 == Part::Status || !status_differs || is_previewed {
                    return Ok(Next::Done);
                }
                self.id.2 = Part::Status;
            }
            self.read().await?;
            Ok(Next::Draft)
        })
    }

    async fn send_part(&mut self, Draft { main, status, objection }: Draft) -> Result<Next, Error> {
        let Self { cx, target: Target { kind, key, relation, .. }, checks, id, part, live, last, .. } = self;
        let (live, is_main, is_child) = (live.take(), id.2 == Part::Main, *relation == Relation::Child);
        let Some(mut write) = (if is_main { main } else { status }) else {
            cx.limits.history.lock().unaltered(id);
            return Ok(Next::Done);
        };
        if let Some(live) = &live {
            if let Some(problem) = objection.filter(|_| part.made_here != live.controller) {
                part.permit = None;
                cx.refuse_unless_made_here(kind, live, problem).await?;
                part.made_here.clone_from(&live.controller);
            }
            if is_child && !matches!(cx.scope.control(live), Control::Ours) && part.vetted != Some(live.version) {
                part.permit = None;
                cx.check_child(kind, live).await?;
                part.vetted = Some(live.version);
            }
            let patch = Patch::new(id, kind, live, &write.differences, checks.required.unwrap_or_default());
            match part.stage {
                Stage::Admitted(_) => {
                    cx.accept_alteration(&patch, (is_child && is_main).then_some(write.call)).await?;
                    return Ok(Next::Done);
                }
                _ if cx.is_in_vain(&patch)? => return Ok(Next::Done),
                Stage::Unexplained => write.guard(live),
                Stage::Unsent if checks.guarded => write.guard(live),
                Stage::Unsent => {}
            }
        }
        let effect = if live.is_some() { Ensured::Patched } else { Ensured::Created };
        if let Some(preview) = &cx.preview {
            preview.lock().extend(PlannedWrite::new(kind.object(key), live.as_deref(), write.call));
            part.effect = Some(effect);
            return Ok(Next::Done);
        }
        if part.permit.is_none() {
            let values = if checks.guarded {
                // Those who share a guarded field expect it to change, so only putting a value back is a fight.
                cx.check_unanswered(id, live.as_deref());
                cx.limits.history.lock().restorations(id, &write.differences)
            } else {
                write.live_values()
            };
            cx.check_contest(kind, id, live.as_deref(), &values).await?;
        }
        if is_child && cx.needs_confirming(live.as_deref()) {
            // Asking takes a permit of its own.
            part.permit = None;
            cx.confirm().await?;
        }
        let limiter = &cx.scope.services.pass_limiter;
        let Some(permit) = part.permit.take().or_else(|| limiter.try_acquire(&cx.limits.last_request)) else {
            // Thousands may be waiting here. Each drops its draft, which would be stale by then anyway.
            drop((write, live));
            part.permit = Some(cx.permit().await?);
            return Ok(Next::Draft);
        };
        let stale_codes: &[u16] = if live.is_some() { &[404, 409] } else { &[409] };
        let most = if checks.guarded { GUARDED_REDRAFTS } else { REDRAFTS };
        match Box::pin(cx.store(permit, kind, id, live.clone(), write)).await {
            Ok(Stored { record, alone, effective }) => {
                *last = checks.guarded.then(|| record.clone());
                // A Secret's `stringData` is never stored, and changes its `data`.
                if effective || live.is_some_and(|live| live.body() != record.body()) {
                    part.effect.get_or_insert(effect);
                }
                if (effective && checks.required.is_none()) || part.redrafts == most {
                    return Ok(Next::Done);
                }
                part.whole = Some(record.clone());
                part.stage = if alone { Stage::Admitted(record) } else { Stage::Unexplained };
            }
            Err(error) if part.redrafts < most && error.code().is_some_and(|code| stale_codes.contains(&code)) => {
                part.whole = cx.refresh(kind, key).await?;
            }
            Err(error) => return Err(error),
        }
        part.redrafts += 1;
        Ok(Next::Draft)
    }
}
