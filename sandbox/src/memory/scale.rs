//! The scale subresource: a view of one field of its object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{apply, call::Call, kinds::Trait, object::Object, read, store::Store, write};
use crate::{
    Verb,
    reply::{self, Refusal, Reply},
};

/// Where a kind keeps what its scale shows, each as `.spec.replicas` is written.
pub(super) struct Paths {
    wanted: String,
    actual: String,
    selector: String,
}

impl Paths {
    pub(super) fn of_workloads() -> Self {
        Self { wanted: ".spec.replicas".into(), actual: ".status.replicas".into(), selector: ".spec.selector".into() }
    }

    /// Reads `subresources.scale` of a CRD's version.
    pub(super) fn declared(scale: &Value) -> Option<Self> {
        let path = |name: &str| scale[name].as_str().map(str::to_owned);
        let selector = path("labelSelectorPath").unwrap_or_default();
        Some(Self { wanted: path("specReplicasPath")?, actual: path("statusReplicasPath")?, selector })
    }
}

pub(super) fn serve(store: &mut Store, call: &Call, paths: &Paths) -> Result<Reply, Refusal> {
    let mut object = read::find(store, call)?;
    if call.verb != Verb::Get {
        let sent = match call.verb {
            Verb::Patch if call.is_apply() => apply::configuration(call, "autoscaling/v1", "Scale")?,
            Verb::Patch => write::patched(call, view(call, paths, &object)?)?,
            _ => call.json()?,
        };
        let replicas = &sent["spec"]["replicas"];
        if !replicas.is_null() && replicas.as_u64().is_none() {
            let problem = format!("Invalid value: {replicas}: must be greater than or equal to 0");
            return Err(call.kind.invalid(&object.key.name, "spec.replicas", &problem));
        }
        let nest = |inner, name: &str| json!({name: inner});
        let mut change =
            paths.wanted.rsplit('.').filter(|it| !it.is_empty()).fold(json!(replicas.as_u64().unwrap_or(0)), nest);
        if let Some(version) = sent["metadata"].get("resourceVersion").filter(|it| it.is_string() && *it != "") {
            json_patch::merge(&mut change, &json!({"metadata": {"resourceVersion": version}}));
        }
        let draft = if call.is_apply() {
            apply::merge(store, call, Some(&object.thaw()?), &change)?
        } else {
            let mut whole = object.value()?;
            json_patch::merge(&mut whole, &change);
            write::read_draft(store, call, whole)?
        };
        object = write::replace(store, call, object, draft)?;
    }
    Ok(reply::json(200, view(call, paths, &object)?.to_string()))
}

fn view(call: &Call, paths: &Paths, object: &Object) -> Result<Value, Refusal> {
    let object = object.value()?;
    let at = |path: &str| object.pointer(&path.replace('.', "/")).filter(|_| !path.is_empty());
    let identity = ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"];
    let metadata: Value =
        identity.into_iter().filter_map(|it| Some((it, object["metadata"].get(it)?.clone()))).collect();
    // The real server would have defaulted a workload to one replica.
    let wanted = at(&paths.wanted).and_then(Value::as_u64).unwrap_or((!call.kind.has(Trait::Custom)).into());
    let mut status = json!({"replicas": at(&paths.actual).unwrap_or(&json!(0))});
    if let Some(selector) = at(&paths.selector).and_then(selector_text) {
        status["selector"] = selector.into();
    }
    let spec = if wanted == 0 { json!({}) } else { json!({"replicas": wanted}) };
    Ok(json!({"kind": "Scale", "apiVersion": "autoscaling/v1", "metadata": metadata, "spec": spec, "status": status}))
}

fn selector_text(selector: &Value) -> Option<String> {
    let structured = || Some(Selector::try_from(LabelSelector::deserialize(selector).ok()?).ok()?.to_string());
    selector.as_str().map(str::to_owned).or_else(structured)
}
