//! `spec.rollout`, and a group's `suspend` and `exporter`.

pub(crate) mod admin;
mod approvals;
mod budget;
mod evidence;
mod groups;
mod holding;
mod inheriting;
mod record;
mod soaking;
mod spreading;
mod stalls;
mod windows;
