//! Stops a pass from writing for a plan that has been replaced.

use std::sync::atomic::{AtomicU64, Ordering};

/// A number that the supervisor gives each assignment. A later one of the same root has a greater number.
pub(crate) type Revision = u64;

/// The one revision whose pass may write.
///
/// This is shared memory, where all else between a supervisor and a tree actor is a message: an actor does not read its
/// mailbox while a pass runs, and it is the running pass that must be stopped.
#[derive(Default)]
pub(crate) struct WriteFence(AtomicU64);

impl WriteFence {
    pub(crate) fn open_for(&self, revision: Revision) {
        self.0.store(revision, Ordering::SeqCst);
    }

    /// A running pass can finish the request that it has sent, and send no other.
    pub(crate) fn close(&self) {
        // Revisions start at 1.
        self.open_for(0);
    }

    pub(crate) fn admits(&self, revision: Revision) -> bool {
        self.0.load(Ordering::SeqCst) == revision
    }
}
