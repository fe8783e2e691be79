//! The objects of one watch, merged with the results of our own requests.
//!
//! A write's answer is stored at once, so the store can be ahead of its watch. The rules here keep late events from
//! undoing that, and late answers from undoing events.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use indexmap::{IndexMap, IndexSet};

use super::record::{LabelId, Record};
use crate::Key;

/// A difference that readers may care about. An `old` of `None` also stands for "unknown".
#[derive(Debug)]
pub(crate) struct Change {
    pub(crate) key: Key,
    pub(crate) old: Option<Arc<Record>>,
    pub(crate) new: Option<Arc<Record>>,
}

impl Change {
    pub(crate) fn records(&self) -> impl Iterator<Item = &Record> {
        self.old.iter().chain(&self.new).map(Arc::as_ref)
    }
}

/// What we know of an object that its watch has yet to deliver.
#[derive(Default)]
struct Ahead {
    /// The versions that answers gave us, oldest first.
    versions: Vec<u64>,
    /// The last state of an object that an answer said is gone.
    deleted: Option<Arc<Record>>,
}

/// What a store knew of one object at some moment. Whatever the server says later must fit it.
pub(super) struct LastSeen {
    pub(super) record: Option<Arc<Record>>,
    /// Up to this version there is no state of the object that the store has missed.
    complete_to: u64,
}

impl LastSeen {
    pub(super) fn is_before(&self, version: u64) -> bool {
        self.record.as_ref().is_some_and(|record| record.version < version)
    }

    /// Whether `later` can only be from another history: it is older than what was known, or the watch skipped it.
    pub(super) fn contradicts(&self, later: &Record) -> bool {
        let known = self.record.as_ref().map_or(0, |record| record.version);
        later.version > 0 && later.version != known && later.version <= known.max(self.complete_to)
    }
}

#[derive(Default)]
pub(crate) struct Store {
    objects: BTreeMap<Key, Arc<Record>>,
    by_label: BTreeSet<(LabelId, Key)>,
    /// The watch has delivered everything up to this version.
    watermark: u64,
    ahead: IndexMap<Key, Ahead>,
    /// Objects that were ahead when a list began. The events that it replaces would have woken their readers.
    unconfirmed: IndexSet<Key>,
}

impl Store {
    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Record>> {
        self.objects.get(key).cloned()
    }

    /// The objects in `namespace`, or anywhere, in key order. With `labels`, at least those that have one of them.
    pub(crate) fn candidates(&self, namespace: Option<&str>, labels: Option<&[LabelId]>) -> Vec<Arc<Record>> {
        let inside = |key: &Key| namespace.is_none() || key.namespace() == namespace;
        let Some(labels) = labels else {
            let from_start = self.objects.range(Key::new(namespace, "")..);
            return from_start.take_while(|(key, _)| inside(key)).map(|(_, record)| record.clone()).collect();
        };
        let first = Key::new(namespace, "");
        let labelled = |label: &LabelId| {
            let (label, from_start) = (*label, self.by_label.range((*label, first.clone())..));
            from_start.take_while(move |(found, key)| *found == label && inside(key)).map(|(_, key)| key)
        };
        let keys: BTreeSet<_> = labels.iter().flat_map(labelled).collect();
        keys.into_iter().filter_map(|key| self.get(key)).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.objects.len()
    }

    /// Whether it has yet to be listed for the first time.
    pub(super) fn is_new(&self) -> bool {
        self.watermark == 0
    }

    pub(super) fn known(&self, key: &Key) -> LastSeen {
        let certain = !self.ahead.contains_key(key) && !self.unconfirmed.contains(key);
        LastSeen { record: self.get(key), complete_to: if certain { self.watermark } else { 0 } }
    }

    /// The latest version that the server is known to have reached.
    pub(super) fn latest_version(&self) -> u64 {
        self.ahead.values().flat_map(|ahead| &ahead.versions).fold(self.watermark, |latest, own| latest.max(*own))
    }

    /// Whether a list is from another history. `known` is what [`begin_list`](Self::begin_list) returned.
    pub(super) fn is_contradicted_by(&self, known: u64, listed: &[Arc<Record>], version: u64) -> bool {
        // An object that is ahead now was written after the list began.
        let contradicts = |it: &Arc<Record>| !self.ahead.contains_key(&it.key) && self.known(&it.key).contradicts(it);
        (1..known).contains(&version) || listed.iter().any(contradicts)
    }

    /// The stored copy of `record` if there is one, so that listing again does not double the memory in use.
    pub(super) fn share(&self, record: Arc<Record>) -> Arc<Record> {
        self.get(&record.key).filter(|stored| stored.json() == record.json()).unwrap_or(record)
    }

    /// The object at this version, if an answer has brought it and its event is still to come.
    pub(super) fn awaiting_event(&self, key: &Key, version: u64) -> Option<Arc<Record>> {
        self.get(key).filter(|stored| stored.version == version && self.ahead.contains_key(key))
    }

    /// Takes the object that a request returned.
    pub(crate) fn answered(&mut self, record: Arc<Record>) -> Option<Change> {
        // A restored cluster gives out its versions again, so an equal one does not prove an equal object.
        let differs = |stored: Arc<Record>| stored.version == record.version && stored.json() != record.json();
        if record.version > 0 && self.get(&record.key).is_some_and(differs) {
            return Some(self.set(record.key.clone(), Some(record)));
        }
        if record.version <= self.watermark || self.is_outdated(&record) {
            return None;
        }
        self.ahead.entry(record.key.clone()).or_default().versions.push(record.version);
        Some(self.set(record.key.clone(), Some(record)))
    }

    /// Takes the news, from a request, that the object with this uid is gone.
    pub(crate) fn answered_gone(&mut self, key: &Key, uid: &str) -> Option<Change> {
        let last = self.get(key).filter(|cached| cached.uid == uid)?;
        self.ahead.entry(key.clone()).or_default().deleted = Some(last);
        Some(self.set(key.clone(), None))
    }

    /// Takes an object that a request returned and that the watch does not select, so that its event will be a deletion.
    pub(crate) fn answered_outside(&mut self, record: &Record) -> Option<Change> {
        let cached = self.get(&record.key).filter(|cached| cached.version < record.version)?;
        self.answered_gone(&record.key, &cached.uid)
    }

    /// Takes a watch event. `exists` is false for a deletion, where `record` is the object's last state.
    pub(crate) fn event(&mut self, record: Arc<Record>, exists: bool) -> Option<Change> {
        self.watermark = self.watermark.max(record.version);
        let key = record.key.clone();
        let outdated = self.is_outdated(&record);
        let Some(ahead) = self.ahead.get_mut(&key).filter(|_| outdated) else {
            self.ahead.swap_remove(&key);
            return Some(self.set(key, exists.then_some(record)));
        };
        let was_deleted = ahead.deleted.as_ref().is_some_and(|last| last.uid == record.uid);
        let expected = was_deleted || ahead.versions.contains(&record.version);
        ahead.versions.retain(|version| *version > record.version);
        if was_deleted && !exists {
            ahead.deleted = None;
        }
        if ahead.versions.is_empty() && ahead.deleted.is_none() {
            self.ahead.swap_remove(&key);
            // A cold start can put thousands ahead at once.
            self.ahead.shrink_to(self.ahead.len() * 4);
        }
        // Someone else's change came back inside the answer to our write, where the writer did not look for it.
        (!expected).then(|| Change { old: None, new: self.get(&key), key })
    }

    fn is_outdated(&self, record: &Record) -> bool {
        let deleted = self.ahead.get(&record.key).and_then(|ahead| ahead.deleted.as_ref());
        deleted.is_some_and(|last| last.uid == record.uid || last.version >= record.version)
            || self.objects.get(&record.key).is_some_and(|cached| cached.version >= record.version)
    }

    /// Notes that a list is about to be requested. It will include every write that has been answered so far, so
    /// its version will be at least the one returned.
    pub(crate) fn begin_list(&mut self) -> u64 {
        let latest = self.latest_version();
        self.unconfirmed.extend(self.ahead.drain(..).map(|(key, _)| key));
        latest
    }

    /// Replaces the contents with a list taken at `version`, keeping what we learnt after that.
    pub(crate) fn finish_list(&mut self, listed: Vec<Arc<Record>>, version: u64) -> Vec<Change> {
        self.watermark = version;
        let mut listed: IndexMap<_, _> = listed.into_iter().map(|record| (record.key.clone(), record)).collect();
        let mut unconfirmed = std::mem::take(&mut self.unconfirmed);
        unconfirmed.extend(self.ahead.keys().cloned());
        self.ahead.retain(|key, ahead| {
            ahead.versions.retain(|own| *own > version);
            let in_list = |last: &Record| listed.get(key).is_some_and(|record| record.uid == last.uid);
            ahead.deleted.take_if(|last| last.version <= version && !in_list(last));
            !ahead.versions.is_empty() || ahead.deleted.is_some()
        });

        let keys: BTreeSet<_> = self.objects.keys().chain(listed.keys()).cloned().collect();
        let mut changes = Vec::new();
        for key in keys {
            let (old, new) = (self.get(&key), listed.swap_remove(&key));
            let same = old.as_ref().zip(new.as_ref()).is_some_and(|(a, b)| a.json() == b.json());
            if !same && !self.ahead.contains_key(&key) {
                changes.push(self.set(key, new));
            } else if old.is_some() && unconfirmed.contains(&key) {
                changes.push(Change { key, old: None, new: old });
            }
        }
        changes
    }

    fn set(&mut self, key: Key, new: Option<Arc<Record>>) -> Change {
        let old = match &new {
            Some(record) => self.objects.insert(key.clone(), record.clone()),
            None => self.objects.remove(&key),
        };
        let is_filed_alike = |(a, b): (&Arc<Record>, &Arc<Record>)| {
            a.labels == b.labels && a.controller == b.controller && a.kept_for == b.kept_for
        };
        if !old.as_ref().zip(new.as_ref()).is_some_and(is_filed_alike) {
            for label in old.iter().flat_map(|record| record.label_ids()) {
                self.by_label.remove(&(label, key.clone()));
            }
            for label in new.iter().flat_map(|record| record.label_ids()) {
                self.by_label.insert((label, key.clone()));
            }
        }
        Change { key, old, new }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;

    use super::*;
    use crate::object::Kind;

    fn node(uid: &str, version: u64) -> Arc<Record> {
        let metadata = serde_json::json!({"name": "n", "uid": uid, "resourceVersion": version.to_string()});
        Arc::new(Record::parse(&Kind::of::<Node>(), &format!(r#"{{"metadata":{metadata}}}"#)).unwrap())
    }

    fn cached(store: &Store) -> Option<u64> {
        store.get(&"n".into()).map(|record| record.version)
    }

    #[test]
    fn echoes_of_our_writes_change_nothing_and_wake_nobody() {
        let mut store = Store::default();
        store.answered(node("a", 5));
        store.answered(node("a", 7));
        assert!(store.event(node("a", 5), true).is_none());
        assert_eq!(cached(&store), Some(7));
        assert!(store.event(node("a", 7), true).is_none());
        assert!(store.ahead.is_empty());
    }

    #[test]
    fn a_foreign_change_hidden_in_our_answer_still_wakes_readers() {
        let mut store = Store::default();
        store.answered(node("a", 7));
        assert!(store.event(node("a", 6), true).is_some());
        assert_eq!(cached(&store), Some(7));
    }

    #[test]
    fn late_events_do_not_revive_what_we_deleted() {
        let mut store = Store::default();
        for (uid, version) in [("a", 5), ("b", 7)] {
            store.answered(node(uid, version));
            store.answered_gone(&"n".into(), uid);
        }
        for (uid, version, exists) in [("a", 5, true), ("a", 6, false), ("b", 7, true), ("b", 8, true), ("b", 9, false)]
        {
            store.event(node(uid, version), exists);
            assert_eq!(cached(&store), None);
        }
        assert!(store.ahead.is_empty());
        store.event(node("c", 10), true);
        assert_eq!(cached(&store), Some(10));
    }

    #[test]
    fn a_late_answer_does_not_revive_what_the_watch_saw_deleted() {
        let mut store = Store::default();
        store.event(node("a", 5), true);
        store.event(node("a", 6), false);
        assert!(store.answered(node("a", 5)).is_none());
        assert_eq!(cached(&store), None);
    }

    #[test]
    fn an_answer_replaces_another_object_that_had_its_version() {
        let mut store = Store::default();
        store.event(node("a", 5), true);
        assert!(store.answered(node("a", 5)).is_none());
        assert!(store.answered(node("restored", 5)).is_some());
        assert_eq!(store.get(&"n".into()).unwrap().uid, "restored");
    }

    #[test]
    fn a_list_keeps_the_writes_and_deletes_that_overtook_it() {
        let mut store = Store::default();
        store.begin_list();
        store.answered(node("a", 9));
        store.finish_list(Vec::new(), 8);
        assert_eq!(cached(&store), Some(9));

        store.begin_list();
        store.answered_gone(&"n".into(), "a");
        store.finish_list(vec![node("a", 9)], 9);
        assert_eq!(cached(&store), None);
    }

    #[test]
    fn only_an_older_or_a_skipped_state_contradicts_what_was_known() {
        let mut store = Store::default();
        store.finish_list(vec![node("a", 5)], 9);
        let known = store.known(&"n".into());
        assert_eq!([4, 5, 7, 10].map(|version| known.contradicts(&node("a", version))), [true, false, true, false]);

        store.event(node("a", 11), false);
        assert!(store.known(&"n".into()).contradicts(&node("a", 5)), "a deleted object has come back");
        let known = store.begin_list();
        assert!(store.is_contradicted_by(known, &[], 10) && store.is_contradicted_by(known, &[node("a", 5)], 20));
        assert!(!store.is_contradicted_by(known, &[node("b", 12)], 20));
    }

    #[test]
    fn a_list_reports_what_vanished_and_follows_a_restored_etcd_backwards() {
        let mut store = Store::default();
        store.answered(node("a", 90));
        store.begin_list();
        store.finish_list(vec![node("a", 4)], 5);
        assert_eq!(cached(&store), Some(4));

        store.begin_list();
        let changes = store.finish_list(Vec::new(), 6);
        assert!(matches!(&changes[..], [Change { old: Some(_), new: None, .. }]));
    }
}
