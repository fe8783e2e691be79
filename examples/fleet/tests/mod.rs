#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod histories;
mod servers;

use k8s_openapi::ByteString;
use serde_json::{Value, json};

fn secret(cluster: &str, kubeconfig: String) -> Value {
    let (metadata, value) = (json!({"name": format!("{cluster}-kubeconfig")}), ByteString(kubeconfig.into()));
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"value": value}})
}

fn spec(clusters: &[&str], image: &str) -> Value {
    let pod =
        json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": image}]}});
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": pod});
    let manifest = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
    json!({"clusters": clusters, "manifest": manifest})
}

fn image(deployment: &Value) -> &str {
    deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap_or("none")
}

/// The status that a Deployment's controller would give it in the end. The image `bad` does not come up.
fn outcome(deployment: &Value) -> Value {
    let is_bad = image(deployment) == "bad";
    let reason = if is_bad { "ProgressDeadlineExceeded" } else { "NewReplicaSetAvailable" };
    json!({
        "observedGeneration": deployment["metadata"]["generation"],
        "replicas": 1, "updatedReplicas": 1, "readyReplicas": u8::from(!is_bad), "availableReplicas": u8::from(!is_bad),
        "conditions": [{"type": "Progressing", "status": if is_bad { "False" } else { "True" }, "reason": reason}],
    })
}

#[test]
fn the_tutorials_blocks_add_up_to_the_example() {
    let tutorial = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/embedding/fleet.md")).unwrap();
    let blocks = tutorial.split("```rust\n").skip(1).map(|rest| rest.split("```").next().unwrap().trim());
    let main = include_str!("../main.rs").split("// The tutorial ends here.").next().unwrap();
    let files = [include_str!("../resource.rs"), include_str!("../controller.rs"), main].map(str::trim);
    assert_eq!(blocks.collect::<Vec<_>>(), files);
}
