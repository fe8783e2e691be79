//! `coppice explain`, through a real API server to a stand-in for the kubelet, and from there to the real process.

use std::sync::Arc;

use coppice_sandbox::scenario;
use futures::{SinkExt, StreamExt};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::{
    Message,
    handshake::server::{Request, Response},
};

use super::{
    gather::gather,
    process::{OPENSHIFT, Process},
    tools::{admin, coppice, kubeconfig_of, run},
};
use crate::{
    kinds::{NODE, OPERATOR, POD, ROLE, ROLE_BINDING, SERVICE_ACCOUNT},
    stage::plain,
    world::{NAMESPACE, ROOT, World},
};

/// Serves the kubelet's port forwarding over a WebSocket, for one request at a time and to this one port.
async fn kubelet(listener: TcpListener, port: u16) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "it is the provider that the binary has")]
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = TlsAcceptor::from(Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key).unwrap()));
    loop {
        let stream = tls.accept(listener.accept().await.unwrap().0).await.unwrap();
        let agree = |request: &Request, mut response: Response| {
            assert_eq!(request.uri(), &*format!("/portForward/{NAMESPACE}/leader?port={port}"));
            response.headers_mut().insert("Sec-WebSocket-Protocol", "v4.channel.k8s.io".parse().unwrap());
            Ok(response)
        };
        let mut socket = tokio_tungstenite::accept_hdr_async(stream, agree).await.unwrap();
        // Each frame starts with its channel: 0 for data and 1 for errors. The first of each names the port.
        let frame = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
        for channel in [0, 1] {
            socket.send(frame(channel, &port.to_le_bytes())).await.unwrap();
        }
        let request = socket.next().await.unwrap().unwrap().into_data();
        let reply = match TcpStream::connect(("127.0.0.1", port)).await {
            Err(_) => frame(1, b"connection refused inside the pod"),
            Ok(mut pod) => {
                let mut response = Vec::new();
                pod.write_all(&request[1..]).await.unwrap();
                pod.read_to_end(&mut response).await.unwrap();
                frame(0, &response)
            }
        };
        socket.send(reply).await.unwrap();
        let _ = socket.close(None).await;
    }
}

/// Puts the pod `leader`, whose probes are on `port`, onto a node that has the stand-in.
async fn add_pod(world: &World, port: u16) -> JoinSet<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoints = json!({"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}});
    world.put(NODE, "host", json!({})).await;
    let addresses = json!([{"type": "InternalIP", "address": "127.0.0.1"}]);
    world.patch_status(NODE, "host", json!({"addresses": addresses, "daemonEndpoints": endpoints})).await;
    let container = json!({"name": "manager", "image": "any", "ports": [{"name": "probes", "containerPort": port}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "probes"}}});
    let spec = json!({"nodeName": "host", "serviceAccountName": "reader", "containers": [container]});
    world.put(POD, "leader", json!({"spec": spec})).await;
    JoinSet::from_iter([kubelet(listener, port)])
}

#[scenario(real)]
async fn the_leader_explains_a_group_to_those_who_may_enter_its_pod(world: World) {
    let explain = async |line: &str| run(coppice(admin(&world)).arg("explain").args(line.split_whitespace()), "").await;
    let refusal = async |line: &str| {
        let finished = explain(line).await;
        assert_eq!(finished.code, 1, "{}", finished.stdout);
        finished.stderr
    };
    assert!(refusal("a").await.contains("no operator holds the Lease"));

    world.add_pools(&["a", "b"]).await;
    world.put(SERVICE_ACCOUNT, "reader", json!({})).await;
    world.put(OPERATOR, ROOT, json!({"spec": {"nodeGroups": [plain("a"), plain("b")]}})).await;
    let mut process = Process::start("leader", admin(&world), &format!("{OPENSHIFT} --image-exporter=any"));
    world.converge(&["a", "b"]).await;
    assert!(refusal("a").await.contains("the leader is leader_"));

    let _kubelet = add_pod(&world, process.connect(&world, "probes").await.peer_addr().unwrap().port()).await;
    let text = explain("a").await.ok();
    let created = format!("create DaemonSet {NAMESPACE}/{ROOT}-a: ok");
    assert!(text.starts_with(&format!("Tree a of {ROOT}, for ")) && text.contains(&created), "{text}");
    let groups: Value = serde_json::from_str(&explain(&format!("-n {NAMESPACE} -o json")).await.ok()).unwrap();
    assert_eq!([&groups[0]["tree"], &groups[1]["tree"], &groups[1]["step"]["state"]], ["a", "b", "done"]);
    assert!(refusal("c&d").await.contains(r#"there is no node group "c&d", only ["a", "b"]"#));
    let (_, files) = gather(admin(&world), &[]).await;
    assert!(files[&format!("namespaces/{NAMESPACE}/explain.txt")].contains(&created));

    let rule =
        json!({"apiGroups": ["", "coordination.k8s.io"], "resources": ["pods", "leases"], "verbs": ["get", "list"]});
    world.put(ROLE, "reader", json!({"rules": [rule]})).await;
    let subject = json!({"kind": "ServiceAccount", "name": "reader", "namespace": NAMESPACE});
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"});
    world.put(ROLE_BINDING, "reader", json!({"subjects": [subject], "roleRef": role})).await;
    let reader = kubeconfig_of(&world, "reader").await;
    let as_reader = async || run(coppice(&reader).args(["explain", "-n", NAMESPACE]), "").await.stderr;
    world.until(async || as_reader().await.contains(r#"resource "pods/portforward""#), true).await;

    process.signal("KILL").await;
    process.exit_code(&world).await;
    assert!(refusal("a").await.contains("connection refused inside the pod"));
}
