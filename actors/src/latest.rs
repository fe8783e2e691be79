//! A value that tasks can wait on. tokio's `watch` wakes its receivers in a random order, so a run would not repeat.

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Latest<T> {
    value: RwLock<T>,
    changed: Notify,
}

impl<T> Latest<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: RwLock::new(value), changed: Notify::new() }
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        self.value.read_recursive()
    }

    /// Changes the value, and wakes those who wait.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let outcome = change(&mut self.value.write());
        self.changed.notify_waiters();
        outcome
    }

    /// Waits until `probe` finds something in the value.
    pub(crate) async fn until<R>(&self, mut probe: impl FnMut(&T) -> Option<R>) -> R {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = probe(&self.read()) {
                return found;
            }
            changed.await;
        }
    }
}
