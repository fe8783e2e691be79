//! The settings of leader election.

use std::time::Duration;

use super::shard::{DEFAULT, Shard};
use crate::Key;

/// Go's clients read a Lease's duration as 32 bits of seconds.
const LONGEST: Duration = Duration::from_secs(i32::MAX as u64);

/// The Lease that a runtime must hold to act. See [`Config::election`](crate::Config::election).
///
/// By default it lasts 15 s and is renewed every 2 s. A leader that has not renewed it for 10 s stops all writes and
/// stands by again. A standby keeps its declared watches warm, and takes a released Lease at once.
#[derive(Clone, Debug)]
pub struct Election {
    /// That of the default shard, or of a runtime that is none.
    base: Key,
    pub(crate) shard: Option<Shard>,
    pub(crate) identity: String,
    /// How long others wait after the last renewal that they saw.
    pub(crate) duration: Duration,
    /// How long the leader writes after the last renewal that it sent. The rest of `duration` is for requests in flight.
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
}

/// Timings under which two processes could write at once, or none could keep the Lease.
#[derive(Debug, thiserror::Error)]
#[error("the {name} of {value:?} must be {requirement}")]
pub struct InvalidTimings {
    name: &'static str,
    value: Duration,
    requirement: String,
}

impl Election {
    /// Competes for the Lease `namespace/name` as `identity`, which no other process may use.
    pub fn new(namespace: &str, name: &str, identity: impl Into<String>) -> Self {
        let [duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        let base = Key::new(Some(namespace), name);
        Self { base, shard: None, identity: identity.into(), duration, renew_deadline, retry_period }
    }

    /// Makes the runtime one shard, whose controllers watch only its roots. Its Lease is `<name>-<shard>`, and that of
    /// the default shard `<name>`, so give all shards one namespace and name.
    ///
    /// A shard claims each root with a label before it writes for it. When a root moves, the shard that gains it waits
    /// until the other has released that claim, or its Lease has run out. `docs/embedding/sharding.md` has the rest.
    pub fn shard(self, shard: Shard) -> Self {
        Self { shard: Some(shard), ..self }
    }

    /// Sets how long the Lease lasts, how long the leader writes without a renewal, and how often it renews. Each must
    /// be longer than the next, and the second by a fifth, as in client-go.
    pub fn timings(
        self,
        duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
    ) -> Result<Self, InvalidTimings> {
        let (name, value, requirement) = if duration > LONGEST {
            ("lease duration", duration, format!("at most {LONGEST:?}"))
        } else if duration <= renew_deadline {
            ("lease duration", duration, format!("longer than the renew deadline of {renew_deadline:?}"))
        } else if renew_deadline <= retry_period.saturating_add(retry_period / 5) {
            ("renew deadline", renew_deadline, format!("over 1.2 times the retry period of {retry_period:?}"))
        } else if retry_period.is_zero() {
            ("retry period", retry_period, "more than zero".into())
        } else {
            return Ok(Self { duration, renew_deadline, retry_period, ..self });
        };
        Err(InvalidTimings { name, value, requirement })
    }

    pub(super) fn lease(&self) -> Key {
        self.lease_of(self.shard.as_ref().map_or(DEFAULT, |shard| &shard.name))
    }

    pub(super) fn lease_of(&self, shard: &str) -> Key {
        match shard {
            DEFAULT => self.base.clone(),
            _ => Key::new(self.base.namespace(), &format!("{}-{shard}", self.base.name())),
        }
    }

    /// How long a Lease with this `leaseDurationSeconds` lasts.
    pub(super) fn lasts(&self, seconds: Option<i32>) -> Duration {
        seconds.map_or(self.duration, |seconds| Duration::from_secs(seconds.unsigned_abs().into()))
    }

    /// How long one write of the Lease may take. It is short enough for a second try within the renew deadline.
    pub(crate) fn attempt(&self) -> Duration {
        (self.renew_deadline - self.retry_period) / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timings_must_each_be_longer_than_the_next() {
        let check = |seconds: [u64; 3]| {
            let [duration, renew_deadline, retry_period] = seconds.map(Duration::from_secs);
            let election = Election::new("n", "lease", "me").timings(duration, renew_deadline, retry_period);
            election.map(drop).map_err(|error| error.to_string())
        };
        assert_eq!(check([137, 107, 26]), Ok(()));
        assert_eq!(
            check([10, 10, 2]).unwrap_err(),
            "the lease duration of 10s must be longer than the renew deadline of 10s"
        );
        assert_eq!(
            check([15, 6, 5]).unwrap_err(),
            "the renew deadline of 6s must be over 1.2 times the retry period of 5s"
        );
        assert!(check([15, 10, 0]).is_err() && check([u64::MAX, 10, 2]).is_err() && check([15, 10, u64::MAX]).is_err());
    }
}
