//! A view of one controller's trees from outside the runtime.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use futures::Stream;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Key, Step, Stop, actor::Mailbox, events::Announcer, scope::Scope};

/// Shows and wakes the trees of one controller. It has none while the runtime is a standby or has stopped.
#[derive(Clone, Default)]
pub struct Handle(Arc<Mutex<Board>>);

/// One tree, and how its latest pass ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TreeState {
    /// The root that it belongs to.
    pub root: Key,
    /// Its name in the plan.
    pub tree: String,
    /// Its latest step, which has the reason `Pending` before its first pass. `None` tells that the tree is gone.
    pub step: Option<Step>,
}

type TreeId = (Key, Arc<str>);

#[derive(Default)]
struct Board {
    trees: BTreeMap<TreeId, Row>,
    followers: Vec<Weak<Follower>>,
    last_seat: u64,
}

struct Row {
    /// Tells a tree from its namesake of an earlier term, whose actor may be dropped late.
    seat: u64,
    step: Step,
    mailbox: Mailbox,
}

#[derive(Default)]
struct Follower {
    unread: Mutex<BTreeMap<TreeId, Option<Step>>>,
    news: Notify,
}

impl Handle {
    /// Every tree as it is now, by root and name.
    pub fn snapshot(&self) -> Vec<TreeState> {
        self.0.lock().trees.iter().map(|(id, row)| state(id, Some(row.step.clone()))).collect()
    }

    /// Every tree as it is now, and then each change. A slow reader gets only the latest state of each tree, so it
    /// misses no tree and nothing piles up. The stream never ends.
    pub fn changes(&self) -> impl Stream<Item = TreeState> + Send + Unpin + use<> {
        let mut board = self.0.lock();
        let unread = board.trees.iter().map(|(id, row)| (id.clone(), Some(row.step.clone()))).collect();
        let follower = Arc::new(Follower { unread: Mutex::new(unread), news: Notify::new() });
        board.followers.push(Arc::downgrade(&follower));
        Box::pin(futures::stream::unfold(follower, async |follower| {
            loop {
                let next = follower.unread.lock().pop_first();
                match next {
                    Some((id, step)) => return Some((state(&id, step), follower)),
                    None => follower.news.notified().await,
                }
            }
        }))
    }

    /// Gives a tree another pass, for news that no watch carries. Returns whether there is such a tree.
    pub fn wake(&self, root: impl Into<Key>, tree: &str) -> bool {
        self.0.lock().trees.get(&(root.into(), tree.into())).inspect(|row| row.mailbox.wake()).is_some()
    }

    pub(crate) fn seat(&self, scope: &Arc<Scope>, tree: &Arc<str>, mailbox: Mailbox) -> Seat {
        let (id, step) = ((scope.key.clone(), tree.clone()), Stop::wait("reconciling").into_step(""));
        let mut board = self.0.lock();
        board.last_seat += 1;
        let number = board.last_seat;
        board.tell(&id, Some(&step));
        scope.services.metrics.tree_moved(scope.kind(), None, Some(step.label()));
        let label = Mutex::new(step.label());
        board.trees.insert(id.clone(), Row { seat: number, step, mailbox });
        Seat { handle: self.clone(), scope: scope.clone(), id, number, label, announcer: Announcer::default() }
    }
}

fn state((root, tree): &TreeId, step: Option<Step>) -> TreeState {
    TreeState { root: root.clone(), tree: tree.to_string(), step }
}

impl Board {
    fn tell(&mut self, id: &TreeId, step: Option<&Step>) {
        self.followers.retain(|follower| {
            let Some(follower) = follower.upgrade() else { return false };
            follower.unread.lock().insert(id.clone(), step.cloned());
            follower.news.notify_one();
            true
        });
    }
}

/// A tree's place in the handle, the metrics and the Events. Dropping it takes the tree out of them.
pub(crate) struct Seat {
    handle: Handle,
    scope: Arc<Scope>,
    id: TreeId,
    number: u64,
    label: Mutex<&'static str>,
    announcer: Announcer,
}

impl Seat {
    pub(crate) fn show(&self, step: &Step) {
        let before = std::mem::replace(&mut *self.label.lock(), step.label());
        self.scope.services.metrics.tree_moved(self.scope.kind(), Some(before), Some(step.label()));
        self.announcer.observe(&self.scope, &self.id.1, step);
        let mut board = self.handle.0.lock();
        if let Some(row) = board.trees.get_mut(&self.id).filter(|row| row.seat == self.number && row.step != *step) {
            row.step = step.clone();
            board.tell(&self.id, Some(step));
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.scope.services.metrics.tree_moved(self.scope.kind(), Some(self.label.get_mut()), None);
        let mut board = self.handle.0.lock();
        if board.trees.get(&self.id).is_some_and(|row| row.seat == self.number) {
            board.trees.remove(&self.id);
            board.tell(&self.id, None);
        }
    }
}
