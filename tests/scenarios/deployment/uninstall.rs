//! Uninstalling by each package, and removing everything, beside the real garbage collector.

use coppice_operator::Platform;
use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    install::{apply, stage, start},
    packages::packages,
    released::released_crds,
    tools::{admin, deploy, helm, kubectl, overlay, run, until_established},
};
use crate::{
    kinds::{CLUSTER_ROLE, CRD, DAEMON_SET, DEPLOYMENT, MACHINE_CONFIG, OPERATOR, SCC},
    stage::{custom, exporter, machine_config},
    world::{NAMESPACE, ROOT, World},
};

/// What a reboot, or a takeover by another operator, depends on.
async fn machine_configs(world: &World) -> Vec<Value> {
    let mut found = Vec::new();
    for pool in ["a", "b"] {
        let config = world.get(MACHINE_CONFIG, &machine_config(pool)).await;
        let metadata =
            ["uid", "generation", "deletionTimestamp", "ownerReferences"].map(|key| &config["metadata"][key]);
        assert!(metadata[0].is_string(), "the MachineConfig of {pool} is gone");
        found.push(json!(metadata));
    }
    found
}

/// Waits until the garbage collector has deleted a MachineConfig whose owner was deleted after all else.
async fn until_collected(world: &World) {
    let uid = world.put(CLUSTER_ROLE, "canary", json!({})).await["metadata"]["uid"].take();
    let owner =
        json!({"apiVersion": CLUSTER_ROLE.api_version, "kind": CLUSTER_ROLE.name, "name": "canary", "uid": uid});
    world.put(MACHINE_CONFIG, "canary", json!({"metadata": {"ownerReferences": [owner]}})).await;
    world.delete(CLUSTER_ROLE, "canary").await;
    world.until(async || world.exists(MACHINE_CONFIG, "canary").await, false).await;
}

/// Brings the installed operator to Available, and uninstalls it twice while it runs. Returns the MachineConfigs.
async fn run_and_uninstall(world: &World, uninstall: impl AsyncFn() -> i32) -> Vec<Value> {
    let _operator = start(world).await;
    world.set_groups([custom("a"), custom("b")]).await;
    let advance = async || {
        world.converge(&["a", "b"]).await;
        world.list(DAEMON_SET).await.len()
    };
    // The status may still be that of the last install.
    world.until(advance, 2).await;
    until_collected(world).await;
    let before = machine_configs(world).await;
    assert_eq!(uninstall().await, 0);
    uninstall().await;
    until_collected(world).await;
    assert!(!world.exists(DEPLOYMENT, "coppice").await && !world.exists(CLUSTER_ROLE, "coppice").await);
    assert_eq!(machine_configs(world).await, before);
    assert_eq!(before[0][3][0]["uid"], world.field(OPERATOR, ROOT, "/metadata/uid").await);
    before
}

/// Runs the manual's block of commands that follows this heading.
async fn follow_manual(world: &World, heading: &str) -> String {
    let manual = std::fs::read_to_string(deploy().join("../docs/operating/uninstall.md")).unwrap();
    let script = manual.split_once(heading).unwrap().1.split("```").nth(1).unwrap().strip_prefix("sh\n").unwrap();
    let path = format!("{}:/usr/bin:/bin", world.cluster.kubectl().unwrap().parent().unwrap().display());
    let mut shell = Command::new("/bin/sh");
    shell
        .env_clear()
        .env("PATH", path)
        .env("KUBECONFIG", admin(world))
        .env("HOME", admin(world).with_file_name("home"));
    run(shell.args(["-ec", script]), "").await.ok()
}

#[scenario(real(controllers = ["garbagecollector", "namespace"]))]
async fn kustomize_reboots_nothing_and_the_manual_removes_the_rest(world: World) {
    // Earlier releases had the CRDs in each base.
    let earlier = overlay(json!({"resources": ["crds.yaml", "deploy/openshift"]}));
    let crds: String = released_crds().iter().map(|crd| format!("---\n{crd}\n")).collect();
    std::fs::write(earlier.path().join("crds.yaml"), crds).unwrap();
    kubectl(&world, &format!("apply -k {}", earlier.path().display()), "").await.ok();
    stage(&world, Platform::OpenShift).await;

    let uninstall = async || kubectl(&world, "delete -k openshift", "").await.code;
    apply(&world, "openshift").await;
    let first = run_and_uninstall(&world, uninstall).await;
    apply(&world, "openshift").await;
    assert_eq!(run_and_uninstall(&world, uninstall).await, first);

    // As one is left under `spec.rollout`.
    world.patch(MACHINE_CONFIG, &machine_config("a"), json!({"metadata": {"ownerReferences": null}})).await;
    world.put_file("50-theirs", "a", "/etc/theirs", "data:,").await;
    assert_eq!(follow_manual(&world, "## Delete the resource").await.lines().count(), 2);
    follow_manual(&world, "## Remove everything").await;
    let everything = "get crds,clusterroles,clusterrolebindings,flowschemas,machineconfigs,namespaces -o name";
    let left = kubectl(&world, everything, "").await.ok();
    let is_ours = |name: &&str| ["coppice", "numaresources", "topolog", "/rte"].iter().any(|word| name.contains(word));
    assert_eq!(Vec::from_iter(left.lines().filter(is_ours)), [""; 0]);
    assert!(world.list(SCC).await.is_empty() && world.exists(MACHINE_CONFIG, "50-theirs").await);
}

#[scenario(real(controllers = ["garbagecollector", "namespace"], needs = "COPPICE_TEST_HELM"))]
async fn the_releases_file_and_helm_reboot_nothing(world: World) {
    let folder = packages(&world).await;
    let dist = folder.path().display();
    kubectl(&world, &format!("apply -f {dist}/crds.yaml -f {dist}/install-openshift.yaml"), "").await.ok();
    until_established(&world).await;
    stage(&world, Platform::OpenShift).await;
    let uninstall = async || kubectl(&world, &format!("delete -f {dist}/install-openshift.yaml"), "").await.code;
    let first = run_and_uninstall(&world, uninstall).await;

    let chart = format!("coppice {dist}/coppice-{}.tgz -n {NAMESPACE}", env!("CARGO_PKG_VERSION"));
    let install = format!("install {chart} --create-namespace --set platform=openshift");
    helm(&world, &format!("{install} --take-ownership --force-conflicts")).await.ok();
    let uninstall = async || helm(&world, &format!("uninstall coppice -n {NAMESPACE}")).await.code;
    assert_eq!(run_and_uninstall(&world, uninstall).await, first);
    assert!(world.exists(DAEMON_SET, &exporter("a")).await);

    // Nor does an upgrade that leaves the CRDs to another installer delete them.
    helm(&world, &install).await.ok();
    helm(&world, &format!("upgrade {chart} --reuse-values --set crds.install=false")).await.ok();
    let crd = world.get(CRD, "numaresourcesoperators.nodetopology.openshift.io").await;
    assert!(crd.is_object() && crd["metadata"]["deletionTimestamp"].is_null());
    until_collected(&world).await;
    assert_eq!(machine_configs(&world).await, first);
}
