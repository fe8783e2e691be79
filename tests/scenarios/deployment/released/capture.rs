//! Makes a release's fixtures, by running it from the checkout that `COPPICE_CAPTURE_RELEASE` names.

use std::path::PathBuf;

use base64::prelude::*;
use coppice_operator::{Platform, simulated};
use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    interface,
    stored::{CASES, CASES_OF_716FA4B, Case, IN_TURNS, KINDS, MIRRORS, fixture},
};
use crate::{
    deployment::{
        process::Process,
        tools::{admin, deploy},
    },
    kinds::*,
    stage::{NODES, ROLE_LABEL, custom, exporter, plain},
    world::{NAMESPACE, ROOT, World},
};

const FOLDER: &str = "COPPICE_CAPTURE_RELEASE";

#[scenario(real(bare, needs = "COPPICE_CAPTURE_RELEASE"))]
async fn rewrite_the_fixtures(world: World) {
    let folder = PathBuf::from(std::env::var_os(FOLDER).unwrap());
    let binary = || {
        let mut command = Command::new(folder.join("target/debug/coppice"));
        command.env_clear().env("KUBECONFIG", admin(&world));
        command
    };
    let crd = |kind: Kind| {
        let text = std::fs::read_to_string(folder.join(format!("deploy/crds/{}.yaml", kind.plural))).unwrap();
        without_descriptions(serde_saphyr::from_str(&text).unwrap())
    };
    let crds = [OPERATOR, SCHEDULER].map(crd);
    let typed = crds.iter().map(|crd| serde_json::from_value(crd.clone()).unwrap());
    world.cluster.install_crds(typed.chain(simulated::platform_crds(Platform::OpenShift))).await.unwrap();
    world.cluster.create_namespace(NAMESPACE).await.unwrap();
    let store = async |case: &Case, mut release: Process, mirror: Option<Value>| {
        release.signal("TERM").await;
        assert_eq!(release.exit_code(&world).await, Some(0));
        write(&format!("{}.jsonl", case.name), mirror.into_iter().chain(stored_objects(&world).await));
        world.cluster.reset().await.unwrap();
    };

    let is_first = !crds[0].to_string().contains("maxRebootingPools");
    for case in if is_first { &CASES } else { &CASES_OF_716FA4B } {
        let mirror = set_up(&world, case).await;
        let release = case.start(binary());
        converge(&world, case).await;
        store(case, release, mirror).await;
    }
    if is_first {
        write("crds.jsonl", crds);
        write("documented.txt", interface::observe(&world, binary).await);
    } else {
        let release = IN_TURNS.start(binary());
        begin_turns(&world).await;
        store(&IN_TURNS, release, None).await;
    }
}

async fn begin_turns(world: &World) {
    let pools = ["a", "b", "c"];
    world.add_pools(&pools).await;
    let rollout = json!({"maxRebootingPools": 1, "approval": "Manual"});
    world.put(OPERATOR, ROOT, json!({"spec": {"rollout": rollout, "nodeGroups": pools.map(plain)}})).await;
    world.converge(&pools).await;
    world.set_groups(pools.map(custom)).await;
    world.approve(&world.approval("a").await).await;
    world.until(async || world.with_policy().await, "a").await;
    world.render_pool("a").await;
    world.report_pool("a", 1).await;
    world.approve(&world.approval("b").await).await;
    world.until_turns("a Held, b WaitingForTurn, c WaitingForApproval").await;
    // While a write may be on its way, a successor keeps the turn for minutes.
    let is_writing = async || world.rollout_record().await.unwrap()["data"].to_string().contains(r#"writing\":true"#);
    world.until(is_writing, false).await;
}

fn write(name: &str, lines: impl IntoIterator<Item = impl ToString>) {
    std::fs::write(fixture(name), lines.into_iter().map(|line| line.to_string() + "\n").collect::<String>()).unwrap();
}

fn without_descriptions(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_descriptions).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(key, value)| !(key == "description" && value.is_string()));
            kept.map(|(key, value)| (key, without_descriptions(value))).collect()
        }
        other => other,
    }
}

/// Gives group `a` every setting and a kubelet policy, and leaves `b` the defaults. Returns HyperShift's mirror.
async fn set_up(world: &World, case: &Case) -> Option<Value> {
    world.put(NODE, "control", json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}})).await;
    world.put(NODE, "idle", json!({"metadata": {"labels": {"node-role.kubernetes.io/worker": ""}}})).await;
    let mut group = if case.platform == Platform::OpenShift { custom("a") } else { plain("a") };
    group["config"] = json!({
        "infoRefreshMode": "PeriodicAndEvents",
        "infoRefreshPeriod": "90s",
        "podsFingerprinting": "Enabled",
        "tolerations": [{"key": "dedicated", "operator": "Exists", "effect": "NoSchedule"}],
    });
    let excludes = [json!({"namespace": "kube-*", "name": "*"})];
    let spec = json!({"nodeGroups": [group, plain("b")], "logLevel": "Debug", "podExcludes": excludes});
    world.put(OPERATOR, ROOT, json!({"spec": spec})).await;
    let scheduler = std::fs::read_to_string(deploy().join("examples/openshift/scheduler.yaml")).unwrap();
    world.cluster.apply(&serde_saphyr::from_str(&scheduler).unwrap()).await.unwrap();

    let kubelet = json!({"topologyManagerPolicy": "single-numa-node", "topologyManagerScope": "pod"});
    let role = json!({ROLE_LABEL: "a"});
    let config = json!({"spec": {"machineConfigPoolSelector": {"matchLabels": role}, "kubeletConfig": kubelet}});
    match case.platform {
        Platform::OpenShift => {
            world.put(KUBELET_CONFIG, "numa", config).await;
            let source =
                format!("data:text/plain;charset=utf-8;base64,{}", BASE64_STANDARD.encode(kubelet.to_string()));
            let files = [json!({"path": "/etc/kubernetes/kubelet.conf", "contents": {"source": source}})];
            let spec = json!({"config": {"ignition": {"version": "3.2.0"}, "storage": {"files": files}}});
            let generated = json!({"metadata": {"labels": role}, "spec": spec});
            world.put(MACHINE_CONFIG, "99-a-generated-kubelet", generated).await;
            world.add_pools(&["a", "b"]).await;
            None
        }
        Platform::HyperShift => {
            world.cluster.create_namespace(MIRRORS).await.unwrap();
            let labels = json!({"hypershift.openshift.io/kubeletconfig-config": "true", "hypershift.openshift.io/nodePool": "a"});
            let metadata = json!({"name": "numa", "namespace": MIRRORS, "labels": labels});
            let data = json!({"config": config.to_string()});
            let mirror = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
            world.cluster.apply(&mirror).await.unwrap();
            Some(mirror)
        }
        _ => None,
    }
}

async fn converge(world: &World, case: &Case) {
    let advance = async || {
        for pool in ["a", "b"] {
            if case.platform == Platform::OpenShift {
                world.settle_pool(pool).await;
            }
            if world.exists(DAEMON_SET, &exporter(pool)).await {
                world.report_pods(pool, NODES, NODES).await;
            }
        }
        for deployment in world.list(DEPLOYMENT).await {
            let (metadata, pods) = (&deployment["metadata"], &deployment["spec"]["replicas"]);
            let status = json!({
                "observedGeneration": metadata["generation"],
                "replicas": pods, "updatedReplicas": pods, "readyReplicas": pods, "availableReplicas": pods,
                "conditions": [{"type": "Available", "status": "True"}],
            });
            world.patch_status(DEPLOYMENT, metadata["name"].as_str().unwrap(), status).await;
        }
        let scheduler = world.field(SCHEDULER, "numaresourcesscheduler", "/status/conditions/0").await;
        (world.verdict().await == "Available", scheduler["type"] == "Available" && scheduler["status"] == "True")
    };
    world.until(advance, (true, true)).await;
}

/// All but the server's own objects and outdated renderings, without what the server assigns.
async fn stored_objects(world: &World) -> Vec<Value> {
    let pools = json!(world.list(POOL).await).to_string();
    let mut objects = Vec::new();
    for kind in KINDS {
        for mut object in world.list(kind).await {
            let metadata = object["metadata"].as_object_mut().unwrap();
            let is_kept = match kind {
                NODE | KUBELET_CONFIG | OPERATOR | SCHEDULER | POOL => true,
                MACHINE_CONFIG => pools.contains(&metadata["name"].to_string()),
                _ => metadata.contains_key("ownerReferences"),
            };
            metadata
                .retain(|key, _| ["name", "namespace", "labels", "annotations", "ownerReferences"].contains(&&**key));
            for owner in metadata.get_mut("ownerReferences").and_then(Value::as_array_mut).into_iter().flatten() {
                owner.as_object_mut().unwrap().remove("uid");
            }
            if kind == SERVICE {
                object["spec"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("clusterIP"));
            }
            if matches!(kind, NODE | SERVICE) {
                object.as_object_mut().unwrap().remove("status");
            }
            (object["apiVersion"], object["kind"]) = (kind.api_version.into(), kind.name.into());
            objects.extend(is_kept.then_some(object));
        }
    }
    objects
}
