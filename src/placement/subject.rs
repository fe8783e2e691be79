//! The pod that is asked about: a live one, or a template in a file.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    cluster::Node,
    constraints::Constraints,
    pod::{Container, Pod},
};

#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub(super) pod: Pod,
    pub(super) constraints: Constraints,
    pub(super) labels: BTreeMap<String, String>,
    /// What it has that may keep it off a node, and is not modelled.
    pub(super) unmodelled: Vec<&'static str>,
    /// What its scheduler or its kubelet last said of it.
    pub(super) said: Option<String>,
    host: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{object}: {field}: {problem}")]
pub(crate) struct InvalidPod {
    object: String,
    field: String,
    problem: String,
}

/// Kubernetes' own kinds that make pods.
const WORKLOADS: [&str; 9] = [
    "Pod",
    "PodTemplate",
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "CronJob",
];

/// A Pod itself, or each pod template in any other object, with its path.
fn templates<'a>(value: &'a Value, path: &str, found: &mut Vec<(String, &'a Value)>) {
    match value {
        _ if !value["spec"]["containers"].is_null() => found.push((path.into(), value)),
        Value::Object(fields) => fields.iter().for_each(|(key, it)| templates(it, &format!("{path}{key}."), found)),
        Value::Array(items) => items.iter().zip(0..).for_each(|(it, at)| templates(it, &format!("{path}{at}."), found)),
        _ => {}
    }
}

/// The API server takes a field that is `null` for one that is left out. A selector's value is no field.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.iter_mut().filter(|(key, _)| *key != "nodeSelector").for_each(|(_, value)| drop_nulls(value));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// An error has the field and the problem.
fn decode<T: DeserializeOwned + Default>(value: &Value, field: &str) -> Result<T, (String, String)> {
    let decoded = serde_path_to_error::deserialize::<_, Option<T>>(value).map(Option::unwrap_or_default);
    decoded.map_err(|error| {
        (format!("{field}.{}", error.path()).trim_matches(['.', '?']).into(), error.into_inner().to_string())
    })
}

impl Subject {
    /// One for each pod that an object describes.
    pub(crate) fn all_in(mut object: Value) -> Result<Vec<Self>, InvalidPod> {
        drop_nulls(&mut object);
        let mut found = Vec::new();
        if object["kind"] != "CustomResourceDefinition" {
            templates(&object, "", &mut found);
        }
        let (kind, metadata) = (object["kind"].as_str().unwrap_or("Pod"), &object["metadata"]);
        let mut names = ["name", "generateName"].into_iter().filter_map(|field| metadata[field].as_str());
        let name = names.find(|name| !name.is_empty()).unwrap_or("(unnamed)");
        let group = object["apiVersion"].as_str().and_then(|it| it.split_once('/')).map_or("", |(group, _)| group);
        if found.is_empty() && WORKLOADS.contains(&kind) && ["", "apps", "batch"].contains(&group) {
            let (object, problem) = (format!("{kind} {name}"), "its pod has no spec.containers".into());
            return Err(InvalidPod { object, field: "spec".into(), problem });
        }
        let has_more = ["replicas", "parallelism"].iter().any(|field| object["spec"][field].as_u64() > Some(1));
        let subject = |(path, template): &(String, &Value)| {
            let mut subject = Self::of(template).map_err(|(field, problem)| InvalidPod {
                object: format!("{kind} {name}"),
                field: format!("{path}{field}"),
                problem,
            })?;
            subject.pod.metadata.name =
                if found.len() == 1 { name.into() } else { format!("{name} ({})", path.trim_end_matches('.')) };
            subject.unmodelled.extend(object["spec"]["volumeClaimTemplates"].get(0).map(|_| "volumeClaimTemplates"));
            subject.unmodelled.extend(has_more.then_some("its other replicas, which need room too"));
            Ok(subject)
        };
        found.iter().map(subject).collect()
    }

    fn of(template: &Value) -> Result<Self, (String, String)> {
        let (pod, spec, status) = (decode::<Pod>(template, "")?, &template["spec"], &template["status"]);
        if pod.spec.containers.is_empty() {
            return Err(("spec.containers".into(), "a pod needs at least one".into()));
        }
        if let Some((key, _)) = spec["nodeSelector"].as_object().into_iter().flatten().find(|(_, it)| it.is_null()) {
            let problem = r#"has no value, so `kubectl apply` would drop it; write "" for an empty one"#;
            return Err((format!("spec.nodeSelector.{key}"), problem.into()));
        }
        for (Container { name, resources, .. }, _) in pod.spec.in_order() {
            if let Some(resource) = resources.requests.0.keys().find(|it| !it.is_for_containers()) {
                let known = "cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME";
                return Err((
                    "spec".into(),
                    format!("container {name} asks for {}, which is not {known}", resource.name()),
                ));
            }
            if let Some((resource, most)) = resources.limits.iter().find(|(it, most)| resources.requests.of(it) > *most)
            {
                let (asked, most) = (resource.phrase(resources.requests.of(resource)), resource.number(most));
                return Err(("spec".into(), format!("container {name} requests {asked}, above its limit of {most}")));
            }
        }
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let scheduled = conditions.find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
        let is_live = template["metadata"]["uid"].is_string() && !pod.status.phase.has_ended();
        Ok(Self {
            constraints: decode(spec, "spec")?,
            labels: decode(&template["metadata"]["labels"], "metadata.labels")?,
            unmodelled: unmodelled(spec),
            said: scheduled.unwrap_or(status)["message"].as_str().map(Into::into),
            host: Some(pod.spec.node_name.clone()).filter(|name| !name.is_empty() && is_live),
            pod,
        })
    }

    /// The node that it holds its resources on.
    pub(crate) fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    /// Whether the node's kubelet has a say in the answer.
    pub(crate) fn may_meet(&self, node: &Node) -> bool {
        self.host().map_or_else(|| !self.constraints.excludes(node), |name| name == node.name())
    }
}

fn unmodelled(spec: &Value) -> Vec<&'static str> {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let requires = |kind: &str| spec["affinity"][kind]["requiredDuringSchedulingIgnoredDuringExecution"][0].is_object();
    let mut ports = items(&spec["containers"]).chain(items(&spec["initContainers"])).flat_map(|it| items(&it["ports"]));
    let is_claim = |volume: &Value| volume["persistentVolumeClaim"].is_object() || volume["ephemeral"].is_object();
    let is_hard = |constraint: &Value| constraint["whenUnsatisfiable"] != "ScheduleAnyway";
    let features = [
        (requires("podAffinity"), "pod affinity"),
        (requires("podAntiAffinity"), "pod anti-affinity"),
        (items(&spec["topologySpreadConstraints"]).any(is_hard), "topologySpreadConstraints"),
        (ports.any(|port| spec["hostNetwork"] == true || port["hostPort"].as_u64() > Some(0)), "host ports"),
        (items(&spec["volumes"]).any(is_claim), "persistent volumes"),
        (spec["resourceClaims"][0].is_object(), "resourceClaims"),
        (spec["schedulingGates"][0].is_object(), "schedulingGates, which hold it until they are removed"),
        (spec["resources"].as_object().is_some_and(|it| !it.is_empty()), "pod-level resources"),
        (spec["runtimeClassName"].is_string() && spec["overhead"].is_null(), "what its RuntimeClass adds"),
        (spec["priorityClassName"].is_string(), "preemption, by which its priority may make room"),
    ];
    features.into_iter().filter(|(has, _)| *has).map(|(_, feature)| feature).collect()
}
