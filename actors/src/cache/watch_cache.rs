//! The cache of one watch: its objects, and whether they can be relied on.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use thiserror_ext::AsReport;
use tokio::time::{Instant, timeout_at};

use super::{
    index::{Index, KindId},
    record::{LEFTOVERS, Record},
    store::{Change, Store},
    watch::Watch,
};
use crate::{Error, Key, ObjectName, latest::Latest};

/// How long reads wait for a first list before they fail. A refusal fails them at once.
pub(crate) const FIRST_LIST: Duration = Duration::from_secs(60);

/// Where `kubectl apply` keeps a copy of the object, a Secret's data included.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The state of one watch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WatchHealth {
    /// What it watches.
    pub watch: ObjectName,
    /// Whether it has been listed, since the start or since the cluster was restored.
    pub synced: bool,
    /// Why it is failing, if it is. Its cache then serves what it last saw.
    pub failure: Option<String>,
    /// How many objects its cache holds.
    pub objects: usize,
    /// Whether readiness depends on it. It does not on an [optional](Watch::optional) or
    /// [on-demand](Watch::on_demand) watch, or on one that a read opened for a kind that the cluster does not serve.
    pub required: bool,
}

impl WatchHealth {
    /// Whether it has been listed and works.
    pub fn is_up(&self) -> bool {
        self.synced && self.failure.is_none()
    }
}

/// Why a watch does not work.
#[derive(Clone, PartialEq)]
pub(crate) struct Failure {
    pub(crate) cause: String,
    code: Option<u16>,
}

impl Failure {
    /// Whether the cluster has no such kind.
    pub(crate) fn is_unserved(&self) -> bool {
        self.code == Some(404)
    }

    /// Whether waiting will not help.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.code, Some(400 | 401 | 403 | 404))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Listing {
    Awaited { since: Instant },
    Done { at: Instant },
}

struct WatchProgress {
    listing: Listing,
    failure: Option<Failure>,
}

impl WatchProgress {
    fn is_refused(&self) -> bool {
        self.failure.as_ref().is_some_and(Failure::is_refusal)
    }

    fn is_synced(&self) -> bool {
        matches!(self.listing, Listing::Done { .. })
    }
}

pub(crate) struct Cache {
    pub(crate) id: KindId,
    pub(crate) watch: Watch,
    /// False if a read opened it.
    pub(crate) declared: bool,
    pub(crate) store: RwLock<Store>,
    index: Arc<Index>,
    /// Held from a change until its readers are woken, so that whoever finds it stored knows that they have been.
    announcing: Mutex<()>,
    progress: Latest<WatchProgress>,
}

impl Cache {
    pub(super) fn new(id: KindId, watch: Watch, declared: bool, index: Arc<Index>) -> Self {
        let progress = WatchProgress { listing: Listing::Awaited { since: Instant::now() }, failure: None };
        let (store, announcing) = Default::default();
        Self { id, watch, declared, store, index, announcing, progress: Latest::new(progress) }
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Record>> {
        self.store.read().get(key)
    }

    pub(super) fn is_whole(&self) -> bool {
        self.watch.trim.is_none() && !self.watch.metadata_only
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.progress.read().is_synced()
    }

    pub(crate) fn is_up(&self) -> bool {
        let progress = self.progress.read();
        progress.is_synced() && progress.failure.is_none()
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.progress.read().failure.clone()
    }

    /// The last moment, up to `now`, at which a read would have waited for the first list.
    pub(super) fn awaited_until(&self, now: Instant) -> Option<Instant> {
        let progress = self.progress.read();
        match progress.listing {
            Listing::Awaited { since } => (!progress.is_refused()).then_some(now.min(since + FIRST_LIST)),
            Listing::Done { at } => Some(at),
        }
    }

    /// Waits for the first list. Until it has come, an object that the cache lacks is unknown and not absent.
    ///
    /// Another cluster may be away for good, so any failure of its watch is an error, and at once.
    pub(crate) async fn synced(&self) -> Result<(), Error> {
        let (listing, is_remote) = (self.progress.read().listing, self.watch.kind.cluster.is_some());
        let is_lost = |progress: &WatchProgress| is_remote && progress.failure.is_some();
        if let Listing::Awaited { since } = listing {
            let ends_wait = |it: &WatchProgress| (it.is_synced() || it.is_refused() || is_lost(it)).then_some(());
            let _ = timeout_at(since + FIRST_LIST, self.progress.until(ends_wait)).await;
        }
        let progress = self.progress.read();
        if progress.is_synced() && !is_lost(&progress) && !(self.watch.optional && progress.is_refused()) {
            return Ok(());
        }
        let cause = progress.failure.as_ref().map_or("its first list has not finished", |failure| &failure.cause);
        Err(Error::Unsynced { object: self.watch.object(), cause: cause.into() })
    }

    /// Makes reads wait for the next list, as for the first.
    pub(super) fn await_list(&self) {
        self.progress.update(|progress| progress.listing = Listing::Awaited { since: Instant::now() });
    }

    pub(super) fn record(&self, text: &str) -> Result<Arc<Record>, Error> {
        let is_of_secrets = self.watch.metadata_only && self.watch.kind.is_secret();
        let without_copy = (is_of_secrets && text.contains(LAST_APPLIED)).then(|| without_last_applied(text)).flatten();
        let text = without_copy.as_deref().unwrap_or(text);
        let trimmed = self.watch.trim.and_then(|trim| {
            let mut object: Value = serde_json::from_str(text).ok()?;
            if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.remove("managedFields");
            }
            // A panic here would end the watch for good, so the object is kept whole instead.
            let cut = std::panic::catch_unwind(move || {
                let whole = object.clone();
                trim(&mut object);
                // The caches go by these.
                for field in ["name", "namespace", "uid", "resourceVersion"] {
                    if let Some(value) = whole["metadata"].get(field) {
                        object["metadata"][field] = value.clone();
                    }
                }
                let annotations = whole["metadata"]["annotations"].as_object().into_iter().flatten();
                for (key, record) in annotations.filter(|(key, _)| key.starts_with(LEFTOVERS)) {
                    object["metadata"]["annotations"][key] = record.clone();
                }
                (object != whole).then(|| object.to_string())
            });
            cut.ok()?
        });
        let mut record = Record::parse(&self.watch.kind, trimmed.as_deref().unwrap_or(text))?;
        record.trimmed = trimmed.is_some();
        Ok(Arc::new(if self.watch.metadata_only { record.into_metadata() } else { record }))
    }

    /// Returns once the readers of all that is stored have been woken.
    pub(crate) fn finish_announcing(&self) {
        drop(self.announcing.lock());
    }

    pub(super) fn apply(&self, update: impl FnOnce(&mut Store) -> Option<Change>) {
        self.apply_event(None, update);
    }

    /// `event` is the object as the watch sent it.
    pub(super) fn apply_event(&self, event: Option<&str>, update: impl FnOnce(&mut Store) -> Option<Change>) {
        let _announcing = self.announcing.lock();
        let change = update(&mut self.store.write());
        // A change to what was trimmed away, such as a node's heartbeat, is none to a reader.
        let unseen = |change: &Change| {
            let states = change.old.as_ref().zip(change.new.as_ref()).filter(|(old, new)| old.trimmed && new.trimmed);
            self.watch.trim.is_some()
                && states.is_some_and(|(old, new)| old.same_intent(new) && old.status() == new.status())
        };
        if let Some(change) = change.filter(|change| !unseen(change)) {
            self.index.changed(self.id, &self.watch.kind, &change, event);
        }
    }

    pub(super) fn listed(&self, records: Vec<Arc<Record>>, version: u64) {
        let _announcing = self.announcing.lock();
        let changes = self.store.write().finish_list(records, version);
        // First, or an actor that these changes wake could still find the cache unsynced, and fail.
        let first = self.progress.update(|progress| {
            let first = !progress.is_synced();
            if first {
                *progress = WatchProgress { listing: Listing::Done { at: Instant::now() }, failure: None };
            }
            first
        });
        changes.iter().for_each(|change| self.index.changed(self.id, &self.watch.kind, change, None));
        if first {
            self.index.health_changed(self.id);
        }
    }

    /// Records why the watch is failing, or that it works. Tells whether that is news.
    pub(super) fn set_failure(&self, error: Option<&Error>) -> bool {
        let failure = error.map(|error| Failure { cause: error.to_report_string(), code: error.code() });
        let news = self.progress.update(|it| std::mem::replace(&mut it.failure, failure) != it.failure);
        if news {
            self.index.health_changed(self.id);
        }
        news
    }

    pub(super) fn health(&self) -> WatchHealth {
        let failure = self.failure();
        let unserved = !self.declared && failure.as_ref().is_some_and(Failure::is_unserved);
        WatchHealth {
            watch: self.watch.object(),
            synced: self.is_synced(),
            failure: failure.map(|failure| failure.cause),
            objects: self.store.read().len(),
            required: !self.watch.optional && !self.watch.on_demand && !unserved,
        }
    }
}

fn without_last_applied(text: &str) -> Option<String> {
    let mut object: Value = serde_json::from_str(text).ok()?;
    object.pointer_mut("/metadata/annotations")?.as_object_mut()?.remove(LAST_APPLIED);
    Some(object.to_string())
}
