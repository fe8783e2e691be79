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
