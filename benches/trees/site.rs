//! A fresh API with settled pools and a resource that selects them, and the benchmark's own moves on it.

use std::{
    cell::Cell,
    ops::{Range, Sub},
    path::Path,
};

use coppice_operator::{Platform, simulated};
use coppice_sandbox::Cluster;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{api::apps::v1::DaemonSet, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{Api, Client, core::PartialObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Result, results::Backend};

pub(crate) const NAMESPACE: &str = "numaresources";
pub(crate) const IMAGE: &str = "example.test/exporter:1";
pub(crate) const ROOT_NAME: &str = "numaresourcesoperator";
const ROOT: &str = "/apis/nodetopology.openshift.io/v1/numaresourcesoperators/numaresourcesoperator";
const POOLS: &str = "/apis/machineconfiguration.openshift.io/v1/machineconfigpools";
/// What the API server reads and writes by itself.
const HOUSEKEEPING: [&str; 7] =
    ["", "leases", "endpoints", "endpointslices", "ipaddresses", "flowschemas", "prioritylevelconfigurations"];

/// A running count.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requests {
    pub(crate) all: f64,
    pub(crate) writes: f64,
}

impl Sub for Requests {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self { all: self.all - earlier.all, writes: self.writes - earlier.writes }
    }
}

pub(crate) struct Site {
    pub(crate) cluster: Cluster,
    client: Client,
    groups: Vec<Value>,
    edits: u32,
    own: Cell<Requests>,
}

pub(crate) fn pool(group: usize) -> String {
    format!("pool-{group}")
}

/// The name of a group's DaemonSet.
pub(crate) fn exporter(group: usize) -> String {
    exporter_of(&pool(group))
}

pub(crate) fn exporter_of(pool: &str) -> String {
    format!("{ROOT_NAME}-{pool}")
}

/// The label that puts a node in a pool.
pub(crate) fn role_label(pool: &str) -> String {
    format!("node-role.kubernetes.io/{pool}")
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

impl Site {
    pub(crate) async fn new(backend: Backend, trees: usize) -> Result<Self> {
        Self::with_pools(backend, trees, |_, _| {}).await
    }

    /// `change` gets each group's number and its pool, before that is created.
    pub(crate) async fn with_pools(backend: Backend, trees: usize, change: impl Fn(usize, &mut Value)) -> Result<Self> {
        let cluster = backend.start().await?;
        let crds = [coppice_operator::crds(), simulated::platform_crds(Platform::OpenShift)];
        cluster.install_crds(crds.concat()).await?;
        cluster.create_namespace(NAMESPACE).await?;
        cluster.apply(&object("config.openshift.io/v1", "APIServer", "cluster", json!({}))).await?;
        let create_pool = async |group: usize| {
            let name = pool(group);
            let spec = json!({
                "machineConfigSelector": {"matchLabels": {"machineconfiguration.openshift.io/role": name}},
                "nodeSelector": {"matchLabels": {role_label(&name): ""}},
            });
            let mut pool = object("machineconfiguration.openshift.io/v1", "MachineConfigPool", &name, spec);
            change(group, &mut pool);
            cluster.apply(&pool).await.map(drop)
        };
        stream::iter(0..trees).map(create_pool).buffer_unordered(32).try_collect::<()>().await?;
        let groups: Vec<_> = (0..trees).map(|group| json!({"poolName": pool(group)})).collect();
        let spec = json!({"nodeGroups": groups});
        cluster.apply(&object("nodetopology.openshift.io/v1", "NUMAResourcesOperator", ROOT_NAME, spec)).await?;
        Ok(Self { client: cluster.client(), cluster, groups, edits: 0, own: Cell::default() })
    }

    pub(crate) fn kubeconfig(&self) -> Result<&Path> {
        Ok(self.cluster.kubeconfig().ok_or("the in-memory API needs a gateway")?)
    }

    pub(crate) fn sets(&self) -> Api<PartialObjectMeta<DaemonSet>> {
        Api::namespaced(self.client.clone(), NAMESPACE)
    }

    /// Gives some groups a new refresh period, and returns once that is stored.
    pub(crate) async fn edit(&mut self, groups: Range<usize>) -> Result<()> {
        self.edits += 1;
        for group in &mut self.groups[groups] {
            group["config"] = json!({"infoRefreshPeriod": format!("{}s", 10 + self.edits)});
        }
        self.patch_spec(json!({"nodeGroups": self.groups})).await
    }

    pub(crate) async fn patch_spec(&self, spec: Value) -> Result<()> {
        self.patch(ROOT, json!({"spec": spec})).await
    }

    /// Reports a group's one pod at this generation of its DaemonSet.
    pub(crate) async fn report_pod(&self, group: usize, generation: i64, ready: bool) -> Result<()> {
        let status = json!({
            "observedGeneration": generation,
            "desiredNumberScheduled": 1,
            "currentNumberScheduled": 1,
            "updatedNumberScheduled": 1,
            "numberReady": u8::from(ready),
        });
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/{}/status", exporter(group));
        self.patch(&path, json!({"status": status})).await
    }

    /// Shows a group's pool as having reached this rendered MachineConfig.
    pub(crate) async fn finish_rollout(&self, group: usize, rendered: &str) -> Result<()> {
        let conditions = json!([{"type": "Updated", "status": "True"}]);
        let status = json!({"observedGeneration": 1, "configuration": {"name": rendered}, "conditions": conditions});
        self.patch(&format!("{POOLS}/{}/status", pool(group)), json!({"status": status})).await
    }

    /// Shows a group's pool as rolling its nodes.
    pub(crate) async fn start_rollout(&self, group: usize) -> Result<()> {
        let conditions = json!([{"type": "Updated", "status": "False"}, {"type": "Updating", "status": "True"}]);
        let status = json!({"conditions": conditions, "machineCount": 2, "updatedMachineCount": 1});
        self.patch(&format!("{POOLS}/{}/status", pool(group)), json!({"status": status})).await
    }

    async fn patch(&self, path: &str, body: Value) -> Result<()> {
        let Requests { all, writes } = self.own.get();
        self.own.set(Requests { all: all + 1.0, writes: writes + 1.0 });
        let request = http::Request::patch(path).header("content-type", "application/merge-patch+json");
        Ok(self.client.request_text(request.body(body.to_string().into())?).await.map(drop)?)
    }

    /// The types of the conditions that hold for the resource's present generation.
    pub(crate) async fn verdicts(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Root {
            metadata: kube::api::ObjectMeta,
            status: Option<Status>,
        }
        #[derive(Deserialize)]
        struct Status {
            #[serde(default)]
            conditions: Vec<Condition>,
        }
        self.own.set(Requests { all: self.own.get().all + 1.0, ..self.own.get() });
        let Root { metadata, status } = self.client.request(http::Request::get(ROOT).body(Vec::new())?).await?;
        let holds = |it: &Condition| it.status == "True" && it.observed_generation == metadata.generation;
        Ok(status.into_iter().flat_map(|status| status.conditions).filter(holds).map(|it| it.type_).collect())
    }

    /// What a real server's own metrics have counted, less its housekeeping and the benchmark's requests. It counts a
    /// watch only when that ends, so watches are left out.
    pub(crate) async fn requests(&self) -> Result<Requests> {
        let metrics = self.client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let has = |line: &str, label, values: &[&str]| {
            values.iter().any(|value| line.contains(&format!(",{label}=\"{value}\"")))
        };
        let count = |verbs: &[&str]| {
            sum_of_series(&metrics, |line| {
                line.starts_with("apiserver_request_total{")
                    && has(line, "verb", verbs)
                    && !has(line, "resource", &HOUSEKEEPING)
            })
        };
        let writes = count(&["POST", "PUT", "PATCH", "APPLY", "DELETE"])?;
        Ok(Requests { all: writes + count(&["GET", "LIST"])?, writes } - self.own.get())
    }
}

/// Adds up some lines of Prometheus's text format.
pub(crate) fn sum_of_series(metrics: &str, counts: impl Fn(&str) -> bool) -> Result<f64> {
    let value = |line: &str| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?);
    metrics.lines().filter(|line| counts(line)).map(value).sum()
}
