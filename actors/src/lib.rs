//! A Kubernetes controller runtime that gives each independent part of a resource, a *tree*, an actor of its own.
//!
//! Implement [`Controller`], or its short form [`Reconciler`], add it to a [`Runtime`], and run that. This one copies a
//! ConfigMap under several names, and is tested on the in-memory API of `coppice-sandbox`:
//!
//! ```
//! use std::{sync::Arc, time::Duration};
//!
//! use coppice_actors::{Context, Controller, Plan, Reader, Runtime, Stop, Summary};
//! use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Condition};
//! use kube::{Api, CustomResource, CustomResourceExt};
//! use serde::{Deserialize, Serialize};
//! use serde_json::json;
//!
//! #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
//! #[kube(group = "example.com", version = "v1", kind = "Mirror", namespaced, status = "MirrorStatus")]
//! struct MirrorSpec { source: String, copies: Vec<String> }
//!
//! #[derive(Clone, Debug, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
//! struct MirrorStatus { conditions: Vec<Condition> }
//!
//! #[derive(PartialEq)]
//! struct Route { from: String, to: String }
//!
//! struct Mirrors;
//!
//! impl Controller for Mirrors {
//!     type Root = Mirror;
//!     type Tree = Route;
//!     type State = ();
//!     type Status = MirrorStatus;
//!
//!     async fn plan(&self, mirror: &Mirror, _: &Reader) -> Result<Plan<Route>, Stop> {
//!         let route = |to: &String| Route { from: mirror.spec.source.clone(), to: to.clone() };
//!         Ok(Plan::trees(mirror.spec.copies.iter().map(|to| (to, route(to)))))
//!     }
//!
//!     async fn reconcile(&self, route: &Route, _: &mut (), cx: &Context) -> Result<(), Stop> {
//!         let namespace = cx.root().namespace().unwrap_or_default();
//!         // Reading subscribes: this runs again when either ConfigMap appears, changes or goes.
//!         let source: ConfigMap = cx.require((namespace, &route.from)).await?;
//!         cx.ensure((namespace, &route.to), |copy: &mut ConfigMap| copy.data = source.data.clone()).await?;
//!         Ok(())
//!     }
//!
//!     async fn prune(&self, routes: &[Arc<Route>], cx: &Context) -> Result<(), Stop> {
//!         let keep: Vec<_> = routes.iter().map(|route| route.to.clone()).collect();
//!         cx.prune::<ConfigMap>(None, keep).await?;
//!         Ok(())
//!     }
//!
//!     fn status(&self, summary: &Summary<'_, Self>) -> MirrorStatus {
//!         let stored = summary.stored.map_or(&[][..], |status| &status.conditions);
//!         MirrorStatus { conditions: vec![summary.step_condition(stored, "Ready")] }
//!     }
//! }
//!
//! #[tokio::main(flavor = "current_thread", start_paused = true)]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let cluster = coppice_sandbox::Cluster::memory();
//!     cluster.install_crds([Mirror::crd()]).await?;
//!     let mut runtime = Runtime::new(cluster.client());
//!     runtime.add(Mirrors);
//!     tokio::spawn(runtime.run(std::future::pending()));
//!
//!     let mirrors = Api::<Mirror>::default_namespaced(cluster.client());
//!     let ready = async || {
//!         tokio::time::sleep(Duration::from_secs(60)).await; // Paused time: this takes none.
//!         mirrors.get("m").await.unwrap().status.unwrap().conditions.remove(0)
//!     };
//!     let spec = MirrorSpec { source: "a".into(), copies: vec!["b".into(), "c".into()] };
//!     cluster.apply(&json!(Mirror::new("m", spec))).await?;
//!     assert_eq!(ready().await.message, "ConfigMap default/a does not exist");
//!
//!     let data = json!({"colour": "green"});
//!     cluster.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data})).await?;
//!     assert_eq!(ready().await.status, "True");
//!     assert_eq!(json!(Api::<ConfigMap>::default_namespaced(cluster.client()).get("c").await?.data), data);
//!     Ok(())
//! }
//! ```
//!
//! # Guarantees
//!
//! - **Ordering.** One tree has one pass at a time, and different trees run side by side. Wake-ups coalesce.
//! - **Cancellation.** A pass whose tree has changed runs on, but its requests fail with [`Error::Superseded`]. A pass
//!   is dropped at an await only at its deadline, when the lease is lost or the cluster restored, or when shutdown's grace ends.
//! - **Restarts.** A pass that panics or overruns shows as failed, and its actor restarts with backoff.
//! - **State.** What a pass has noted is stored even if it fails, is superseded or meets a shutdown. To survive a crash
//!   too, it calls [`Context::store_state`].
//! - **Other writers.** Only what the controller has made or [adopts](Context::adopt) is changed as a child or pruned. A
//!   write that a webhook or another writer undoes is not repeated at full speed, and the tree says why.
//! - **Secrets.** Reading one caches no other's data, and its values are masked in what the runtime writes.
//! - **Rollouts.** With a [`Budget`] in the plan, only so many trees at once get the [turn](Context::turn) that a
//!   disruptive write needs, across restarts and failovers too.
//! - **Other clusters.** A pass can work in [another cluster](Context::cluster), which delays only its own trees when it
//!   is away. What a tree has made there is deleted when the tree or its root goes.
//! - **Retries.** The [`Stop`] that ends a pass says when the next one runs.
//!
//! In the repository, `docs/reference/runtime.md` has them in full, and `docs/embedding/tutorial.md` is a tutorial.

mod actor;
mod cache;
mod cause;
mod client;
mod cluster;
mod conditions;
mod config;
mod context;
mod controller;
mod error;
mod latest;
mod leadership;
mod leftovers;
mod mask;
mod metrics;
mod object;
mod observe;
mod pacing;
mod preview;
mod reconciler;
mod rollout;
mod runtime;
mod scope;
mod step;
mod summary;
mod trace;
mod trigger;
mod write;

pub use self::{
    cache::{Watch, WatchHealth},
    cause::Cause,
    cluster::{Access, ClusterHealth},
    config::Config,
    context::{ApplyOptions, Context, Reader},
    controller::{Claim, Controller, Evidence, Finalizer, Plan},
    error::{Error, FieldConflict, NoRetry},
    leadership::{
        election::{Election, InvalidTimings},
        shard::{InvalidShard, Shard},
    },
    object::{DynamicKind, Key, Object, ObjectName},
    observe::{
        handle::{Handle, TreeState},
        health::Health,
    },
    pacing::Pacing,
    preview::{Preview, Previewable},
    reconciler::Reconciler,
    rollout::{Budget, RecordedTurn, Turn, TurnState, TurnSummary},
    runtime::Runtime,
    step::{Retry, Step, Stop},
    summary::{Summary, TreeSummary, merge_conditions},
    trace::{Explanation, PastPass, PendingRequest, RunningPass, SentWrite},
    trigger::Trigger,
    write::{Action, Ensured, PlannedWrite},
};
