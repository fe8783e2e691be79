//! `spec.rollout`, and a group's `suspend` and `exporter`.

pub(crate) mod admin;
mod approvals;
mod budget;
mod evidence;
mod groups;
mod inheriting;
mod record;
mod spreading;
mod stalls;
mod windows;
