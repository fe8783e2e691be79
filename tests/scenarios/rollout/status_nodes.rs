//! `coppice status --nodes`, over the pods of the real DaemonSet controller.

use std::{convert::Infallible, path::Path};

use coppice_operator::{
    Platform,
    simulated::{Options, Pool},
};
use coppice_sandbox::scenario;
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::spawn_blocking};

use super::{
    process::{Ended, run, squeezed},
    simulation::{simulate_with, until_rolled},
};
use crate::{
    harness::crds,
    kinds::{Kind, MACHINE_CONFIG, NODE, POD, global},
    stage::{ROLE_LABEL, plain},
    world::{NAMESPACE, World},
};

const TOPOLOGY: Kind = global("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "noderesourcetopologies");

async fn nodes(kubeconfig: &Path, flags: &'static [&str]) -> Ended {
    let kubeconfig = kubeconfig.display().to_string();
    let run = move || run(&[&["status", "--nodes", "--kubeconfig", &kubeconfig], flags].concat(), "");
    spawn_blocking(run).await.unwrap()
}

/// Each node with its pool and its problems, and last the notes.
async fn verdicts(kubeconfig: &Path, flags: &'static [&str]) -> Vec<String> {
    let ended = nodes(kubeconfig, flags).await;
    assert_eq!(ended.code, Some(0), "{ended:?}");
    let report: Value = serde_json::from_str(&ended.out).unwrap();
    let all = |list: &Value| list.as_array().unwrap().clone();
    let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    let problem = |it: &Value| format!(" | {}: {}", text(&it["reason"]), text(&it["message"]));
    let line = |node: &Value| {
        format!(
            "{} {}{}",
            text(&node["name"]),
            text(&node["pool"]),
            all(&node["problems"]).iter().map(problem).collect::<String>()
        )
    };
    all(&report["nodes"]).iter().map(line).chain(all(&report["notes"]).iter().map(text)).collect()
}

/// Gives the node's pod a status once it exists, and returns its name.
async fn report_pod(world: &World, node: &str, status: Value) -> String {
    let find = async || {
        let mut pods = world.list(POD).await.into_iter();
        pods.find(|pod| pod["spec"]["affinity"]["nodeAffinity"].to_string().contains(&format!("[{node:?}]")))
    };
    world.until(async || find().await.is_some(), true).await;
    let name = find().await.unwrap()["metadata"]["name"].as_str().unwrap().to_owned();
    world.patch_status(POD, &name, status).await;
    name
}

fn ready() -> Value {
    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
}

async fn publish(world: &World, node: &str, policy: &str, scope: &str) {
    let served = async || world.admin.list_api_group_resources(TOPOLOGY.api_version).await.is_ok();
    world.until(served, true).await;
    let resources =
        ["cpu", "memory"].map(|name| json!({"name": name, "capacity": 8, "allocatable": 8, "available": 8}));
    let zones = ["node-0", "node-1"].map(|name| json!({"name": name, "type": "Node", "resources": resources}));
    let attributes = [("topologyManagerPolicy", policy), ("topologyManagerScope", scope)];
    let attributes = attributes.map(|(name, value)| json!({"name": name, "value": value}));
    world.put(TOPOLOGY, node, json!({"zones": zones, "attributes": attributes})).await;
}

#[scenario(real(controllers = ["daemonset"]))]
async fn each_node_shows_its_pod_and_what_is_wrong_with_its_topology(mut world: World) {
    world.cluster.install_crds(crds(Platform::OpenShift)).await.unwrap();
    world.cluster.create_namespace(NAMESPACE).await.unwrap();
    let mut options = Options::default();
    options.pods = false;
    let pools = [Pool::new("a", 6).max_unavailable(6), Pool::new("other", 1)];
    let _running = simulate_with(&world, world.admin.clone(), &pools, options).await;
    let source =
        "data:,{topologyManagerPolicy: single-numa-node, cpuManagerPolicy: static, memoryManagerPolicy: Static}";
    let file = json!({"path": "/etc/kubernetes/kubelet.conf", "contents": {"source": source}});
    let config = json!({"ignition": {"version": "3.2.0"}, "storage": {"files": [file]}});
    world
        .put(MACHINE_CONFIG, "99-a", json!({"metadata": {"labels": {ROLE_LABEL: "a"}}, "spec": {"config": config}}))
        .await;
    until_rolled(&world, "a", Some("/etc/kubernetes/kubelet.conf")).await;
    world.patch(NODE, "a-5", json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})).await;
    world.set_groups([plain("a")]).await;
    let kubeconfig = &world.cluster.kubeconfig().unwrap().to_owned();
    let before = verdicts(kubeconfig, &["-o", "json"]).await;
    assert_eq!(before[0], "a-1 a | NotPublished: publishes nothing: it has no exporter pod");
    assert_eq!(before[6..], ["The NodeResourceTopology CRD is not installed, so no node can publish."]);

    world.start();
    let pod = report_pod(&world, "a-1", ready()).await;
    for node in ["a-2", "a-3", "a-6"] {
        report_pod(&world, node, ready()).await;
    }
    let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let container = json!({"name": "resource-topology-exporter", "image": "x", "imageID": "", "ready": false, "restartCount": 3, "state": state});
    report_pod(&world, "a-4", json!({"phase": "Running", "containerStatuses": [container]})).await;
    for node in ["a-1", "a-4", "gone"] {
        publish(&world, node, "single-numa-node", "container").await;
    }
    publish(&world, "a-3", "none\x1b[2J\u{202E}", "container").await;
    publish(&world, "a-6", "single-numa-node", "pod").await;
    let wanted = [
        "a-1 a",
        "a-2 a | NotPublished: publishes nothing: it has no NodeResourceTopology",
        "a-3 a | PolicyMismatch: publishes the policy none\x1b[2J\u{202E}/container, and its kubelet runs single-numa-node/container",
        "a-4 a | Stale: nothing refreshes its data: its exporter is not ready: CrashLoopBackOff",
        "a-5 a | NotPublished: publishes nothing: it has no exporter pod",
        "a-6 a | PolicyMismatch: publishes the policy single-numa-node/pod, and its kubelet runs single-numa-node/container",
        "gone - | Stale: nothing refreshes its data: the node is gone",
    ];
    assert_eq!(verdicts(kubeconfig, &["-o", "json"]).await, wanted);
    let impatient = verdicts(kubeconfig, &["-o", "json", "--stale-after", "0"]).await;
    assert_eq!(impatient[0], "a-1 a | Stale: its data has not changed for 0s");

    let (table, json) = (nodes(kubeconfig, &[]).await.out, nodes(kubeconfig, &["-o", "json"]).await.out);
    for text in [
        "1/7 nodes have no problem, 2 NotPublished, 2 Stale, 2 PolicyMismatch",
        &format!("NODE POOL POD STATE ZONES POLICY AGE ✓ a-1 a {pod} Ready 2 single-numa-node/container"),
        "✗ a-5 a - - - - - NotPublished: publishes nothing",
    ] {
        assert!(squeezed(&table).contains(text), "{table}");
    }
    assert!(![&table, &json].iter().any(|text| text.contains(['\x1b', '\u{202E}'])), "{table:?} {json:?}");
    let first = &serde_json::from_str::<Value>(&json).unwrap()["nodes"][0];
    assert_eq!(first["topology"]["zones"], json!(["node-0", "node-1"]));
    assert!(first["ageSeconds"].is_u64() && first["topology"]["lastChange"].is_string(), "{first}");
    assert!(!world.proxy.requests().iter().any(|request| request.resource == TOPOLOGY.plural));
}

/// Passes requests on to the API server, which will not proxy to a kubelet on loopback, and answers for `n-1`'s.
async fn serve_with_kubelet(listener: TcpListener, upstream: Client) {
    while let Ok((stream, _)) = listener.accept().await {
        let upstream = upstream.clone();
        let answer = move |request: Request<Incoming>| {
            let upstream = upstream.clone();
            async move {
                let reply = |code: u16, body: Value| {
                    Response::builder().status(code).body(Body::from(body.to_string().into_bytes())).unwrap()
                };
                let refusal = json!({"kind": "Status", "status": "Failure", "code": 403, "message": "not\x1b allowed"});
                Ok::<_, Infallible>(match request.uri().path() {
                    "/api/v1/nodes/n-1/proxy/configz" => reply(
                        200,
                        json!({"kubeletconfig": {"topologyManagerPolicy": "single-numa-node", "cpuManagerPolicy": "static"}}),
                    ),
                    path if path.ends_with("/configz") || path.ends_with("/pods") => reply(403, refusal),
                    _ => upstream.send(Request::get(request.uri()).body(Body::empty()).unwrap()).await.unwrap(),
                })
            }
        };
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)));
    }
}

#[scenario(real(controllers = ["daemonset"]))]
async fn without_machine_configs_the_kubelet_tells_the_policy_and_a_refusal_is_a_note(mut world: World) {
    // As the release's CRD does, this one prunes the status's newer fields.
    let mut older = json!(crds(Platform::Kubernetes));
    let status = &mut older[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    status.as_object_mut().unwrap().remove("default");
    status["properties"]
        .as_object_mut()
        .unwrap()
        .retain(|field, _| !["observedGeneration", "exporterImage"].contains(&&**field));
    if let Some(fields) = status.pointer_mut("/properties/trees/items/properties") {
        fields.as_object_mut().unwrap().remove("nodes");
    }
    world.cluster.install_crds(serde_json::from_value::<Vec<_>>(older).unwrap()).await.unwrap();
    world.cluster.create_namespace(NAMESPACE).await.unwrap();
    for (node, pool) in [("n-1", "a"), ("n-2", "a"), ("n-3", "b")] {
        world.put(NODE, node, json!({"metadata": {"labels": {"node-pool": pool}}})).await;
        world.patch(NODE, node, json!({"spec": {"taints": null}})).await;
    }
    (world.settings.platform, world.settings.version) = (Platform::Kubernetes, None);
    world.set_groups([plain("a")]).await;
    world.start();
    for node in ["n-1", "n-2"] {
        report_pod(&world, node, ready()).await;
        publish(&world, node, "best-effort", "container").await;
    }
    world.until_verdict("Available").await;
    let direct = world.cluster.kubeconfig().unwrap().to_str().unwrap();
    let waited = run(&["status", "--wait", "--timeout", "0", "-o", "json", "--kubeconfig", direct], "");
    let overview: Value = serde_json::from_str(&waited.out).unwrap();
    assert_eq!(waited.code, Some(0), "{waited:?}");
    assert_eq!(
        json!([overview["observedGeneration"], overview["exporterImage"], overview["trees"][0]["nodes"]]),
        json!([1, null, null])
    );

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = json!({
        "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "current-context": "it",
    });
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    tokio::spawn(serve_with_kubelet(listener, world.admin.clone()));
    let wanted = [
        "n-1 a | PolicyMismatch: publishes the policy best-effort/container, and its kubelet runs single-numa-node/container \
         | MemoryManagerPolicy: memoryManagerPolicy is None, so it does not align memory",
        "n-2 a | TopologyManagerPolicy: the published topologyManagerPolicy is best-effort, so the scheduler does not look \
         at its zones",
        r"cannot list pods: not\u001b allowed",
        "cannot read the kubelet's settings on n-2, so what is published stands in: not\x1b allowed",
    ];
    assert_eq!(verdicts(kubeconfig.path(), &["-o", "json"]).await, wanted);
    assert!(!nodes(kubeconfig.path(), &[]).await.out.contains('\x1b'));
}
