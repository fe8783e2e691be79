//! The story's end: the nodes have filled up, a pod is Pending, and the admin asks why.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Node, Pod},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    error::DemoError,
    stage::{NAMESPACE, Stage},
    workloads::{self, POD, POD_NAMESPACE},
};
use crate::{
    cli::{
        placement::{Error, check, why, zones},
        survey,
    },
    manifests::scheduler::names::{CONTROL_PLANE, NAME},
    placement::scheduler::State,
};

const POOL: &str = "compute";
const SCHEDULER: &str = include_str!("../../../deploy/examples/openshift/scheduler.yaml");
const PATIENCE: Duration = Duration::from_secs(60);

/// Returns what the admin's terminal shows.
pub(super) async fn play(stage: &Stage) -> Result<String, DemoError> {
    fill(stage).await?;
    let started = timeout(PATIENCE, start_scheduler(stage)).await;
    started.map_err(|_| DemoError::Stalled(PATIENCE, vec!["the scheduler did not start".into()]))??;
    ask(&stage.client).await.map_err(DemoError::Command)
}

async fn fill(stage: &Stage) -> Result<(), DemoError> {
    let (nodes, params) = (Api::<Node>::all(stage.client.clone()), PatchParams::default());
    let mut objects = vec![workloads::large_pod(POOL)];
    for (position, node) in nodes.list(&ListParams::default()).await?.iter().map(ResourceExt::name_any).enumerate() {
        nodes
            .patch_status(&node, &params, &Patch::Merge(json!({"status": {"allocatable": workloads::allocatable()}})))
            .await?;
        objects.extend(workloads::of_node(&node, position));
    }
    stage.cluster.create_namespace(POD_NAMESPACE).await?;
    let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    objects.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}));
    for object in objects {
        let stored = stage.cluster.apply(&object).await?;
        if let (Some(namespace), Some(name), true) = (
            stored["metadata"]["namespace"].as_str(),
            stored["metadata"]["name"].as_str(),
            object["status"].is_object(),
        ) {
            let pods = Api::<Pod>::namespaced(stage.client.clone(), namespace);
            pods.patch_status(name, &params, &Patch::Merge(json!({"status": object["status"]}))).await?;
        }
    }
    Ok(())
}

/// The operator writes its Deployment, which is then reported as running.
async fn start_scheduler(stage: &Stage) -> Result<(), DemoError> {
    let metadata = json!({"name": "control-1", "labels": {CONTROL_PLANE: ""}});
    stage.cluster.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await?;
    stage.cluster.apply(&serde_saphyr::from_str::<Value>(SCHEDULER).unwrap_or_default()).await?;
    let deployments = Api::<Deployment>::namespaced(stage.client.clone(), NAMESPACE);
    while survey::read_scheduler(&stage.client).await.0.state != State::Available {
        if let Some(deployment) = deployments.get_opt(NAME).await? {
            let mut status = json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
            status["observedGeneration"] = deployment.metadata.generation.into();
            status["conditions"] = json!([{"type": "Available", "status": "True"}]);
            deployments.patch_status(NAME, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

async fn ask(client: &Client) -> Result<String, Error> {
    let survey = check::survey(client).await?;
    let mut pool = zones::Wanted::default();
    pool.pools.push(POOL.into());
    let subjects = why::live(client, POD_NAMESPACE, POD).await?;
    let answer: String = why::answers(client, &subjects).await?.map(|answer| why::text(&answer)).collect();
    let commands = [
        ("check".into(), check::text(&check::Report::new(client, &survey).await)),
        (format!("zones --pool {POOL}"), zones::text(&pool.report(&survey)?)),
        (format!("why {POD} -n {POD_NAMESPACE}"), answer),
    ];
    let shown = commands.map(|(command, output)| format!("\n$ coppice {command}\n{output}")).concat();
    Ok(format!("\nThe next day the nodes have filled up, and the pod {POD} is Pending.\n{}", shown.trim_end()))
}
