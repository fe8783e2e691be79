//! `coppice demo`. It brings its own cluster; a scenario is on a real server only to be skipped where there is none.

use std::path::Path;

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::process::{Ended, Running, run, squeezed};
use crate::{
    kinds::{OPERATOR, POOL},
    stage::{ROLE_LABEL, custom, plain},
    world::{ROOT, World},
};

fn resource(groups: impl IntoIterator<Item = Value>) -> Value {
    let spec = json!({"nodeGroups": Value::from_iter(groups)});
    json!({"apiVersion": OPERATOR.api_version, "kind": OPERATOR.name, "metadata": {"name": ROOT}, "spec": spec})
}

fn pool(name: &str, mut spec: Value) -> Value {
    spec["machineConfigSelector"] = json!({"matchLabels": {ROLE_LABEL: name}});
    spec["nodeSelector"] = json!({"matchExpressions": [{"key": name, "operator": "Exists"}]});
    json!({"apiVersion": POOL.api_version, "kind": POOL.name, "metadata": {"name": name}, "spec": spec})
}

#[track_caller]
fn assert_tells(ended: &Ended, code: i32, in_order: &[&str]) {
    assert_eq!(ended.code, Some(code), "{}{}", ended.out, ended.errors);
    let text = squeezed(&format!("{}{}", ended.out, ended.errors));
    assert!(!text.contains('\x1b'), "{text:?}");
    in_order.iter().fold(text.as_str(), |rest, wanted| match rest.split_once(wanted) {
        Some((_, after)) => after,
        None => panic!("no {wanted:?} in its place:\n{}{}", ended.out, ended.errors),
    });
}

const NEXT_DAY: [&str; 5] = [
    "$ coppice check This cluster can align pods",
    "$ coppice zones --pool compute Pool compute: the largest pod that fits has 15 CPUs",
    "$ coppice why upf -n ran upf fits no node. It needs 14 CPUs on one NUMA zone.",
    "1 node compute-4 has the CPUs on zone 0, and example.com/nic only on zone 1",
    "It would fit compute-1 with 11 CPUs.",
];

#[test]
fn the_demo_tells_its_story_in_plain_lines() {
    let ended = run(&["demo"], "");
    let turns = ["coppice approve edge compute", "edge Rebooting", "killed", "compute Rebooting", "killed"];
    assert_tells(&ended, 0, &turns);
    assert_tells(&ended, 0, &["compute Available", "coppice approve storage", "storage Rebooting", "=> Available"]);
    assert_tells(&ended, 0, &["edits web", "web rolled the edit out", "storage Available", "✓ compute Available"]);
    assert_tells(
        &ended,
        0,
        &["PerformanceProfile", "web Waiting", "adds 50-performance-web", "coppice approve web", "web Rebooting"],
    );
    assert_tells(&ended, 0, &["4 trees Available", "17 of 17 nodes rebooted, once each"]);
    assert_tells(&ended, 0, &NEXT_DAY);
}

#[test]
fn the_demo_runs_without_the_pool_that_would_go_first() {
    assert_tells(&run(&["demo", "--trees", "1"], ""), 0, &["1 tree Available", "6 of 6 nodes rebooted, once each"]);
}

#[scenario(real)]
async fn the_demo_runs_on_a_real_server(_: World) {
    let ended = run(&["demo", "--real", "--trees", "2"], "");
    assert_tells(&ended, 0, &["a real etcd", "edits web", "2 trees Available", "9 of 9 nodes rebooted, once each"]);
    assert_tells(&ended, 0, &NEXT_DAY);
}

#[scenario(real)]
async fn a_kept_cluster_serves_until_it_is_interrupted(_: World) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, resource([plain("kept")]).to_string()).unwrap();
    let mut demo = Running::start(&["demo", "--keep", "-f", file.path().to_str().unwrap()]);
    let line = demo.until("export KUBECONFIG=").await;
    let kubeconfig = line.split_once('=').unwrap().1;
    assert_tells(&run(&["status", "--kubeconfig", kubeconfig], ""), 0, &["Available", "✓ kept Available"]);
    let reboot = resource([custom("kept")]).to_string();
    let plan = run(&["plan", "--kubeconfig", kubeconfig, "-f", "-"], &reboot);
    assert_tells(&plan, 1, &["Plan for OpenShift", "pool kept: 3 nodes"]);
    assert_tells(&run(&["plan", "--kubeconfig", kubeconfig], ""), 0, &["Plan for OpenShift"]);
    assert_eq!(demo.interrupt().await, Some(0));
    assert!(!Path::new(kubeconfig).parent().unwrap().exists());
}

#[test]
fn a_file_of_many_groups_gets_pools_and_a_summary() {
    let selected = json!({"machineConfigPoolSelector": {"matchLabels": {"tier": "gold"}}});
    let groups = (0..20).map(|number| plain(&format!("named-{number}"))).chain([selected, custom("own")]);
    let file = format!("{}\n---\n{}", resource(groups), pool("own", json!({"maxUnavailable": 3})));
    let ended = run(&["demo", "-f", "-"], &file);
    assert_tells(&ended, 0, &["22 trees: 22 Available", "SLOWEST", "22 trees Available", "3 of 66 nodes rebooted"]);
}

const INSTALL_NOTES: &str = include_str!("install-notes.yaml");
const TOLD_OF_NOTES: [&str; 4] = [
    "Left out, since the demo does not simulate them: Namespace openshift-numaresources, OperatorGroup numa,",
    "Subscription numa, PerformanceProfile low-latency, NUMAResourcesScheduler numaresourcesscheduler.",
    "2 trees Available",
    // One pool for its KubeletConfig, and the other for the policy.
    "6 of 6 nodes rebooted",
];

#[test]
fn install_notes_run_and_what_is_left_out_is_named() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("site")).unwrap();
    for (number, document) in INSTALL_NOTES.split("\n---\n").enumerate() {
        std::fs::write(folder.path().join(format!("site/{number}.yaml")), document).unwrap();
    }
    assert_tells(&run(&["demo", "-R", "-f", folder.path().to_str().unwrap()], ""), 0, &TOLD_OF_NOTES);
}

#[scenario(real)]
async fn install_notes_run_on_a_real_server(_: World) {
    assert_tells(&run(&["demo", "--real", "-f", "-"], INSTALL_NOTES), 0, &TOLD_OF_NOTES);
}

#[test]
fn a_file_that_cannot_become_available_ends_with_the_causes() {
    let groups = [plain("fine"), plain("Not Valid"), custom("held"), custom("odd")];
    let pools = [pool("held", json!({"paused": true})), pool("odd", json!({"maxUnavailable": "half"}))];
    let ended = run(&["demo", "-f", "-"], &json!([resource(groups), pools[0], pools[1]]).to_string());
    let causes = [
        "✓ fine Available",
        "error: this input cannot become Available",
        r#"nodeGroups[1].poolName: "Not Valid" is not"#,
        "held is paused",
        r#"MachineConfigPool odd: spec.maxUnavailable: "half""#,
    ];
    assert_tells(&ended, 1, &causes);
}

#[test]
fn unusable_input_is_refused_before_anything_starts() {
    let mut paused = resource([plain("a")]);
    paused["metadata"]["annotations"] = json!({"config.numa-operator.openshift.io/pause-reconciliation": "enabled"});
    for (file, complaint) in [
        (pool("a", json!({})), "exactly one NUMAResourcesOperator, and this holds 0"),
        (json!([resource([]), pool("a\x1b[2J", json!({"paused": "\x1b[2J"}))]), "spec.paused"),
        (paused, "its pause-reconciliation annotation"),
        (resource([json!({"poolname": "a"})]), "poolname"),
    ] {
        let ended = run(&["demo", "-f", "-"], &file.to_string());
        assert_tells(&ended, 1, &["error:", complaint]);
        assert_eq!(ended.out, "");
    }
    assert_tells(&run(&["demo", "--trees", "10001"], ""), 2, &["10001 is not in 1..=10000"]);
}
