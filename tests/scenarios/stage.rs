//! Plays the admin, the Machine Config Operator and the DaemonSet controller by hand, one move at a time, so that a
//! scenario can stop between any two.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use crate::{
    kinds::{DAEMON_SET, MACHINE_CONFIG, OPERATOR, POOL},
    world::{ROOT, World},
};

pub(crate) const ROLE_LABEL: &str = "machineconfiguration.openshift.io/role";
pub(crate) const RELEASE_VERSION: &str = "machineconfiguration.openshift.io/release-image-version";
/// How many nodes each staged pool has.
pub(crate) const NODES: i64 = 3;

/// The name of a pool's DaemonSet and ConfigMap.
pub(crate) fn exporter(pool: &str) -> String {
    format!("numaresourcesoperator-{pool}")
}

pub(crate) fn machine_config(pool: &str) -> String {
    format!("51-numaresourcesoperator-{pool}")
}

/// A node group with the built-in SELinux policy.
pub(crate) fn plain(pool: &str) -> Value {
    json!({"poolName": pool})
}

/// A node group with the custom SELinux policy.
pub(crate) fn custom(pool: &str) -> Value {
    json!({"poolName": pool, "annotations": {"config.node.openshift-kni.io/selinux-policy": "custom"}})
}

pub(crate) fn with_period(mut group: Value, period: &str) -> Value {
    group["config"]["infoRefreshPeriod"] = period.into();
    group
}

pub(crate) fn pool_condition(type_: &str, status: &str, message: &str) -> Value {
    json!({"type": type_, "status": status, "reason": "", "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

impl World {
    /// Creates the NUMAResourcesOperator with these groups, or gives them to the one that exists.
    pub(crate) async fn set_groups(&self, groups: impl IntoIterator<Item = Value>) {
        let change = json!({"spec": {"nodeGroups": groups.into_iter().collect::<Value>()}});
        match self.exists(OPERATOR, ROOT).await {
            true => self.patch(OPERATOR, ROOT, change).await,
            false => self.put(OPERATOR, ROOT, change).await,
        };
    }

    /// Creates a pool that has no status yet. It is labelled, and selects MachineConfigs, by its role.
    pub(crate) async fn add_bare_pool(&self, pool: &str) {
        let role = json!({ROLE_LABEL: pool});
        let nodes = json!({"matchLabels": {format!("node-role.kubernetes.io/{pool}"): ""}});
        let spec = json!({"machineConfigSelector": {"matchLabels": role}, "nodeSelector": nodes});
        self.put(POOL, pool, json!({"metadata": {"labels": role}, "spec": spec})).await;
    }

    /// Creates settled pools.
    pub(crate) async fn add_pools(&self, pools: &[&str]) {
        for pool in pools {
            self.add_bare_pool(pool).await;
            self.settle_pool(pool).await;
        }
    }

    /// The render controller's move: merges the MachineConfigs with the pool's role, after those that it inherits, and
    /// makes that its target.
    pub(crate) async fn render_pool(&self, pool: &str) {
        let mut sources = self.list(MACHINE_CONFIG).await;
        let inherited = self.field(POOL, pool, "/spec/machineConfigSelector/matchExpressions/0/values/0").await;
        let role = |config: &Value| config["metadata"]["labels"][ROLE_LABEL].clone();
        sources.retain(|config| role(config) == pool || (inherited.is_string() && role(config) == inherited));
        sources.sort_by_key(|config| role(config) == pool);
        let merged = |pointer: &str, key: &str| {
            let entries = sources.iter().filter_map(|config| config.pointer(pointer)?.as_array()).flatten();
            let last_wins: std::collections::BTreeMap<_, _> =
                entries.map(|entry| (entry[key].to_string(), entry.clone())).collect();
            last_wins.into_values().collect::<Value>()
        };
        let (files, units) =
            (merged("/spec/config/storage/files", "path"), merged("/spec/config/systemd/units", "name"));
        let config =
            json!({"ignition": {"version": "3.2.0"}, "storage": {"files": files}, "systemd": {"units": units}});
        let mut hasher = DefaultHasher::new();
        config.to_string().hash(&mut hasher);
        let name = format!("rendered-{pool}-{:x}", hasher.finish());
        let release = sources.iter().find_map(|config| config["metadata"]["annotations"].get(RELEASE_VERSION));
        let annotations: Value = release.into_iter().map(|version| (RELEASE_VERSION, version.clone())).collect();
        let rendered = json!({"metadata": {"annotations": annotations}, "spec": {"config": config}});
        self.put(MACHINE_CONFIG, &name, rendered).await;
        let source = |config: &Value| json!({"kind": "MachineConfig", "name": config["metadata"]["name"]});
        let configuration = json!({"name": name, "source": sources.iter().map(source).collect::<Value>()});
        self.patch(POOL, pool, json!({"spec": {"configuration": configuration}})).await;
    }

    /// The node controller's move: reports that `done` of the pool's nodes have reached its target.
    pub(crate) async fn report_pool(&self, pool: &str, done: i64) {
        let live = self.get(POOL, pool).await;
        let (updated, updating) = if done == NODES { ("True", "False") } else { ("False", "True") };
        let mut status = json!({
            "observedGeneration": live["metadata"]["generation"],
            "machineCount": NODES,
            "updatedMachineCount": done,
            "readyMachineCount": done,
            "conditions": [pool_condition("Updated", updated, ""), pool_condition("Updating", updating, "")],
        });
        if done == NODES {
            status["configuration"] = live["spec"]["configuration"].clone();
        }
        self.patch_status(POOL, pool, status).await;
    }

    /// The same move when all nodes are at the target, and one is cordoned or not ready.
    pub(crate) async fn report_cordon(&self, pool: &str) {
        self.report_pool(pool, NODES - 1).await;
        self.patch_status(POOL, pool, json!({"updatedMachineCount": NODES, "unavailableMachineCount": 1})).await;
    }

    /// Creates or replaces a MachineConfig with one file, for the pools of this role.
    pub(crate) async fn put_file(&self, name: &str, role: &str, path: &str, source: &str) {
        let config = json!({"storage": {"files": [{"path": path, "contents": {"source": source}}]}});
        self.put(MACHINE_CONFIG, name, json!({"metadata": {"labels": {ROLE_LABEL: role}}, "spec": {"config": config}}))
            .await;
    }

    pub(crate) async fn settle_pool(&self, pool: &str) {
        self.render_pool(pool).await;
        self.report_pool(pool, NODES).await;
    }

    /// The DaemonSet controller's move: reports, once the pool's DaemonSet exists, how many pods are ready and current.
    pub(crate) async fn report_pods(&self, pool: &str, ready: i64, updated: i64) {
        let name = exporter(pool);
        self.until(async || self.exists(DAEMON_SET, &name).await, true).await;
        self.try_report_pods(&name, ready, updated).await.unwrap();
    }

    async fn try_report_pods(&self, name: &str, ready: i64, updated: i64) -> kube::Result<Value> {
        let status = json!({
            "observedGeneration": self.field(DAEMON_SET, name, "/metadata/generation").await,
            "desiredNumberScheduled": NODES,
            "currentNumberScheduled": NODES,
            "numberMisscheduled": 0,
            "numberReady": ready,
            "updatedNumberScheduled": updated,
        });
        self.try_patch_status(DAEMON_SET, name, status).await
    }

    /// Makes every move that these pools' trees wait for, until the resource is Available.
    pub(crate) async fn converge(&self, pools: &[&str]) {
        let advance = async || {
            for pool in pools {
                self.settle_pool(pool).await;
                let name = exporter(pool);
                // The operator may delete it meanwhile.
                if self.exists(DAEMON_SET, &name).await
                    && let Err(error) = self.try_report_pods(&name, NODES, NODES).await
                {
                    assert!(matches!(&error, kube::Error::Api(status) if status.code == 404), "{error}");
                }
            }
            self.verdict().await
        };
        self.until(advance, "Available").await;
    }

    /// Adds the pools and groups, starts the operator, brings it to Available, and forgets the requests so far.
    pub(crate) async fn available_with(&mut self, pools: &[&str], groups: impl IntoIterator<Item = Value>) {
        self.add_pools(pools).await;
        self.set_groups(groups).await;
        self.start();
        self.converge(pools).await;
        self.quiet().await;
        self.proxy.clear();
    }

    /// The operator's writes to DaemonSets, and then those to MachineConfigs.
    pub(crate) fn child_writes(&self) -> Vec<String> {
        [self.writes(DAEMON_SET), self.writes(MACHINE_CONFIG)].concat()
    }

    /// A field of the pod template of a pool's DaemonSet, by JSON pointer.
    pub(crate) async fn template(&self, pool: &str, pointer: &str) -> Value {
        self.field(DAEMON_SET, &exporter(pool), &format!("/spec/template{pointer}")).await
    }

    /// Waits until a pool's exporter has this refresh period.
    pub(crate) async fn until_period(&self, pool: &str, period: &str) {
        let argument = async || self.template(pool, "/spec/containers/0/args/0").await;
        self.until(argument, format!("--sleep-interval={period}")).await;
    }
}
