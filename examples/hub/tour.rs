//! Starts the control plane, and plays its users and hosts.

use std::time::Duration;

use coppice_actors::{Config, Election, Handle, Runtime, TreeState};
use coppice_operator::{Platform, Settings};
use coppice_sandbox::{Cluster, Fault, Proxy};
use futures::{StreamExt, stream::select_all};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Node, Secret},
};
use kube::CustomResource;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::{
    Failure,
    agent::{Agents, KnownHosts},
    deployment::{ControlPlane, ControlPlanes, Deployments},
    install::{ConfigWriter, Installs},
    kinds::{Agent, AgentClusterInstall, BareMetalHost, ImageClusterInstall, InfraEnv},
    samples,
    site::Site,
};

const NAMESPACE: &str = "hub";

pub(crate) async fn run(hub: &Cluster, spoke: &Cluster, cool_down: Duration) -> Result<(), Failure> {
    let (site, spoke) = (Site::new(hub, NAMESPACE).await?, Site::new(spoke, NAMESPACE).await?);
    let (images, link) = (tempfile::tempdir()?, Proxy::new(spoke.client.clone()));
    site.create::<Secret>("core-admin-kubeconfig", samples::kubeconfig()).await?;
    let (builder, base_url) = (ConfigWriter(images.path().into()), "https://images.example.com".into());

    // One client, one set of caches, one lease, one registry and one shutdown signal serve all the controllers.
    let mut config = Config::default();
    config.election = Some(Election::new(NAMESPACE, "hub", format!("hub-{}", std::process::id())));
    let mut runtime = Runtime::with_config(hub.client(), config);
    // The tour takes the spoke down by a proxy, so its kubeconfig leads there.
    let to_spoke = link.client();
    runtime.connect_with(move |_| Ok(to_spoke.clone()));
    let namespace = || NAMESPACE.to_owned();
    let handles = [
        (
            "NUMAResourcesOperator",
            coppice_operator::add_to(&mut runtime, Settings::new(Platform::Kubernetes, NAMESPACE)),
        ),
        ("ImageClusterInstall", runtime.add(Installs { namespace: namespace(), builder, base_url, cool_down })),
        ("Agent", runtime.add(Agents { namespace: namespace(), installer: KnownHosts::default() })),
        ("ControlPlane", runtime.add(ControlPlanes { namespace: namespace() })),
        ("ClusterDeployment", runtime.add(Deployments { namespace: namespace() })),
    ];
    let (mut registry, health) = (Registry::default(), runtime.health());
    runtime.register_metrics(&mut registry);
    let (stop, stopped) = oneshot::channel::<()>();
    let running = tokio::spawn(runtime.run(async { drop(stopped.await) }));

    let story = async {
        phases(&site).await?;
        create_or_patch(&site).await?;
        gated_clean_up(&site, &spoke, &link).await?;
        numa(&site).await
    };
    tokio::select! {
        biased;
        () = narrate(&handles) => {}
        outcome = story => outcome?,
    }

    println!("\n{} controllers shared one lease and {} watches:", handles.len(), health.watches().len());
    let mut metrics = String::new();
    prometheus_client::encoding::text::encode(&mut metrics, &registry)?;
    let done = metrics.lines().filter(|line| line.starts_with("coppice_trees{") && line.contains("done"));
    let mut done: Vec<_> = done.collect();
    done.sort_unstable();
    done.iter().for_each(|line| println!("    {line}"));
    drop(stop);
    Ok(running.await?)
}

/// Prints each tree's state as it changes.
async fn narrate(handles: &[(&str, Handle)]) {
    let mut changes = select_all(handles.iter().map(|(kind, handle)| handle.changes().map(move |state| (kind, state))));
    while let Some((kind, TreeState { root, tree, step, .. })) = changes.next().await {
        let name = if tree == "main" { format!("{kind} {}", root.name()) } else { format!("{kind} {tree}") };
        if let Some(step) = step.filter(|step| step.reason() != "Pending") {
            println!("{}", format!("    {name:<29} {:<25} {}", step.reason(), step.message()).trim_end());
        }
    }
}

async fn phases(site: &Site) -> Result<(), Failure> {
    let reaches = async |reason| site.reaches::<ImageClusterInstall>("edge", "RequirementsMet", reason).await;
    println!("Phases\n  An install is created before the objects that it names.");
    site.create::<ImageClusterInstall>("edge", samples::install(NAMESPACE)).await?;
    reaches("ConfigurationPending").await?;
    println!("  They appear, with the host still registering.");
    samples::create_edge_deployment(site).await?;
    site.create::<BareMetalHost>("edge", samples::host("registering")).await?;
    reaches("HostValidationPending").await?;
    println!("  The host becomes available. The example's builder writes a configuration, and no bootable image.");
    site.patch_status::<BareMetalHost>("edge", json!({"provisioning": {"state": "available"}})).await?;
    reaches("HostConfigurationSucceeded").await.map(drop)
}

async fn create_or_patch(site: &Site) -> Result<(), Failure> {
    println!("\nCreate-or-patch\n  A control plane asks for a cluster.");
    site.create::<ControlPlane>("core", samples::control_plane()).await?;
    site.until::<AgentClusterInstall>("core", Value::is_object).await?;
    println!("  Someone else sets the immutable userManagedNetworking, and then the field beside it changes.");
    site.patch::<AgentClusterInstall>("core", json!({"spec": {"networking": {"userManagedNetworking": false}}}))
        .await?;
    let services = json!(["172.31.0.0/16"]);
    site.patch::<ControlPlane>("core", json!({"spec": {"networking": {"serviceNetwork": services}}})).await?;
    let followed = |install: &Value| install["spec"]["networking"]["serviceNetwork"] == services;
    let networking = &site.until::<AgentClusterInstall>("core", followed).await?["spec"]["networking"];
    println!(
        "  The install has serviceNetwork {services} and userManagedNetworking {}.",
        networking["userManagedNetworking"]
    );
    Ok(())
}

async fn gated_clean_up(site: &Site, spoke: &Site, link: &Proxy) -> Result<(), Failure> {
    println!("\nGated clean-up\n  One host has joined the spoke, and another is still being installed.");
    site.create::<InfraEnv>("core", json!({"spec": {}})).await?;
    spoke.create::<Node>("joined", json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})).await?;
    site.create::<Agent>("joined", samples::agent("joined", "Rebooting")).await?;
    site.create::<Agent>("halfway", samples::agent("halfway", "Writing image to disk")).await?;
    site.until::<Agent>("joined", |agent| agent["status"]["progress"]["currentStage"] == "Done").await?;
    site.reaches::<Agent>("halfway", "Installed", "InstallationPending").await?;

    println!("  The spoke goes down, and both Agents are deleted.");
    let outage = link.inject(|_| true, Fault::Status(503));
    site.delete::<Agent>("halfway").await?;
    site.delete::<Agent>("joined").await?;
    site.until::<Agent>("halfway", Value::is_null).await?;
    let held = site.reaches::<Agent>("joined", "Cleanup", "CleanUpFailed").await?;
    let why = held["status"]["debugInfo"]["stateInfo"].as_str().unwrap_or_default();
    println!("  halfway left nothing there, and is gone. joined is held: {why}.");
    drop(outage);
    site.until::<Agent>("joined", Value::is_null).await?;
    spoke.until::<Node>("joined", Value::is_null).await?;
    println!("  The spoke is back: the Node is deleted, and joined is gone.");
    Ok(())
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "nodetopology.openshift.io", version = "v1", kind = "NUMAResourcesOperator", schema = "disabled")]
struct NumaSpec {}

async fn numa(site: &Site) -> Result<(), Failure> {
    const NAME: &str = "numaresourcesoperator";
    println!("\nThe NUMA operator\n  Two node groups are declared, and their pods become ready one group at a time.");
    let groups = json!([{"poolName": "small"}, {"poolName": "large"}]);
    site.create::<NUMAResourcesOperator>(NAME, json!({"spec": {"nodeGroups": groups}})).await?;
    for pool in ["small", "large"] {
        let name = format!("{NAME}-{pool}");
        let set = site.until::<DaemonSet>(&name, Value::is_object).await?;
        let ready = json!({
            "observedGeneration": set["metadata"]["generation"], "desiredNumberScheduled": 1,
            "currentNumberScheduled": 1, "updatedNumberScheduled": 1, "numberReady": 1, "numberMisscheduled": 0,
        });
        site.patch_status::<DaemonSet>(&name, ready).await?;
    }
    let available = |root: &Value| crate::site::condition(root, "Available")["status"] == "True";
    site.until::<NUMAResourcesOperator>(NAME, available).await.map(drop)
}
