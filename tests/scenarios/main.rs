//! The operator's behaviour, shown on the in-memory API and on a real kube-apiserver by the same scenarios.
//!
//! `cargo test --test scenarios -- --skip ::real` runs only the quick half. `COPPICE_TEST_CRDS` names a folder of CRDs,
//! such as OpenShift's and the Go operator's, to install in place of ours and of the stand-ins.

#![allow(clippy::unwrap_used, reason = "a panic is how a scenario fails")]

mod compatibility;
mod deployment;
mod faults;
mod harness;
mod kinds;
mod operator;
mod others;
mod placement;
mod rollout;
mod stage;
mod turns;
mod world;
