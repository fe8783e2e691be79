//! The watch caches that all controllers of a runtime share.

mod feed;
mod index;
mod record;
mod store;
mod watch;

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use thiserror_ext::AsReport;

pub use self::watch::Watch;
pub(crate) use self::{
    index::{Index, KindId, Subscriber, Topic},
    record::{LabelId, Record},
    store::{Change, Store},
};
use crate::{Error, Key, WatchHealth, api::Api, object::Kind, task::Task};

/// How long reads wait for a first list before they fail. A refusal fails them at once.
const FIRST_LIST: Duration = Duration::from_secs(60);

#[derive(Clone, Default, PartialEq)]
struct Progress {
    synced: bool,
    /// Reads have stopped waiting for the first list.
    given_up: bool,
    failure: Option<String>,
}

/// The cache of one watch.
pub(crate) struct Cache {
    pub(crate) id: KindId,
    pub(crate) watch: Watch,
    pub(crate) store: RwLock<Store>,
    index: Arc<Index>,
    /// Held from a change until its readers are woken, so that whoever finds it stored knows that they have been.
    announcing: Mutex<()>,
    progress: tokio::sync::watch::Sender<Progress>,
}

impl Cache {
    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Record>> {
        self.store.read().get(key)
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.progress.borrow().synced
    }

    /// Waits for the first list. Until it has come, an object that the cache lacks is unknown and not absent.
    pub(crate) async fn synced(&self) -> Result<(), Error> {
        let _ = self.progress.subscribe().wait_for(|progress| progress.synced || progress.given_up).await;
        let progress = self.progress.borrow();
        if progress.synced {
            return Ok(());
        }
        let cause = progress.failure.clone().unwrap_or_else(|| "its first list has not finished".into());
        Err(Error::Unsynced { object: self.watch.object(), cause })
    }

    fn record(&self, text: &str) -> Result<Arc<Record>, Error> {
        let trimmed = self.watch.trim.and_then(|trim| {
            let mut object: Value = serde_json::from_str(text).ok()?;
            // A panic here would end the watch for good, so the object is kept whole instead.
            std::panic::catch_unwind(move || {
                trim(&mut object);
                object.to_string()
            })
            .ok()
        });
        Record::parse(&self.watch.kind, trimmed.as_deref().unwrap_or(text)).map(Arc::new)
    }

    fn apply(&self, update: impl FnOnce(&mut Store) -> Option<Change>) {
        let _announcing = self.announcing.lock();
        let change = update(&mut self.store.write());
        if let Some(change) = change {
            self.index.changed(self.id, &change);
        }
    }

    fn listed(&self, records: Vec<Arc<Record>>, version: u64) {
        let _announcing = self.announcing.lock();
        let changes = self.store.write().finish_list(records, version);
        // First, or an actor that these changes wake could still find the cache unsynced, and fail.
        self.progress.send_modify(|progress| progress.synced = true);
        changes.iter().for_each(|change| self.index.changed(self.id, change));
        self.index.synced(self.id);
    }

    /// Records why the watch is failing, or that it works. Tells whether that is news.
    fn set_failure(&self, error: Option<&Error>) -> bool {
        let failure = error.map(|error| error.to_report_string());
        let refused = matches!(error.and_then(Error::code), Some(401 | 403 | 404));
        self.progress.send_if_modified(|progress| {
            let next = Progress { synced: progress.synced, given_up: progress.given_up || refused, failure };
            std::mem::replace(progress, next) != *progress
        })
    }
}

enum Feeds {
    NotStarted,
    Running(Vec<Task>),
    Stopped,
}

pub(crate) struct Caches {
    pub(crate) index: Arc<Index>,
    api: Arc<Api>,
    kinds: RwLock<Vec<Kind>>,
    all: RwLock<Vec<Arc<Cache>>>,
    feeds: Mutex<Feeds>,
}

impl Caches {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        let (kinds, all) = Default::default();
        Self { index: Arc::default(), api, kinds, all, feeds: Mutex::new(Feeds::NotStarted) }
    }

    pub(crate) fn id(&self, kind: &Kind) -> KindId {
        let known = self.kinds.read().iter().position(|known| known == kind);
        KindId(known.unwrap_or_else(|| {
            let mut kinds = self.kinds.write();
            kinds.iter().position(|known| known == kind).unwrap_or_else(|| {
                kinds.push(kind.clone());
                kinds.len() - 1
            })
        }))
    }

    /// Adds a watch before the caches start.
    pub(crate) fn declare(&self, mut watch: Watch) {
        let mut all = self.all.write();
        if let Some(at) = all.iter().position(|cache| cache.watch.same_objects(&watch)) {
            let theirs = all.remove(at).watch.trim;
            watch.trim = watch.trim.filter(|ours| theirs.is_some_and(|theirs| std::ptr::fn_addr_eq(*ours, theirs)));
        }
        all.push(self.create(watch));
    }

    fn create(&self, watch: Watch) -> Arc<Cache> {
        let (store, announcing, progress) = Default::default();
        Arc::new(Cache { id: self.id(&watch.kind), watch, store, index: self.index.clone(), announcing, progress })
    }

    /// The cache that sees every object with this namespace and name, where `None` means any. Opens one if need be.
    pub(crate) fn covering(&self, kind: &Kind, namespace: Option<&str>, name: Option<&str>) -> Arc<Cache> {
        let find = |all: &[Arc<Cache>]| {
            all.iter().find(|cache| cache.watch.kind == *kind && cache.watch.covers(namespace, name)).cloned()
        };
        let found = find(&self.all.read());
        found.unwrap_or_else(|| {
            let mut feeds = self.feeds.lock();
            let mut all = self.all.write();
            find(&all).unwrap_or_else(|| {
                let cache = self.create(Watch::of(kind.clone()));
                if let Feeds::Running(tasks) = &mut *feeds {
                    tasks.push(self.feed(&cache));
                }
                all.push(cache.clone());
                cache
            })
        })
    }

    pub(crate) fn matching(&self, wanted: impl Fn(&Watch) -> bool) -> Vec<Arc<Cache>> {
        self.all.read().iter().filter(|cache| wanted(&cache.watch)).cloned().collect()
    }

    pub(crate) fn holding(&self, kind: &Kind, key: &Key) -> Vec<Arc<Cache>> {
        self.matching(|watch| watch.kind == *kind && watch.covers_key(key))
    }

    /// Stores the object that a request returned, so that every actor sees it however far the watch lags.
    pub(crate) fn answered(&self, kind: &Kind, text: &str) -> Result<Arc<Record>, Error> {
        let record = Arc::new(Record::parse(kind, text)?);
        for cache in self.holding(kind, &record.key) {
            let record = if cache.watch.trim.is_some() { cache.record(text)? } else { record.clone() };
            cache.apply(|store| store.answered(record));
        }
        Ok(record)
    }

    pub(crate) fn answered_gone(&self, kind: &Kind, key: &Key, uid: &str) {
        self.holding(kind, key).iter().for_each(|cache| cache.apply(|store| store.answered_gone(key, uid)));
    }

    /// Takes the answer to a live read. `known` is what the cache held before the read was sent.
    pub(crate) fn refreshed(
        &self,
        kind: &Kind,
        known: Option<&Record>,
        answer: Result<String, Error>,
    ) -> Result<Option<Arc<Record>>, Error> {
        match answer {
            Ok(text) => self.answered(kind, &text).map(Some),
            Err(error) if error.code() == Some(404) => {
                if let Some(known) = known {
                    self.answered_gone(kind, &known.key, &known.uid);
                }
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn feed(&self, cache: &Arc<Cache>) -> Task {
        let (cache, api) = (cache.clone(), self.api.clone());
        Task::spawn(async move {
            let give_up = async {
                tokio::time::sleep(FIRST_LIST).await;
                cache.progress.send_modify(|progress| progress.given_up = true);
            };
            tokio::join!(give_up, feed::run(cache.clone(), api));
        })
    }

    /// Runs the watches until the result is dropped.
    pub(crate) fn start(&self) -> impl Drop + Send + use<'_> {
        struct Running<'a>(&'a Caches);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                *self.0.feeds.lock() = Feeds::Stopped;
            }
        }
        let mut feeds = self.feeds.lock();
        *feeds = Feeds::Running(self.all.read().iter().map(|cache| self.feed(cache)).collect());
        Running(self)
    }

    /// Waits until each watch has synced or been given up on. Passes that read one of the latter fail with the cause.
    pub(crate) async fn settled(&self) {
        for cache in self.matching(|_| true) {
            let _ = cache.synced().await;
        }
    }

    pub(crate) fn health(&self) -> Vec<WatchHealth> {
        let health = |cache: &Arc<Cache>| {
            let Progress { synced, failure, .. } = cache.progress.borrow().clone();
            WatchHealth { watch: cache.watch.object(), synced, failure, objects: cache.store.read().len() }
        };
        self.matching(|_| true).iter().map(health).collect()
    }
}
