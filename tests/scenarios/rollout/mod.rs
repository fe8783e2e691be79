//! Pools that really roll: the pool controller, the operator with it, and the commands that show them.

mod budget;
mod causes;
mod demo;
mod nodes;
mod observed;
mod pools;
pub(crate) mod process;
pub(crate) mod simulation;
mod status;
mod status_nodes;
mod status_wait;

use crate::harness::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    [
        pools::all(),
        observed::all(),
        nodes::all(),
        budget::all(),
        causes::all(),
        demo::all(),
        status::all(),
        status_nodes::all(),
        status_wait::all(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
