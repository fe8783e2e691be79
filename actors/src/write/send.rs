//! The loop that carries out an intent: decide, do what that says, and decide again until nothing is left.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    decide::{Decision, Findings, Lookup, Progress, Situation, Stage, decide, replicas_in},
    draft::{self, Draft},
    intent::{Goal, Intent, Purpose, Relation, Request},
    memory::{Memory, Part, Unanswered, WriteId},
    planned::plan,
    response::{self, Recovery, Sent},
    writer::{Objection, Writer},
};
use crate::{
    Error,
    cache::{Cache, Record},
    client::{
        Call,
        difference::{digest, fingerprint},
        limiter::Permit,
        refusal::is_allocation,
    },
    object::AnyObject,
};

/// What [`Context::ensure`](crate::Context::ensure) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ensured {
    /// The object did not exist, and does now.
    Created,
    /// The object, its status or both differed, and were patched.
    Patched,
    /// There was nothing to write, or nothing that the server would keep.
    Unchanged,
}

/// How a call has ended.
pub(crate) struct Outcome {
    /// A delete counts as a patch.
    pub(crate) effect: Ensured,
    /// The object as the call last saw or left it.
    pub(crate) live: Option<Arc<Record>>,
    /// The request that is due, for a call that only asks.
    pub(crate) due: Option<Box<Call>>,
}

impl Writer {
    /// Carries out a [`Goal::Change`]. Without `blank`, nothing is created. This is the only part of a write that is
    /// compiled for each kind and closure.
    pub(crate) async fn change<K: AnyObject, E: From<Error>>(
        &self,
        intent: &Intent<'_>,
        cache: &Cache,
        blank: Option<fn() -> K>,
        mut change: impl FnMut(&mut K) -> Result<(), E>,
    ) -> Result<Outcome, E> {
        let mut write = Write::new(self, intent);
        // A first create is certain, so a draft made before a wait for the permit would be wasted.
        let waits = blank.is_some() && write.is_first_create(cache);
        write.read(cache, waits).await?;
        loop {
            // The draft must be gone before any wait, since thousands of passes may be waiting.
            let (status_follows, next) = {
                let live = write.outcome.live.as_deref();
                match (write.id.2, draft::change(self.keeper(), intent, live, blank, &mut change)?) {
                    (Part::Main, Draft { main, status }) => {
                        (status.is_some() && !intent.only_asks, write.advance(main))
                    }
                    (_, Draft { status, .. }) => (false, write.advance(status)),
                }
            };
            match next.await? {
                Then::Decide => {}
                Then::Queue => write.read(cache, true).await?,
                Then::Done if status_follows => (write.id.2, write.progress) = (Part::Status, Progress::default()),
                Then::Done => return Ok(write.outcome),
            }
        }
    }

    /// Carries out any other goal, starting from what a cache has of the object.
    pub(crate) fn write<'a>(
        &'a self,
        intent: &'a Intent<'a>,
        cached: Option<Arc<Record>>,
    ) -> BoxFuture<'a, Result<Outcome, Error>> {
        Box::pin(async move {
            let mut write = Write::new(self, intent);
            write.start_from(cached).await?;
            while write.advance(None).await? != Then::Done {}
            Ok(write.outcome)
        })
    }
}

/// One call on its way.
struct Write<'a> {
    writer: &'a Writer,
    intent: &'a Intent<'a>,
    id: WriteId,
    progress: Progress,
    /// One that was waited for before the decision.
    permit: Option<Permit<'a>>,
    /// The root has been read live for this call.
    is_confirmed: bool,
    outcome: Outcome,
}

#[derive(PartialEq)]
enum Then {
    Decide,
    /// Wait for a permit, and decide on the object as it is then.
    Queue,
    Done,
}

impl<'a> Write<'a> {
    fn new(writer: &'a Writer, intent: &'a Intent<'a>) -> Self {
        let part = if matches!(intent.goal, Goal::Scale(_)) { Part::Scale } else { Part::Main };
        let id = (writer.scope.caches().id(&intent.kind), intent.key.clone(), part);
        let outcome = Outcome { effect: Ensured::Unchanged, live: None, due: None };
        Self { writer, intent, id, progress: Progress::default(), permit: None, is_confirmed: false, outcome }
    }

    fn is_dry(&self) -> bool {
        self.intent.only_asks || self.writer.is_preview()
    }

    fn is_first_create(&self, cache: &Cache) -> bool {
        let Writer { scope, subscriber, .. } = self.writer;
        let is_new = cache.get(&self.intent.key).is_none() && subscriber.deletions() == 0;
        is_new && !self.is_dry() && scope.limiter().is_busy()
    }

    async fn read(&mut self, cache: &Cache, waits: bool) -> Result<(), Error> {
        if waits {
            self.permit = Some(self.writer.permit().await?);
        }
        self.start_from(cache.get(&self.intent.key)).await
    }

    /// A trimmed object is read whole, unless that has been done.
    async fn start_from(&mut self, cached: Option<Arc<Record>>) -> Result<(), Error> {
        match cached {
            Some(cached) if cached.trimmed => {
                if self.outcome.live.as_ref().is_none_or(|whole| whole.version < cached.version) {
                    Box::pin(self.reread()).await?;
                }
            }
            cached => self.see(cached),
        }
        Ok(())
    }

    async fn reread(&mut self) -> Result<(), Error> {
        self.permit = None;
        let live = self.writer.refresh(&self.intent.kind, &self.intent.key).await?;
        self.see(live);
        Ok(())
    }

    fn see(&mut self, live: Option<Arc<Record>>) {
        let version = |live: &Option<Arc<Record>>| live.as_ref().map(|live| live.version);
        if version(&live) != version(&self.outcome.live) {
            self.progress.found = Findings::default();
        }
        self.writer.secrets.note(&self.intent.kind, live.as_ref());
        self.outcome.live = live;
    }

    /// Calls one of the plain functions.
    fn judge<T>(&self, judge: impl FnOnce(&Situation, &mut Memory) -> T) -> T {
        let situation = Situation {
            keeper: self.writer.keeper(),
            part: self.id.2,
            live: self.outcome.live.as_deref(),
            progress: &self.progress,
            is_dry: self.is_dry(),
            revision: self.writer.revision,
            deletions: self.writer.subscriber.deletions(),
            now: Instant::now(),
        };
        self.writer.limits.memories.lock().with(&self.id, |memory| judge(&situation, memory))
    }

    /// Decides once, and does what that says.
    fn advance(&mut self, change: Option<Request>) -> BoxFuture<'_, Result<Then, Error>> {
        let decision = self.judge(|at, memory| decide(self.intent, change, at, memory));
        let permit = self.permit.take();
        let result = match decision {
            Decision::Nothing => Ok(Then::Done),
            Decision::Refuse(error) => Err(error),
            Decision::Wait { until, reason, error } => {
                self.writer.object(Objection { reason, message: error.to_string(), until });
                Err(error)
            }
            Decision::LookUp(lookup) => return Box::pin(self.look_up(lookup)),
            Decision::Send { request, .. } if self.is_dry() => self.hold_back(request.call).map(|()| Then::Done),
            Decision::Send { request, must_confirm } => {
                let is_delete = matches!(self.intent.goal, Goal::Delete { .. });
                if must_confirm && (is_delete || !std::mem::replace(&mut self.is_confirmed, true)) {
                    (!is_delete).then(|| self.writer.doubt_root());
                    // Confirming takes a permit of its own.
                    return Box::pin(async {
                        self.writer.confirm().await?;
                        self.dispatch(request, None).await
                    });
                }
                return self.dispatch(request, permit);
            }
        };
        Box::pin(std::future::ready(result))
    }

    fn hold_back(&mut self, call: Call) -> Result<(), Error> {
        match self.writer.pass.planned.as_ref().filter(|_| !self.intent.only_asks) {
            None => self.outcome.due = Some(Box::new(call)),
            Some(planned) => {
                let (write, expected) = plan(self.intent, self.writer.keeper(), self.outcome.live.as_deref(), call)?;
                planned.lock().extend(write);
                self.had_effect();
                self.outcome.live = expected.map(Arc::new);
            }
        }
        Ok(())
    }

    fn had_effect(&mut self) {
        if self.outcome.effect == Ensured::Unchanged {
            self.outcome.effect = if self.outcome.live.is_some() { Ensured::Patched } else { Ensured::Created };
        }
    }

    async fn look_up(&mut self, lookup: Lookup) -> Result<Then, Error> {
        let (Intent { kind, key, .. }, writer) = (self.intent, self.writer);
        let call = match &lookup {
            Lookup::Managers | Lookup::Rival => Call::GetMetadata,
            Lookup::Scale => Call::GetScale,
            Lookup::Trial(call) => Call::DryRun(Box::new(call.clone())),
        };
        let (text, found) = (writer.fetch(kind, key, call).await, &mut self.progress.found);
        match (lookup, text) {
            (Lookup::Rival, text) => found.managers = Some(text.unwrap_or_default().into()),
            (Lookup::Scale, text) => found.scale = Some(text?.into()),
            (_, Err(error)) => return Box::pin(self.recover(error)).await,
            (Lookup::Managers, Ok(text)) => found.managers = Some(text.into()),
            (Lookup::Trial(_), Ok(text)) => found.trial = Some(Box::new(Record::parse(kind, &text)?)),
        }
        Ok(Then::Decide)
    }

    fn dispatch(&mut self, request: Request, permit: Option<Permit<'a>>) -> BoxFuture<'_, Result<Then, Error>> {
        let (writer, is_note) = (self.writer, request.purpose == Purpose::Note);
        let permit = permit.or_else(|| writer.try_permit());
        if permit.is_none() && matches!(self.intent.goal, Goal::Change { .. }) && !is_note {
            // Thousands may be waiting. Each drops its draft, which would be stale by then anyway.
            return Box::pin(std::future::ready(Ok(Then::Queue)));
        }
        Box::pin(async move {
            if let Some(live) = self.outcome.live.as_ref().filter(|_| is_note) {
                self.progress.stage = Stage::Noting(fingerprint(live.body(), &request.differences));
            }
            let permit = match permit {
                Some(permit) => permit,
                None => writer.permit().await?,
            };
            let result = match Box::pin(self.send(permit, request)).await {
                Err(error) => Box::pin(self.recover(error)).await,
                next => next,
            };
            result.or_else(|error| {
                // The write itself has succeeded, and without the note a restart costs only one patch.
                if is_note {
                    tracing::debug!(%error, "cannot note what admission altered");
                }
                if is_note { Ok(Then::Done) } else { Err(error) }
            })
        })
    }

    /// Sends one write, and puts the response into the caches and the memory.
    async fn send(&mut self, permit: Permit<'a>, request: Request) -> Result<Then, Error> {
        let (Intent { kind, key, goal, .. }, Request { call, differences, purpose }) = (self.intent, request);
        let (Writer { scope, subscriber, revision, .. }, verb) = (self.writer, call.verb());
        let (caches, deletions) = (scope.caches(), subscriber.deletions());
        let unguarded = match &call {
            Call::Patch(it) | Call::PatchStatus(it) if it["metadata"]["resourceVersion"].is_null() => Some(it.clone()),
            _ => None,
        };
        let writing = subscriber.writing(self.id.0, kind, key);
        let response = self.writer.request(permit, kind, key, call).await?;
        self.writer.trace_write(verb, kind.object(key), &differences, &response);
        let text = match &response.text {
            Ok(text) => text,
            Err(_) => {
                // The attempt is kept, so that a fight is slowed down all the same.
                if response.is_inconclusive() && purpose != Purpose::Note {
                    let (before, revision) = (self.outcome.live.clone(), *revision);
                    self.judge(|at, memory| {
                        memory.lost_response(Unanswered { at: at.now, revision, before, deletions, differences });
                    });
                }
                return response.text.map(|_| Then::Done);
            }
        };
        tracing::info!(verb, object = %kind.object(key), "wrote an object");
        let (version, value) = match goal {
            Goal::Delete { .. } if response::lingers(text) => (Some(caches.answered(kind, response)?.version), 0),
            Goal::Delete { uid, .. } => {
                caches.answered_gone(kind, key, uid);
                (None, 0)
            }
            Goal::Scale(_) => (Some(Record::parse(kind, text)?.version), digest(&replicas_in(text))),
            _ => {
                let (stored, sent) = (caches.answered(kind, response)?, Sent { differences, purpose, unguarded });
                let accepted = self.judge(|at, memory| response::accepted(self.intent, sent, &stored, at, memory));
                if accepted.is_alone {
                    writing.resulted_in(Some(stored.version));
                }
                if accepted.has_effect {
                    self.had_effect();
                }
                self.see(Some(stored));
                let Some(stage) = accepted.next else { return Ok(Then::Done) };
                (self.progress.stage, self.progress.tries) = (stage, self.progress.tries + 1);
                return Ok(Then::Decide);
            }
        };
        self.judge(|at, memory| memory.wrote(*revision, differences.into_iter().map(|it| (it.path, value)), at.now));
        self.had_effect();
        if self.id.2 == Part::Scale {
            // The response is a Scale, so the object is read for the pass to see its own write.
            Box::pin(self.reread()).await?;
        }
        writing.resulted_in(version);
        Ok(Then::Done)
    }

    async fn recover(&mut self, error: Error) -> Result<Then, Error> {
        let names = &self.writer.scope.services.names;
        match self.judge(|at, _| response::recovery(self.intent, &error, at, &names.lock())) {
            None => return Err(error),
            Some(Recovery::OverruleSelf) => self.progress.found.overrules_self = true,
            Some(Recovery::Replace) => self.make_way().await?,
            Some(Recovery::Reread) => {
                if self.progress.stage == Stage::Admitted {
                    self.progress.stage = Stage::Unsent;
                }
                self.reread().await?;
                // An apply that was to create is invalid in itself, unless it has met an object.
                if self.outcome.live.is_none() && error.code() == Some(422) {
                    return Err(error);
                }
            }
        }
        self.progress.tries += 1;
        Ok(Then::Decide)
    }

    /// Deletes the object for the sake of its replacement, if that is valid.
    async fn make_way(&mut self) -> Result<(), Error> {
        let Intent { kind, key, goal, .. } = self.intent;
        if let (Goal::Apply { object, replace: Some(propagation), .. }, Some(old)) = (goal, &self.outcome.live) {
            // A create is validated and admitted before its name is found to be taken. The old object may hold its port.
            let trial = Call::DryRun(Box::new(Call::Create(Value::to_string(&object.object).into())));
            match self.writer.fetch(kind, key, trial).await {
                Err(Error::Refused { code, message, .. }) if code == 409 || is_allocation(&message) => {}
                response => drop(response?),
            }
            let delete = Intent::delete(kind.clone(), old, Relation::Unowned, propagation.clone());
            self.writer.write(&delete, Some(old.clone())).await?;
        }
        self.reread().await
    }
}
