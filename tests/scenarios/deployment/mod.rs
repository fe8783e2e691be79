//! The binary and `deploy/`, used as an admin uses them.

mod alerts;
mod argo_cd;
mod connect;
mod endpoints;
mod explain;
mod failover;
mod gather;
mod install;
mod packages;
mod plan;
mod process;
mod released;
pub(crate) mod tools;
mod turns;
mod uninstall;
