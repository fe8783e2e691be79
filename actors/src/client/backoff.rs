//! Delays between retries. The unmaintained `backoff` crate is used here and nowhere else.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff as _};

use crate::{Retry, Step};

const FIRST: Duration = Duration::from_millis(100);

/// A write that is undone within this time was fought. One that lasts this long ends a fight.
pub(crate) const QUICK: Duration = Duration::from_secs(10);
/// How many quick restorations in a row go out at once.
pub(crate) const FREE_RESTORATIONS: u32 = 4;

/// The pause before a write that has not held is tried again: 5 s, doubling up to 1 min.
pub(crate) fn fight_pause(repeats: u32) -> Duration {
    Duration::from_secs(5u64.saturating_mul(2u64.saturating_pow(repeats)).min(60))
}

/// A delay that doubles up to a cap. It has no jitter, so simulations repeat; the limit on requests bounds a herd instead.
pub(crate) struct Backoff {
    cap: Duration,
    /// Made at the first failure, since most of the thousands that hold a backoff never fail.
    delays: Option<Box<backoff::ExponentialBackoff>>,
}

impl Backoff {
    pub(crate) fn up_to(cap: Duration) -> Self {
        Self { cap: cap.max(Duration::from_millis(1)), delays: None }
    }

    pub(crate) fn next(&mut self) -> Duration {
        let delays = self.delays.get_or_insert_with(|| {
            let delays = ExponentialBackoffBuilder::new()
                .with_initial_interval(FIRST.min(self.cap))
                .with_multiplier(2.0)
                .with_randomization_factor(0.0)
                .with_max_interval(self.cap)
                .with_max_elapsed_time(None)
                .build();
            Box::new(delays)
        });
        delays.next_backoff().unwrap_or(self.cap)
    }

    /// When to run again unprompted after `step`. Any step but a retried failure resets the backoff.
    pub(crate) fn after(&mut self, step: &Step) -> Option<Duration> {
        if let Step::Failed { retry: Retry::WithBackoff, .. } = step {
            return Some(self.next());
        }
        self.reset();
        match step {
            Step::Ongoing { after, .. } => *after,
            _ => None,
        }
    }

    pub(crate) fn reset(&mut self) {
        self.delays = None;
    }
}
