//! The state that a new tree actor starts with.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use crate::{Controller, actor::aggregator::LARGE, cache::Record};

type ByTree<C> = HashMap<String, <C as Controller>::State>;

/// What large statuses have been found to hold, since each of a root's thousands of trees asks.
pub(in crate::actor) struct StoredStates<C: Controller>(Mutex<Vec<(Weak<Record>, ByTree<C>)>>);

impl<C: Controller> StoredStates<C> {
    pub(in crate::actor) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(super) fn of(&self, controller: &C, root: &Arc<Record>, tree: &str) -> Option<C::State> {
        if root.status()?.len() < LARGE {
            return read(controller, root).remove(tree);
        }
        let mut known = self.0.lock();
        known.retain(|(root, _)| root.strong_count() > 0);
        let at = known.iter().position(|(it, _)| it.as_ptr() == Arc::as_ptr(root)).unwrap_or_else(|| {
            known.push((Arc::downgrade(root), read(controller, root)));
            known.len() - 1
        });
        known[at].1.get(tree).cloned()
    }
}

/// A status that does not decode holds none.
pub(crate) fn read<C: Controller>(controller: &C, root: &Record) -> ByTree<C> {
    let stored = root.status().and_then(|status| serde_json::from_str(status).ok());
    stored.into_iter().flat_map(|stored| controller.stored_states(&stored)).collect()
}
