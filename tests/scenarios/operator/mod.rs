//! The NUMAResourcesOperator on OpenShift.

mod cost;
mod deleting;
mod exporters;
mod independence;
mod nodes;
mod objects;
mod pool_wait;
mod pools;
mod removal;
mod status;
mod validation;

use crate::harness::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    let modules = [
        cost::all,
        deleting::all,
        exporters::all,
        pools::all,
        independence::all,
        objects::all,
        pool_wait::all,
        removal::all,
        status::all,
        validation::all,
    ];
    modules.into_iter().flat_map(|all| all()).collect()
}
