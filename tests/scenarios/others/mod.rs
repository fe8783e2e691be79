//! The operator beside webhooks, other controllers, a second Coppice and a restored etcd.

mod restore;
mod rivals;
mod second_coppice;
pub(crate) mod webhooks;

use crate::harness::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    [restore::all, rivals::all, second_coppice::all, webhooks::all].into_iter().flat_map(|all| all()).collect()
}
