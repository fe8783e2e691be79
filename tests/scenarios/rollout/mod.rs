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
