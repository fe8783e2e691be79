//! Each case runs on the in-memory API under paused time, and in a namespace of its own on real API servers.

#![allow(clippy::unwrap_used, reason = "a case fails by panicking")]

mod agent;
mod deployment;
mod install;

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use coppice_actors::{Controller, Handle, Runtime};
use coppice_sandbox::{Cluster, Launcher, Proxy, Request};
use prometheus_client::registry::Registry;
use tokio::{runtime::Builder, time::sleep};

use crate::{Failure, kinds, site::Site};

type Outcome = Result<(), Failure>;

/// Makes a test on each API of every `async fn(Bench) -> Outcome` named.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        mod memory {
            $(#[test] fn $case() {
                $crate::tests::in_memory(async |hub, spoke| $crate::tests::Bench::run(hub, spoke, super::$case).await);
            })*
        }
        mod real {
            $(#[test] fn $case() {
                $crate::tests::on_real(async |hub, spoke| $crate::tests::Bench::run(hub, spoke, super::$case).await);
            })*
        }
    };
}
use cases;

fn in_memory(case: impl AsyncFnOnce(&Cluster, &Cluster) -> Outcome) {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(async {
        let (hub, spoke) = (Cluster::memory(), Cluster::memory());
        kinds::install(&hub, &spoke).await.unwrap();
        case(&hub, &spoke).await.unwrap();
    });
}

fn on_real(case: impl AsyncFnOnce(&Cluster, &Cluster) -> Outcome) {
    fn runtime() -> tokio::runtime::Runtime {
        Builder::new_current_thread().enable_all().build().unwrap()
    }
    // The servers end with this process. Where there are none, the launcher has said so, or failed under CI.
    static SERVERS: LazyLock<Option<(Cluster, Cluster)>> = LazyLock::new(|| {
        runtime().block_on(async {
            let hub = Launcher::new().start_for_test().await.unwrap()?;
            let spoke = Launcher::new().start().await.unwrap();
            kinds::install(&hub, &spoke).await.unwrap();
            Some((hub, spoke))
        })
    });
    if let Some((hub, spoke)) = &*SERVERS {
        runtime().block_on(case(hub, spoke)).unwrap();
    }
}

#[test]
fn the_tour_ends_well_in_memory() {
    // A cool-down goes by the wall clock, which paused time does not move.
    in_memory(async |hub, spoke| crate::tour::run(hub, spoke, Duration::ZERO).await);
}

#[test]
fn the_tour_ends_well_on_real_servers() {
    on_real(async |hub, spoke| crate::tour::run(hub, spoke, crate::install::COOL_DOWN).await);
}

/// One case's namespace on the hub and on the spoke, and the proxies through which controllers reach them.
struct Bench {
    hub: Site,
    spoke: Site,
    to_hub: Proxy,
    to_spoke: Proxy,
    registry: Registry,
}

impl Bench {
    async fn run(hub: &Cluster, spoke: &Cluster, case: impl AsyncFnOnce(Self) -> Outcome) -> Outcome {
        static CASES: AtomicUsize = AtomicUsize::new(0);
        let namespace = format!("case-{}", CASES.fetch_add(1, Ordering::Relaxed));
        let (hub, spoke) = (Site::new(hub, &namespace).await?, Site::new(spoke, &namespace).await?);
        let (to_hub, to_spoke) = (Proxy::new(hub.client.clone()), Proxy::new(spoke.client.clone()));
        case(Self { hub, spoke, to_hub, to_spoke, registry: Registry::default() }).await
    }

    fn namespace(&self) -> String {
        self.hub.namespace.clone()
    }

    /// Runs a controller for the rest of the case.
    fn start(&mut self, controller: impl Controller) -> Handle {
        let mut runtime = Runtime::new(self.to_hub.client());
        let handle = runtime.add(controller);
        runtime.register_metrics(&mut self.registry);
        tokio::spawn(runtime.run(std::future::pending()));
        handle
    }

    /// The sum of the series that start with `coppice_<name>` and contain `label`.
    fn metric(&self, name: &str, label: &str) -> u64 {
        let (mut text, name) = (String::new(), format!("coppice_{name}"));
        prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
        let series = text.lines().filter(|line| line.starts_with(&name) && line.contains(label));
        series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
    }

    /// How many passes over trees have ended.
    fn passes(&self) -> u64 {
        self.metric("pass_duration_seconds_count", r#"work="Reconcile""#)
    }

    fn writes(&self, resource: &str) -> Vec<Request> {
        self.to_hub.writes().into_iter().filter(|write| write.resource == resource).collect()
    }
}

async fn eventually(holds: impl Fn() -> bool) -> Outcome {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    Ok(tokio::time::timeout(Duration::from_secs(120), wait).await?)
}
