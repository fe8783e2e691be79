//! Each case runs on the in-memory API under paused time, and in a namespace of its own on real API servers.

#![allow(clippy::unwrap_used, reason = "a case fails by panicking")]

mod agent;
mod deployment;
mod install;
mod network;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use coppice_actors::{Controller, Handle, Runtime};
use coppice_sandbox::{Cluster, Fixture, Proxy, Request, Scenario, scenario};
use prometheus_client::registry::Registry;
use tokio::time::sleep;

use crate::{Failure, install::COOL_DOWN, kinds, site::Site, tour};

type Outcome = Result<(), Failure>;

struct Clusters {
    hub: Arc<Cluster>,
    spoke: Arc<Cluster>,
}

impl Fixture for Clusters {
    async fn set_up(scenario: &Scenario) -> Result<Self, Failure> {
        let hub = scenario.shared("hub", async |_| Ok(())).await?;
        let spoke = scenario.shared("spoke", async |spoke| kinds::install(&hub, spoke).await).await?;
        Ok(Self { hub, spoke })
    }
}

#[scenario(memory, real)]
async fn the_tour_ends_well(clusters: Clusters) -> Outcome {
    tour::run(&clusters.hub, &clusters.spoke, COOL_DOWN).await
}

/// One case's namespace on the hub and on the spoke, and the proxies through which controllers reach them.
struct Bench {
    hub: Site,
    spoke: Site,
    to_hub: Proxy,
    to_spoke: Proxy,
    registry: Registry,
}

impl Fixture for Bench {
    async fn set_up(scenario: &Scenario) -> Result<Self, Failure> {
        static CASES: AtomicUsize = AtomicUsize::new(0);
        let Clusters { hub, spoke } = Clusters::set_up(scenario).await?;
        let namespace = format!("case-{}", CASES.fetch_add(1, Ordering::Relaxed));
        let (hub, spoke) = (Site::new(&hub, &namespace).await?, Site::new(&spoke, &namespace).await?);
        let (to_hub, to_spoke) = (Proxy::new(hub.client.clone()), Proxy::new(spoke.client.clone()));
        Ok(Self { hub, spoke, to_hub, to_spoke, registry: Registry::default() })
    }
}

impl Bench {
    fn namespace(&self) -> String {
        self.hub.namespace.clone()
    }

    /// Runs a controller for the rest of the case.
    fn start(&mut self, controller: impl Controller) -> Handle {
        let mut runtime = Runtime::new(self.to_hub.client());
        let (handle, to_spoke) = (runtime.add(controller), self.to_spoke.client());
        runtime.connect_with(move |_| Ok(to_spoke.clone()));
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
