//! The runtime's behaviour, shown with a small controller.
//!
//! A scenario runs on the in-memory API and on a real server, unless it is about elapsed time or scale: those need
//! paused time, which only the in-memory API can follow. One about what that API lacks, such as RBAC, runs on the
//! real server alone.

#![allow(clippy::unwrap_used, reason = "a scenario fails by panicking")]

mod admission;
mod adoption;
mod apply;
mod conditions;
mod contests;
mod crashes;
mod dynamic;
mod election;
mod ensure;
mod finalizer;
mod gardener;
mod guarded;
mod immutable;
mod isolation;
mod kinds;
mod liveness;
mod managers;
mod mirrors;
mod narrow_watches;
mod observing;
mod outside;
mod ownership;
mod pruning;
mod reconcilers;
mod restores;
mod root_access;
mod roots;
mod secrets;
mod servers;
mod shards;
mod stale_views;
mod states;
mod status;
mod supervision;
mod turns;
mod waiting_plans;
mod watches;
mod workloads;
mod world;

use std::{
    process::ExitCode,
    sync::{Arc, OnceLock},
};

use coppice_sandbox::{Cluster, Launcher};
use futures::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Completion, Trial};
use tokio::runtime::Builder;

use crate::world::World;

struct Scenario {
    name: &'static str,
    run: fn(World) -> LocalBoxFuture<'static, ()>,
    in_memory: bool,
    on_real: bool,
}

/// Lists a module's scenarios, by where they run.
macro_rules! scenarios {
    (both: [$($both:ident),* $(,)?], paused: [$($paused:ident),* $(,)?] $(, real: [$($real:ident),* $(,)?])? $(,)?) => {
        pub(crate) const SCENARIOS: &[$crate::Scenario] = &[
            $($crate::scenarios!($both, true, true),)*
            $($crate::scenarios!($paused, true, false),)*
            $($($crate::scenarios!($real, false, true),)*)?
        ];
    };
    ($name:ident, $in_memory:literal, $on_real:literal) => {
        $crate::Scenario {
            name: concat!(module_path!(), "::", stringify!($name)),
            run: |world| Box::pin($name(world)),
            in_memory: $in_memory,
            on_real: $on_real,
        }
    };
}
use scenarios;

const MODULES: &[&[Scenario]] = &[
    admission::SCENARIOS,
    adoption::SCENARIOS,
    apply::SCENARIOS,
    conditions::SCENARIOS,
    contests::SCENARIOS,
    crashes::SCENARIOS,
    dynamic::SCENARIOS,
    election::SCENARIOS,
    ensure::SCENARIOS,
    finalizer::SCENARIOS,
    guarded::SCENARIOS,
    immutable::SCENARIOS,
    isolation::SCENARIOS,
    liveness::SCENARIOS,
    managers::SCENARIOS,
    narrow_watches::SCENARIOS,
    observing::SCENARIOS,
    outside::SCENARIOS,
    ownership::SCENARIOS,
    pruning::SCENARIOS,
    reconcilers::SCENARIOS,
    restores::SCENARIOS,
    root_access::SCENARIOS,
    roots::SCENARIOS,
    secrets::SCENARIOS,
    shards::SCENARIOS,
    stale_views::SCENARIOS,
    states::SCENARIOS,
    status::SCENARIOS,
    supervision::SCENARIOS,
    turns::SCENARIOS,
    waiting_plans::SCENARIOS,
    watches::SCENARIOS,
];

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    // Scenarios on the real server mostly wait for it.
    arguments.test_threads.get_or_insert(4);
    let server = Arc::new(OnceLock::new());
    let (mut trials, mut real) = (Vec::new(), Vec::new());
    for (number, scenario) in MODULES.iter().copied().flatten().enumerate() {
        trials.extend(scenario.in_memory.then(|| in_memory(scenario)));
        real.extend(scenario.on_real.then(|| on_real(scenario, format!("scenario-{number}"), server.clone())));
    }
    trials.append(&mut real);
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn launch() -> Option<Arc<Cluster>> {
    Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let cluster = Launcher::new().start_for_test().await.unwrap()?;
        cluster.install_crds(kinds::crds()).await.unwrap();
        Some(Arc::new(cluster))
    })
}

fn in_memory(scenario: &'static Scenario) -> Trial {
    Trial::test(scenario.name.replacen("runtime", "memory", 1), || {
        Builder::new_current_thread().enable_time().start_paused(true).build()?.block_on(async {
            let cluster = Cluster::memory();
            cluster.install_crds(kinds::crds()).await?;
            (scenario.run)(World::new(Arc::new(cluster), "scenario".into()).await).await;
            Ok(())
        })
    })
}

fn on_real(scenario: &'static Scenario, namespace: String, server: Arc<OnceLock<Option<Arc<Cluster>>>>) -> Trial {
    Trial::ignorable_test(scenario.name.replacen("runtime", "real", 1), move || {
        let Some(cluster) = server.get_or_init(launch).clone() else {
            return Ok(Completion::ignored_with("there is no real API server"));
        };
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        runtime.block_on(async { (scenario.run)(World::new(cluster, namespace).await).await });
        Ok(Completion::Completed)
    })
}
