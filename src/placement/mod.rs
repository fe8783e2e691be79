//! Whether a pod fits a node's NUMA zones, and why not. Nothing here does any I/O.
//!
//! Two programs decide, by rules that differ: [`filter`] has the scheduler's, and [`admission`] the kubelet's.

mod admission;
mod advice;
pub(crate) mod answer;
mod cause;
pub(crate) mod cluster;
mod constraints;
pub(crate) mod exporter;
mod filter;
pub(crate) mod finding;
pub(crate) mod fingerprint;
mod fit;
pub(crate) mod kubelet;
pub(crate) mod pod;
pub(crate) mod resource;
pub(crate) mod room;
pub(crate) mod scheduler;
pub(crate) mod subject;
#[cfg(test)]
mod tests;
pub(crate) mod topology;
