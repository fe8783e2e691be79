//! The requests of one pass. Each waits for a permit, and is sent only while the pass may still write.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{leftovers, memory::Memories, ownership::Keeper, planned::PlannedWrite};
use crate::{
    Error, Key, ObjectName, SentWrite,
    cache::{Record, Response, Subscriber},
    client::{
        Call,
        difference::Difference,
        limiter::{LastRequest, Permit},
    },
    leadership::fence::{Revision, WriteFence},
    mask::SeenSecrets,
    metrics::result_of,
    object::Kind,
    scope::{ClusterScope, Scope},
    trace::PassTrace,
};

/// What limits one tree's writes. It outlasts a pass, and a restart of the tree's actor.
#[derive(Default)]
pub(crate) struct WriteLimits {
    pub(crate) fence: WriteFence,
    last_request: LastRequest,
    pub(super) memories: Mutex<Memories>,
}

/// A write of this pass that does not hold, for which the runtime fails the pass whatever the controller says.
pub(crate) struct Objection {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    /// When a pass could end otherwise.
    pub(crate) until: Instant,
}

#[derive(Clone)]
pub(crate) struct Writer {
    pub(super) scope: ClusterScope,
    pub(super) subscriber: Arc<Subscriber>,
    pub(super) secrets: Arc<SeenSecrets>,
    pub(super) limits: Arc<WriteLimits>,
    pub(crate) revision: Revision,
    pub(crate) trace: Arc<PassTrace>,
    pub(super) pass: Arc<PassWrites>,
}

/// What has become of a pass's writes, in all clusters.
#[derive(Default)]
pub(super) struct PassWrites {
    /// When the root was last read live.
    pub(super) confirmed: Mutex<Option<Instant>>,
    was_refused: AtomicBool,
    unanswered: AtomicUsize,
    objection: Mutex<Option<Objection>>,
    /// In a preview, writes end up here and are not sent.
    pub(super) planned: Option<Mutex<Vec<PlannedWrite>>>,
}

/// A write to another cluster. If it is dropped without an answer, its tree's last pass must wait for it to land.
struct RemoteWrite<'a>(&'a Scope, Option<&'a str>);

impl Drop for RemoteWrite<'_> {
    fn drop(&mut self) {
        self.1.inspect(|tree| leftovers::doubt(self.0, tree));
    }
}

impl Writer {
    pub(crate) fn new(
        scope: ClusterScope,
        subscriber: Arc<Subscriber>,
        secrets: Arc<SeenSecrets>,
        limits: Arc<WriteLimits>,
        revision: Revision,
        trace: Arc<PassTrace>,
    ) -> Self {
        Self { scope, subscriber, secrets, limits, revision, trace, pass: Arc::default() }
    }

    /// The same pass's writer for another cluster.
    pub(crate) fn in_cluster(&self, scope: ClusterScope) -> Self {
        Self { scope, ..self.clone() }
    }

    pub(crate) fn start_preview(&mut self) {
        self.pass = Arc::new(PassWrites { planned: Some(Mutex::default()), ..PassWrites::default() });
    }

    pub(crate) fn is_preview(&self) -> bool {
        self.pass.planned.is_some()
    }

    pub(crate) fn into_planned_writes(self) -> Vec<PlannedWrite> {
        self.pass.planned.as_ref().map(|planned| std::mem::take(&mut *planned.lock())).unwrap_or_default()
    }

    pub(crate) fn keeper(&self) -> Keeper<'_> {
        Keeper::in_cluster(&self.scope)
    }

    pub(crate) fn check_current(&self) -> Result<(), Error> {
        let current = self.limits.fence.admits(self.revision) && self.scope.leadership.is_live();
        if current { Ok(()) } else { Err(Error::Superseded) }
    }

    pub(crate) async fn permit(&self) -> Result<Permit<'_>, Error> {
        let _queued = self.trace.queues();
        // Thousands may wait here, and each future that takes another by value holds it twice.
        self.while_current(Box::pin(self.scope.limiter().acquire(&self.limits.last_request))).await
    }

    /// Gives `work` up when the pass is superseded.
    pub(crate) async fn while_current<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let work = Box::pin(self.scope.leadership.during(self.limits.fence.during(self.revision, work)));
        work.await?.ok_or(Error::Superseded)
    }

    pub(super) fn try_permit(&self) -> Option<Permit<'_>> {
        self.scope.limiter().try_acquire(&self.limits.last_request)
    }

    pub(crate) async fn request(
        &self,
        permit: Permit<'_>,
        kind: &Kind,
        key: &Key,
        call: Call,
    ) -> Result<Response, Error> {
        self.check_current()?;
        let writes = usize::from(call.verb() != "get" && !matches!(call, Call::DryRun(_)));
        self.pass.unanswered.fetch_add(writes, Ordering::Relaxed);
        let (caches, manager) = (self.scope.caches(), self.scope.controller.manager());
        let _sent = self.trace.sends(call.verb(), kind.object(key));
        let may_create = matches!(call, Call::Create(_) | Call::Apply { .. });
        let tree = self.scope.remote.as_ref().and_then(|remote| remote.tree.as_deref());
        let mut remote_write = RemoteWrite(&self.scope, tree.filter(|_| may_create));
        let response = Box::pin(caches.send_as(manager, Some(permit), kind, key, call)).await;
        remote_write.1.take_if(|_| !response.is_inconclusive());
        self.pass.unanswered.fetch_sub(if response.is_inconclusive() { 0 } else { writes }, Ordering::Relaxed);
        if response.text.as_ref().is_err_and(|error| error.no_retry().is_some()) {
            self.pass.was_refused.store(true, Ordering::Relaxed);
        }
        Ok(response)
    }

    /// Sends a request that stores nothing, and whose response is not for the caches.
    pub(crate) async fn fetch(&self, kind: &Kind, key: &Key, call: Call) -> Result<String, Error> {
        self.request(self.permit().await?, kind, key, call).await?.text
    }

    /// Reads an object live and brings the caches up to date with it.
    pub(crate) async fn refresh(&self, kind: &Kind, key: &Key) -> Result<Option<Arc<Record>>, Error> {
        let response = self.request(self.permit().await?, kind, key, Call::Get).await?;
        self.scope.caches().refreshed(kind, response).inspect(|live| self.secrets.note(kind, live.as_ref()))
    }

    /// Notes a write for [`Handle::explain`](crate::Handle::explain).
    pub(super) fn trace_write(
        &self,
        verb: &'static str,
        object: ObjectName,
        differences: &[Difference],
        response: &Response,
    ) {
        const MOST_FIELDS: usize = 8;
        self.trace.wrote(|| {
            // A path has the names of the list entries on its way, which a pass may have taken from a Secret.
            let paths = differences.iter().filter(|it| !it.is_existence()).take(MOST_FIELDS);
            let mut fields: Vec<_> = paths.map(|it| it.path.to_string()).collect();
            fields.iter_mut().for_each(|path| self.secrets.mask(&self.scope.planned_secrets.lock(), path));
            SentWrite { verb, object, fields, result: result_of(response.text.as_ref().err()) }
        });
    }

    /// Whether a write of this pass may yet land.
    pub(crate) fn has_unanswered(&self) -> bool {
        self.pass.unanswered.load(Ordering::Relaxed) > 0
    }

    /// Whether the server has refused a write in a way that a prompt retry cannot mend.
    pub(crate) fn was_refused(&self) -> bool {
        self.pass.was_refused.load(Ordering::Relaxed)
    }

    /// For how much longer the server has asked to be left alone.
    pub(crate) fn retry_after(&self, now: Instant) -> Duration {
        self.limits.last_request.retry_at().map_or(Duration::ZERO, |at| at - now)
    }

    pub(super) fn object(&self, objection: Objection) {
        self.pass.objection.lock().get_or_insert(objection);
    }

    /// Returns the pass's first objection, or else a fight that is not over yet.
    pub(crate) fn end_pass(&self, now: Instant) -> Option<Objection> {
        let fight = self.limits.memories.lock().end_pass(now);
        self.pass.objection.lock().take().or(fight.map(|(message, until)| Objection {
            reason: "Contested",
            message,
            until,
        }))
    }
}
