//! A shard's objects, with only the fields that the controller owns, and what their statuses mean.

use k8s_openapi::api::{apps::v1::StatefulSet, batch::v1::Job, core::v1::Service};
use serde_json::{Result, Value, from_value, json};

use crate::resource::Shard;

pub(crate) const MANAGED: (&str, &str) = ("app.kubernetes.io/managed-by", "database-operator");
pub(crate) const INSTANCE: &str = "app.kubernetes.io/instance";

fn labels(shard: &Shard) -> Value {
    json!({MANAGED.0: MANAGED.1, INSTANCE: shard.database, "example.com/shard": shard.name})
}

fn metadata(shard: &Shard) -> Value {
    json!({"namespace": shard.namespace, "name": shard.name, "labels": labels(shard)})
}

fn container(shard: &Shard, args: &[&str]) -> Value {
    let password = json!({"secretKeyRef": {"name": shard.password_secret, "key": "password"}});
    json!({"name": "main", "image": shard.image, "args": args, "env": [{"name": "PASSWORD", "valueFrom": password}]})
}

pub(crate) fn service(shard: &Shard) -> Result<Service> {
    let spec = json!({"clusterIP": "None", "selector": labels(shard), "ports": [{"name": "sql", "port": 5432}]});
    from_value(json!({"metadata": metadata(shard), "spec": spec}))
}

pub(crate) fn stateful_set(shard: &Shard) -> Result<StatefulSet> {
    let mut server = container(shard, &["serve"]);
    server["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": shard.storage}}});
    let spec = json!({
        "serviceName": shard.name,
        "selector": {"matchLabels": labels(shard)},
        "template": {"metadata": {"labels": labels(shard)}, "spec": {"containers": [server]}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    });
    from_value(json!({"metadata": metadata(shard), "spec": spec}))
}

pub(crate) fn migration(shard: &Shard) -> Result<Job> {
    let pod = json!({"restartPolicy": "Never", "containers": [container(shard, &["migrate", &shard.name])]});
    from_value(json!({"metadata": metadata(shard), "spec": {"template": {"spec": pod}}}))
}

pub(crate) fn is_rolled_out(set: &StatefulSet) -> bool {
    let replicas = set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
    set.status.as_ref().is_some_and(|status| {
        status.observed_generation == set.metadata.generation
            && [status.updated_replicas, status.ready_replicas] == [Some(replicas); 2]
    })
}

/// Whether it has succeeded, or `None` while it runs.
pub(crate) fn outcome(job: &Job) -> Option<bool> {
    let status = job.status.as_ref()?;
    let has_failed = status.conditions.iter().flatten().any(|it| it.type_ == "Failed" && it.status == "True");
    (has_failed || status.succeeded > Some(0)).then_some(!has_failed)
}
