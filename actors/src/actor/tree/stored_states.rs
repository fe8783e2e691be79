//! The state that a new tree actor starts with.

use std::sync::{Arc, Weak};

use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::{Controller, Error, actor::stored_status, cache::Record, object::Kind};

type States<C> = IndexMap<String, <C as Controller>::State>;

/// What large statuses have been found to hold, since each of a root's thousands of trees asks.
pub(in crate::actor) struct StoredStates<C: Controller>(Mutex<Vec<(Weak<Record>, States<C>)>>);

impl<C: Controller> StoredStates<C> {
    pub(in crate::actor) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(super) fn of(&self, controller: &C, root: &Arc<Record>, tree: &str) -> Result<Option<C::State>, Error> {
        if root.status().is_none_or(|status| status.len() < stored_status::KEEP_DECODED) {
            return Ok(read(controller, root)?.swap_remove(tree));
        }
        let mut known = self.0.lock();
        known.retain(|(root, _)| root.strong_count() > 0);
        let at = known.iter().position(|(it, _)| it.as_ptr() == Arc::as_ptr(root)).unwrap_or(known.len());
        if at == known.len() {
            known.push((Arc::downgrade(root), read(controller, root)?));
        }
        Ok(known[at].1.get(tree).cloned())
    }
}

pub(crate) fn read<C: Controller>(controller: &C, root: &Record) -> Result<States<C>, Error> {
    let stored = stored_status::decode(&Kind::of::<C::Root>(), root)?;
    Ok(stored.into_iter().flat_map(|stored| controller.stored_states(&stored)).collect())
}
