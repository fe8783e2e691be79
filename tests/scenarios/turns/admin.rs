//! What an admin does and sees under `spec.rollout`.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    kinds::{CONFIG_MAP, DAEMON_SET, MACHINE_CONFIG, OPERATOR, POD, POOL},
    stage::{NODES, ROLE_LABEL, exporter, machine_config, plain, pool_condition},
    world::{ROOT, World},
};

/// The wall clock as the operator sees it under paused time.
pub(crate) fn wall_clock() -> Timestamp {
    coppice_clock::now()
}

/// Under paused time, waits until it is next this many minutes after midnight in UTC.
pub(crate) async fn until_minute(minute: i64) {
    let left = (minute * 60_000 - wall_clock().as_millisecond()).rem_euclid(24 * 3_600_000);
    sleep(Duration::from_millis(left.unsigned_abs() + 10)).await;
}

impl World {
    /// Brings plain groups for these pools to Available under `rollout`.
    pub(crate) async fn available_under(&mut self, pools: &[&str], rollout: Value) {
        self.put(OPERATOR, ROOT, json!({"spec": {"rollout": rollout}})).await;
        self.available_with(pools, pools.iter().map(|pool| plain(pool))).await;
    }

    pub(crate) async fn set_rollout(&self, rollout: Value) {
        self.patch(OPERATOR, ROOT, json!({"spec": {"rollout": rollout}})).await;
    }

    pub(crate) async fn inherit_from_worker(&self, pool: &str) {
        let roles = [json!({"key": ROLE_LABEL, "operator": "In", "values": ["worker", pool]})];
        let selector = json!({"matchLabels": null, "matchExpressions": roles});
        self.patch(POOL, pool, json!({"spec": {"machineConfigSelector": selector}})).await;
        self.settle_pool(pool).await;
    }

    /// Waits until `status.turns` is this, as `pool State` with commas between.
    pub(crate) async fn until_turns(&self, wanted: &str) {
        let line = |turn: &Value| format!("{} {}", turn["name"], turn["state"]).replace('"', "");
        let turns = async || self.turns().await.iter().map(line).collect::<Vec<_>>().join(", ");
        self.until(turns, wanted).await;
    }

    pub(crate) async fn turns(&self) -> Vec<Value> {
        self.status().await["turns"].as_array().cloned().unwrap_or_default()
    }

    /// Waits until a group's message in the status has this text.
    pub(crate) async fn until_says(&self, tree: &str, text: &str) {
        let message = async || {
            let status = self.status().await;
            let tree = status["trees"].as_array().into_iter().flatten().find(|found| found["name"] == tree);
            let message = tree.and_then(|tree| tree["message"].as_str()).unwrap_or_default();
            if message.contains(text) { text.to_owned() } else { message.to_owned() }
        };
        self.until(message, text).await;
    }

    /// The pools that have our MachineConfig, with commas between.
    pub(crate) async fn with_policy(&self) -> String {
        let (configs, prefix) = (self.list(MACHINE_CONFIG).await, machine_config(""));
        let pools = configs.iter().filter_map(|config| config["metadata"]["name"].as_str()?.strip_prefix(&prefix));
        pools.collect::<Vec<_>>().join(",")
    }

    /// Waits until these pools have our MachineConfig, and checks that it stays so.
    pub(crate) async fn until_policy(&self, pools: &str) {
        self.until(async || self.with_policy().await, pools).await;
        self.quiet().await;
        assert_eq!(self.with_policy().await, pools);
    }

    /// Waits for a pool's change to need an approval, and returns that.
    pub(crate) async fn approval(&self, pool: &str) -> Value {
        let mut approval = Value::Null;
        let is_shown = async || {
            let is_current = !self.verdict().await.is_empty();
            let turn = self.turns().await.into_iter().find(|it| it["name"] == pool && it["approval"].is_object());
            approval = turn.unwrap_or_default()["approval"].take();
            is_current && approval.is_object()
        };
        self.until(is_shown, true).await;
        approval
    }

    pub(crate) async fn approve(&self, approval: &Value) {
        let annotations = json!({approval["annotation"].as_str().unwrap(): approval["token"]});
        self.patch(OPERATOR, ROOT, json!({"metadata": {"annotations": annotations}})).await;
    }

    pub(crate) async fn rollout_record(&self) -> Option<Value> {
        let is_record = |map: &Value| map["metadata"]["labels"][coppice_actors::Budget::RECORD_LABEL].is_string();
        self.list(CONFIG_MAP).await.into_iter().find(is_record)
    }
}

pub(crate) const CUSTOM: &str = "rte.process";
pub(crate) const BUILT_IN: &str = "container_device_plugin_t";

impl World {
    pub(crate) async fn selinux_type(&self, pool: &str) -> Value {
        self.template(pool, "/spec/containers/0/securityContext/seLinuxOptions/type").await
    }

    /// Waits until a pool's exporters have been moved to this SELinux type, and reports them ready under it.
    pub(crate) async fn prove(&self, pool: &str, selinux_type: &str) {
        self.until(async || self.selinux_type(pool).await, selinux_type).await;
        self.report_pods(pool, NODES, NODES).await;
    }

    /// Makes every move of a turn that adds the policy.
    pub(crate) async fn finish_adding(&self, pool: &str) {
        self.settle_pool(pool).await;
        self.prove(pool, CUSTOM).await;
    }

    /// Someone else's change starts to roll through a pool.
    pub(crate) async fn roll_for_another_reason(&self, pool: &str) {
        self.put_file(&format!("99-other-{pool}"), pool, "/etc/other", "data:,").await;
        self.render_pool(pool).await;
        self.report_pool(pool, 0).await;
    }

    /// The pool's first node fails on what it selects now.
    pub(crate) async fn degrade(&self, pool: &str) {
        self.render_pool(pool).await;
        self.report_pool(pool, 0).await;
        let conditions = ["Degraded", "NodeDegraded"].map(|type_| pool_condition(type_, "True", "a-1 does not boot"));
        self.patch_status(POOL, pool, json!({"degradedMachineCount": 1, "conditions": conditions})).await;
    }

    pub(crate) async fn mend(&self, pool: &str) {
        self.patch_status(POOL, pool, json!({"degradedMachineCount": 0})).await;
        self.settle_pool(pool).await;
    }

    pub(crate) async fn set_paused(&self, pool: &str, paused: bool) {
        self.patch(POOL, pool, json!({"spec": {"paused": paused}})).await;
    }

    /// Gives a pool's DaemonSet a pod on this node. With `waiting`, its container waits for that reason.
    pub(crate) async fn put_pod(&self, pool: &str, node: &str, waiting: Option<&str>) {
        let owner = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": exporter(pool), "uid": self.field(DAEMON_SET, &exporter(pool), "/metadata/uid").await}]);
        let metadata = json!({"labels": {"name": "resource-topology"}, "ownerReferences": owner});
        let (name, spec) =
            (format!("{pool}-{node}"), json!({"nodeName": node, "containers": [{"name": "c", "image": "i"}]}));
        self.put(POD, &name, json!({"metadata": metadata, "spec": spec})).await;
        let container = |reason| json!([{"name": "c", "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": reason}}}]);
        let ready = json!([{"type": "Ready", "status": if waiting.is_some() { "False" } else { "True" }}]);
        self.patch_status(POD, &name, json!({"conditions": ready, "containerStatuses": waiting.map(container)})).await;
    }
}
