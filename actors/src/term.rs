//! The stretch of time during which a runtime may write.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::{RwLock, RwLockReadGuard, watch},
    time::Instant,
};

use crate::Error;

/// One spell of leadership, or the whole run without leader election. Once over, it never resumes.
pub(crate) struct Term {
    ended: watch::Sender<bool>,
    /// Checked before every write, so that a process thawed after its lease ran out sends nothing.
    expires: Mutex<Option<Instant>>,
    /// Held for reading by every pass and status write, so that shutdown can wait for them.
    work: RwLock<()>,
}

impl Term {
    pub(crate) fn new(expires: Option<Instant>) -> Self {
        Self { ended: watch::Sender::new(false), expires: Mutex::new(expires), work: RwLock::new(()) }
    }

    pub(crate) fn is_live(&self) -> bool {
        !*self.ended.borrow() && self.expires.lock().is_none_or(|expires| Instant::now() < expires)
    }

    /// Moves the expiry, unless it has passed: work may have been dropped since, so the term must start afresh.
    pub(crate) fn extend(&self, until: Instant) -> bool {
        let mut expires = self.expires.lock();
        let in_time = expires.is_none_or(|expires| Instant::now() < expires);
        if in_time {
            *expires = Some(until);
        }
        in_time
    }

    /// Admits one piece of work, unless the term is over.
    pub(crate) fn admit(&self) -> Option<RwLockReadGuard<'_, ()>> {
        self.work.try_read().ok().filter(|_| self.is_live())
    }

    /// Abandons a wait when the term ends, so that it does not hold up shutdown.
    pub(crate) async fn during<T>(&self, wait: impl Future<Output = T>) -> Result<T, Error> {
        let mut ended = self.ended.subscribe();
        tokio::select! {
            biased;
            value = wait => Ok(value),
            _ = ended.wait_for(|ended| *ended) => Err(Error::Superseded),
        }
    }

    pub(crate) fn end(&self) {
        self.ended.send_replace(true);
    }

    /// Waits for admitted work to finish, and tells whether it did within `grace`.
    pub(crate) async fn drain(&self, grace: Duration) -> bool {
        tokio::time::timeout(grace, self.work.write()).await.is_ok()
    }
}
