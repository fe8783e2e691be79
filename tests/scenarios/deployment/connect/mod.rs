//! Reaching the cluster by its kubeconfigs, through proxies, and with credentials that run out.

mod credentials;
mod gateway;
mod kubeconfigs;
mod proxies;

use crate::harness::Scenario;

pub(super) fn all() -> Vec<Scenario> {
    [kubeconfigs::all(), proxies::all(), credentials::all()].into_iter().flatten().collect()
}
