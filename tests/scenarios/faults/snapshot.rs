//! What the operator has made, in a form that two runs can be compared in.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::{kinds::*, world::World};

pub(super) type Snapshot = BTreeMap<String, Value>;

/// The first place below `path` where two values differ.
pub(super) fn difference(path: &str, found: &Value, expected: &Value) -> Option<String> {
    let inside = |(a, b): (&Map<_, _>, &Map<_, _>)| {
        a.keys().chain(b.keys()).find_map(|key| difference(&format!("{path}/{key}"), &found[key], &expected[key]))
    };
    let deeper = found.as_object().zip(expected.as_object()).and_then(inside);
    deeper.or_else(|| (found != expected).then(|| format!("{path} is {found}, not {expected}")))
}

/// Everything that the operator owns, and its status, less what depends on when and how often it was written.
pub(super) async fn snapshot(world: &World) -> Snapshot {
    fn strip(value: &mut Value) {
        const HISTORY: [&str; 12] = [
            "coppice.dev/admitted",
            "uid",
            "resourceVersion",
            "generation",
            "observedGeneration",
            "creationTimestamp",
            "lastTransitionTime",
            "managedFields",
            "clusterIP",
            "clusterIPs",
            "deprecated.daemonset.template.generation",
            "deployment.kubernetes.io/revision",
        ];
        match value {
            Value::Object(fields) => {
                fields.retain(|key, _| !HISTORY.contains(&key.as_str()));
                fields.values_mut().for_each(strip);
            }
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    let workloads = [DAEMON_SET, DEPLOYMENT, CONFIG_MAP, MACHINE_CONFIG];
    let shared =
        [SCC, SERVICE, SERVICE_ACCOUNT, NETWORK_POLICY, ROLE, ROLE_BINDING, CLUSTER_ROLE, CLUSTER_ROLE_BINDING];
    let mut objects = Snapshot::from([("status".to_owned(), world.status().await)]);
    for kind in workloads.into_iter().chain(shared) {
        let is_child = |object: &Value| {
            let metadata = &object["metadata"];
            metadata["ownerReferences"].is_array() || metadata["annotations"]["coppice.dev/root"].is_string()
        };
        for mut object in world.list(kind).await.into_iter().filter(is_child) {
            object.as_object_mut().unwrap().remove("status");
            objects.insert(format!("{} {}", kind.name, object["metadata"]["name"].as_str().unwrap()), object);
        }
    }
    // A rollout record that was deleted is made again only when it has something to hold.
    objects.retain(|_, object| object["data"]["rollout.json"].as_str().is_none_or(|record| record.contains(":[{")));
    objects.values_mut().for_each(strip);
    objects
}
