//! Built-in objects that a real server fills with defaults.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Service},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::gardener::Tree;

pub(crate) fn typed<K: DeserializeOwned>(object: Value) -> K {
    serde_json::from_value(object).unwrap()
}

pub(crate) fn config_map(tree: &Tree) -> ConfigMap {
    typed(json!({"metadata": {"name": tree.child.1}, "data": {"value": tree.spec.value.to_string()}}))
}

/// The server stores its CPU as `500m`.
pub(crate) fn stateful_set(tree: &Tree, storage: &str) -> StatefulSet {
    let env = json!([{"name": "A", "value": "1"}]);
    let main = json!({"name": "main", "image": "db", "env": env, "resources": {"requests": {"cpu": "0.5"}}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage}}});
    typed(json!({
        "metadata": {"name": tree.child.1},
        "spec": {
            "selector": {"matchLabels": {"app": "db"}},
            "template": {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [main]}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        },
    }))
}

pub(crate) fn service(tree: &Tree) -> Service {
    typed(json!({"metadata": {"name": tree.child.1}, "spec": {"selector": {"app": "db"}, "ports": [{"port": 80}]}}))
}

pub(crate) fn job(tree: &Tree) -> Job {
    let container = json!({"name": "main", "image": format!("migrate:{}", tree.spec.value)});
    let pod = json!({"restartPolicy": "Never", "containers": [container]});
    typed(json!({"metadata": {"name": tree.child.1}, "spec": {"template": {"spec": pod}}}))
}
