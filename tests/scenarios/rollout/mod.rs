//! Pools that really roll: the pool controller, the operator with it, and the commands that show them.

mod budget;
mod causes;
mod demo;
mod nodes;
mod observed;
mod pools;
mod process;
mod simulation;
mod status;

use crate::harness::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    [pools::all(), observed::all(), nodes::all(), budget::all(), causes::all(), demo::all(), status::all()]
        .into_iter()
        .flatten()
        .collect()
}
