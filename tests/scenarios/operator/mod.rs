//! The NUMAResourcesOperator on OpenShift.

mod independence;

use crate::harness::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    [independence::all()].into_iter().flatten().collect()
}
