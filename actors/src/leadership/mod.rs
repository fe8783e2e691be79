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
///
/// A shutdown ends it in three steps: [`end`](Self::end), [`cut`](Self::cut) and [`revoke`](Self::revoke). Losing the
/// Lease goes straight to the last.
pub(crate) struct Leadership {
    ended: CancellationToken,
    cut: CancellationToken,
    /// Checked before every write, so that a process thawed after its lease ran out sends nothing.
    expires: Mutex<Option<Instant>>,
    /// Counts the passes and status writes, so that shutdown can wait for them.
    work: TaskTracker,
    /// Counts the passes alone.
    passes: TaskTracker,
}

impl Leadership {
    pub(crate) fn new(expires: Option<Instant>) -> Self {
        let (ended, cut, work, passes) = Default::default();
        Self { ended, cut, expires: Mutex::new(expires), work, passes }
    }

    pub(crate) fn is_live(&self) -> bool {
        !self.ended.is_cancelled() && self.holds_lease()
    }

    /// This stays true through a shutdown, for the writes that store what passes have noted.
    pub(crate) fn holds_lease(&self) -> bool {
        self.expires.lock().is_none_or(|expires| Instant::now() < expires)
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

    /// Admits a pass, which must keep the result until it has reported.
    pub(crate) fn admit_pass(&self) -> Option<[TaskTrackerToken; 2]> {
        let pass = self.passes.token();
        Some([self.admit()?, pass])
    }

    /// Runs a pass to its end, unless it is cut short.
    pub(crate) async fn until_cut<T>(&self, pass: impl Future<Output = T>) -> Option<T> {
        self.cut.run_until_cancelled(pass).await
    }

    /// Waits until a shutdown has left no pass running.
    pub(crate) async fn passes_ended(&self) {
        self.cut.cancelled().await;
        self.passes.wait().await;
    }

    /// Admits no more work, and lets passes send no more requests.
    pub(crate) fn end(&self) {
        self.ended.cancel();
        self.work.close();
        self.passes.close();
    }

    /// Drops the passes that are still running.
    pub(crate) fn cut(&self) {
        self.cut.cancel();
    }

    /// Lets nothing more be written.
    pub(crate) fn revoke(&self) {
        self.end();
        *self.expires.lock() = Some(Instant::now());
    }

    /// Waits, after the end, for admitted work to finish, and tells whether it did within `grace`.
    pub(crate) async fn drain(&self, grace: Duration) -> bool {
        tokio::time::timeout(grace, self.work.wait()).await.is_ok()
    }
}
