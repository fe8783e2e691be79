//! Which kubeconfig is used, held to what kubectl makes of the same files and variables.

use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    deployment::tools::{admin, run},
    stage::plain,
    world::World,
};

#[scenario(real)]
async fn the_files_are_found_and_merged_as_kubectl_does(world: World) {
    world.set_groups([plain("a")]).await;
    let good: Value = serde_json::from_slice(&std::fs::read(admin(&world)).unwrap()).unwrap();
    let only = |key: &str| json!({key: good[key]}).to_string();
    let mut refused = good.clone();
    refused["users"][0]["user"]["token"] = "wrong".into();
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".kube")).unwrap();
    for (name, text) in [
        (".kube/config", good.to_string()),
        ("good", good.to_string()),
        ("refused", refused.to_string()),
        ("empty", String::new()),
        ("broken", "{[".into()),
        // What `kubectl config` leaves in a file that it has emptied.
        ("blank", "apiVersion: v1\nkind: Config\nclusters: null\ncontexts: null\ncurrent-context: \"\"\n".into()),
        ("clusters", only("clusters")),
        ("contexts", only("contexts")),
        ("current", only("current-context")),
        ("users", only("users")),
    ] {
        std::fs::write(home.path().join(name), text).unwrap();
    }

    let coppice = async |list: &str, flags: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_coppice"));
        command.env_clear().env("HOME", home.path()).env("KUBECONFIG", list).current_dir(&home);
        run(command.arg("status").args(flags.split_whitespace()), "").await
    };
    for (list, flags, connects) in [
        ("good:missing", "", true),
        ("missing/config:good", "", true),
        (":good::good:", "", true),
        ("empty:good", "", true),
        ("blank:good", "", true),
        ("current:users:missing:contexts:clusters", "", true),
        ("good:refused", "", true),
        ("refused:good", "", false),
        ("good:broken", "", false),
        ("good:.kube", "", false),
        ("", "", true),
        ("good", "--context=", true),
        ("good", "--context=other", false),
        ("refused", "--kubeconfig=good", true),
        ("good", "--kubeconfig=missing", false),
    ] {
        let mut kubectl = Command::new(world.cluster.kubectl().unwrap());
        kubectl.env_clear().env("HOME", home.path()).env("KUBECONFIG", list).current_dir(&home);
        let theirs = run(kubectl.args(["get", "--raw=/api"]).args(flags.split_whitespace()), "").await;
        let ours = coppice(list, flags).await;
        assert_eq!([theirs.code == 0, ours.code == 0], [connects; 2], "{list} {flags}: {theirs:?} {ours:?}");
    }
    // A list with no file in it does not fall back on the home folder's, which may be for another cluster.
    for list in ["missing:absent", ":", "good:broken"] {
        let ours = coppice(list, "").await;
        assert!(ours.code != 0 && ours.stderr.contains(list.trim_start_matches("good:")), "{ours:?}");
    }

    // A pipeline's pod that has logged in to a cluster means that one, and not the one that it runs in.
    let server = world.cluster.config().unwrap().cluster_url;
    let mut in_pod = Command::new(env!("CARGO_BIN_EXE_coppice"));
    in_pod.env_clear().env("HOME", home.path()).env("KUBERNETES_SERVICE_HOST", server.host().unwrap());
    run(in_pod.arg("status"), "").await.ok();
}
