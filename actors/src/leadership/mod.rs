//! Who may write: which process, and within it which pass.

pub(crate) mod claims;
pub(crate) mod election;
pub(crate) mod elector;
pub(crate) mod fence;
pub(crate) mod shard;

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::Error;

/// One period of holding the Lease, or of running without leader election. Once over, it never resumes.
pub(crate) struct Leadership {
    ended: CancellationToken,
    /// Checked before every write, so that a process thawed after its lease ran out sends nothing.
    expires: Mutex<Option<Instant>>,
    /// Counts the passes and status writes, so that shutdown can wait for them.
    work: TaskTracker,
}

impl Leadership {
    pub(crate) fn new(expires: Option<Instant>) -> Self {
        Self { ended: CancellationToken::new(), expires: Mutex::new(expires), work: TaskTracker::new() }
    }

    pub(crate) fn is_live(&self) -> bool {
        !self.ended.is_cancelled() && self.expires.lock().is_none_or(|expires| Instant::now() < expires)
    }

    /// Moves the expiry, unless it has passed: work may have been dropped since, so the actors must start afresh.
    pub(crate) fn extend(&self, until: Instant) -> bool {
        let mut expires = self.expires.lock();
        let in_time = expires.is_none_or(|expires| Instant::now() < expires);
        if in_time {
            *expires = Some(until);
        }
        in_time
    }

    /// Admits one piece of work, unless the leadership is over.
    pub(crate) fn admit(&self) -> Option<TaskTrackerToken> {
        Some(self.work.token()).filter(|_| self.is_live())
    }

    /// Abandons a wait when the leadership ends, so that it does not hold up shutdown.
    pub(crate) async fn during<T>(&self, wait: impl Future<Output = T>) -> Result<T, Error> {
        self.ended.run_until_cancelled(wait).await.ok_or(Error::Superseded)
    }

    pub(crate) fn end(&self) {
        self.ended.cancel();
        self.work.close();
    }

    /// Waits, after the end, for admitted work to finish, and tells whether it did within `grace`.
    pub(crate) async fn drain(&self, grace: Duration) -> bool {
        tokio::time::timeout(grace, self.work.wait()).await.is_ok()
    }
}
