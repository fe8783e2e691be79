//! What the operator remembers across passes and plans, and can afford to forget at a restart.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use coppice_actors::Context;
use tokio::time::Instant;

use super::edits::Edits;

/// How long a pool gets for each [`Grace`].
const PERIOD: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Grace {
    /// A fix has been written for a degraded pool, which goes on saying so until its nodes have taken that.
    Fixed,
    /// The pool is absent in its turn, and may come back.
    Absent,
}

#[derive(Default)]
pub(crate) struct Recent {
    ends: Mutex<BTreeMap<(Grace, String), Instant>>,
    /// The uid of the resource whose last plan had budgets, and whether one was for restarts.
    governed: Mutex<Option<(String, bool)>>,
    pub(super) edits: Arc<Edits>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Recent {
    /// Starts a grace, unless it has begun before and has not been forgotten since.
    pub(crate) fn begin(&self, grace: Grace, pool: &str) {
        lock(&self.ends).entry((grace, pool.into())).or_insert_with(|| Instant::now() + PERIOD);
    }

    /// Gives a degraded pool time to take a write that has just been made.
    pub(crate) fn note_fix(&self, pool: &str) {
        lock(&self.ends).insert((Grace::Fixed, pool.into()), Instant::now() + PERIOD);
    }

    pub(crate) fn forget(&self, grace: Grace, pool: &str) {
        lock(&self.ends).remove(&(grace, pool.into()));
    }

    /// Whether a grace lasts. If so, the pass runs again at its end.
    pub(crate) fn lasts(&self, grace: Grace, pool: &str, cx: &Context) -> bool {
        let left = lock(&self.ends).get(&(grace, pool.into())).map(|end| end.duration_since(Instant::now()));
        left.filter(|left| !left.is_zero()).map(|left| cx.wake_after(left)).is_some()
    }

    pub(crate) fn governed(&self) -> MutexGuard<'_, Option<(String, bool)>> {
        lock(&self.governed)
    }
}
