//! Kubernetes APIs for testing controllers.
//!
//! - [`Cluster::memory`] is an API in this process, which starts at once and follows tokio's paused time.
//! - [`Launcher`] runs a real etcd and kube-apiserver on loopback, behind the same [`Cluster`] handle.
//! - Either takes a mutating [webhook](Cluster::webhook), and can be [restored](Cluster::restore) from a snapshot.
//! - [`scenario`](macro@scenario) runs one test on both.
//! - [`Proxy`] logs the requests of any `kube::Client` and injects a [`Fault`] into those you choose.
//! - [`FaultTest`] runs a scenario with a kill after every write and around every [`Outside`] call, and each request
//!   failed once.
//! - [`Simulation`] runs random histories of your steps and of faults. It replays any of them exactly from its seed,
//!   and shrinks one that fails. A history can span several clusters.
//!
//! ```
//! use coppice_sandbox::{Cluster, Fault, Proxy, Verb};
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use serde_json::json;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = Cluster::memory();
//! cluster.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}})).await?;
//!
//! let proxy = Proxy::new(cluster.client());
//! let _outage = proxy.inject(|request| request.verb == Verb::Get, Fault::Status(503)).times(1);
//! let maps = kube::Api::<ConfigMap>::default_namespaced(proxy.client());
//! assert!(maps.get("settings").await.is_err());
//! assert!(maps.get("settings").await.is_ok());
//! assert!(proxy.writes().is_empty());
//! # Ok(())
//! # }
//! ```
//!
//! # The in-memory API
//!
//! It serves the built-in kinds that operators write, each at its newest stable version, and custom kinds at every
//! served version once their CRD exists. A webhook configuration or an admission policy is only stored. The crate's
//! conformance tests hold it to the answers of kube-apiserver 1.34, except for bookmarks, the length of the history
//! and `sendInitialEvents`.
//!
//! | Area | Modelled |
//! |---|---|
//! | Reads | Get; lists whose pages show one moment; label selectors; field selectors, a CRD's `selectableFields` included; `PartialObjectMetadata`; discovery; `/version` |
//! | Watches | From any version in a kind's last 50,000 changes or 32 MiB, then 410; objects entering and leaving a selector; `timeoutSeconds`; a bookmark every 60 s; `sendInitialEvents` |
//! | Writes | Create, update, merge patch, JSON patch, `dryRun`, `generateName`, the status and scale subresources, conflicts, generations, writes that change nothing |
//! | Server-side apply | `managedFields`; removal of what is no longer applied; shared ownership, conflicts and `force`; the keyed lists, sets and atomic maps of built-in kinds and of a CRD's schema |
//! | Deletes | Preconditions, finalizers, collections, and background, foreground and orphan propagation |
//! | Checks | Names, labels, namespaces, immutable fields (selectors, role references, a StatefulSet's and a Job's spec, a cluster IP, immutable ConfigMaps and Secrets), and the size limits of annotations, ConfigMaps, Secrets, etcd (1.5 MiB) and a request (3 MiB) |
//! | Custom kinds | Pruning of unknown fields, and schema defaults, on write |
//!
//! It does **not** model the following, so run the tests that depend on them against a real server too:
//!
//! - Authentication, authorization, built-in admission, quotas and rate limits.
//! - Strategic merge patch, which gets 415, and an apply whose body is YAML and not JSON.
//! - `managedFields` on an object that has no applier. They are tracked, and shown from the first apply on, and to
//!   a get of the metadata alone.
//! - In `managedFields`: an updater's ownership of defaults and of structs as such, the limit of ten updaters, and
//!   `kubectl`'s move from client-side apply. A webhook's changes count as the updater's.
//! - Defaults, pruning and other validation of built-in kinds: a pod template comes back as it was sent. So a
//!   misspelt field can be applied, and spelling out the default of an immutable field counts as changing it.
//! - Validation against a CRD's schema (types, required fields, enums, CEL) and of the schema itself; defaults on
//!   read; conversion, since versions differ only in `apiVersion`.
//! - Subresources other than `status` and `scale`, and metadata changes made through `status`.
//! - Controllers other than the garbage collector, which acts at once.
//!   A DaemonSet gets no pods, a pod has no grace period, and a deleted namespace stays `Terminating`.
//! - Finalizers on the objects of a deleted CRD, which go with it at once.
//! - One store for the two Event APIs: each has its own.
//! - Aggregated discovery, OpenAPI, tables and protobuf.
//! - The exact point at which etcd's limit bites: the JSON is measured as it is shown.

mod cluster;
mod error;
mod fault_test;
mod memory;
mod proxy;
mod real;
mod reply;
mod route;
mod scenario;
mod simulation;
mod snapshot;
mod webhook;

pub use cluster::Cluster;
/// Makes an async function a test on the in-memory API, on a real server, or on both.
///
/// The function takes a [`Fixture`]. Each API becomes an ordinary `#[test]`, here `a_map_is_stored::memory` and
/// `a_map_is_stored::real`, so `--skip ::real` leaves out all that need a server.
///
/// ```
/// use coppice_sandbox::{Cluster, Error, scenario};
/// use std::sync::Arc;
///
/// #[scenario(memory, real)]
/// async fn a_map_is_stored(cluster: Arc<Cluster>) -> Result<(), Error> {
///     let map = serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
///     assert!(cluster.apply(&map).await?["metadata"]["uid"].is_string());
///     Ok(())
/// }
/// # fn main() {}
/// ```
///
/// An API takes the methods of [`Scenario`] as options: `real(bare)`, `real(controllers = ["daemonset"])` or
/// `real(needs = "VARIABLE")`. A test that needs a variable is marked `#[ignore]`, so it also takes `--include-ignored`.
pub use coppice_sandbox_macros::scenario;
pub use error::Error;
pub use fastrand::Rng;
pub use fault_test::{FaultTest, FaultTestFailure, Outside};
pub use memory::{Change, Objects, Writer};
pub use proxy::{Fault, Injected, Proxy, Request, Verb};
pub use real::Launcher;
pub use scenario::{Fixture, Scenario};
pub use simulation::{
    Action, Disturbance, Failure, History, Model, Outcome, Process, Run, SimulatedCluster, Simulation, Survived,
};
pub use snapshot::Snapshot;
pub use webhook::Webhook;
