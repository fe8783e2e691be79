//! What a pass may do.

mod delete;
mod draft;
mod ensure;
mod reader;

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

pub use self::{ensure::Ensured, reader::Reader};
use crate::{
    Error, Key, Object, PlannedWrite, Step, Stop,
    api::Call,
    cache::{Record, Topic},
    events::{self, Note},
    object::Kind,
    scope::Basis,
    slots::{Pace, Slot},
};

/// A number that the supervisor gives each order. A later order of the same root has a greater one.
pub(crate) type Revision = u64;

/// What all passes of one actor share with its supervisor.
#[derive(Default)]
pub(crate) struct Licence {
    /// The one revision whose pass may write, or 0 for none.
    pub(crate) revision: AtomicU64,
    pace: Pace,
}

/// The means of one pass: every read of [`Reader`], and writes.
///
/// A pass reads its own writes at once, and they do not wake it. Once its tree has changed or been removed, or the
/// runtime is stopping, every write fails with [`Error::Superseded`].
pub struct Context {
    reader: Reader,
    licence: Arc<Licence>,
    revision: Revision,
    confirmed: AtomicBool,
    phase: Mutex<(&'static str, Instant)>,
    wake_after: Mutex<Option<Duration>>,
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
    pub(crate) fn new(reader: Reader, licence: Arc<Licence>, revision: Revision, phase: &'static str) -> Self {
        let (confirmed, wake_after, preview) = Default::default();
        Self { reader, licence, revision, confirmed, phase: Mutex::new((phase, Instant::now())), wake_after, preview }
    }

    pub(crate) fn for_preview(reader: Reader, phase: &'static str) -> Self {
        Self { preview: Some(Mutex::default()), confirmed: true.into(), ..Self::new(reader, Arc::default(), 0, phase) }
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
        let (kind, key) = (Kind::of::<K>(), key.into());
        reader::check_scope(&kind, &key)?;
        self.subscriber.subscribe(Topic::Object(self.scope.services.caches.id(&kind), key.clone()), None);
        self.refresh(&kind, &key).await?.map(|record| record.decode(&kind)).transpose()
    }

    /// Makes sure, with one live read per pass, that the root as it is now still asks for this pass.
    ///
    /// Deletes do this by themselves. Call it before any other write that a stale cache must never cause. If the
    /// plan also rests on another object, read that with [`get_live`](Self::get_live) first: this waits for the plan
    /// to take in all that has been read.
    pub async fn confirm(&self) -> Result<(), Error> {
        if !self.confirmed.load(Ordering::Relaxed) {
            Box::pin(self.catch_up_with_root()).await?;
            self.confirmed.store(true, Ordering::Relaxed);
        }
        let calls = self.scope.plan_calls.load(Ordering::SeqCst);
        Box::pin(self.wait_for_plan(|basis| basis.calls >= calls)).await?;
        self.check_current()
    }

    /// Records a Kubernetes Event on the root, if [`Config::events`](crate::Config::events) is on. A failure is logged.
    pub async fn event(&self, reason: &str, note: &str) {
        if self.scope.services.config.events
            && !self.is_preview()
            && let Ok(slot) = self.slot().await
        {
            slot.run(Box::pin(events::record(&self.scope, Note { warning: false, reason, text: note }))).await;
        }
    }

    async fn catch_up_with_root(&self) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Partial {
            metadata: ObjectMeta,
        }
        let (scope, kind) = (&self.scope, self.scope.kind());
        let mut root = scope.root().ok_or(Error::Superseded)?;
        // The metadata is enough to tell a changed spec, and far smaller than a root with a thousand trees.
        let live = match self.request(self.slot().await?, kind, &scope.key, Call::GetMetadata).await {
            Ok(text) => serde_json::from_str::<Partial>(&text).ok(),
            Err(error) if error.code() == Some(404) => None,
            Err(error) => return Err(error),
        };
        let unchanged = live.is_some_and(|Partial { metadata }| {
            let live = ObjectMeta { resource_version: None, managed_fields: None, ..metadata };
            live.generation.is_some() && live == root.metadata()
        });
        if !unchanged {
            self.refresh(kind, &scope.key).await?.filter(|live| live.uid == scope.uid).ok_or(Error::Superseded)?;
            // The cached copy and not the answer, since a trimmed one is what the supervisor plans.
            root = scope.root().ok_or(Error::Superseded)?;
        }
        let planned =
            |root_planned: &Arc<Record>| root_planned.version >= root.version || root_planned.same_intent(&root);
        self.wait_for_plan(|basis| basis.root.as_ref().is_none_or(planned)).await
    }

    /// Once the supervisor has planned on a newer basis, it has also withdrawn this pass if need be.
    async fn wait_for_plan(&self, suffices: impl Fn(&Basis) -> bool) -> Result<(), Error> {
        let mut basis = self.scope.basis.subscribe();
        self.scope.term.during(async { drop(basis.wait_for(suffices).await) }).await
    }

    pub(crate) fn check_current(&self) -> Result<(), Error> {
        let current = self.licence.revision.load(Ordering::SeqCst) == self.revision && self.scope.term.is_live();
        if current { Ok(()) } else { Err(Error::Superseded) }
    }

    async fn slot(&self) -> Result<Slot<'_>, Error> {
        Box::pin(self.scope.term.during(self.scope.services.pass_slots.acquire(&self.licence.pace))).await
    }

    async fn request(&self, slot: Slot<'_>, kind: &Kind, key: &Key, call: Call) -> Result<String, Error> {
        self.check_current()?;
        Box::pin(slot.run(self.scope.services.api.send(kind, key, call))).await
    }

    /// Reads an object live and brings the caches up to date with it.
    async fn refresh(&self, kind: &Kind, key: &Key) -> Result<Option<Arc<Record>>, Error> {
        let caches = &self.scope.services.caches;
        let slot = self.slot().await?;
        let known = caches.holding(kind, key).iter().find_map(|cache| cache.get(key));
        caches.refreshed(kind, known.as_deref(), self.request(slot, kind, key, Call::Get).await)
    }

    /// Ends the pass. Returns its step, and the delay that it asked for.
    pub(crate) fn finish(&self, outcome: Result<(), Stop>) -> (Step, Option<Duration>) {
        let phase = self.phase.lock().0;
        self.phase(phase);
        (outcome.map_or_else(|stop| stop.into_step(phase), |()| Step::Done), *self.wake_after.lock())
    }

    pub(crate) fn current_phase(&self) -> &'static str {
        self.phase.lock().0
    }

    pub(crate) fn into_planned_writes(self) -> Vec<PlannedWrite> {
        self.preview.map(Mutex::into_inner).unwrap_or_default()
    }
}
