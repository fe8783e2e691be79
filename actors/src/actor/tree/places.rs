//! The places for a controller's running passes, under [`Pacing::concurrency`](crate::Pacing::concurrency).

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::leadership::fence::{Revision, WriteFence};

pub(super) struct Places {
    running: Semaphore,
    /// Lets one routine pass at a time join the queue, so that a change finds no more than one ahead of it.
    routine: Semaphore,
}

impl Places {
    pub(super) fn new(passes: usize) -> Self {
        Self { running: Semaphore::new(passes), routine: Semaphore::new(1) }
    }

    /// `routine` is set for a pass that no change has called for. It stops being one when its tree changes.
    pub(super) async fn take(&self, routine: Option<(&WriteFence, Revision)>) -> Option<SemaphorePermit<'_>> {
        let _next = match routine {
            Some((fence, revision)) => fence.during(revision, self.routine.acquire()).await,
            None => None,
        };
        self.running.acquire().await.ok()
    }
}
