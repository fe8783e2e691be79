//! Reaching the cluster through proxies, and with credentials that run out.

mod credentials;
mod gateway;
mod proxies;

use crate::harness::Scenario;

pub(super) fn all() -> Vec<Scenario> {
    [proxies::all(), credentials::all()].into_iter().flatten().collect()
}
