//! Runs each scenario on the APIs that it names. Real servers are started on demand and used again after a reset.

use std::{
    path::Path,
    process::ExitCode,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use coppice_operator::{Platform, simulated};
use coppice_sandbox::{Cluster, Launcher};
use futures::future::LocalBoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use libtest_mimic::{Arguments, Completion, Trial};
use parking_lot::Mutex;

use crate::world::{NAMESPACE, World};

/// Where a scenario runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum On {
    Both,
    /// In memory under paused time, for a scenario about time or scale.
    Memory,
    /// On a real server that other scenarios use before and after. It must leave the CRDs as they are.
    Real,
    /// On a real server of its own with no CRDs, and with these controllers of kube-controller-manager.
    BareServer(&'static [&'static str]),
}

pub(crate) struct Scenario {
    pub(crate) name: String,
    pub(crate) on: On,
    /// A variable without which it is ignored.
    pub(crate) needs: Option<&'static str>,
    pub(crate) run: fn(World) -> LocalBoxFuture<'static, ()>,
}

/// Lists `async fn(World)` functions of the calling module as scenarios.
macro_rules! scenarios {
    ($on:expr => $($name:ident),+ $(,)?) => {
        vec![$($crate::harness::Scenario {
            name: format!("{}::{}", module_path!().trim_start_matches("scenarios::"), stringify!($name)),
            on: $on,
            needs: None,
            run: |world| Box::pin($name(world)),
        }),+]
    };
}
pub(crate) use scenarios;

/// Has these scenarios listed as ignored unless an environment variable is set.
pub(crate) fn needing(variable: &'static str, scenarios: Vec<Scenario>) -> Vec<Scenario> {
    scenarios.into_iter().map(|scenario| Scenario { needs: Some(variable), ..scenario }).collect()
}

#[derive(Default)]
struct Servers {
    idle: Mutex<Vec<Arc<Cluster>>>,
    unavailable: AtomicBool,
}

pub(crate) fn run(scenarios: impl Iterator<Item = Scenario>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    // Scenarios on a real server spend much of their time waiting. Each thread may need a server of its own.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    arguments.test_threads.get_or_insert((2 * cores).min(4));
    let servers = Arc::new(Servers::default());
    let (mut memory, mut real) = (Vec::new(), Vec::new());
    for Scenario { name, on, needs, run } in scenarios {
        if matches!(on, On::Both | On::Memory) {
            memory.push(trial(format!("memory::{name}"), needs, move || {
                runtime(true).block_on(async { run(World::new(prepare(Cluster::memory()).await)).await });
                Completion::Completed
            }));
        }
        if on != On::Memory {
            let servers = servers.clone();
            real.push(trial(format!("real::{name}"), needs, move || servers.run(on, run)));
        }
    }
    memory.append(&mut real);
    libtest_mimic::run(&arguments, memory).exit_code()
}

fn trial(name: String, needs: Option<&'static str>, run: impl FnOnce() -> Completion + Send + 'static) -> Trial {
    Trial::ignorable_test(name, move || match needs.filter(|variable| std::env::var_os(variable).is_none()) {
        Some(variable) => Ok(Completion::ignored_with(format!("{variable} is not set"))),
        None => Ok(run()),
    })
}

fn runtime(paused: bool) -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().start_paused(paused).build().unwrap()
}

impl Servers {
    fn run(&self, on: On, scenario: fn(World) -> LocalBoxFuture<'static, ()>) -> Completion {
        let Some(cluster) = runtime(false).block_on(self.take(on)) else {
            return Completion::ignored_with("there is no real API server");
        };
        // The scenario's runtime, and with it all that the scenario started, ends before the server is used again.
        // After a failure the server is dropped instead.
        runtime(false).block_on(async { scenario(World::new(cluster.clone())).await });
        if !matches!(on, On::BareServer(_)) {
            self.idle.lock().push(cluster);
        }
        Completion::Completed
    }

    async fn take(&self, on: On) -> Option<Arc<Cluster>> {
        if let On::BareServer(controllers) = on {
            return self.launch(Launcher::new().controllers(controllers.iter().copied())).await.map(Arc::new);
        }
        let idle = self.idle.lock().pop();
        let Some(cluster) = idle else { return Some(prepare(self.launch(Launcher::new()).await?).await) };
        cluster.reset().await.unwrap();
        Some(cluster)
    }

    async fn launch(&self, launcher: Launcher) -> Option<Cluster> {
        if self.unavailable.load(Ordering::Relaxed) {
            return None;
        }
        let cluster = launcher.start_for_test().await.unwrap();
        self.unavailable.store(cluster.is_none(), Ordering::Relaxed);
        cluster
    }
}

/// Gives a new cluster the CRDs and the namespace that scenarios start with.
pub(crate) async fn prepare(cluster: Cluster) -> Arc<Cluster> {
    static CRDS: LazyLock<Vec<CustomResourceDefinition>> = LazyLock::new(|| crds(Platform::OpenShift));
    cluster.install_crds(CRDS.clone()).await.unwrap();
    cluster.create_namespace(NAMESPACE).await.unwrap();
    Arc::new(cluster)
}

/// The operator's CRDs and the platform's, each replaced by its namesake in `COPPICE_TEST_CRDS` if that is set.
pub(crate) fn crds(platform: Platform) -> Vec<CustomResourceDefinition> {
    let ours = coppice_operator::crds().into_iter().map(lenient);
    let all = ours.chain(simulated::platform_crds(platform));
    let Some(folder) = std::env::var_os("COPPICE_TEST_CRDS") else { return all.collect() };
    let replace = |crd: CustomResourceDefinition| {
        let path = Path::new(&folder).join(format!("{}.yaml", crd.spec.names.plural));
        if crd.spec.names.kind == "ContainerRuntimeConfig" && !path.exists() {
            return crd;
        }
        let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        serde_json::from_value(serde_saphyr::from_str(&text).unwrap()).unwrap()
    };
    all.map(replace).collect()
}

/// Lets malformed durations through, as the Go operator's CRDs do, so that the operator's own checks are reached.
fn lenient(crd: CustomResourceDefinition) -> CustomResourceDefinition {
    fn strip(schema: &mut serde_json::Value) {
        if schema["pattern"].as_str().is_some_and(|pattern| pattern.contains("ns|us")) {
            schema.as_object_mut().unwrap().remove("pattern");
        }
        match schema {
            serde_json::Value::Object(fields) => fields.values_mut().for_each(strip),
            serde_json::Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    let mut crd = serde_json::to_value(crd).unwrap();
    strip(&mut crd);
    serde_json::from_value(crd).unwrap()
}
