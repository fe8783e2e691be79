//! What a pass may do.

mod admission;
mod applied;
mod apply;
mod confirm;
mod contest;
mod delete;
mod draft;
mod dynamic;
mod ensure;
mod former_manager;
mod history;
mod list_live;
mod objection;
pub(crate) mod orphans;
pub(crate) mod outcome;
mod ownership;
mod planned_write;
mod reader;
mod root;
mod scale;
mod secrets;
pub(crate) mod state;
mod store;
pub(crate) mod turn;
mod unanswered;
mod watches;
mod write;

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::{
    apply::ApplyOptions,
    planned_write::{Action, PlannedWrite},
    reader::Reader,
    write::Ensured,
};
use self::{history::WriteHistory, objection::Objection, ownership::ChildRules, state::StateSink, turn::TurnContext};
use crate::{
    Error, Key, Object,
    cache::{Answer, Record, Topic},
    client::{
        Call,
        limiter::{LastRequest, Permit},
    },
    leadership::fence::{Revision, WriteFence},
    object::{AnyObject, Kind},
};

/// What limits one tree's writes. It outlasts a pass, and a restart of the tree's actor.
#[derive(Default)]
pub(crate) struct WriteLimits {
    pub(crate) fence: WriteFence,
    last_request: LastRequest,
    history: Mutex<WriteHistory>,
}

/// The means of one pass: every read of [`Reader`], and writes.
///
/// A pass reads its own writes at once, and they do not wake it. Once its tree has changed or been removed, or the
/// runtime is stopping, every write fails with [`Error::Superseded`].
pub struct Context {
    reader: Reader,
    limits: Arc<WriteLimits>,
    revision: Revision,
    confirmed: AtomicBool,
    /// The server has refused a write in a way that a prompt retry cannot mend.
    was_refused: AtomicBool,
    child_rules: Mutex<ChildRules>,
    objection: Mutex<Option<Objection>>,
    phase: Mutex<(&'static str, Instant)>,
    wake_after: Mutex<Option<Duration>>,
    /// Set if the plan has a budget.
    turns: Option<Box<TurnContext>>,
    /// Set except in a preview.
    states: Option<Arc<dyn StateSink>>,
    /// In a preview, writes end up here and are not sent.
    preview: Option<Mutex<Vec<PlannedWrite>>>,
}

impl Deref for Context {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl Context {
    pub(crate) fn new(
        reader: Reader,
        limits: Arc<WriteLimits>,
        revision: Revision,
        phase: &'static str,
        turns: Option<Box<TurnContext>>,
        states: Option<Arc<dyn StateSink>>,
    ) -> Self {
        let (confirmed, was_refused, child_rules, objection, wake_after, preview) = Default::default();
        Self {
            reader,
            limits,
            revision,
            confirmed,
            was_refused,
            child_rules,
            objection,
            phase: Mutex::new((phase, Instant::now())),
            wake_after,
            turns,
            states,
            preview,
        }
    }

    pub(crate) fn for_preview(reader: Reader, phase: &'static str) -> Self {
        Self {
            preview: Some(Mutex::default()),
            confirmed: true.into(),
            ..Self::new(reader, Arc::default(), 0, phase, None, None)
        }
    }

    /// Starts a phase, which lasts until the next one. A stop within it has the reason `<name>Pending` or
    /// `<name>Failed` unless it gives its own. A pass starts in the phase `Reconcile`.
    pub fn phase(&self, name: &'static str) {
        let (ended, since) = std::mem::replace(&mut *self.phase.lock(), (name, Instant::now()));
        self.scope.services.metrics.phase(self.scope.kind(), ended, since.elapsed());
    }

    /// Runs the next pass within `delay` however this one ends, as for a finished tree that mirrors an outside system.
    pub fn wake_after(&self, delay: Duration) {
        let mut earliest = self.wake_after.lock();
        *earliest = Some(earliest.map_or(delay, |earlier| earlier.min(delay)));
    }

    /// Whether this pass is part of a [`preview`](crate::Runtime::preview), whose writes are neither sent nor read back.
    /// It should then go past its waits, and cause no effect outside the cluster.
    pub fn is_preview(&self) -> bool {
        self.preview.is_some()
    }

    /// Reads one object from the API server and not from a cache. It opens no watch, so it subscribes the pass only
    /// if something else watches the object.
    pub async fn get_live<K: Object>(&self, key: impl Into<Key>) -> Result<Option<K>, Error> {
        self.read_live(Kind::of::<K>(), key.into()).await
    }

    async fn read_live<K: AnyObject>(&self, kind: Kind, key: Key) -> Result<Option<K>, Error> {
        watches::check_scope(&kind, &key)?;
        self.subscriber.subscribe(Topic::Object(self.scope.services.caches.id(&kind), key.clone()), None);
        self.refresh(&kind, &key).await?.map(|record| record.decode(&kind)).transpose()
    }

    pub(crate) fn check_current(&self) -> Result<(), Error> {
        let current = self.limits.fence.admits(self.revision) && self.scope.leadership.is_live();
        if current { Ok(()) } else { Err(Error::Superseded) }
    }

    async fn permit(&self) -> Result<Permit<'_>, Error> {
        let (WriteLimits { fence, last_request, .. }, scope) = (&*self.limits, &self.scope);
        // Thousands may wait here, and each future that takes another by value holds it twice.
        let acquire = Box::pin(scope.services.pass_limiter.acquire(last_request));
        Box::pin(scope.leadership.during(fence.during(self.revision, acquire))).await?.ok_or(Error::Superseded)
    }

    async fn request(&self, permit: Permit<'_>, kind: &Kind, key: &Key, call: Call) -> Result<Answer, Error> {
        self.check_current()?;
        let turns = self.turns.as_ref().filter(|_| call.verb() != "get" && !matches!(call, Call::DryRun(_)));
        turns.inspect(|turns| turns.writing());
        let (caches, manager) = (&self.scope.services.caches, self.scope.controller.manager());
        let answer = Box::pin(caches.send_as(manager, Some(permit), kind, key, call)).await;
        turns.inspect(|turns| turns.answered(&answer));
        if answer.text.as_ref().is_err_and(|error| error.no_retry().is_some()) {
            self.was_refused.store(true, Ordering::Relaxed);
        }
        Ok(answer)
    }

    /// Reads an object live and brings the caches up to date with it.
    async fn refresh(&self, kind: &Kind, key: &Key) -> Result<Option<Arc<Record>>, Error> {
        let answer = self.request(self.permit().await?, kind, key, Call::Get).await?;
        self.scope.services.caches.refreshed(kind, answer).inspect(|live| self.note_secret(kind, live.as_ref()))
    }

    pub(crate) fn current_phase(&self) -> &'static str {
        self.phase.lock().0
    }

    pub(crate) fn into_planned_writes(self) -> Vec<PlannedWrite> {
        self.preview.map(Mutex::into_inner).unwrap_or_default()
    }
}
