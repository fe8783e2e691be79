//! `spec.rollout`, and a group's `suspend` and `exporter`.

pub(crate) mod admin;
mod approvals;
mod budget;
mod groups;
mod windows;

use crate::harness::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    [budget::all, approvals::all, windows::all, groups::all].into_iter().flat_map(|all| all()).collect()
}
