//! The runtime's behaviour, shown with a small controller.
//!
//! A scenario runs on the in-memory API and on a real server, unless it is about elapsed time or scale: those need
//! paused time, which only the in-memory API can follow. One about what that API lacks, such as RBAC, runs on the
//! real server alone.

#![allow(clippy::unwrap_used, reason = "a scenario fails by panicking")]

mod admission;
mod adoption;
mod apply;
mod clusters;
mod conditions;
mod contests;
mod crashes;
mod dynamic;
mod election;
mod ensure;
mod explaining;
mod finalizer;
mod fleet;
mod gardener;
mod guarded;
mod immutable;
mod isolation;
mod kinds;
mod last_passes;
mod liveness;
mod managers;
mod mirrors;
mod narrow_watches;
mod observing;
mod outside;
mod ownership;
mod pruning;
mod reconcilers;
mod restores;
mod rigs;
mod root_access;
mod roots;
mod secrets;
mod servers;
mod shards;
mod stale_views;
mod states;
mod status;
mod supervision;
mod turns;
mod waiting_plans;
mod watches;
mod workloads;
mod world;
