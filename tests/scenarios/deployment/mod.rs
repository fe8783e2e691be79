//! The binary and `deploy/`, used as an admin uses them.

mod connect;
mod endpoints;
mod failover;
mod gather;
mod install;
mod packages;
mod plan;
mod process;
mod released;
mod tools;
mod turns;

use crate::harness::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    [
        connect::all(),
        failover::all(),
        gather::all(),
        install::all(),
        packages::all(),
        endpoints::all(),
        plan::all(),
        released::all(),
        turns::all(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
