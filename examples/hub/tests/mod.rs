//! Each case runs on the in-memory API under paused time, and in a namespace of its own on real API servers.

#![allow(clippy::unwrap_used, reason = "a case fails by panicking")]

mod agent;
mod deployment;
mod install;
mod network;

use std::{
    process::ExitCode,
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use coppice_actors::{Controller, Handle, Runtime};
use coppice_sandbox::{Cluster, Launcher, Proxy, Request};
use libtest_mimic::{Arguments, Completion, Trial};
use prometheus_client::registry::Registry;
use tokio::{runtime::Builder, time::sleep};

use crate::{Failure, install::COOL_DOWN, kinds, site::Site, tour};

type Outcome = Result<(), Failure>;

/// Makes a test on each API of every `async fn(Bench) -> Outcome` named.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub(super) fn all() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().trim_start_matches("hub::tests::");
            vec![$(
                $crate::tests::in_memory(format!("memory::{module}::{}", stringify!($case)), async |hub, spoke| {
                    $crate::tests::Bench::run(hub, spoke, $case).await
                }),
                $crate::tests::on_real(format!("real::{module}::{}", stringify!($case)), async |hub, spoke| {
                    $crate::tests::Bench::run(hub, spoke, $case).await
                })
            ),*]
        }
    };
}
use cases;

pub(crate) fn main() -> ExitCode {
    let mut trials = vec![
        // A cool-down goes by the wall clock, which paused time does not move.
        in_memory("memory::the_tour_ends_well".into(), async |hub, spoke| tour::run(hub, spoke, Duration::ZERO).await),
        on_real("real::the_tour_ends_well".into(), async |hub, spoke| tour::run(hub, spoke, COOL_DOWN).await),
    ];
    trials.extend([agent::all(), deployment::all(), install::all(), network::all()].into_iter().flatten());
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn in_memory(name: String, case: impl AsyncFnOnce(&Cluster, &Cluster) -> Outcome + Send + 'static) -> Trial {
    Trial::test(name, || {
        Builder::new_current_thread().enable_time().start_paused(true).build()?.block_on(async {
            let (hub, spoke) = (Cluster::memory(), Cluster::memory());
            kinds::install(&hub, &spoke).await?;
            Ok(case(&hub, &spoke).await?)
        })
    })
}

fn on_real(name: String, case: impl AsyncFnOnce(&Cluster, &Cluster) -> Outcome + Send + 'static) -> Trial {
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
    Trial::ignorable_test(name, || {
        let Some((hub, spoke)) = &*SERVERS else { return Ok(Completion::ignored_with("there is no real API server")) };
        runtime().block_on(case(hub, spoke))?;
        Ok(Completion::Completed)
    })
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
