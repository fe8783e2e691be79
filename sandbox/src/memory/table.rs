//! The objects of one kind, with their recent history.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    sync::Arc,
};

use tokio::sync::Notify;

use super::{
    object::{Key, Object},
    selector::Filter,
};
use crate::reply::Refusal;

const HISTORY_CHANGES: usize = 50_000;
const HISTORY_BYTES: usize = 32 << 20;

pub(super) struct Change {
    pub(super) revision: u64,
    pub(super) before: Option<Arc<Object>>,
    pub(super) after: Option<Arc<Object>>,
}

impl Change {
    /// The bytes that only the history keeps alive. `after` is either current or the `before` of a later change.
    fn weight(&self) -> usize {
        self.before.as_ref().map_or(0, |object| object.size())
    }
}

#[derive(Default)]
pub(super) struct Table {
    objects: BTreeMap<Key, Arc<Object>>,
    history: VecDeque<Change>,
    history_bytes: usize,
    /// The revision of the last change that fell out of the history.
    compacted: u64,
    /// Watches read the history at their own pace, so a write only has to wake them.
    pub(super) changed: Arc<Notify>,
}

impl Table {
    pub(super) fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.objects.keys().cloned().collect()
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.values()
    }

    /// Drops the history, which ends at `revision`.
    pub(super) fn compact(&mut self, revision: u64) {
        (self.history, self.history_bytes, self.compacted) = (VecDeque::new(), 0, revision);
    }

    /// Stores or removes an object, and returns the one that was there.
    pub(super) fn set(&mut self, revision: u64, key: &Key, after: Option<Arc<Object>>) -> Option<Arc<Object>> {
        let before = match &after {
            Some(object) => self.objects.insert(key.clone(), object.clone()),
            None => self.objects.remove(key),
        };
        let change = Change { revision, before: before.clone(), after };
        self.history_bytes += change.weight();
        self.history.push_back(change);
        while (self.history.len() > HISTORY_CHANGES || self.history_bytes > HISTORY_BYTES)
            && let Some(oldest) = self.history.pop_front()
        {
            self.history_bytes -= oldest.weight();
            self.compacted = oldest.revision;
        }
        self.changed.notify_waiters();
        before
    }

    pub(super) fn changes_after(&self, revision: u64) -> Result<impl Iterator<Item = &Change>, Refusal> {
        if revision < self.compacted {
            return Err(Refusal::new(410, format!("too old resource version: {revision} ({})", self.compacted)));
        }
        Ok(self.history.range(self.history.partition_point(|change| change.revision <= revision)..))
    }

    /// Up to `limit` objects past `cursor` as they were at `revision`, found by undoing the changes since.
    pub(super) fn page(
        &self,
        revision: u64,
        filter: &Filter,
        cursor: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<Arc<Object>>, Refusal> {
        let mut earlier = BTreeMap::new();
        for change in self.changes_after(revision)? {
            if let Some(object) = change.before.as_ref().or(change.after.as_ref()) {
                earlier.entry(&object.key).or_insert(change.before.as_ref());
            }
        }
        let first = Key::new(filter.namespace().unwrap_or_default(), "");
        let cursor = cursor.unwrap_or(&first);
        let unchanged = self
            .objects
            .range((Bound::Excluded(cursor), Bound::Unbounded))
            .take_while(|(key, _)| filter.namespace().is_none_or(|namespace| *key.namespace == *namespace))
            .filter(|(key, object)| !earlier.contains_key(key) && filter.matches(object))
            .map(|(_, object)| object)
            .take(limit);
        let restored = earlier.values().flatten().copied().filter(|it| it.key > *cursor && filter.matches(it));
        let mut page: Vec<_> = unchanged.chain(restored).cloned().collect();
        page.sort_by(|a, b| a.key.cmp(&b.key));
        page.truncate(limit);
        Ok(page)
    }
}
