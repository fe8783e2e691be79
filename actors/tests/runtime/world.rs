//! One scenario's namespace, and the runtimes that it starts there.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use coppice_actors::{Config, Controller, Handle, Health, Object, Retry, Runtime, Step};
use coppice_sandbox::{Cluster, Fixture, Proxy, Request, Scenario, Verb, Webhook};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams},
};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::{
    gardener::{Gardener, Journal, Pass},
    kinds::{self, Grove},
};

/// The name of the root, in scenarios that have one.
pub(crate) const GROVE: &str = "g";

pub(crate) struct World {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) namespace: String,
    /// The scenario's own client, which no fault touches.
    pub(crate) client: Client,
    /// What the runtime's requests go through.
    pub(crate) proxy: Proxy,
    pub(crate) journal: Journal,
}

impl Fixture for World {
    const MULTI_THREADED: bool = true;

    async fn set_up(scenario: &Scenario) -> Result<Self, Box<dyn Error + Send + Sync>> {
        static SCENARIOS: AtomicUsize = AtomicUsize::new(0);
        let cluster = scenario.shared("groves", async |it| Ok(it.install_crds(kinds::crds()).await?)).await?;
        let namespace = match cluster.kubeconfig() {
            Some(_) => format!("scenario-{}", SCENARIOS.fetch_add(1, Ordering::Relaxed)),
            None => "scenario".into(),
        };
        Ok(Self::new(cluster, namespace).await)
    }
}

impl World {
    pub(crate) async fn new(cluster: Arc<Cluster>, namespace: String) -> Self {
        cluster.create_namespace(&namespace).await.unwrap();
        let client = cluster.client();
        Self { proxy: Proxy::new(client.clone()), client, cluster, namespace, journal: Journal::default() }
    }

    pub(crate) fn gardener(&self) -> Gardener {
        Gardener::new(&self.namespace, self.journal.clone())
    }

    pub(crate) fn start(&self) -> Running {
        self.start_with(self.gardener(), Config::default())
    }

    /// Plants one tree, `a`, and starts a runtime whose passes do this.
    pub(crate) async fn start_passing(&self, pass: Pass) -> Running {
        self.plant(json!({"a": {"value": 1}})).await;
        self.start_with(Gardener { pass, ..self.gardener() }, Config::default())
    }

    /// Starts a runtime that has another controller beside `gardener`.
    pub(crate) fn start_beside(&self, other: impl Controller, gardener: Gardener) -> Running {
        let mut runtime = Runtime::new(self.proxy.client());
        runtime.add(other);
        Running::start(runtime, gardener)
    }

    /// Mutates the objects of a resource in this scenario's namespace.
    pub(crate) async fn webhook(&self, resource: &str, mutate: impl Fn(&mut Value) + Send + Sync + 'static) -> Webhook {
        let namespace = self.namespace.clone();
        let here = move |object: &mut Value| {
            if object["metadata"]["namespace"] == namespace {
                mutate(object);
            }
        };
        self.cluster.webhook(resource, here).await.unwrap()
    }

    pub(crate) async fn message(&self) -> String {
        self.status().await["conditions"][0]["message"].as_str().unwrap().replace(&self.namespace, "ns")
    }

    pub(crate) fn start_with(&self, gardener: Gardener, config: Config) -> Running {
        Running::start(Runtime::with_config(self.proxy.client(), config), gardener)
    }

    /// Starts a runtime on a grove of these trees, waits until it is ready, and empties the logs.
    pub(crate) async fn settled(&self, trees: Value) -> Running {
        self.plant(trees).await;
        let running = self.start();
        self.ready().await;
        self.proxy.clear();
        self.journal.take();
        running
    }

    fn api<K: Object>(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &ApiResource::erase::<K>(&()))
    }

    pub(crate) async fn create<K: Object>(&self, name: &str, object: Value) -> Value {
        self.create_as::<K>("someone", name, object).await
    }

    /// Creates a child as format version 1 wrote it: with no mark, under the field manager that was the default.
    pub(crate) async fn create_unmarked(&self, name: &str, object: Value) -> Value {
        self.create_as::<ConfigMap>("coppice", name, object).await
    }

    /// Creates an object as this field manager.
    async fn create_as<K: Object>(&self, manager: &str, name: &str, mut object: Value) -> Value {
        let params = PostParams { field_manager: Some(manager.into()), ..PostParams::default() };
        (object["apiVersion"], object["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
        object["metadata"]["name"] = json!(name);
        json!(self.api::<K>().create(&params, &serde_json::from_value(object).unwrap()).await.unwrap())
    }

    /// An object as stored, or `Null`.
    pub(crate) async fn get<K: Object>(&self, name: &str) -> Value {
        json!(self.api::<K>().get_opt(name).await.unwrap())
    }

    pub(crate) async fn patch<K: Object>(&self, name: &str, patch: Value) {
        self.api::<K>().patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub(crate) async fn patch_status<K: Object>(&self, name: &str, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        let params = PatchParams { field_manager: Some("someone".into()), ..PatchParams::default() };
        self.api::<K>().patch_status(name, &params, &patch).await.unwrap();
    }

    pub(crate) async fn delete<K: Object>(&self, name: &str) {
        self.api::<K>().delete(name, &Default::default()).await.unwrap();
    }

    pub(crate) async fn plant(&self, trees: Value) -> Value {
        self.create::<Grove>(GROVE, json!({"spec": {"trees": trees}})).await
    }

    /// Merges into the grove's trees.
    pub(crate) async fn edit(&self, trees: Value) {
        self.patch::<Grove>(GROVE, json!({"spec": {"trees": trees}})).await;
    }

    pub(crate) async fn status(&self) -> Value {
        self.get::<Grove>(GROVE).await["status"].take()
    }

    /// Waits until the condition describes the present spec and has this reason, and returns the status.
    pub(crate) async fn reaches(&self, reason: &str) -> Value {
        self.until(&format!("the grove has the reason {reason}"), async || {
            let grove = self.get::<Grove>(GROVE).await;
            let ready = &grove["status"]["conditions"][0];
            ready["reason"] == reason && ready["observedGeneration"] == grove["metadata"]["generation"]
        })
        .await;
        self.status().await
    }

    pub(crate) async fn ready(&self) -> Value {
        self.reaches("Done").await
    }

    pub(crate) async fn tree_reaches(&self, tree: &str, reason: &str) {
        let what = format!("{tree} has the reason {reason}");
        self.until(&what, async || self.status().await["trees"][tree]["reason"] == reason).await;
    }

    /// Waits until the condition has this message, where `ns` stands for the namespace.
    pub(crate) async fn tells(&self, message: &str) {
        let told = async || Some(self.status().await["conditions"][0]["message"].as_str()?.to_owned());
        let holds = async || told().await.is_some_and(|told| told.replace(&self.namespace, "ns") == message);
        self.until(&format!("the grove tells {message:?}"), holds).await;
    }

    /// The value in a tree's ConfigMap, if that exists.
    pub(crate) async fn value(&self, tree: &str) -> Option<u32> {
        self.get::<ConfigMap>(&format!("{GROVE}-{tree}")).await["data"]["value"].as_str()?.parse().ok()
    }

    pub(crate) async fn grown(&self, tree: &str, value: u32) {
        self.until(&format!("{tree} has the value {value}"), async || self.value(tree).await == Some(value)).await;
    }

    pub(crate) async fn gone<K: Object>(&self, name: &str) {
        self.until(&format!("{name} is gone"), async || self.get::<K>(name).await.is_null()).await;
    }

    /// Waits for a condition, and returns how long that took.
    pub(crate) async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) -> Duration {
        let started = Instant::now();
        while !holds().await {
            if started.elapsed() > Duration::from_secs(120) {
                let log: Vec<_> = self.proxy.requests().iter().rev().take(20).map(Request::to_string).collect();
                panic!(
                    "gave up waiting until {what}\nstatus: {:.2000}\nlatest first: {log:#?}",
                    self.status().await.to_string()
                );
            }
            sleep(Duration::from_millis(20)).await;
        }
        started.elapsed()
    }

    /// Runs two more passes of a tree, so that at least one has both begun and ended.
    pub(crate) async fn run_passes(&self, running: &Running, tree: &str) {
        for _ in 0..2 {
            let passes = || self.journal.count(&format!("{GROVE}-{tree}"));
            let before = passes();
            assert!(running.handle.wake((&self.namespace, GROVE), tree));
            self.until("the pass has begun", async || passes() > before).await;
        }
    }

    pub(crate) fn sent(&self, wanted: impl Fn(&Request) -> bool) -> Vec<Request> {
        self.proxy.requests().into_iter().filter(wanted).collect()
    }
}

pub(crate) fn writes_to(name: &'static str) -> impl Fn(&Request) -> bool + Copy {
    move |request| request.is_write() && request.name.as_deref() == Some(name) && request.subresource.is_none()
}

pub(crate) fn is_child_write(request: &Request) -> bool {
    request.is_write() && matches!(&*request.resource, "configmaps" | "plots")
}

pub(crate) fn is_status_write(request: &Request) -> bool {
    request.is_write() && request.resource == "groves" && request.subresource.is_some()
}

pub(crate) fn asks(verb: Verb, resource: &'static str) -> impl Fn(&Request) -> bool + Copy {
    move |request| request.verb == verb && request.resource == resource
}

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The gaps between successive instants, in milliseconds.
pub(crate) fn gaps(times: impl IntoIterator<Item = Instant>) -> Vec<u128> {
    times.into_iter().collect::<Vec<_>>().windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect()
}

/// A runtime at work. Dropping it is a crash.
pub(crate) struct Running {
    pub(crate) handle: Handle,
    pub(crate) health: Health,
    registry: Registry,
    shutdown: Option<oneshot::Sender<()>>,
    task: JoinHandle<()>,
}

impl Running {
    pub(crate) fn start(mut runtime: Runtime, controller: impl Controller) -> Self {
        let (handle, health, mut registry) = (runtime.add(controller), runtime.health(), Registry::default());
        runtime.register_metrics(&mut registry);
        let (shutdown, asked) = oneshot::channel();
        let task = tokio::spawn(runtime.run(async { drop(asked.await) }));
        Self { handle, health, registry, shutdown: Some(shutdown), task }
    }

    /// Asks for a shutdown at once, and returns the wait for its end.
    pub(crate) fn stop(&mut self) -> impl Future<Output = ()> {
        self.shutdown.take().unwrap().send(()).unwrap();
        async { (&mut self.task).await.unwrap() }
    }

    /// Whether the tree `a` has failed, and has no timer.
    pub(crate) fn has_given_up(&self) -> bool {
        let first = self.handle.snapshot().into_iter().find(|state| state.tree == "a");
        matches!(first.and_then(|state| state.step), Some(Step::Failed { retry: Retry::OnChange, .. }))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    pub(crate) fn metrics(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
        text
    }

    /// The value of one series, named without the prefix.
    pub(crate) fn metric(&self, series: &str) -> Option<i64> {
        let prefix = format!("coppice_{series} ");
        self.metrics().lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}
