//! The subscriptions to one topic. Nearly every topic has a single one, and there are several for each tree.

use std::collections::BTreeMap;

pub(super) enum Subscriptions<S> {
    One(u64, S),
    #[allow(clippy::box_collection, reason = "the map would double the size of every entry in the index")]
    Many(Box<BTreeMap<u64, S>>),
}

impl<S> Subscriptions<S> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &S> {
        let (one, many) = match self {
            Self::One(_, subscription) => (Some(subscription), None),
            Self::Many(all) => (None, Some(all.values())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::One(..) => 1,
            Self::Many(all) => all.len(),
        }
    }

    pub(super) fn get_mut(&mut self, subscriber: u64) -> Option<&mut S> {
        match self {
            Self::One(id, subscription) => (*id == subscriber).then_some(subscription),
            Self::Many(all) => all.get_mut(&subscriber),
        }
    }

    pub(super) fn insert(&mut self, subscriber: u64, subscription: S) {
        let mut all = match std::mem::replace(self, Self::Many(Box::default())) {
            Self::One(id, first) => Box::new(BTreeMap::from([(id, first)])),
            Self::Many(all) => all,
        };
        all.insert(subscriber, subscription);
        *self = Self::Many(all);
    }

    /// Tells whether that leaves none, in which case this must be dropped.
    pub(super) fn remove(&mut self, subscriber: u64) -> bool {
        match self {
            Self::One(id, _) => *id == subscriber,
            Self::Many(all) => {
                all.remove(&subscriber);
                all.is_empty()
            }
        }
    }
}
