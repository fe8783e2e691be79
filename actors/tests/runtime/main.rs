//! The runtime's behaviour, shown with a small controller.
//!
//! A scenario runs on the in-memory API and on a real server, unless it is about elapsed time or scale: those need
//! paused time, which only the in-memory API can follow.

#![allow(clippy::unwrap_used, reason = "a scenario fails by panicking")]

mod crashes;
mod election;
mod ensure;
mod finalizer;
mod gardener;
mod isolation;
mod kinds;
mod observing;
mod pruning;
mod roots;
mod status;
mod watches;
mod world;

use std::{
    process::ExitCode,
    sync::{Arc, OnceLock},
};

use coppice_sandbox::{Cluster, Launcher};
use futures::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Trial};
use tokio::runtime::Builder;

use crate::world::World;

struct Scenario {
    name: &'static str,
    run: fn(World) -> LocalBoxFuture<'static, ()>,
    on_real: bool,
}

/// Lists a module's scenarios, by where they run.
macro_rules! scenarios {
    (both: [$($both:ident),* $(,)?], paused: [$($paused:ident),* $(,)?] $(,)?) => {
        pub(crate) const SCENARIOS: &[$crate::Scenario] =
            &[$($crate::scenarios!($both, true),)* $($crate::scenarios!($paused, false),)*];
    };
    ($name:ident, $on_real:literal) => {
        $crate::Scenario {
            name: concat!(module_path!(), "::", stringify!($name)),
            run: |world| Box::pin($name(world)),
            on_real: $on_real,
        }
    };
}
use scenarios;

const MODULES: &[&[Scenario]] = &[
    crashes::SCENARIOS,
    election::SCENARIOS,
    ensure::SCENARIOS,
    finalizer::SCENARIOS,
    isolation::SCENARIOS,
    observing::SCENARIOS,
    pruning::SCENARIOS,
    roots::SCENARIOS,
    status::SCENARIOS,
    watches::SCENARIOS,
];

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    // Scenarios on the real server mostly wait for it.
    arguments.test_threads.get_or_insert(4);
    let server = Arc::new(OnceLock::new());
    let (mut trials, mut real) = (Vec::new(), Vec::new());
    for (number, scenario) in MODULES.iter().copied().flatten().enumerate() {
        trials.push(in_memory(scenario));
        real.extend(scenario.on_real.then(|| on_real(scenario, format!("scenario-{number}"), server.clone())));
    }
    if arguments.list || (real.iter().any(|trial| !arguments.is_filtered_out(trial)) && launch(&server)) {
        trials.append(&mut real);
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn launch(server: &OnceLock<Arc<Cluster>>) -> bool {
    Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let Some(cluster) = Launcher::new().start_for_test().await.unwrap() else { return false };
        cluster.install_crds(kinds::crds()).await.unwrap();
        server.set(Arc::new(cluster)).is_ok()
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

fn on_real(scenario: &'static Scenario, namespace: String, server: Arc<OnceLock<Arc<Cluster>>>) -> Trial {
    Trial::test(scenario.name.replacen("runtime", "real", 1), move || {
        let cluster = server.get().ok_or("the server has not been started")?.clone();
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        runtime.block_on(async { (scenario.run)(World::new(cluster, namespace).await).await });
        Ok(())
    })
}
