//! The watch caches that all controllers of a runtime share.

mod index;
mod record;
mod reflector;
mod store;
mod subscriptions;
mod watch;
mod watch_cache;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::{task::JoinSet, time::Instant};

pub(crate) use self::{
    index::{Index, KindId, Subscriber, Topic},
    record::{LabelId, Owner, Record},
    store::Change,
    watch::Query,
    watch_cache::{Cache, FIRST_LIST},
};
use self::{
    reflector::{Ended, Reflector},
    store::Known,
};
pub use self::{watch::Watch, watch_cache::WatchHealth};
use crate::{
    Error, Key,
    client::{Api, Call, limiter::Permit},
    object::Kind,
};

pub(crate) struct Caches {
    pub(crate) index: Arc<Index>,
    api: Arc<Api>,
    kinds: RwLock<Vec<Kind>>,
    all: RwLock<Vec<Arc<Cache>>>,
    /// `None` unless the watches run.
    reflectors: Mutex<Option<JoinSet<()>>>,
    restores: tokio::sync::watch::Sender<()>,
}

/// The answer to a request about one object.
pub(crate) struct Answer {
    pub(crate) text: Result<String, Error>,
    /// What each cache knew of the object before the request was sent.
    known: Vec<(Arc<Cache>, Known)>,
}

impl Caches {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        let (index, kinds, all, reflectors, restores) = Default::default();
        Self { index, api, kinds, all, reflectors, restores }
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

    pub(crate) fn kind(&self, id: KindId) -> Kind {
        self.kinds.read()[id.0].clone()
    }

    /// Adds a watch before the caches start.
    pub(crate) fn declare(&self, mut watch: Watch) {
        let mut all = self.all.write();
        if let Some(at) = all.iter().position(|cache| cache.watch.same_objects(&watch)) {
            let theirs = all.remove(at).watch.clone();
            watch.trim =
                watch.trim.filter(|ours| theirs.trim.is_some_and(|theirs| std::ptr::fn_addr_eq(*ours, theirs)));
            watch.optional &= theirs.optional;
        }
        all.push(Arc::new(Cache::new(self.id(&watch.kind), watch, true, self.index.clone())));
    }

    /// The cache that answers `query` for a controller that has declared the watches `own`. Opens one if need be.
    pub(crate) fn covering(self: &Arc<Self>, query: Query<'_>, own: &[Watch]) -> Arc<Cache> {
        // What another controller trims away, or can do without, this one may need.
        let serves = |watch: &Watch| {
            watch.covers(query)
                && ((watch.trim.is_none() && !watch.optional) || own.iter().any(|it| it.same_objects(watch)))
        };
        let find = |all: &[Arc<Cache>]| all.iter().find(|cache| serves(&cache.watch)).cloned();
        let found = find(&self.all.read());
        found.unwrap_or_else(|| {
            let mut reflectors = self.reflectors.lock();
            let mut all = self.all.write();
            find(&all).unwrap_or_else(|| {
                // The process may have no right to more than has been declared.
                let declared = all.iter().map(|cache| &cache.watch).find(|watch| watch.covers(query));
                let mut watch = declared.cloned().unwrap_or_else(|| Watch::of(query.kind.clone()));
                (watch.trim, watch.optional) = (None, false);
                let cache = Arc::new(Cache::new(self.id(query.kind), watch, false, self.index.clone()));
                if let Some(reflectors) = &mut *reflectors {
                    while reflectors.try_join_next().is_some() {}
                    reflectors.spawn(self.clone().reflect(cache.clone()));
                }
                all.push(cache.clone());
                cache
            })
        })
    }

    pub(crate) fn matching(&self, wanted: impl Fn(&Cache) -> bool) -> Vec<Arc<Cache>> {
        self.all.read().iter().filter(|cache| wanted(cache)).cloned().collect()
    }

    /// Sends a request. Its answer is for [`answered`](Self::answered) or [`refreshed`](Self::refreshed).
    pub(crate) async fn send(&self, permit: Option<Permit<'_>>, kind: &Kind, key: &Key, call: Call) -> Answer {
        let holding = self.matching(|cache| cache.watch.may_hold(kind, key));
        let known = holding.into_iter().map(|cache| (cache.clone(), cache.store.read().known(key))).collect();
        let request = self.api.send(kind, key, call);
        Answer {
            text: match permit {
                Some(permit) => permit.run(request).await,
                None => request.await,
            },
            known,
        }
    }

    /// Stores the object that a request returned, so that every actor sees it however far the watch lags.
    pub(crate) fn answered(&self, kind: &Kind, Answer { text, known }: Answer) -> Result<Arc<Record>, Error> {
        let text = text?;
        let record = Arc::new(Record::parse(kind, &text)?);
        let selecting = || known.iter().filter(|(cache, _)| cache.watch.selects(&record));
        if let Some((cache, _)) = selecting().find(|(cache, known)| cache.is_synced() && known.contradicts(&record)) {
            self.restored(cache);
            return Err(Error::Superseded);
        }
        for cache in self.matching(|cache| cache.watch.may_hold(kind, &record.key) && cache.watch.selects(&record)) {
            let record = if cache.watch.trim.is_some() { cache.record(&text)? } else { record.clone() };
            cache.apply(|store| store.answered(record));
        }
        Ok(record)
    }

    pub(crate) fn answered_gone(&self, kind: &Kind, key: &Key, uid: &str) {
        let holding = self.matching(|cache| cache.watch.may_hold(kind, key));
        holding.iter().for_each(|cache| cache.apply(|store| store.answered_gone(key, uid)));
    }

    /// Takes the answer to a live read.
    pub(crate) fn refreshed(&self, kind: &Kind, answer: Answer) -> Result<Option<Arc<Record>>, Error> {
        if !answer.text.as_ref().is_err_and(|error| error.code() == Some(404)) {
            return self.answered(kind, answer).map(Some);
        }
        if let Some(known) = answer.known.iter().find_map(|(_, known)| known.record.as_ref()) {
            self.answered_gone(kind, &known.key, &known.uid);
        }
        Ok(None)
    }

    /// Tells each time that the cluster turns out to have been restored from a snapshot.
    pub(crate) fn restores(&self) -> tokio::sync::watch::Receiver<()> {
        self.restores.subscribe()
    }

    /// All caches describe a history that the cluster no longer has, so each is listed again before it is read.
    fn restored(&self, witness: &Cache) {
        let watch = witness.watch.object();
        tracing::warn!(%watch, "resource versions went back, as after a restore of etcd; listing everything again");
        self.api.metrics.restores.inc();
        self.all.read().iter().for_each(|cache| cache.await_list());
        self.restores.send_replace(());
    }

    async fn reflect(self: Arc<Self>, cache: Arc<Cache>) {
        let mut restores = self.restores();
        loop {
            cache.await_list();
            let reflector = Reflector::new(&cache, &self.api);
            tokio::select! {
                biased;
                _ = restores.changed() => {}
                ended = reflector.run(|| self.close_if_unread(&cache)) => match ended {
                    Ended::Closed => return,
                    Ended::Restored => self.restored(&cache),
                },
            }
        }
    }

    /// Forgets a watch that a read opened, if it has never worked and no pass asks for it any more.
    fn close_if_unread(&self, cache: &Arc<Cache>) -> bool {
        let mut all = self.all.write();
        // The list and the reflector hold one reference each, and a reader holds another until it has subscribed.
        let unread = Arc::strong_count(cache) == 2 && !self.index.has(&Topic::Health(cache.id));
        let closes = unread && !cache.declared && cache.store.read().is_new();
        if closes {
            all.retain(|other| !Arc::ptr_eq(other, cache));
        }
        closes
    }

    /// Runs the watches until the result is dropped.
    pub(crate) fn start(self: &Arc<Self>) -> impl Drop + Send + use<'_> {
        struct Running<'a>(&'a Caches);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                *self.0.reflectors.lock() = None;
            }
        }
        let mut reflectors = self.reflectors.lock();
        let reflect = |cache: &Arc<Cache>| {
            cache.await_list();
            self.clone().reflect(cache.clone())
        };
        *reflectors = Some(self.all.read().iter().map(reflect).collect());
        Running(self)
    }

    /// Waits until each watch has synced or been given up on. Passes that read one of the latter fail with the cause.
    pub(crate) async fn settled(&self) {
        for cache in self.matching(|_| true) {
            let _ = cache.synced().await;
        }
    }

    /// The last moment, up to `now`, at which a pass may have been waiting for a first list.
    pub(crate) fn awaited_until(&self, now: Instant) -> Option<Instant> {
        self.all.read().iter().filter_map(|cache| cache.awaited_until(now)).max()
    }

    /// Whether a watch that has worked, and that a pass may rely on, is failing.
    pub(crate) fn any_failing(&self) -> bool {
        self.all.read().iter().any(|cache| cache.is_synced() && !cache.is_up() && cache.health().required)
    }

    pub(crate) fn health(&self) -> Vec<WatchHealth> {
        self.matching(|_| true).iter().map(|cache| cache.health()).collect()
    }
}
