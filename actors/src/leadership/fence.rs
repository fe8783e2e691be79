//! Stops a pass from writing for a plan that has been replaced.

use std::{
    pin::pin,
    sync::atomic::{AtomicU64, Ordering},
};

use tokio::sync::Notify;

/// A number that the supervisor gives each assignment. A later one of the same root has a greater number.
pub(crate) type Revision = u64;

/// The one revision whose pass may write.
///
/// This is shared memory, where all else between a supervisor and a tree actor is a message: an actor does not read its
/// mailbox while a pass runs, and it is the running pass that must be stopped.
#[derive(Default)]
pub(crate) struct WriteFence {
    admitted: AtomicU64,
    moved: Notify,
}

impl WriteFence {
    pub(crate) fn open_for(&self, revision: Revision) {
        self.admitted.store(revision, Ordering::SeqCst);
        self.moved.notify_waiters();
    }

    /// A running pass can finish the request that it has sent, and send no other.
    pub(crate) fn close(&self) {
        // Revisions start at 1.
        self.open_for(0);
    }

    pub(crate) fn admits(&self, revision: Revision) -> bool {
        self.admitted.load(Ordering::SeqCst) == revision
    }

    /// Abandons a wait once the revision may no longer write, so that it does not hold up the next.
    pub(crate) async fn during<T>(&self, revision: Revision, wait: impl Future<Output = T>) -> Option<T> {
        let mut wait = pin!(wait);
        loop {
            let moved = self.moved.notified();
            if !self.admits(revision) {
                return None;
            }
            tokio::select! {
                biased;
                outcome = &mut wait => return Some(outcome),
                () = moved => {}
            }
        }
    }
}
