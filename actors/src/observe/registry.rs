//! The list of one controller's trees, behind its [`Handle`](crate::Handle).

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{
    Key, Step,
    cluster::Connections,
    trace::{History, TreeTrace},
};

/// A root's key and a tree's name.
pub(super) type TreeId = (Key, Arc<str>);

/// Gives a tree another pass.
pub(crate) type Waker = Arc<dyn Fn() + Send + Sync>;

#[derive(Default)]
pub(crate) struct TreeRegistry {
    pub(super) trees: BTreeMap<TreeId, RegisteredTree>,
    pub(super) history: History,
    pub(super) connections: Weak<Connections>,
    followers: Vec<Weak<Follower>>,
}

pub(super) struct RegisteredTree {
    pub(super) step: Step,
    /// When its step took its present reason.
    pub(super) since: Instant,
    pub(super) trace: Arc<TreeTrace>,
    /// Its address also tells a tree from its namesake under an earlier supervisor, which may be dropped late.
    pub(super) waker: Waker,
}

/// The changes that one stream has yet to yield.
pub(super) struct Follower {
    pub(super) unread: Mutex<BTreeMap<TreeId, Option<Step>>>,
    pub(super) news: Notify,
}

impl TreeRegistry {
    pub(super) fn follow(&mut self) -> Arc<Follower> {
        let unread = self.trees.iter().map(|(id, entry)| (id.clone(), Some(entry.step.clone()))).collect();
        let follower = Arc::new(Follower { unread: Mutex::new(unread), news: Notify::new() });
        self.followers.push(Arc::downgrade(&follower));
        follower
    }

    pub(super) fn insert(&mut self, id: TreeId, entry: RegisteredTree) {
        self.tell(&id, Some(&entry.step));
        self.trees.insert(id, entry);
    }

    /// Sets the step of the tree that has `waker`, or with `None` removes it.
    pub(super) fn update(&mut self, id: &TreeId, waker: &Waker, step: Option<&Step>) {
        let Some(entry) = self.trees.get_mut(id).filter(|entry| Arc::ptr_eq(&entry.waker, waker)) else { return };
        match step {
            Some(step) if entry.step == *step => return,
            Some(step) if entry.step.reason() == step.reason() => entry.step = step.clone(),
            Some(step) => (entry.step, entry.since) = (step.clone(), Instant::now()),
            None => drop(self.trees.remove(id)),
        }
        self.tell(id, step);
    }

    fn tell(&mut self, id: &TreeId, step: Option<&Step>) {
        self.followers.retain(|follower| {
            let Some(follower) = follower.upgrade() else { return false };
            follower.unread.lock().insert(id.clone(), step.cloned());
            follower.news.notify_one();
            true
        });
    }
}
