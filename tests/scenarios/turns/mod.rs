//! `spec.rollout`, and a group's `suspend` and `exporter`.

pub(crate) mod admin;
mod approvals;
mod budget;
mod groups;
mod windows;
