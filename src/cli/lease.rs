//! The flags for the Lease's timings, named as in Kubernetes' own controllers.

use coppice_actors::{Election, InvalidTimings};

use crate::go_compat::duration::GoDuration;

/// The Go operator's Lease, so that the two never write at once.
pub(super) const NAME: &str = "0e2a6bd3.openshift-kni.io";

#[derive(Debug, clap::Args)]
pub(super) struct LeaseTimings {
    /// How long a standby waits after the last renewal before it takes the lease
    #[arg(long = "leader-elect-lease-duration", default_value = "15s", value_name = "DURATION")]
    lease_duration: GoDuration,
    /// How long the leader goes on writing without a renewal
    #[arg(long = "leader-elect-renew-deadline", default_value = "10s", value_name = "DURATION")]
    renew_deadline: GoDuration,
    /// How often the lease is renewed, or tried for
    #[arg(long = "leader-elect-retry-period", default_value = "2s", value_name = "DURATION")]
    retry_period: GoDuration,
}

impl LeaseTimings {
    pub(super) fn election(&self, namespace: &str, identity: String) -> Result<Election, InvalidTimings> {
        let election = Election::new(namespace, NAME, identity);
        election.timings(self.lease_duration.0, self.renew_deadline.0, self.retry_period.0)
    }
}
