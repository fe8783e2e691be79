//! Finds the DaemonSets that the server would refuse. The operator asks that before it reboots their pool.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{Client, Resource, ResourceExt, api::PostParams, core::Request};
use serde_json::{Value, json};

use super::{
    live::{self, ReadError},
    merge::merge,
    pools::Pools,
    preview::{Held, Preview},
};
use crate::{
    api::operator::NUMAResourcesOperator,
    manifests::{exporter_name, machine_config},
};

/// The only part of a pod template that a user writes and that the operator passes on unchecked.
const TOLERATIONS: &str = "/spec/template/spec/tolerations";

/// Holds back each such DaemonSet, and its pool's MachineConfig. A user who may only read gets no answer.
pub(super) async fn hold_back(client: &Client, pools: &Pools, preview: &mut Preview) {
    let (mut answers, mut refused) = (HashMap::new(), HashSet::new());
    for write in preview.writes.iter().filter(|write| write.kind == "DaemonSet" && write.touches(TOLERATIONS)) {
        let Some((set, tolerations)) = write.after.as_ref().and_then(|set| Some((set, set.pointer(TOLERATIONS)?)))
        else {
            continue;
        };
        let tolerations = tolerations.to_string();
        if !answers.contains_key(&tolerations) {
            let answer = match dry_run(client, set.clone(), write.before.is_some()).await {
                Ok(_) => None,
                Err(ReadError::Invalid(_, message)) => Some(message),
                Err(_) => break,
            };
            answers.insert(tolerations.clone(), answer);
        }
        let Some(Some(message)) = answers.get(&tolerations) else { continue };
        let pool = pools.all.iter().map(|pool| pool.new.name_any()).find(|pool| exporter_name(pool) == write.name);
        refused.insert(("DaemonSet", write.name.clone()));
        refused.extend(pool.as_ref().map(|pool| ("MachineConfig", machine_config::name(pool))));
        preview.held.push(Held {
            kind: NUMAResourcesOperator::kind(&()).into(),
            tree: pool.or_else(|| Some(write.name.strip_prefix(&exporter_name(""))?.into())),
            failed: true,
            reason: "DaemonSetRefused".into(),
            message: message.clone(),
        });
    }
    preview.writes.retain(|write| !refused.contains(&(write.kind.as_str(), write.name.clone())));
}

async fn dry_run(client: &Client, mut set: Value, exists: bool) -> Result<Option<Value>, ReadError> {
    merge(&mut set, json!({"metadata": {"resourceVersion": null}}));
    let [namespace, name] = ["namespace", "name"].map(|key| set["metadata"][key].as_str().unwrap_or_default());
    let (sets, body) = (Request::new(DaemonSet::url_path(&(), Some(namespace))), set.to_string().into_bytes());
    let params = PostParams { dry_run: true, field_manager: None };
    let request = if exists { sets.replace(name, &params, body) } else { sets.create(&params, body) };
    live::send(client, format!("a dry run for DaemonSet {name}"), request).await
}
