//! The binary and `deploy/`, used as an admin uses them.

mod alerts;
mod connect;
mod endpoints;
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

use crate::harness::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    [
        alerts::all(),
        connect::all(),
        failover::all(),
        gather::all(),
        install::all(),
        packages::all(),
        endpoints::all(),
        plan::all(),
        released::all(),
        turns::all(),
        uninstall::all(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
