//! What the process shows of itself: probes, metrics and logs.

use std::{path::Path, sync::Arc};

use coppice_sandbox::scenario;
use rustls::{
    ClientConfig, RootCertStore, SupportedProtocolVersion,
    pki_types::CertificateDer,
    version::{TLS12, TLS13},
};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsConnector;

use super::{
    alerts::{promtool, rules},
    process::{OPENSHIFT, Process, get, total},
    tools::{admin, deploy, kubeconfig_of, kubectl, run},
};
use crate::{
    kinds::{OPERATOR, SERVICE_ACCOUNT, global},
    stage::{custom, plain},
    world::{NAMESPACE, ROOT, World},
};

#[scenario(real)]
async fn readiness_and_the_metrics_name_a_failing_watch(world: World) {
    world.put(SERVICE_ACCOUNT, "newcomer", json!({})).await;
    let kubeconfig = kubeconfig_of(&world, "newcomer").await;
    let flags = format!("{OPENSHIFT} --image-exporter=exporter --metrics-secure=false");
    let process = Process::start("operator", &kubeconfig, &flags);
    let names_the_watch = async || {
        let answer = process.probe(&world, "/readyz").await;
        let is_ours = |line: &str| line.contains("watch MachineConfigPool: ") && line.contains("forbidden");
        answer.starts_with("503") && answer.lines().any(is_ours)
    };
    world.until(names_the_watch, true).await;
    assert_eq!(process.probe(&world, "/healthz").await, "200 ok");
    assert!(process.metrics(&world).await.contains("coppice_watch_up{watch=\"MachineConfigPool\"} 0\n"));

    let grant =
        format!("create clusterrolebinding newcomer --clusterrole cluster-admin --serviceaccount {NAMESPACE}:newcomer");
    kubectl(&world, &grant, "").await.ok();
    process.until_ready(&world).await;
    assert!(process.metrics(&world).await.contains("coppice_watch_up{watch=\"MachineConfigPool\"} 1\n"));
}

#[scenario(real)]
async fn a_process_that_starts_in_an_outage_waits_and_one_that_is_refused_ends(world: World) {
    // A way to the server that drops every connection until it is opened.
    let gate = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = world.cluster.config().unwrap().cluster_url.authority().unwrap().to_string();
    let kubeconfig = admin(&world).with_file_name("kubeconfig-gated");
    let gated =
        std::fs::read_to_string(admin(&world)).unwrap().replace(&server, &gate.local_addr().unwrap().to_string());
    std::fs::write(&kubeconfig, gated).unwrap();
    let process = Process::start("early", &kubeconfig, "");
    drop(gate.accept().await.unwrap());
    world.until(async || process.logged("waiting for the API server").len(), 1).await;
    assert_eq!(process.probe(&world, "/readyz").await, "503 starting\n");
    tokio::spawn(async move {
        while let Ok((mut client, _)) = gate.accept().await {
            let mut server = tokio::net::TcpStream::connect(&server).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    process.until_ready(&world).await;

    world.put(SERVICE_ACCOUNT, "nobody", json!({})).await;
    let mut refused = Process::start("refused", &kubeconfig_of(&world, "nobody").await, "");
    assert_eq!(refused.exit_code(&world).await, Some(1));
    assert!(refused.logged("cannot start")[0]["error"].as_str().unwrap().contains("forbidden"));
}

#[scenario(real)]
async fn long_headers_are_refused_on_both_ports(world: World) {
    const LIMIT: usize = 16 << 10;
    let process = Process::start("operator", admin(&world), &format!("{OPENSHIFT} --metrics-secure=false"));
    for (purpose, path) in [("probes", "/healthz"), ("metrics", "/metrics")] {
        let start = format!("GET {path} HTTP/1.1\r\nX-Padding: ");
        let head = |length: usize| start.clone() + &"a".repeat(length - start.len());
        let send = async |text: String| {
            let (mut stream, mut answer) = (process.connect(&world, purpose).await, String::new());
            // A server that closes with input unread resets the connection, which can lose its answer.
            let _ = stream.write_all(text.as_bytes()).await;
            let _ = stream.read_to_string(&mut answer).await;
            answer.split(' ').nth(1).unwrap_or("reset").to_owned()
        };
        assert_eq!(send(head(LIMIT)).await, "431", "{purpose}");
        for answer in futures::future::join_all((0..128).map(|_| send(head(380_000) + "\r\n\r\n"))).await {
            assert!(answer == "431" || answer == "reset", "{purpose}: {answer}");
        }
        assert_eq!(send(head(LIMIT - 4) + "\r\n\r\n").await, "200", "{purpose}");
    }
}

fn issue(folder: &Path) -> CertificateDer<'static> {
    let signed = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(folder.join("tls.crt"), signed.cert.pem()).unwrap();
    std::fs::write(folder.join("tls.key"), signed.signing_key.serialize_pem()).unwrap();
    signed.cert.der().clone()
}

/// Scrapes as a client that trusts one certificate and speaks one version. Gives the cipher, or why it failed.
async fn scrape(
    world: &World,
    process: &Process,
    trusted: &CertificateDer<'static>,
    version: &'static SupportedProtocolVersion,
) -> Result<String, String> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.clone()).unwrap();
    #[allow(deprecated, reason = "it is the provider that the binary has")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config =
        builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots).with_no_client_auth();
    let stream = process.connect(world, "metrics").await;
    let handshake = TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), stream);
    let stream = handshake.await.map_err(|error| error.to_string())?;
    let cipher = format!("{:?}", stream.get_ref().1.negotiated_cipher_suite().unwrap().suite());
    let (code, body) = get(stream, "/metrics").await;
    assert!(code == 200 && body.contains("coppice_leader"), "{body}");
    Ok(cipher)
}

#[scenario(real)]
async fn the_metrics_server_follows_its_certificate_and_the_tls_profile(world: World) {
    // The one that is scraped is a standby, which must follow the profile as a leader does.
    let leader = Process::start("leader", admin(&world), OPENSHIFT);
    world.until(async || leader.logged("starting the controllers").len(), 1).await;
    let (folder, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let flags = format!("{OPENSHIFT} --metrics-cert-dir={}", folder.path().display());
    let process = Process::start("standby", admin(&world), &flags);
    let scrape = async |trusted, version| scrape(&world, &process, trusted, version).await;
    let stranger = issue(elsewhere.path());
    assert!(scrape(&stranger, &TLS13).await.unwrap_err().contains("invalid peer certificate"));

    let first = issue(folder.path());
    scrape(&first, &TLS13).await.unwrap();
    // Half of a replacement changes nothing.
    std::fs::copy(elsewhere.path().join("tls.crt"), folder.path().join("tls.crt")).unwrap();
    scrape(&first, &TLS13).await.unwrap();
    scrape(&first, &TLS12).await.unwrap();
    assert_eq!(process.logged("cannot reload the metrics certificate").len(), 1);
    let second = issue(folder.path());
    scrape(&second, &TLS13).await.unwrap();
    scrape(&first, &TLS13).await.unwrap_err();

    let server = global("config.openshift.io/v1", "APIServer", "apiservers");
    let set = async |profile| world.put(server, "cluster", json!({"spec": {"tlsSecurityProfile": profile}})).await;
    set(json!({"type": "Modern", "modern": {}})).await;
    world.until(async || scrape(&second, &TLS12).await.is_ok(), false).await;
    scrape(&second, &TLS13).await.unwrap();
    let custom = json!({"minTLSVersion": "VersionTLS12", "ciphers": ["ECDHE-ECDSA-CHACHA20-POLY1305"]});
    set(json!({"type": "Custom", "custom": custom})).await;
    let only = Ok("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256".to_owned());
    world.until(async || scrape(&second, &TLS12).await, only).await;
    assert!(process.logged("starting the controllers").is_empty());
}

/// A process with one tree in each state.
async fn busy(world: &World) -> Process {
    world.add_pools(&["done-pool", "slow-pool"]).await;
    world.set_groups([plain("done-pool"), custom("slow-pool"), plain("missing-pool")]).await;
    let process = Process::start("operator", admin(world), &format!("{OPENSHIFT} --metrics-secure=false -v=4"));
    world.report_pods("done-pool", 3, 3).await;
    let states = async || {
        let metrics = process.metrics(world).await;
        let count = |state| total(&metrics, "coppice_trees", &["NUMAResourcesOperator", state]);
        // A tree counts as ongoing before its first pass too.
        let has_run = total(&metrics, "coppice_api_requests_total", &["create", "\"MachineConfig\""]) > 0.0;
        (["done", "ongoing", "failed"].map(count), has_run && total(&metrics, "coppice_root_conditions", &[]) > 0.0)
    };
    world.until(states, ([1.0; 3], true)).await;
    process
}

#[scenario(real)]
async fn metrics_and_logs_describe_each_pass(world: World) {
    let process = busy(&world).await;
    let metrics = process.metrics(&world).await;
    assert!(!metrics.contains("-pool"), "a label holds a tree's name:\n{metrics}");
    assert_eq!(total(&metrics, "coppice_leader", &[]), 1.0);
    assert_eq!(total(&metrics, "coppice_api_requests_total", &["create", "\"MachineConfig\"", "ok"]), 1.0);
    assert!(total(&metrics, "coppice_pass_duration_seconds_count", &[]) >= 3.0);
    assert!(total(&metrics, "coppice_phase_duration_seconds_count", &["DaemonSet"]) >= 1.0);

    // Only a budget has series of turns.
    world.patch(OPERATOR, ROOT, json!({"spec": {"rollout": {"maxRebootingPools": 1}}})).await;
    let rules = rules().to_string();
    let used = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("coppice_"));
    let used_by_alerts_and_missing = async || {
        let metrics = process.metrics(&world).await;
        let has = |name: &str| metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name));
        used.clone().filter(|name| !has(name)).collect::<Vec<_>>()
    };
    world.until(used_by_alerts_and_missing, Vec::<&str>::new()).await;
    let metrics = process.metrics(&world).await;
    let reference = std::fs::read_to_string(deploy().join("../docs/reference/operator.md")).unwrap();
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(reference.contains(&format!("`{name}`")), "the reference lacks {name}");
    }

    let writes = process.logged("wrote an object");
    let span = &writes
        .iter()
        .find(|record| record["object"] == format!("DaemonSet {NAMESPACE}/{ROOT}-done-pool"))
        .unwrap()["span"];
    assert_eq!([&span["name"], &span["root"], &span["tree"]], ["pass", ROOT, "done-pool"]);
    assert!(process.log().iter().any(|record| record["level"] == "DEBUG" && record["span"]["tree"] == "slow-pool"));
}

/// No tree has failed here, since there is none.
#[scenario(real)]
async fn a_refused_image_spec_shows_in_the_series_that_the_alert_reads(world: World) {
    world.put(OPERATOR, ROOT, json!({"spec": {"imageSpec": "example.test/other"}})).await;
    let process = Process::start("operator", admin(&world), &format!("{OPENSHIFT} --metrics-secure=false"));
    let labels = [r#"controller="NUMAResourcesOperator""#, r#"condition="Degraded",status="True""#];
    let alerts = rules()["groups"][0]["rules"].take();
    assert!(alerts.as_array().unwrap().iter().any(|alert| alert["expr"].as_str().unwrap().contains(labels[1])));
    let degraded = async || total(&process.metrics(&world).await, "coppice_root_conditions", &labels);
    world.until(degraded, 1.0).await;
    world.delete(OPERATOR, ROOT).await;
    world.until(degraded, 0.0).await;
}

#[scenario(real(needs = "COPPICE_TEST_PROMTOOL"))]
async fn promtool_accepts_the_metrics(world: World) {
    let metrics = busy(&world).await.metrics(&world).await;
    run(promtool().args(["check", "metrics"]), &metrics).await.ok();
}
