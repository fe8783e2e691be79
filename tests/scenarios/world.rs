//! One cluster, the operator on it, and ways to look at both.

use std::{fmt::Debug, sync::Arc, time::Duration};

use coppice_actors::{Config, Handle, Runtime, Step};
use coppice_operator::{Platform, Settings};
use coppice_sandbox::{Cluster, Proxy, Request};
use kube::{
    Client,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::kinds::{Kind, OPERATOR};

pub(crate) const NAMESPACE: &str = "numaresources";
pub(crate) const ROOT: &str = "numaresourcesoperator";
pub(crate) const IMAGE: &str = "example.test/exporter:1";
/// How long a scenario waits for something before it fails.
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct World {
    pub(crate) cluster: Arc<Cluster>,
    /// The scenario's own client, whose requests are not logged.
    pub(crate) admin: Client,
    /// Between the operator and the API.
    pub(crate) proxy: Proxy,
    /// For the next start.
    pub(crate) settings: Settings,
    pub(crate) config: Config,
    running: Option<(Handle, oneshot::Sender<()>, JoinHandle<()>)>,
}

impl World {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        let mut settings = Settings::new(Platform::OpenShift, NAMESPACE);
        (settings.version, settings.exporter_image) = (Some("4.20".parse().unwrap()), IMAGE.into());
        let (admin, proxy) = (cluster.client(), Proxy::new(cluster.client()));
        Self { cluster, admin, proxy, settings, config: Config::default(), running: None }
    }

    /// Starts the operator in this process, behind the proxy.
    pub(crate) fn start(&mut self) {
        self.start_on(self.proxy.client());
    }

    pub(crate) fn start_on(&mut self, client: Client) {
        assert!(self.running.is_none(), "the operator is running already");
        let mut runtime = Runtime::with_config(client, self.config.clone());
        let handle = coppice_operator::add_to(&mut runtime, self.settings.clone());
        let (stop, stopped) = oneshot::channel();
        self.running = Some((handle, stop, tokio::spawn(runtime.run(async { drop(stopped.await) }))));
    }

    pub(crate) async fn stop(&mut self) {
        let (_, stop, task) = self.running.take().expect("the operator is not running");
        drop(stop);
        task.await.unwrap();
    }

    /// Waits until `probe` gives `wanted`. A failure shows what it gave last, and the resource's status.
    pub(crate) async fn until<T: PartialEq<U> + Debug, U: Debug>(&self, mut probe: impl AsyncFnMut() -> T, wanted: U) {
        let began = Instant::now();
        loop {
            let found = probe().await;
            if found == wanted {
                return;
            }
            if began.elapsed() > PATIENCE {
                panic!("wanted {wanted:?}, still {found:?}\nstatus: {}", self.status().await);
            }
            sleep((began.elapsed() / 8).clamp(Duration::from_millis(15), Duration::from_secs(1))).await;
        }
    }

    /// Waits until the operator has seen the last change and sent nothing for it, so that a scenario can assert what did
    /// not happen.
    pub(crate) async fn quiet(&self) {
        // Paused time moves only when every task is idle, so in memory the silence alone shows that.
        let in_memory = self.cluster.kubeconfig().is_none();
        let silence = if in_memory { Duration::from_secs(10) } else { Duration::from_millis(300) };
        let is_quiet = async || {
            let before = self.proxy.requests().len();
            let caught_up = in_memory || self.proxy.is_caught_up().await.unwrap_or(false);
            // The operator shares this thread. However late each of these ends, it has run all that was ready by then.
            for _ in 0..20 {
                sleep(silence / 20).await;
            }
            caught_up && self.proxy.requests().len() == before
        };
        self.until(is_quiet, true).await;
    }

    /// The operator's writes to one kind since the proxy was last cleared, as `Create name` and the like.
    pub(crate) fn writes(&self, kind: Kind) -> Vec<String> {
        let line = |request: Request| format!("{:?} {}", request.verb, request.name.unwrap_or_default());
        self.proxy.writes().into_iter().filter(|it| it.resource == kind.plural && !it.is_dry_run()).map(line).collect()
    }

    fn collection(kind: Kind) -> kube::core::Request {
        let prefix = if kind.api_version.contains('/') { "apis" } else { "api" };
        let namespace = if kind.namespaced { format!("namespaces/{NAMESPACE}/") } else { String::new() };
        kube::core::Request::new(format!("/{prefix}/{}/{namespace}{}", kind.api_version, kind.plural))
    }

    /// The object, or `null` if there is none.
    pub(crate) async fn get(&self, kind: Kind, name: &str) -> Value {
        match self.admin.request(Self::collection(kind).get(name, &GetParams::default()).unwrap()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            result => result.unwrap(),
        }
    }

    /// The value at a JSON pointer in an object, or `null`.
    pub(crate) async fn field(&self, kind: Kind, name: &str, pointer: &str) -> Value {
        self.get(kind, name).await.pointer(pointer).cloned().unwrap_or_default()
    }

    pub(crate) async fn exists(&self, kind: Kind, name: &str) -> bool {
        !self.get(kind, name).await.is_null()
    }

    pub(crate) async fn list(&self, kind: Kind) -> Vec<Value> {
        let list: Value =
            self.admin.request(Self::collection(kind).list(&ListParams::default()).unwrap()).await.unwrap();
        list["items"].as_array().cloned().unwrap_or_default()
    }

    /// Creates or replaces an object, given all of it but its type, name and namespace.
    pub(crate) async fn put(&self, kind: Kind, name: &str, mut object: Value) -> Value {
        (object["apiVersion"], object["kind"]) = (kind.api_version.into(), kind.name.into());
        object["metadata"]["name"] = name.into();
        if kind.namespaced {
            object["metadata"]["namespace"] = NAMESPACE.into();
        }
        self.cluster.apply(&object).await.unwrap()
    }

    pub(crate) async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Value {
        self.try_patch(kind, name, patch).await.unwrap()
    }

    pub(crate) async fn try_patch(&self, kind: Kind, name: &str, patch: Value) -> kube::Result<Value> {
        let request = Self::collection(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch));
        self.admin.request(request.unwrap()).await
    }

    pub(crate) async fn patch_status(&self, kind: Kind, name: &str, status: Value) -> Value {
        self.try_patch_status(kind, name, status).await.unwrap()
    }

    pub(crate) async fn try_patch_status(&self, kind: Kind, name: &str, status: Value) -> kube::Result<Value> {
        let patch = Patch::Merge(json!({"status": status}));
        let request = Self::collection(kind).patch_subresource("status", name, &PatchParams::default(), &patch);
        self.admin.request(request.unwrap()).await
    }

    pub(crate) async fn delete(&self, kind: Kind, name: &str) {
        self.try_delete(kind, name).await.unwrap();
    }

    pub(crate) async fn try_delete(&self, kind: Kind, name: &str) -> kube::Result<Value> {
        self.admin.request(Self::collection(kind).delete(name, &DeleteParams::background()).unwrap()).await
    }

    /// The NUMAResourcesOperator's status.
    pub(crate) async fn status(&self) -> Value {
        self.field(OPERATOR, ROOT, "/status").await
    }

    pub(crate) async fn condition(&self, type_: &str) -> Value {
        let status = self.status().await;
        status["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|found| found["type"] == type_)
            .cloned()
            .unwrap_or_default()
    }

    /// Which of Available, Progressing and Degraded holds for the present generation, as `Type/Reason: message`.
    pub(crate) async fn verdict(&self) -> String {
        let root = self.get(OPERATOR, ROOT).await;
        let holds = |condition: &&Value| {
            ["Available", "Progressing", "Degraded"].iter().any(|type_| condition["type"] == *type_)
                && condition["status"] == "True"
                && condition["observedGeneration"] == root["metadata"]["generation"]
        };
        let line = |condition: &Value| {
            let [type_, reason, message] = ["type", "reason", "message"].map(|key| condition[key].as_str().unwrap());
            if type_ == "Available" { type_.to_owned() } else { format!("{type_}/{reason}: {message}") }
        };
        let conditions = root["status"]["conditions"].as_array().into_iter().flatten();
        conditions.filter(holds).map(line).collect::<Vec<_>>().join(" AND ")
    }

    pub(crate) async fn until_verdict(&self, wanted: &str) {
        self.until(async || self.verdict().await, wanted).await;
    }

    /// A tree's latest step. It comes from the runtime, since the Go operator's CRD does not store `status.trees`.
    pub(crate) fn step(&self, tree: &str) -> Option<Step> {
        let (handle, ..) = self.running.as_ref().expect("the operator is not running");
        handle.snapshot().into_iter().find(|state| state.root.name() == ROOT && state.tree == tree)?.step
    }

    /// Waits until a tree's step has this reason, which is `Done` for a finished one.
    pub(crate) async fn until_reason(&self, tree: &str, reason: &str) {
        self.until(async || self.step(tree).map(|step| step.reason().to_owned()).unwrap_or_default(), reason).await;
    }
}
