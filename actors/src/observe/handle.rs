//! A view of one controller's trees from outside the runtime.

use std::sync::Arc;

use futures::Stream;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::registry::{RegisteredTree, TreeId, TreeRegistry};
use crate::{
    Explanation, Key, Step,
    cluster::Connections,
    trace::{PassTrace, TreeTrace},
};

/// Shows, explains and wakes the trees of one controller. It has none while the runtime is a standby or has stopped.
#[derive(Clone, Default)]
pub struct Handle(pub(super) Arc<Mutex<TreeRegistry>>);

/// One tree, and how its latest pass ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TreeState {
    /// The root that it belongs to.
    pub root: Key,
    /// Its name in the plan.
    pub tree: String,
    /// Its latest step, which has the reason `Pending` until a pass over its present value has ended. `None` tells that
    /// the tree is gone.
    pub step: Option<Step>,
}

impl Handle {
    pub(crate) fn new(connections: &Arc<Connections>) -> Self {
        let handle = Self::default();
        handle.0.lock().connections = Arc::downgrade(connections);
        handle
    }

    /// Every tree as it is now, by root and name.
    pub fn snapshot(&self) -> Vec<TreeState> {
        self.0.lock().trees.iter().map(|(id, entry)| state(id, Some(entry.step.clone()))).collect()
    }

    /// Every tree as it is now, and then each change. A slow reader gets only the latest state of each tree, so it
    /// misses no tree and nothing piles up. The stream never ends.
    pub fn changes(&self) -> impl Stream<Item = TreeState> + Send + Unpin + use<> {
        let follower = self.0.lock().follow();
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
        self.0.lock().trees.get(&(root.into(), tree.into())).inspect(|entry| (entry.waker)()).is_some()
    }

    /// Tells what a tree is doing, what would wake it, and why its last passes ran. `None` if there is no such tree.
    pub fn explain(&self, root: impl Into<Key>, tree: &str) -> Option<Explanation> {
        let (id, now, registry) = ((root.into(), tree.into()), Instant::now(), self.0.lock());
        let (RegisteredTree { step, since, trace, .. }, connections) =
            (registry.trees.get(&id)?, registry.connections.upgrade()?);
        let (step, step_age, passes, trace) =
            (step.clone(), now - *since, registry.history.of(trace, now), trace.clone());
        drop(registry);
        let (running, due, timer, follows) = Default::default();
        let mut explanation =
            Explanation { root: id.0, tree: tree.into(), step, step_age, running, due, timer, follows, passes };
        trace.explain(&mut explanation, &connections, now);
        Some(explanation)
    }

    /// See [`Runtime::explainer`](crate::Runtime::explainer).
    pub(crate) fn explain_problem(&self, problem: &str) -> String {
        let words: Vec<_> = problem.split(|letter: char| !letter.is_alphanumeric() && letter != '-').collect();
        let rank = |it: &TreeState| (!words.contains(&&*it.tree), it.step.as_ref().is_some_and(Step::is_done));
        let trees = self.snapshot();
        let first = trees.iter().map(rank).min();
        let concerned = trees.iter().filter(|it| !rank(it).0 || Some(rank(it)) == first).take(4);
        concerned.filter_map(|it| self.explain(&it.root, &it.tree)).map(|it| it.to_string()).collect()
    }

    /// `step` is `None` for a pass that was superseded.
    pub(crate) fn remember(&self, tree: &Arc<TreeTrace>, pass: &PassTrace, step: Option<Step>) {
        self.0.lock().history.add(tree, pass, step);
    }
}

fn state((root, tree): &TreeId, step: Option<Step>) -> TreeState {
    TreeState { root: root.clone(), tree: tree.to_string(), step }
}
