//! Builds of the Go operator's release branches, in folders where each is named for its release, such as `4.18`.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use coppice_operator::Platform;
use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{super::moves::*, start_over};
use crate::{
    harness::crds,
    kinds::{DAEMON_SET, MACHINE_CONFIG, OPERATOR},
    stage::{NODES, ROLE_LABEL, exporter, plain},
    world::{NAMESPACE, ROOT, World},
};

const EXPORTERS: &str = "COPPICE_TEST_EXPORTERS";
const OPERATORS: &str = "COPPICE_TEST_GO_OPERATORS";

fn programs(variable: &str) -> Vec<(String, PathBuf)> {
    let entries = std::fs::read_dir(std::env::var_os(variable).unwrap()).unwrap().map(Result::unwrap);
    let all: Vec<_> = entries.map(|entry| (entry.file_name().into_string().unwrap(), entry.path())).collect();
    assert!(!all.is_empty(), "the folder in {variable} is empty");
    all
}

/// Between them these have every flag.
fn groups() -> [Value; 3] {
    let events =
        json!({"infoRefreshMode": "PeriodicAndEvents", "infoRefreshPause": "Enabled", "podsFingerprinting": "Enabled"});
    let bare = json!({"podsFingerprinting": "Disabled"});
    [plain("a"), json!({"poolName": "b", "config": events}), json!({"poolName": "c", "config": bare})]
}

/// The settings that an exporter has gathered from its flags and its file. It prints them and exits, and opens no socket.
async fn dumped_settings(program: &Path, release: &str, arguments: Value, file: &Value) -> String {
    // It reads its file only from a few folders, one of which is under its home.
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join(".rte/config.yaml");
    std::fs::create_dir(path.parent().unwrap()).unwrap();
    std::fs::write(&path, file.as_str().unwrap()).unwrap();
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home.path()).env("NODE_NAME", "node").stdin(Stdio::null());
    command.args(serde_json::from_value::<Vec<String>>(arguments).unwrap()).arg("--config").arg(&path);
    let output = command.arg(if release < "4.18" { "--dump-config" } else { "--dump-config=.andexit" }).output();
    let output = output.await.unwrap();
    assert!(output.status.success(), "{release}: {}", String::from_utf8_lossy(&output.stderr));
    let settings: Value = serde_saphyr::from_slice(&output.stdout).unwrap();
    settings.to_string().to_lowercase()
}

#[scenario(memory(needs = "COPPICE_TEST_EXPORTERS"))]
async fn each_exporter_takes_its_flags_and_reads_its_file(mut world: World) {
    world.settings.exporter_image = String::new();
    for (release, program) in programs(EXPORTERS) {
        world.settings.version = Some(release.parse().unwrap());
        let kubelet = json!({"topologyManagerPolicy": "single-numa-node", "topologyManagerScope": "pod"});
        world.put(KUBELET_CONFIG, "numa", kubelet_config(&["a", "b", "c"], kubelet)).await;
        let excludes = [json!({"namespace": "ci", "name": "job-*"}), json!({"namespace": "ci", "name": "test-*"})];
        world.put(OPERATOR, ROOT, json!({"spec": {"podExcludes": excludes}})).await;
        let key = if release.as_str() < "4.18" { "excludeList" } else { "resourceExclude" };
        let by_hand = format!("{key}:\n  '*': [hugepages-2Mi]\n");
        world.put(CONFIG_MAP, &exporter("c"), json!({"data": {"config.yaml": by_hand}})).await;
        world.available_with(&["a", "b", "c"], groups()).await;

        for pool in ["a", "b", "c"] {
            let arguments = world.field(DAEMON_SET, &exporter(pool), "/spec/template/spec/containers/0/args").await;
            let file = world.field(CONFIG_MAP, &exporter(pool), "/data/config.yaml").await;
            let settings = dumped_settings(&program, &release, arguments, &file).await;
            for wanted in [
                r#""topologymanagerpolicy":"single-numa-node""#,
                r#""topologymanagerscope":"pod""#,
                r#""namepattern":"job-*""#,
                r#""namepattern":"test-*""#,
                r#""namespacepattern":"ci""#,
            ] {
                assert!(settings.contains(wanted), "{release}, {pool}: no {wanted} in {settings}");
            }
            assert_eq!(settings.contains("hugepages-2mi"), pool == "c", "{release}, {pool}: {settings}");
        }
        start_over(&mut world).await;
    }
}

/// All that would reboot a node or restart an exporter if it changed.
async fn disruptive_parts(world: &World) -> Vec<Value> {
    let mut parts = Vec::new();
    for (kind, pointer) in [(MACHINE_CONFIG, "/spec"), (DAEMON_SET, "/spec/template"), (CONFIG_MAP, "/data")] {
        parts.extend(world.list(kind).await.iter().map(|it| json!([it["metadata"]["name"], it.pointer(pointer)])));
    }
    parts
}

#[scenario(real(bare, needs = "COPPICE_TEST_GO_OPERATORS"))]
async fn what_each_go_operator_wrote_is_taken_over_unchanged(mut world: World) {
    world.cluster.install_crds(crds(Platform::OpenShift)).await.unwrap();
    world.cluster.create_namespace(NAMESPACE).await.unwrap();
    world.settings.exporter_image = String::new();
    for (release, program) in programs(OPERATORS) {
        let pools = ["a", "b"];
        world.put(API_SERVER, "cluster", json!({"spec": {}})).await;
        world.add_pools(&pools).await;
        world.put(KUBELET_CONFIG, "numa", kubelet_config(&["a"], policy("single-numa-node"))).await;
        let by_selector = |group: Value| {
            let selector = json!({"matchLabels": {ROLE_LABEL: group["poolName"]}});
            json!({"machineConfigPoolSelector": selector, "config": group["config"]})
        };
        world.set_groups(groups().into_iter().take(pools.len()).map(by_selector)).await;

        let mut command = Command::new(program);
        command.env_clear().env("KUBECONFIG", world.cluster.kubeconfig().unwrap()).env("NAMESPACE", NAMESPACE);
        command.args([
            "--platform=openshift",
            "--platform-version",
            &release,
            "--image-exporter=example.test/a@sha256:0123",
        ]);
        command.args(["--enable-scheduler=false", "--enable-metrics=false", "--health-probe-bind-address=0"]);
        let mut theirs = command.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let has_finished = async || {
            for pool in pools {
                world.settle_pool(pool).await;
                if world.exists(DAEMON_SET, &exporter(pool)).await {
                    world.report_pods(pool, NODES, NODES).await;
                }
            }
            let file = world.field(CONFIG_MAP, &exporter("a"), "/data/config.yaml").await;
            let hash = world.template("a", "/metadata/annotations/configmap.hash").await;
            (
                world.condition("Available").await["status"] == "True",
                file.as_str().is_some_and(|file| hash == hash_of(file)),
            )
        };
        world.until(has_finished, (true, true)).await;
        theirs.kill().await.unwrap();

        let before = disruptive_parts(&world).await;
        world.settings.version = Some(release.parse().unwrap());
        world.start();
        world.converge(&pools).await;
        world.until_reason("b", "Done").await;
        world.quiet().await;
        for (after, before) in disruptive_parts(&world).await.iter().zip(&before) {
            assert_eq!(after, before, "{release}");
        }
        assert_eq!(disruptive_parts(&world).await.len(), before.len(), "{release}");
        start_over(&mut world).await;
    }
}
