//! Who read what: the index that turns a change into wake-ups.

use std::{
    cell::LazyCell,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
};

use dashmap::{DashMap, Entry};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use parking_lot::Mutex;

use super::{
    record::{LabelId, Record},
    store::Change,
    subscriptions::Subscriptions,
};
use crate::{Cause, Key, client::managers::last_writer, object::Kind};

/// Tells the caches of one cluster from those of another. The default is the runtime's own cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClusterId(pub(crate) u32);

/// A kind's number within the caches of one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KindId(pub(crate) ClusterId, pub(super) u32);

/// Where a subscription is filed, so that a change is checked only against those that it could concern.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    Object(KindId, Key),
    Label(KindId, LabelId),
    Kind(KindId),
    /// A watch of the kind has been listed, has failed or works again.
    Health(KindId),
    /// The kinds that are served under this `apiVersion`.
    Served(ClusterId, Arc<str>),
    /// The connection to another cluster, which stays open while it has a subscriber.
    Cluster(ClusterId),
}

/// Tells whether a change under a topic matters to the reader. It runs under an index lock, so it must not read.
pub(crate) type Interest = Arc<dyn Fn(&Change) -> bool + Send + Sync>;

#[derive(Default)]
pub(crate) struct Index {
    topics: DashMap<Topic, Subscriptions<Subscription>, RandomState>,
    next_id: AtomicU64,
}

struct Subscription {
    listener: Arc<Listener>,
    /// Any one of them suffices, and with none every change matters.
    interests: Vec<Interest>,
    /// The present pass has read it.
    renewed: bool,
    slot: Option<Arc<Slot>>,
}

/// The whole of an object whose watch has only its metadata. Its readers share it, and it goes with the last of them.
pub(crate) type Slot = tokio::sync::Mutex<Option<Arc<Record>>>;

/// Works out why a subscriber is woken, if that wants to know.
pub(crate) type LazyCause<'a> = &'a dyn Fn() -> Cause;

struct Listener {
    wake: Box<dyn Fn(LazyCause) + Send + Sync>,
    writes: Mutex<Vec<OwnWrite>>,
    deletions: AtomicU32,
}

/// A write in flight, with the versions of its object that have appeared meanwhile (`None` for a deletion).
struct OwnWrite {
    id: u64,
    object: (KindId, Key),
    seen: Vec<Option<u64>>,
}

impl Index {
    pub(crate) fn len(&self) -> usize {
        self.topics.iter().map(|topic| topic.len()).sum()
    }

    pub(crate) fn has(&self, topic: &Topic) -> bool {
        self.topics.contains_key(topic)
    }

    /// `event` is the object as its watch sent it, with the managed fields that a record lacks.
    pub(super) fn changed(&self, kind: KindId, of: &Kind, change: &Change, event: Option<&str>) {
        let cause = LazyCell::new(|| {
            let Some(new) = &change.new else { return Cause::ObjectDeleted { object: of.object(&change.key) } };
            let of_status = change.old.as_ref().is_some_and(|old| old.same_intent(new));
            let writer = event.and_then(|event| last_writer(event, of_status)).map(Into::into);
            Cause::ObjectChanged { object: of.object(&change.key), writer }
        });
        let labels: IndexSet<_, RandomState> = change.records().flat_map(|record| record.label_ids()).collect();
        let within = |label: LabelId| change.key.namespace().map(|namespace| label.within(namespace));
        let labels = labels
            .into_iter()
            .flat_map(|label| within(label).into_iter().chain([label]))
            .map(|label| Topic::Label(kind, label));
        for topic in [Topic::Object(kind, change.key.clone()), Topic::Kind(kind)].into_iter().chain(labels) {
            let Some(subscriptions) = self.topics.get(&topic) else { continue };
            for Subscription { listener, interests, .. } in subscriptions.iter() {
                if interests.is_empty() || interests.iter().any(|matters| matters(change)) {
                    listener.changed(kind, change, &|| cause.clone());
                }
            }
        }
    }

    pub(super) fn health_changed(&self, kind: KindId) {
        self.wake(&Topic::Health(kind));
    }

    pub(crate) fn wake(&self, topic: &Topic) {
        if let Some(subscriptions) = self.topics.get(topic) {
            subscriptions.iter().for_each(|subscription| (subscription.listener.wake)(&|| Cause::WatchChanged));
        }
    }
}

impl Listener {
    fn changed(&self, kind: KindId, change: &Change, cause: LazyCause) {
        if change.new.is_none() {
            self.deletions.fetch_add(1, Ordering::SeqCst);
        }
        let mut writes = self.writes.lock();
        match writes.iter_mut().find(|write| write.object.0 == kind && write.object.1 == change.key) {
            Some(write) if change.records().next().is_some() => {
                write.seen.push(change.new.as_ref().map(|record| record.version));
            }
            _ => (self.wake)(cause),
        }
    }
}

/// One actor's subscriptions: what its last pass read, and what the present one has read so far.
pub(crate) struct Subscriber {
    id: u64,
    index: Arc<Index>,
    listener: Arc<Listener>,
    topics: Mutex<Vec<Topic>>,
}

impl Subscriber {
    pub(crate) fn new(index: &Arc<Index>, wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self::with_causes(index, move |_| wake())
    }

    pub(crate) fn with_causes(index: &Arc<Index>, wake: impl Fn(LazyCause) + Send + Sync + 'static) -> Self {
        Self {
            id: index.next_id.fetch_add(1, Ordering::Relaxed),
            index: index.clone(),
            listener: Arc::new(Listener { wake: Box::new(wake), writes: Mutex::default(), deletions: 0.into() }),
            topics: Mutex::default(),
        }
    }

    /// Call this before the read, so that no change can fall between the two.
    pub(crate) fn subscribe(&self, topic: Topic, interest: Option<Interest>) {
        let interests = || interest.as_slice().to_vec();
        let fresh =
            || Subscription { listener: self.listener.clone(), interests: interests(), renewed: true, slot: None };
        match self.index.topics.entry(topic.clone()) {
            Entry::Vacant(entry) => drop(entry.insert(Subscriptions::One(self.id, fresh()))),
            Entry::Occupied(mut entry) => match entry.get_mut().get_mut(self.id) {
                Some(known) => {
                    match (std::mem::replace(&mut known.renewed, true), &interest) {
                        (true, Some(_)) if known.interests.is_empty() => {}
                        (true, Some(another)) => known.interests.push(another.clone()),
                        _ => known.interests = interests(),
                    }
                    return;
                }
                None => entry.get_mut().insert(self.id, fresh()),
            },
        }
        self.topics.lock().push(topic);
    }

    /// Subscribes to an object, and returns its slot.
    pub(crate) fn slot(&self, topic: Topic) -> Arc<Slot> {
        self.subscribe(topic.clone(), None);
        let Some(mut all) = self.index.topics.get_mut(&topic) else { return Arc::default() };
        let slot = all.iter().find_map(|other| other.slot.clone()).unwrap_or_default();
        all.get_mut(self.id).into_iter().for_each(|own| own.slot = Some(slot.clone()));
        slot
    }

    /// Ends a pass, dropping the subscriptions that it did not renew.
    pub(crate) fn end_pass(&self) {
        let mut topics = self.topics.lock();
        topics.retain(|topic| {
            let mut renewed = false;
            self.index.topics.remove_if_mut(topic, |_, subscriptions| {
                renewed = subscriptions.get_mut(self.id).is_some_and(|own| std::mem::take(&mut own.renewed));
                !renewed && subscriptions.remove(self.id)
            });
            renewed
        });
        topics.shrink_to_fit();
    }

    /// What it follows by name.
    pub(crate) fn objects(&self) -> Vec<(KindId, Key)> {
        let object =
            |topic: &Topic| if let Topic::Object(kind, key) = topic { Some((*kind, key.clone())) } else { None };
        self.topics.lock().iter().filter_map(object).collect()
    }

    pub(crate) fn topics(&self) -> Vec<Topic> {
        self.topics.lock().clone()
    }

    /// Whether the present pass has subscribed to such a topic.
    pub(super) fn has_read(&self, wanted: impl Fn(&Topic) -> bool) -> bool {
        let is_renewed = |topic: &Topic| {
            self.index.topics.get_mut(topic).is_some_and(|mut all| all.get_mut(self.id).is_some_and(|own| own.renewed))
        };
        self.topics().iter().any(|topic| is_renewed(topic) && wanted(topic))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.topics.lock().is_empty()
    }

    /// How often something that it followed has been deleted.
    pub(crate) fn deletions(&self) -> u32 {
        self.listener.deletions.load(Ordering::SeqCst)
    }

    /// Holds back wake-ups for an object while this actor writes it, since its event may come before the answer.
    pub(crate) fn writing<'a>(&'a self, kind: KindId, of: &'a Kind, key: &'a Key) -> Writing<'a> {
        let id = self.index.next_id.fetch_add(1, Ordering::Relaxed);
        self.listener.writes.lock().push(OwnWrite { id, object: (kind, key.clone()), seen: Vec::new() });
        Writing { listener: &self.listener, object: (of, key), id, result: None }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        for topic in self.topics.get_mut() {
            self.index.topics.remove_if_mut(topic, |_, subscriptions| subscriptions.remove(self.id));
        }
    }
}

/// When dropped, wakes the writer if the object took any state other than the write's own result.
pub(crate) struct Writing<'a> {
    listener: &'a Listener,
    object: (&'a Kind, &'a Key),
    id: u64,
    result: Option<Option<u64>>,
}

impl Writing<'_> {
    /// The write left the object at this version, or gone.
    pub(crate) fn resulted_in(mut self, version: Option<u64>) {
        self.result = Some(version);
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        let mut writes = self.listener.writes.lock();
        let own = writes.extract_if(.., |write| write.id == self.id);
        if own.flat_map(|write| write.seen).any(|version| Some(version) != self.result) {
            (self.listener.wake)(&|| Cause::ObjectChanged {
                object: self.object.0.object(self.object.1),
                writer: None,
            });
        }
        // Most actors now stay idle for a long time.
        writes.shrink_to_fit();
    }
}
