//! The watch caches that all controllers of a runtime share.

mod discovery;
mod field_selector;
mod fields;
mod index;
mod query;
mod record;
mod reflector;
mod store;
mod subscriptions;
mod watch;
mod watch_cache;

use std::{future::pending, sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::{task::JoinSet, time::Instant};

use self::{
    discovery::Discovery,
    reflector::{Ended, Reflector},
    store::LastSeen,
};
pub(crate) use self::{
    field_selector::FieldSelector,
    index::{ClusterId, Index, Interest, KindId, LazyCause, Subscriber, Topic},
    query::{Content, Query},
    record::{ADMITTED, APPLIED, LEFTOVERS, LabelId, Owner, Record},
    store::Change,
    watch_cache::{Cache, FIRST_LIST},
};
pub use self::{watch::Watch, watch_cache::WatchHealth};
use crate::{
    Error, Key,
    client::{Api, Call, limiter::Permit},
    latest::Latest,
    object::Kind,
};

/// How often an on-demand watch looks whether anything still reads it.
const UNREAD_CHECK: Duration = Duration::from_secs(60);

pub(crate) struct Caches {
    /// All clusters share it.
    pub(crate) index: Arc<Index>,
    pub(crate) cluster: ClusterId,
    /// That cluster's name, unless it is the runtime's own.
    name: Option<Arc<Key>>,
    api: Arc<Api>,
    kinds: RwLock<Vec<Kind>>,
    all: RwLock<Vec<Arc<Cache>>>,
    /// `None` unless the watches run.
    reflectors: Mutex<Option<JoinSet<()>>>,
    /// How many restores have been noticed.
    restores: Latest<u64>,
    discovery: Discovery,
}

/// One listener's position among the restores of the cluster.
pub(crate) struct Restores<'a> {
    count: &'a Latest<u64>,
    seen: u64,
}

impl Restores<'_> {
    /// Waits for a restore that this listener has not been told of.
    pub(crate) async fn next(&mut self) {
        self.seen = self.count.until(|&count| (count != self.seen).then_some(count)).await;
    }
}

/// The answer to a request about one object.
pub(crate) struct Response {
    pub(crate) text: Result<String, Error>,
    /// What each cache knew of the object before the request was sent.
    known: Vec<(Arc<Cache>, LastSeen)>,
}

impl Response {
    /// Whether it leaves open if a write took effect. After a server error, such as a time-out of etcd, it still may.
    pub(crate) fn is_inconclusive(&self) -> bool {
        let is_refusal =
            |error: &Error| matches!(error, Error::Invalid { .. }) || error.code().is_some_and(|code| code < 500);
        self.text.as_ref().is_err_and(|error| !is_refusal(error))
    }
}

impl Caches {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        let (index, cluster, name, kinds, all, reflectors, restores, discovery) = Default::default();
        Self { index, cluster, name, api, kinds, all, reflectors, restores, discovery }
    }

    /// The caches of another cluster, with the same index as these.
    pub(crate) fn of_other(&self, cluster: ClusterId, name: Key, api: Arc<Api>) -> Self {
        Self { index: self.index.clone(), cluster, name: Some(Arc::new(name)), ..Self::new(api) }
    }

    /// The kind, with objects that are named as being in this cluster.
    pub(crate) fn here(&self, mut kind: Kind) -> Kind {
        kind.cluster.clone_from(&self.name);
        kind
    }

    pub(crate) fn api(&self) -> &Api {
        &self.api
    }

    pub(crate) fn id(&self, kind: &Kind) -> KindId {
        let known = self.kinds.read().iter().position(|known| known == kind);
        let number = known.unwrap_or_else(|| {
            let mut kinds = self.kinds.write();
            kinds.iter().position(|known| known == kind).unwrap_or_else(|| {
                kinds.push(kind.clone());
                kinds.len() - 1
            })
        });
        KindId(self.cluster, number as u32)
    }

    pub(crate) fn kind(&self, id: KindId) -> Kind {
        self.kinds.read()[id.1 as usize].clone()
    }

    /// Adds a watch before the caches start.
    pub(crate) fn declare(&self, mut watch: Watch) {
        if watch.on_demand {
            return;
        }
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
        self.declared_for(query, own).unwrap_or_else(|| {
            self.open(query, own, |all| {
                let of_kind = || all.iter().map(|cache| &cache.watch).filter(|watch| watch.kind == *query.kind);
                // The process may have no right to more than has been declared.
                let declared = of_kind().find(|watch| !watch.on_demand && watch.selects_all_of(query));
                if declared.is_none() && own.iter().any(|watch| watch.kind == *query.kind) {
                    let (object, declaration) = (query.object_name(), query.declaration());
                    tracing::warn!(%object, declaration, "no declared watch covers a read, so its whole kind is watched");
                }
                let mut watch = declared.cloned().unwrap_or_else(|| Watch::of(query.kind.clone()));
                (watch.trim, watch.optional, watch.metadata_only) = (None, false, query.wants_metadata());
                watch
            })
        })
    }

    /// Like [`covering`](Self::covering), but opens no watch that `own` does not ask for.
    pub(crate) fn declared_for(self: &Arc<Self>, query: Query<'_>, own: &[Watch]) -> Option<Arc<Cache>> {
        let found = serving(&self.all.read(), query, own);
        found.or_else(|| {
            let watch = own.iter().find_map(|watch| watch.demanded_by(query))?;
            Some(self.open(query, own, |_| watch))
        })
    }

    /// The caches of the watches in `own` that hold some of what `query` asks for.
    pub(crate) fn overlapping(&self, query: Query<'_>, own: &[Watch]) -> Vec<Arc<Cache>> {
        let is_own = |watch: &Watch| own.iter().any(|it| it.same_objects(watch));
        self.matching(|cache| cache.declared && cache.watch.overlaps(query) && is_own(&cache.watch))
    }

    /// The cache of a watch that no controller has declared, and that serves `query`. Opens it if need be.
    pub(crate) fn opened(self: &Arc<Self>, query: Query<'_>, watch: Watch) -> Arc<Cache> {
        self.open(query, std::slice::from_ref(&watch), |_| watch.clone())
    }

    fn open(
        self: &Arc<Self>,
        query: Query<'_>,
        own: &[Watch],
        watch: impl FnOnce(&[Arc<Cache>]) -> Watch,
    ) -> Arc<Cache> {
        let mut reflectors = self.reflectors.lock();
        let mut all = self.all.write();
        serving(&all, query, own).unwrap_or_else(|| {
            let cache = Arc::new(Cache::new(self.id(query.kind), watch(&all), false, self.index.clone()));
            if let Some(reflectors) = &mut *reflectors {
                while reflectors.try_join_next().is_some() {}
                reflectors.spawn(self.clone().reflect(cache.clone()));
            }
            all.push(cache.clone());
            cache
        })
    }

    pub(crate) fn matching(&self, wanted: impl Fn(&Cache) -> bool) -> Vec<Arc<Cache>> {
        self.all.read().iter().filter(|cache| wanted(cache)).cloned().collect()
    }

    /// Whether any event can follow from what the present pass has read. A live read subscribes to an object that no watch may see.
    pub(crate) fn can_wake(&self, subscriber: &Subscriber) -> bool {
        // Reaching another cluster reads its Secret, which tells nothing of what happens there.
        if subscriber.has_read(|topic| matches!(topic, Topic::Cluster(_))) {
            return subscriber.has_read(|topic| matches!(topic, Topic::Health(kind) if kind.0 != self.cluster));
        }
        subscriber.has_read(|topic| match topic {
            Topic::Object(kind, key) => {
                self.all.read().iter().any(|cache| cache.id == *kind && cache.watch.may_hold(&cache.watch.kind, key))
            }
            _ => true,
        })
    }

    /// Sends a request. Its answer is for [`answered`](Self::answered) or [`refreshed`](Self::refreshed).
    pub(crate) async fn send(&self, permit: Option<Permit<'_>>, kind: &Kind, key: &Key, call: Call) -> Response {
        self.send_as(&self.api.field_manager, permit, kind, key, call).await
    }

    /// The same for a field manager other than the runtime's.
    pub(crate) async fn send_as(
        &self,
        manager: &str,
        permit: Option<Permit<'_>>,
        kind: &Kind,
        key: &Key,
        call: Call,
    ) -> Response {
        let holding = self.matching(|cache| cache.watch.may_hold(kind, key));
        let known = holding.into_iter().map(|cache| (cache.clone(), cache.store.read().known(key))).collect();
        let request = self.api.send_as(manager, kind, key, call);
        Response {
            text: match permit {
                Some(permit) => permit.run(request).await,
                None => request.await,
            },
            known,
        }
    }

    /// Stores the object that a request returned, so that every actor sees it however far the watch lags.
    pub(crate) fn answered(&self, kind: &Kind, Response { text, known }: Response) -> Result<Arc<Record>, Error> {
        let text = text?;
        let delivered = |(key, version): (Key, u64)| {
            known
                .iter()
                .filter(|(cache, known)| cache.is_whole() && known.is_before(version))
                .find_map(|(cache, _)| cache.get(&key).filter(|cached| cached.version == version))
        };
        let record = match fields::peek(kind, &text).and_then(delivered) {
            Some(record) => record,
            None => Arc::new(Record::parse(kind, &text)?),
        };
        // Only the server knows for certain what a field selector matches.
        let selecting = || known.iter().filter(|(cache, _)| !cache.watch.has_fields() && cache.watch.selects(&record));
        if let Some((cache, _)) = selecting().find(|(cache, known)| cache.is_synced() && known.contradicts(&record)) {
            self.restored(cache);
            return Err(Error::Superseded);
        }
        for cache in self.matching(|cache| cache.watch.may_hold(kind, &record.key)) {
            if !cache.watch.selects(&record) {
                cache.apply(|store| store.answered_outside(&record));
                continue;
            }
            let record = if cache.is_whole() { record.clone() } else { cache.record(&text)? };
            cache.apply(|store| store.answered(record));
        }
        Ok(record)
    }

    pub(crate) fn answered_gone(&self, kind: &Kind, key: &Key, uid: &str) {
        let holding = self.matching(|cache| cache.watch.may_hold(kind, key));
        holding.iter().for_each(|cache| cache.apply(|store| store.answered_gone(key, uid)));
    }

    /// Takes the answer to a live read.
    pub(crate) fn refreshed(&self, kind: &Kind, answer: Response) -> Result<Option<Arc<Record>>, Error> {
        if !answer.text.as_ref().is_err_and(|error| error.code() == Some(404)) {
            return self.answered(kind, answer).map(Some);
        }
        if let Some(known) = answer.known.iter().find_map(|(_, known)| known.record.as_ref()) {
            self.answered_gone(kind, &known.key, &known.uid);
        }
        Ok(None)
    }

    /// Tells each time that the cluster turns out to have been restored from a snapshot.
    pub(crate) fn restores(&self) -> Restores<'_> {
        Restores { count: &self.restores, seen: *self.restores.read() }
    }

    /// All caches describe a history that the cluster no longer has, so each is listed again before it is read.
    fn restored(&self, witness: &Cache) {
        let watch = witness.watch.object();
        tracing::warn!(%watch, "resource versions went back, as after a restore of etcd; listing everything again");
        self.api.metrics.restores.inc_by(self.name.is_none().into());
        self.all.read().iter().for_each(|cache| cache.await_list());
        self.restores.update(|count| *count += 1);
    }

    async fn reflect(self: Arc<Self>, cache: Arc<Cache>) {
        let mut restores = self.restores();
        loop {
            cache.await_list();
            let reflector = Reflector::new(&cache, &self.api);
            tokio::select! {
                biased;
                () = restores.next() => {}
                () = self.close_when_unread(&cache) => return,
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

    /// Ends once an on-demand watch has been forgotten because no pass reads its object any more.
    async fn close_when_unread(&self, cache: &Arc<Cache>) {
        if !cache.watch.on_demand {
            return pending().await;
        }
        let topic = Topic::Object(cache.id, cache.watch.object().key);
        loop {
            tokio::time::sleep(UNREAD_CHECK).await;
            let mut all = self.all.write();
            if Arc::strong_count(cache) == 2 && !self.index.has(&topic) {
                return all.retain(|other| !Arc::ptr_eq(other, cache));
            }
        }
    }

    /// Runs the watches until the result is dropped.
    pub(crate) fn start(self: &Arc<Self>) -> impl Drop + Send + use<> {
        struct Reflecting(Arc<Caches>);
        impl Drop for Reflecting {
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
        Reflecting(self.clone())
    }

    /// Runs a task for as long as the watches run.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> Result<(), Error> {
        let mut tasks = self.reflectors.lock();
        let tasks = tasks.as_mut().ok_or(Error::Superseded)?;
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
        Ok(())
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

/// The open cache that answers `query` for a controller that has declared the watches `own`, a whole one if possible.
fn serving(all: &[Arc<Cache>], query: Query<'_>, own: &[Watch]) -> Option<Arc<Cache>> {
    let serves = |watch: &Watch| {
        // What another controller trims away, or can do without, this one may need.
        let is_partial = watch.trim.is_some() || (watch.metadata_only && !query.wants_metadata());
        let is_own =
            |it: &Watch| it.same_objects(watch) || it.demanded_by(query).is_some_and(|it| it.same_objects(watch));
        !(is_partial || watch.optional || watch.on_demand) || own.iter().any(is_own)
    };
    let mut found = all.iter().filter(|cache| cache.watch.covers(query) && serves(&cache.watch));
    let first = found.next()?;
    let whole = first.watch.metadata_only.then(|| found.find(|cache| !cache.watch.metadata_only)).flatten();
    Some(whole.unwrap_or(first).clone())
}
