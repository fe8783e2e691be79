//! What `coppice check` and `coppice zones` say, and what they go by.

use std::collections::BTreeMap;

use console::strip_ansi_codes;
use kube::Client;
use serde_json::{Value, json};

use crate::cli::{
    escape,
    placement::{Error, check, zones},
};

/// Each file's name and text. What keeps one from being made goes in `notes`.
pub(super) async fn files(client: &Client, notes: &mut Vec<String>) -> Result<Vec<(&'static str, String)>, Error> {
    let survey = check::survey(client).await?;
    let plain = |text: String| strip_ansi_codes(&text).into_owned();
    let kubelets = survey.cluster.nodes.iter().filter_map(|node| Some((node.name(), node.kubelet.settings()?)));
    let mut files = vec![
        ("check.txt", plain(check::text(&check::Report::new(client, &survey).await))),
        ("kubelets.json", escape::json(&format!("{:#}\n", json!(kubelets.collect::<BTreeMap<_, _>>())))),
    ];
    match zones::Wanted::default().report(&survey) {
        Ok(report) => files.push(("zones.txt", plain(zones::text(&report)))),
        Err(error) => notes.push(format!("Could not show the zones: {error}")),
    }
    Ok(files)
}

/// Whether it waits for a scheduler, or a kubelet refused it.
pub(super) fn is_unplaced(pod: &Value) -> bool {
    let status = serde_json::from_value::<crate::placement::pod::Status>(pod["status"].clone()).unwrap_or_default();
    status.is_refused() || (!status.phase.has_ended() && pod["spec"]["nodeName"].is_null())
}

/// Anyone's pod, cut down to the fields that decide where it goes. `coppice why -f` takes the result.
pub(super) fn constraints(pod: &Value) -> Value {
    let only = |object: &Value, keys: &str| -> Value {
        keys.split_whitespace().filter_map(|key| Some((key, object.get(key)?.clone()))).collect()
    };
    let mut spec = only(
        &pod["spec"],
        "nodeName schedulerName nodeSelector affinity tolerations topologySpreadConstraints schedulingGates \
         priorityClassName runtimeClassName overhead resources resourceClaims hostNetwork",
    );
    for list in ["initContainers", "containers"] {
        let containers = pod["spec"][list].as_array().into_iter().flatten();
        spec[list] = containers.map(|container| only(container, "name resources restartPolicy ports")).collect();
    }
    let metadata = only(&pod["metadata"], "namespace name labels creationTimestamp");
    let status = only(&pod["status"], "phase reason message conditions qosClass");
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
}
