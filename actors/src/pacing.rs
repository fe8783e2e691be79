//! How often, and how many at once, a controller's passes run.

use std::{
    hash::{Hash, Hasher},
    time::Duration,
};

use fnv::FnvHasher;

/// Spares an outside service. See [`Controller::pacing`](crate::Controller::pacing). By default nothing is set.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Pacing {
    pub(crate) concurrency: Option<usize>,
    jitter: f64,
    pub(crate) debounce: Option<Duration>,
    pub(crate) resync: Option<Duration>,
}

impl Pacing {
    /// Runs at most this many of the controller's passes at once, and at least one. Pruning and clean-up count, and
    /// plans do not.
    ///
    /// The others wait, which does not count towards their deadline. Those that a change calls for go before timed
    /// ones, and before the first passes over the roots that the runtime started with. Passes that hang now hold up the
    /// rest: give outside calls a timeout.
    pub fn concurrency(self, passes: usize) -> Self {
        Self { concurrency: Some(passes.clamp(1, tokio::sync::Semaphore::MAX_PERMITS)), ..self }
    }

    /// Lengthens each retry, [timed wait](crate::Stop::wait_for) and resync by up to this fraction, from 0 to 1.
    ///
    /// The amount follows from the root, the tree and the delay, so trees drift apart and a test still repeats.
    pub fn jitter(self, fraction: f64) -> Self {
        Self { jitter: if fraction > 0.0 { fraction.min(1.0) } else { 0.0 }, ..self }
    }

    /// Starts a pass this long after the change or trigger that calls for it, so that a burst costs one pass. Later
    /// changes do not put it off further. A tree's first pass does not wait.
    pub fn debounce(self, delay: Duration) -> Self {
        Self { debounce: Some(delay).filter(|delay| !delay.is_zero()), ..self }
    }

    /// Gives each tree another pass this long after its last, however that ended. Zero turns it off.
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: Some(period).filter(|period| !period.is_zero()), ..self }
    }

    pub(crate) fn spread(&self, delay: Duration, whose: impl Hash) -> Duration {
        let mut hasher = FnvHasher::default();
        (whose, delay).hash(&mut hasher);
        let share = (hasher.finish() % 1009) as f64 / 1009.0;
        delay.saturating_add(Duration::try_from_secs_f64(delay.as_secs_f64() * self.jitter * share).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_fraction_shortens_a_delay_or_more_than_doubles_it() {
        for fraction in [f64::NAN, -1.0, 0.0, 0.5, 7.0, f64::INFINITY] {
            for delay in [Duration::ZERO, Duration::from_secs(3), Duration::MAX] {
                let spread = Pacing::default().jitter(fraction).spread(delay, "a");
                assert!((delay..=delay.saturating_mul(2)).contains(&spread), "{fraction}: {spread:?}");
            }
        }
    }
}
