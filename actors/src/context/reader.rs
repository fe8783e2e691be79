//! Cached reads, each of which subscribes the reader.

use std::sync::Arc;

use kube::core::{Expression, Selector, SelectorExt};
use parking_lot::Mutex;

use crate::{
    Config, Error, Key, Object, Step, Stop,
    cache::{Cache, Change, LabelId, Query, Record, Subscriber, Topic},
    object::Kind,
    scope::Scope,
};

/// Reads from the watch caches, sending no request.
///
/// **Reading subscribes.** Whatever a plan or a pass reads, present or absent, runs it again when it changes.
/// Each run's reads replace the last one's.
pub struct Reader {
    pub(super) scope: Arc<Scope>,
    pub(super) subscriber: Arc<Subscriber>,
    /// Names the first watch that was failing when it was read.
    unconfirmed: Mutex<Option<Stop>>,
}

/// Which changes to the matching objects a listing cares about.
#[derive(Clone, Copy)]
pub(super) enum Follow {
    Contents,
    Membership,
}

/// Which objects a listing takes.
pub(super) struct Filter<'a> {
    pub(super) labels: Option<&'a Selector>,
    /// Labels of which every match has at least one, so that neither a listing nor a change looks at a whole kind.
    pub(super) anchors: Option<Vec<LabelId>>,
    pub(super) accepts: Box<dyn Fn(&Record) -> bool + Send + Sync>,
}

impl<'a> Filter<'a> {
    fn labels(selector: &'a Selector) -> Self {
        let anchors = selector.clone().into_iter().find_map(|expression| match expression {
            Expression::Equal(key, value) => Some(vec![LabelId::new(&key, &value)]),
            Expression::In(key, values) => Some(values.iter().map(|value| LabelId::new(&key, value)).collect()),
            _ => None,
        });
        let (labels, selector) = (Some(selector), selector.clone());
        Self { labels, anchors, accepts: Box::new(move |record| selector.matches(&record.labels)) }
    }
}

impl Reader {
    pub(crate) fn new(scope: Arc<Scope>, subscriber: Arc<Subscriber>) -> Self {
        Self { scope, subscriber, unconfirmed: Mutex::default() }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.scope.services.config
    }

    /// The root that this plan or pass belongs to.
    pub fn root(&self) -> &Key {
        &self.scope.key
    }

    /// Reads one object. `None` means that it does not exist; one that cannot be listed or decoded is an error.
    pub async fn get<K: Object>(&self, key: impl Into<Key>) -> Result<Option<K>, Error> {
        let (kind, key) = (Kind::of::<K>(), key.into());
        self.follow(&kind, &key).await?.get(&key).map(|record| record.decode(&kind)).transpose()
    }

    /// Reads an object that the work cannot go on without. If it does not exist, the stop waits for it to appear.
    pub async fn require<K: Object>(&self, key: impl Into<Key>) -> Result<K, Stop> {
        let key = key.into();
        self.get(&key).await?.ok_or_else(|| Stop::wait(format!("{} does not exist", Kind::of::<K>().object(&key))))
    }

    /// Reads the objects that match `selector`, in `namespace` or anywhere, in order of their keys.
    ///
    /// One match that does not decode fails the call. To go on without it, use [`keys`](Self::keys) and
    /// [`get`](Self::get).
    pub async fn list<K: Object>(&self, namespace: Option<&str>, selector: &Selector) -> Result<Vec<K>, Error> {
        let kind = Kind::of::<K>();
        let records = self.select(&kind, namespace, Filter::labels(selector), Follow::Contents).await?;
        records.iter().map(|record| record.decode(&kind)).collect()
    }

    /// Like [`list`](Self::list), but decodes nothing, and subscribes only to objects joining or leaving the list.
    pub async fn keys<K: Object>(&self, namespace: Option<&str>, selector: &Selector) -> Result<Vec<Key>, Error> {
        let records = self.select(&Kind::of::<K>(), namespace, Filter::labels(selector), Follow::Membership).await?;
        Ok(records.iter().map(|record| record.key.clone()).collect())
    }

    /// Subscribes to one object and returns the cache to read it from.
    pub(super) async fn follow(&self, kind: &Kind, key: &Key) -> Result<Arc<Cache>, Error> {
        check_scope(kind, key)?;
        let cache = self.synced(Query::object(kind, key)).await?;
        self.subscriber.subscribe(Topic::Object(cache.id, key.clone()), None);
        Ok(cache)
    }

    pub(super) async fn select(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        Filter { labels, anchors, accepts }: Filter<'_>,
        follow: Follow,
    ) -> Result<Vec<Arc<Record>>, Error> {
        let namespace = namespace.filter(|_| kind.namespaced);
        let cache = self.synced(Query { kind, namespace, name: None, labels }).await?;
        let within = namespace.map(str::to_owned);
        let matches = Arc::new(move |record: &Record| {
            within.as_deref().is_none_or(|within| record.key.namespace() == Some(within)) && accepts(record)
        });
        let interest = Arc::new({
            let matches = matches.clone();
            move |change: &Change| {
                let [was, is] = [&change.old, &change.new].map(|state| state.as_deref().is_some_and(&*matches));
                match follow {
                    Follow::Contents => was || is,
                    Follow::Membership => was != is,
                }
            }
        });
        let scoped = |label: &LabelId| namespace.map_or(*label, |namespace| label.within(namespace));
        let topics = match &anchors {
            Some(labels) => labels.iter().map(|label| Topic::Label(cache.id, scoped(label))).collect(),
            None => vec![Topic::Kind(cache.id)],
        };
        topics.into_iter().for_each(|topic| self.subscriber.subscribe(topic, Some(interest.clone())));
        let mut records = cache.store.read().candidates(namespace, anchors.as_deref());
        records.retain(|record| matches(record));
        Ok(records)
    }

    async fn synced(&self, query: Query<'_>) -> Result<Arc<Cache>, Error> {
        let cache = self.scope.services.caches.covering(query, &self.scope.controller.watches);
        if cache.watch.optional || !cache.is_up() {
            Box::pin(self.check_watch(&cache)).await?;
        }
        Ok(cache)
    }

    async fn check_watch(&self, cache: &Cache) -> Result<(), Error> {
        let _ = self.scope.leadership.during(cache.synced()).await?;
        if cache.is_up() && !cache.watch.optional {
            return Ok(());
        }
        // Before the next look, so that no recovery can fall between the two.
        self.subscriber.subscribe(Topic::Health(cache.id), None);
        self.scope.leadership.during(cache.synced()).await??;
        if let Some(failure) = cache.failure().filter(|_| !cache.watch.optional) {
            let message = format!("what is known of {} may be out of date: {}", cache.watch.object(), failure.cause);
            let stop = if failure.is_refusal() { Stop::fail(message) } else { Stop::wait(message) };
            self.unconfirmed.lock().get_or_insert(stop.reason("WatchFailing"));
        }
        Ok(())
    }

    /// What to report in place of a first `Done`, if something was read from a watch that is failing.
    pub(crate) fn unconfirmed(&self) -> Option<Step> {
        self.unconfirmed.lock().clone().map(|stop| stop.into_step(""))
    }
}

pub(super) fn check_scope(kind: &Kind, key: &Key) -> Result<(), Error> {
    let problem = match (kind.namespaced, key.namespace()) {
        (true, None) => "this kind needs a namespace",
        (false, Some(_)) => "this kind has no namespace",
        _ => return Ok(()),
    };
    Err(Error::Invalid { object: kind.object(key), problem: problem.into() })
}
