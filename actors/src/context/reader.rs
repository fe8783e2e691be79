//! Cached reads, each of which subscribes the reader.

use std::sync::Arc;

use kube::core::{Expression, Selector, SelectorExt};
use parking_lot::Mutex;

use crate::{
    Config, Error, Key, Object, Step, Stop,
    cache::{Cache, Change, Content, FieldSelector, Interest, LabelId, Query, Record, Subscriber, Topic},
    mask::SeenSecrets,
    object::{AnyObject, Kind},
    scope::{ClusterScope, Scope},
};

/// Reads from the watch caches.
///
/// **Reading subscribes.** Whatever a plan or a pass reads, present or absent, runs it again when it changes.
/// Each run's reads replace the last one's.
pub struct Reader {
    pub(super) scope: ClusterScope,
    pub(super) subscriber: Arc<Subscriber>,
    /// Names the first watch that was failing when it was read.
    unconfirmed: Mutex<Option<Stop>>,
    pub(super) secrets: Arc<SeenSecrets>,
    /// The root of a preview, which is not the stored one.
    pub(super) previewed: Option<Arc<Record>>,
}

/// Which changes to the matching objects a listing cares about.
#[derive(Clone, Copy)]
pub(super) enum Follow {
    Contents,
    Membership,
}

/// Which objects a listing takes.
pub(super) struct Filter {
    /// Labels of which every match has at least one, so that neither a listing nor a change looks at a whole kind.
    pub(super) anchors: Option<Vec<LabelId>>,
    pub(super) accepts: Arc<dyn Fn(&Record) -> bool + Send + Sync>,
}

impl Filter {
    fn labels(selector: &Selector) -> Self {
        let anchors = selector.clone().into_iter().find_map(|expression| match expression {
            Expression::Equal(key, value) => Some(vec![LabelId::new(&key, &value)]),
            Expression::In(key, values) => Some(values.iter().map(|value| LabelId::new(&key, value)).collect()),
            _ => None,
        });
        let selector = selector.clone();
        Self { anchors, accepts: Arc::new(move |record| selector.matches(&record.labels)) }
    }
}

pub(super) fn outside_status() -> Interest {
    Arc::new(|change| !change.old.as_ref().zip(change.new.as_ref()).is_some_and(|(old, new)| old.same_intent(new)))
}

impl Reader {
    pub(crate) fn new(scope: Arc<Scope>, subscriber: Arc<Subscriber>) -> Self {
        let scope = ClusterScope::home(scope);
        Self { scope, subscriber, unconfirmed: Mutex::default(), secrets: Arc::default(), previewed: None }
    }

    /// The same pass's reader for another cluster.
    pub(super) fn in_cluster(&self, scope: ClusterScope) -> Self {
        let (subscriber, secrets, previewed) = (self.subscriber.clone(), self.secrets.clone(), self.previewed.clone());
        Self { scope, subscriber, unconfirmed: Mutex::default(), secrets, previewed }
    }

    /// For a Secret that the controller's code does not get to see.
    pub(super) fn unmasked(&self) -> Self {
        Self { secrets: Arc::default(), ..self.in_cluster(self.scope.clone()) }
    }

    pub(crate) fn at_home(&self) -> Self {
        self.in_cluster(self.scope.at_home())
    }

    pub(crate) fn previewing(self, root: Arc<Record>) -> Self {
        Self { previewed: Some(root), ..self }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.scope.services.config
    }

    /// The root that this plan or pass belongs to.
    pub fn root(&self) -> &Key {
        &self.scope.key
    }

    /// Reads one object. `None` means that it does not exist; one that cannot be listed or decoded is an error.
    ///
    /// A Secret is fetched by name and followed by a watch of metadata, so that no other Secret's data is sent or held.
    pub async fn get<K: Object>(&self, key: impl Into<Key>) -> Result<Option<K>, Error> {
        self.read(self.scope.kind_of::<K>(), key.into()).await
    }

    /// Like [`get`](Self::get), but leaves the status out, and subscribes only to changes outside it.
    pub async fn get_without_status<K: Object>(&self, key: impl Into<Key>) -> Result<Option<K>, Error> {
        let (kind, key) = (self.scope.kind_of::<K>(), key.into());
        let query = Query { content: Content::read_as(&kind), ..Query::object(&kind, &key) };
        let cache = self.follow_for(query, &key, Some(outside_status())).await?;
        let record = self.with_data(&cache, &kind, self.look_up(&cache, &key)?).await?;
        record.map(|record| record.without_status().decode(&kind)).transpose()
    }

    /// Reads an object that the work cannot go on without. If it does not exist, the stop waits for it to appear.
    pub async fn require<K: Object>(&self, key: impl Into<Key>) -> Result<K, Stop> {
        let key = key.into();
        self.get(&key)
            .await?
            .ok_or_else(|| Stop::wait(format!("{} does not exist", self.scope.kind_of::<K>().object(&key))))
    }

    /// Reads the objects that match `selector`, in `namespace` or anywhere, in order of their keys.
    ///
    /// One match that does not decode fails the call. To go on without it, use [`keys`](Self::keys) and
    /// [`get`](Self::get).
    pub async fn list<K: Object>(&self, namespace: Option<&str>, selector: &Selector) -> Result<Vec<K>, Error> {
        self.read_all(self.scope.kind_of::<K>(), namespace, selector, "").await
    }

    /// Like [`list`](Self::list), and narrowed by a field selector too, such as `spec.nodeName=n1`.
    ///
    /// A watch [by those fields](crate::Watch::fields) serves it. So does a wider one, on any field, at the cost of
    /// looking into each of its objects.
    pub async fn list_by_fields<K: Object>(
        &self,
        namespace: Option<&str>,
        labels: &Selector,
        fields: &str,
    ) -> Result<Vec<K>, Error> {
        self.read_all(self.scope.kind_of::<K>(), namespace, labels, fields).await
    }

    /// Like [`list`](Self::list), but decodes nothing, and subscribes only to objects joining or leaving the list.
    pub async fn keys<K: Object>(&self, namespace: Option<&str>, selector: &Selector) -> Result<Vec<Key>, Error> {
        let kind = self.scope.kind_of::<K>();
        let content = if kind.metadata_only { Content::Metadata } else { Content::Either };
        let query = Query::list(&kind, namespace, selector, content);
        let cache = self.synced(self.covering(query)?).await?;
        let records = self.select(&cache, query.namespace, &Filter::labels(selector), Follow::Membership);
        Ok(records.iter().map(|record| record.key.clone()).collect())
    }

    pub(super) async fn read<K: AnyObject>(&self, kind: Kind, key: Key) -> Result<Option<K>, Error> {
        let cache = self.follow(&kind, &key, Content::read_as(&kind)).await?;
        self.with_data(&cache, &kind, self.look_up(&cache, &key)?).await?.map(|record| record.decode(&kind)).transpose()
    }

    /// A root that is missing from its shard's watch may have moved to another, and must not be read as deleted.
    fn look_up(&self, cache: &Arc<Cache>, key: &Key) -> Result<Option<Arc<Record>>, Error> {
        let (scope, record) = (&self.scope, cache.get(key));
        let may_have_moved = scope.controller.claims.is_some() && Arc::ptr_eq(cache, &scope.cache) && *key == scope.key;
        if record.is_none() && may_have_moved { Err(Error::Superseded) } else { Ok(record) }
    }

    pub(super) async fn read_all<K: AnyObject>(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        labels: &Selector,
        fields: &str,
    ) -> Result<Vec<K>, Error> {
        let fields = FieldSelector::parse(fields);
        // To fetch Secrets one by one is of no use if all are wanted, or if their metadata cannot tell which.
        let content = match Content::read_as(&kind) {
            Content::Either if labels.selects_all() || fields.outside_metadata().is_some() => Content::Whole,
            content => content,
        };
        let query = Query { fields: Some(&fields), ..Query::list(&kind, namespace, labels, content) };
        if let Some(term) = fields.malformed() {
            let problem = format!("{term:?} in the field selector is not `field=value` or `field!=value`");
            return Err(Error::Invalid { object: query.object_name(), problem });
        }
        let cache = self.synced(self.covering(query)?).await?;
        let mut filter = Filter::labels(labels);
        // The server has checked the watch's own terms, on fields that the cache may lack.
        let unchecked = fields.beyond(&cache.watch.fields);
        if let Some(field) = unchecked.outside_metadata().filter(|_| cache.watch.metadata_only) {
            let problem = format!("a watch of metadata cannot tell {field}, unless it selects by that itself");
            return Err(Error::Invalid { object: query.object_name(), problem });
        }
        if !unchecked.is_empty() {
            let has_labels = filter.accepts;
            filter.accepts = Arc::new(move |record| has_labels(record) && unchecked.matches(record));
        }
        let records = self.select(&cache, query.namespace, &filter, Follow::Contents);
        let mut objects = Vec::with_capacity(records.len());
        for record in records {
            objects.extend(self.with_data(&cache, &kind, Some(record)).await?);
        }
        objects.iter().map(|record| record.decode(&kind)).collect()
    }

    /// Subscribes to the objects that `filter` takes, and returns those in `cache`.
    pub(super) fn select(
        &self,
        cache: &Cache,
        namespace: Option<&str>,
        Filter { anchors, accepts }: &Filter,
        follow: Follow,
    ) -> Vec<Arc<Record>> {
        let (within, accepts) = (namespace.map(str::to_owned), accepts.clone());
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
        let topics = match anchors {
            Some(labels) => labels.iter().map(|label| Topic::Label(cache.id, scoped(label))).collect(),
            None => vec![Topic::Kind(cache.id)],
        };
        topics.into_iter().for_each(|topic| self.subscriber.subscribe(topic, Some(interest.clone())));
        let mut records = cache.store.read().candidates(namespace, anchors.as_deref());
        records.retain(|record| matches(record));
        records
    }

    /// Waits until the cache can be read.
    pub(super) async fn synced(&self, cache: Arc<Cache>) -> Result<Arc<Cache>, Error> {
        if cache.watch.optional || cache.watch.kind.cluster.is_some() || !cache.is_up() {
            Box::pin(self.check_watch(&cache)).await?;
        }
        Ok(cache)
    }

    async fn check_watch(&self, cache: &Cache) -> Result<(), Error> {
        let _ = self.scope.leadership.during(cache.synced()).await?;
        // A tree is to say so when another cluster goes away, since readiness does not.
        if cache.is_up() && !cache.watch.optional && cache.watch.kind.cluster.is_none() {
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
