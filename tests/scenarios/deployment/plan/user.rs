//! What a user of `coppice plan` writes, runs and reads.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{
    deployment::{
        process::OPENSHIFT,
        tools::{Finished, coppice, kubeconfig_of, kubectl, run},
    },
    kinds::{CLUSTER_ROLE, Kind, OPERATOR, POOL, SERVICE_ACCOUNT},
    stage::ROLE_LABEL,
    world::{IMAGE, NAMESPACE, ROOT, World},
};

pub(super) const PAUSE: &str = "config.numa-operator.openshift.io/pause-reconciliation";

pub(super) fn object(kind: Kind, name: &str, spec: Value) -> Value {
    json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}, "spec": spec})
}

pub(super) fn resource(groups: impl IntoIterator<Item = Value>) -> Value {
    object(OPERATOR, ROOT, json!({"nodeGroups": Value::from_iter(groups)}))
}

pub(super) fn paused(mut resource: Value) -> Value {
    resource["metadata"]["annotations"][PAUSE] = "enabled".into();
    resource
}

pub(super) fn with_role(mut object: Value, role: &str) -> Value {
    object["metadata"]["labels"][ROLE_LABEL] = role.into();
    object
}

pub(super) fn documents<'a>(objects: impl IntoIterator<Item = &'a Value>) -> String {
    objects.into_iter().map(|object| format!("---\n{}", serde_saphyr::to_string(object).unwrap())).collect()
}

pub(super) fn file(groups: impl IntoIterator<Item = Value>) -> String {
    documents([&resource(groups)])
}

/// The selector of a pool that inherits the workers' MachineConfigs.
pub(super) fn inheriting(pool: &str) -> Value {
    json!({"matchExpressions": [{"key": ROLE_LABEL, "operator": "In", "values": ["worker", pool]}]})
}

pub(super) async fn inherit(world: &World, pool: &str) {
    let mut selector = inheriting(pool);
    selector["matchLabels"] = Value::Null;
    world.patch(POOL, pool, json!({"spec": {"machineConfigSelector": selector}})).await;
}

/// Someone who plans with permission to read and no other.
pub(super) struct Reader(pub(super) PathBuf);

impl Reader {
    pub(super) async fn of(world: &World, groups: &[&str]) -> Self {
        let rules = [json!({"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list", "watch"]})];
        world.put(CLUSTER_ROLE, "reader", json!({"rules": rules})).await;
        world.put(SERVICE_ACCOUNT, "reader", json!({})).await;
        let grant =
            format!("create clusterrolebinding reader --clusterrole reader --serviceaccount {NAMESPACE}:reader");
        kubectl(world, &grant, "").await.ok();
        Self(kubeconfig_of(world, "reader").await)
    }

    pub(super) async fn plan(&self, flags: &str, input: &str) -> Finished {
        let line = format!("plan {OPENSHIFT} --image-exporter={IMAGE} {flags}");
        run(coppice(&self.0).args(line.split_whitespace()), input).await
    }

    pub(super) async fn changes(&self, flags: &str, input: &str) -> Value {
        let planned = self.plan(&format!("-o json {flags}"), input).await;
        assert_eq!(planned.code, 1, "{planned:?}");
        serde_json::from_str(&planned.stdout).unwrap()
    }

    /// The exit code with `--fail-on`, and the plan.
    pub(super) async fn gate(&self, effects: &str, input: &str) -> (i32, Value) {
        let planned = self.plan(&format!("-o json -f - --fail-on={effects}"), input).await;
        (planned.code, serde_json::from_str(&planned.stdout).unwrap_or_else(|_| panic!("{planned:?}")))
    }
}

pub(super) fn column(list: &Value, keys: &[&str]) -> Vec<String> {
    let line =
        |entry: &Value| keys.iter().map(|key| entry[key].to_string().replace('"', "")).collect::<Vec<_>>().join(" ");
    list.as_array().unwrap().iter().map(line).collect()
}
