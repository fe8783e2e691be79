//! Stand-ins for the parts of OpenShift that a bare API server lacks, for the demo, tests and benchmarks.
//!
//! None of this ever runs in a cluster.

mod platform;

pub use self::platform::platform_crds;
