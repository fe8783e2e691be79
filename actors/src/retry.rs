//! Delays between retries. The unmaintained `backoff` crate is used here and nowhere else.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};

const FIRST: Duration = Duration::from_millis(100);

/// A delay that doubles up to a cap. It has no jitter, so simulations repeat; request slots bound a herd instead.
pub(crate) struct Backoff(ExponentialBackoff);

impl Backoff {
    pub(crate) fn up_to(cap: Duration) -> Self {
        let cap = cap.max(Duration::from_millis(1));
        Self(
            ExponentialBackoffBuilder::new()
                .with_initial_interval(FIRST.min(cap))
                .with_multiplier(2.0)
                .with_randomization_factor(0.0)
                .with_max_interval(cap)
                .with_max_elapsed_time(None)
                .build(),
        )
    }

    pub(crate) fn next(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    pub(crate) fn reset(&mut self) {
        self.0.reset();
    }
}
