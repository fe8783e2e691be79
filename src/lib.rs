//! A replacement for OpenShift's NUMA Resources Operator, in which each node group advances on its own.
//!
//! The `coppice` binary runs it. To run it inside a larger control plane, add it to your own runtime:
//!
//! ```no_run
//! use coppice_actors::Runtime;
//! use coppice_operator::{Platform, Settings};
//!
//! # async fn run() -> Result<(), kube::Error> {
//! let mut runtime = Runtime::new(kube::Client::try_default().await?);
//! coppice_operator::add_to(&mut runtime, Settings::new(Platform::OpenShift, "numaresources"));
//! runtime.run(std::future::pending()).await;
//! # Ok(())
//! # }
//! ```

mod api;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod controllers;
mod go_compat;
mod manifests;
#[cfg(feature = "cli")]
mod placement;
mod platform;
#[cfg(feature = "demo")]
pub mod simulated;

use std::sync::Arc;

use coppice_actors::{Handle, Runtime};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

pub use self::platform::settings::{InvalidVersion, Platform, PlatformVersion, Settings};
use self::{
    controllers::{node_groups, scheduler},
    platform::cluster,
};

/// Adds the operator's controllers to a runtime, and returns a view of its node groups' trees.
pub fn add_to(runtime: &mut Runtime, settings: Settings) -> Handle {
    let cluster = Arc::new(cluster::Cluster::new(settings));
    scheduler::add_to(runtime, &cluster);
    runtime.add(node_groups::Operator::new(cluster))
}

/// The CRDs of the resources that the operator serves. They must be installed before it starts.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![api::crd::operator(), api::scheduler::definition()]
}
