//! The examples that come with the Go operator, from the folder that `COPPICE_TEST_SAMPLES` names.

use std::{collections::BTreeMap, path::PathBuf};

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::moves::*;
use crate::{
    kinds::{MACHINE_CONFIG, OPERATOR, POOL},
    stage::exporter,
    world::{IMAGE, ROOT, World},
};

const FOLDER: &str = "COPPICE_TEST_SAMPLES";

/// The one object of each file, by the file's name.
fn samples() -> BTreeMap<String, Value> {
    let entries = std::fs::read_dir(PathBuf::from(std::env::var_os(FOLDER).unwrap())).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("yaml".as_ref()));
    let sample = |path: PathBuf| {
        let [object] = read_documents(&path).try_into().unwrap();
        (path.file_stem().unwrap().to_string_lossy().into_owned(), object)
    };
    paths.map(sample).collect()
}

#[scenario(real(needs = "COPPICE_TEST_SAMPLES"))]
async fn each_operator_sample_gets_its_exporter(mut world: World) {
    let mut samples = samples();
    samples.retain(|_, object| object["kind"] != SCHEDULER.name);
    let mut take = |name: &str| samples.remove(name).unwrap_or_else(|| panic!("there is no {name}.yaml"));
    apply(&world, &take("mcp")).await;
    apply(&world, &take("kubeletconfig")).await;
    world.start();
    for name in ["nodetopology_v1alpha1_numaresourcesoperator", "nodetopology_v1_numaresourcesoperator", "nrop"] {
        apply(&world, &take(name)).await;
        world.converge(&["worker"]).await;
        assert_eq!(world.template("worker", "/spec/nodeSelector").await, json!({"node-role.kubernetes.io/worker": ""}));
        world.until_period("worker", "10s").await;
        assert_eq!(world.status().await["daemonsets"][0]["name"], exporter("worker"));
    }
    assert!(world.writes(MACHINE_CONFIG).is_empty());

    // As they stand, the KubeletConfig does not select the pool.
    apply(&world, &take("nrop.ocpci")).await;
    world.converge(&["worker"]).await;
    let excludes = "podExclude:\n\
                    - namePattern: image-pruner-*\n  namespacePattern: openshift-image-registry\n\
                    - namePattern: collect-profiles-*\n  namespacePattern: openshift-operator-lifecycle-manager\n";
    until_file(&world, "worker", Some(&format!("kubelet: {{}}\n{excludes}"))).await;
    world.patch(POOL, "worker", json!({"metadata": {"labels": {"cnf-worker-tuning": "enabled"}}})).await;
    let file = file_with("single-numa-node") + "  topologyManagerScope: pod\n" + excludes;
    until_file(&world, "worker", Some(&file)).await;

    let image = apply(&world, &take("nrop.image")).await["spec"]["imageSpec"].as_str().unwrap().to_owned();
    world.until_verdict(&format!("Degraded/CustomUserImage: custom operand image is not supported: {image}")).await;
    assert_eq!(world.template("worker", "/spec/containers/0/image").await, IMAGE);
    world.stop().await;
    world.settings.allow_image_spec = true;
    world.start();
    world.converge(&["worker"]).await;
    assert_eq!(world.template("worker", "/spec/containers/0/image").await, image);
    assert_eq!(world.field(OPERATOR, ROOT, "/spec/logLevel").await, "Normal");
    assert!(samples.is_empty(), "no result is stated for {:?}", samples.keys());
}

#[scenario(real(needs = "COPPICE_TEST_SAMPLES"))]
async fn each_scheduler_sample_is_refused_for_its_tag_and_runs_without_validation(mut world: World) {
    let mut samples = samples();
    samples.retain(|_, object| object["kind"] == SCHEDULER.name);
    add_nodes(&world, "cp", 3, json!({CONTROL_PLANE: ""})).await;
    world.start();
    for sample in samples.values() {
        apply(&world, sample).await;
        let problem = format!("image {} must be referenced by digest, not by tag", sample["spec"]["imageSpec"]);
        until_scheduler(&world, &format!("Degraded/InvalidSchedulerImage: {problem}")).await;
    }
    assert!(!world.exists(DEPLOYMENT, SECONDARY).await);

    world.stop().await;
    world.settings.validate_scheduler_image = false;
    world.start();
    for (name, verbosity, period) in [
        ("nodetopology_v1alpha1_numaresourcesscheduler", "-v=2", Some(5)),
        ("nodetopology_v1_numaresourcesscheduler", "-v=2", Some(5)),
        ("sched.nocache", "-v=6", None),
        ("sched.debug", "-v=6", Some(5)),
        ("sched.ha", "-v=6", Some(5)),
        ("sched", "-v=6", Some(5)),
    ] {
        let sample = apply(&world, &samples.remove(name).unwrap_or_else(|| panic!("there is no {name}.yaml"))).await;
        converge_scheduler(&world).await;
        let container = scheduler_template(&world, "/spec/containers/0").await;
        assert_eq!((&container["image"], &container["args"][1]), (&sample["spec"]["imageSpec"], &json!(verbosity)));
        assert_eq!(container["env"][0]["name"], "PFP_STATUS_DUMP");
        assert_eq!(world.field(DEPLOYMENT, SECONDARY, "/spec/replicas").await, 3);
        let profile = scheduler_setting(&world, "/profiles/0").await;
        assert_eq!(profile["schedulerName"], "topo-aware-scheduler");
        assert_eq!(profile["pluginConfig"][0]["args"]["cacheResyncPeriodSeconds"], json!(period), "{name}");
    }
    assert!(samples.is_empty(), "no result is stated for {:?}", samples.keys());
}
