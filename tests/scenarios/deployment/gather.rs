//! `coppice gather` and `coppice completions`. The end-to-end test gathers real logs.

use std::{collections::BTreeMap, io::Read, os::unix::fs::PermissionsExt, path::Path};

use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tokio::process::Command;

use super::tools::{admin, coppice, kubeconfig_of, kubectl, run};
use crate::{
    kinds::{CONFIG_MAP, MACHINE_CONFIG, POD, ROLE, ROLE_BINDING, SERVICE_ACCOUNT, local},
    stage::{custom, exporter, machine_config, plain},
    world::{NAMESPACE, ROOT, World},
};

const PASSWORD: &str = "hunter2";

/// What was printed, and each file's text by its path within the archive's folder.
pub(super) async fn gather(kubeconfig: &Path, arguments: &[&str]) -> (String, BTreeMap<String, String>) {
    let folder = tempfile::tempdir().unwrap();
    let printed = run(coppice(kubeconfig).current_dir(&folder).arg("gather").args(arguments), "").await.ok();
    let file = std::fs::File::open(folder.path().join(printed.rsplit_once("Wrote ").unwrap().1.trim())).unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(file)).entries().unwrap() {
        let (mut entry, mut text) = (entry.unwrap(), String::new());
        entry.read_to_string(&mut text).unwrap();
        files.insert(entry.path().unwrap().to_str().unwrap().split_once('/').unwrap().1.to_owned(), text);
    }
    (printed, files)
}

fn named(list: &str, name: &str) -> Value {
    let list: Value = serde_json::from_str(list).unwrap();
    list["items"].as_array().unwrap().iter().find(|item| item["metadata"]["name"] == name).cloned().unwrap_or_default()
}

/// An exporter that has crashed, with a proxy's password from a webhook.
async fn add_pod(world: &World) {
    world.put(SERVICE_ACCOUNT, "reader", json!({})).await;
    let env = json!([{"name": "HTTPS_PROXY", "value": PASSWORD}, {"name": "METRICS_PORT", "value": "2112"}]);
    let spec = json!({"serviceAccountName": "reader", "containers": [{"name": "main", "image": "any", "env": env}]});
    world.put(POD, "exporter", json!({"metadata": {"labels": {"name": "resource-topology"}}, "spec": spec})).await;
    let mut status = json!({"name": "main", "image": "any", "imageID": "", "ready": false, "restartCount": 1});
    (status["state"], status["lastState"]) = (json!({"running": {}}), json!({"terminated": {"exitCode": 1}}));
    world.patch_status(POD, "exporter", json!({"containerStatuses": [status]})).await;
}

#[scenario(real)]
async fn the_archive_has_our_objects_and_no_credential(mut world: World) {
    world.config.events = true;
    world.available_with(&["a", "b"], [custom("a"), plain("b")]).await;
    add_pod(&world).await;
    world.put(local("v1", "Secret", "secrets"), &exporter("a"), json!({"stringData": {"key": PASSWORD}})).await;
    world.put(CONFIG_MAP, "another-programs", json!({"data": {"key": PASSWORD}})).await;
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": PASSWORD});
    let keys = json!({"metadata": {"annotations": applied}, "spec": {"config": {"passwd": PASSWORD}}});
    world.put(MACHINE_CONFIG, "99-keys", keys).await;
    let container = json!({"name": "main", "image": "any", "args": [PASSWORD], "resources": {"limits": {"cpu": "14"}}});
    let mut waiting = json!({"metadata": {"annotations": {"key": PASSWORD}}, "spec": {"containers": [container]}});
    waiting["spec"]["containers"][0]["env"] = json!([{"name": "KEY", "value": PASSWORD}]);
    world.put(POD, "waiting", waiting).await;
    let events = "get events -n default --field-selector reason=PoolRebootCaused -o name";
    world.until(async || kubectl(&world, events, "").await.ok().is_empty(), false).await;

    let (_, files) = gather(admin(&world), &[]).await;
    assert_eq!(files["notes.txt"], "");
    for (name, text) in &files {
        assert!(!name.contains("secret") && !text.contains(PASSWORD), "{name}: {text}");
    }
    let cluster = |resource: &str, name: &str| named(&files[&format!("cluster/{resource}.json")], name);
    let local = |resource: &str, name: &str| named(&files[&format!("namespaces/{NAMESPACE}/{resource}.json")], name);
    assert_eq!(cluster("numaresourcesoperators", ROOT)["status"], world.status().await);
    assert_eq!(cluster("machineconfigpools", "b")["kind"], "MachineConfigPool");
    let ours = world.field(MACHINE_CONFIG, &machine_config("a"), "/spec").await;
    assert_eq!(cluster("machineconfigs", &machine_config("a"))["spec"], ours);
    assert_eq!(cluster("machineconfigs", "99-keys")["spec"], "(left out by coppice gather)");
    assert!(cluster("clusterroles", "rte").is_object() && cluster("clusterroles", "admin").is_null());
    assert_eq!(local("daemonsets", &exporter("b"))["kind"], "DaemonSet");
    assert_eq!(local("pods", "exporter")["spec"]["containers"][0]["env"][1]["value"], "2112");
    assert!(files["namespaces/default/events.json"].contains("PoolRebootCaused"));
    let waiting = named(&files["placement/unplaced-pods.json"], "waiting");
    assert_eq!(waiting["spec"]["containers"][0]["resources"]["requests"]["cpu"], "14");
    assert!(files["placement/check.txt"].contains("This cluster cannot"), "{}", files["placement/check.txt"]);
    assert!(files.contains_key("placement/zones.txt") && files.contains_key("placement/kubelets.json"));
}

#[scenario(real)]
async fn what_is_refused_is_noted_and_the_rest_is_gathered(world: World) {
    add_pod(&world).await;
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]);
    world.put(ROLE, "reader", json!({"rules": rules})).await;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"});
    let subjects = json!([{"kind": "ServiceAccount", "name": "reader", "namespace": NAMESPACE}]);
    world.put(ROLE_BINDING, "reader", json!({"roleRef": role, "subjects": subjects})).await;
    let reader = kubeconfig_of(&world, "reader").await;

    let (printed, files) = gather(&reader, &[]).await;
    assert!(printed.starts_with("Could not list numaresourcesoperators: ") && printed.contains("more notes"));
    assert!(files["notes.txt"].contains("Name it with --namespace"), "{files:?}");

    let (_, files) = gather(&reader, &["-n", NAMESPACE]).await;
    assert!(named(&files[&format!("namespaces/{NAMESPACE}/pods.json")], "exporter").is_object());
    for part in ["list nodes", "list daemonsets in", "exporter/main.log", "exporter/main.previous.log"] {
        assert!(files["notes.txt"].lines().any(|note| note.contains(part) && note.contains("forbidden")), "{part}");
    }
    assert!(!gather(&reader, &["-n", NAMESPACE, "--tail=0"]).await.1["notes.txt"].contains(".log"));

    let before = std::fs::read(&reader).unwrap();
    let taken = run(coppice(&reader).args(["gather", "-o"]).arg(&reader), "").await;
    assert!(taken.code == 1 && taken.stderr.contains("exists"), "{taken:?}");
    assert_eq!(std::fs::read(&reader).unwrap(), before);
    assert_eq!(run(coppice(&reader).args(["gather", "-n", "../x"]), "").await.code, 2);
}

#[tokio::test(start_paused = true)]
async fn bash_completes_subcommands_and_flags() {
    let script = run(coppice(Path::new("/missing")).args(["completions", "bash"]), "").await.ok();
    for (words, wanted) in [("ga", "gather\n"), ("gather --ta", "--tail\n")] {
        let complete =
            r#"COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _coppice coppice "${COMP_WORDS[-1]}"; echo $COMPREPLY"#;
        let input = format!("{script}\nCOMP_WORDS=(coppice {words}); {complete}");
        assert_eq!(run(&mut Command::new("bash"), &input).await.ok(), wanted);
    }
}
