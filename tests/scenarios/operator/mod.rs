//! The NUMAResourcesOperator on OpenShift.

mod independence;
mod objects;
mod pool_wait;
mod removal;
mod status;
mod validation;

use crate::harness::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    let modules = [independence::all, objects::all, pool_wait::all, removal::all, status::all, validation::all];
    modules.into_iter().flat_map(|all| all()).collect()
}
