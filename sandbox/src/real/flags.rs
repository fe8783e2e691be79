//! The command lines of the servers. Paths are relative to the cluster's folder.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use super::credentials::{SERVING_CERT, SERVING_KEY, SIGNING_KEY, TOKENS, VERIFYING_KEY};

pub(super) const KUBECONFIG: &str = "kubeconfig";

/// Optional etcd settings, each with its spellings from the newest to the oldest.
const ETCD_EXTRAS: [&[&str]; 2] = [
    &["--unsafe-no-fsync"],
    // An API server cannot ask an etcd older than 3.4.31 how far its watches have come. Unless told, it takes a quiet
    // kind's cache for stale, and fails a watch that starts from the latest version.
    &["--watch-progress-notify-interval=500ms", "--experimental-watch-progress-notify-interval=500ms"],
];

pub(super) fn etcd(binary: &Path, client_port: u16, peer_port: u16) -> Vec<String> {
    let mut flags = vec![
        "--data-dir=etcd".to_owned(),
        format!("--listen-client-urls=http://127.0.0.1:{client_port}"),
        format!("--advertise-client-urls=http://127.0.0.1:{client_port}"),
        format!("--listen-peer-urls=http://127.0.0.1:{peer_port}"),
        format!("--initial-advertise-peer-urls=http://127.0.0.1:{peer_port}"),
        format!("--initial-cluster=default=http://127.0.0.1:{peer_port}"),
        // A lone member still waits out an election before it serves.
        "--heartbeat-interval=20".to_owned(),
        "--election-timeout=100".to_owned(),
    ];
    // Some versions take a flag without listing it in their help, so only trying it tells.
    let accepted = |flag: &&&str| {
        let probe = Command::new(binary).args([flag, "--version"]).stdout(Stdio::null()).stderr(Stdio::null()).status();
        probe.is_ok_and(|status| status.success())
    };
    flags.extend(
        ETCD_EXTRAS.iter().filter_map(|spellings| spellings.iter().find(accepted)).map(|&flag| flag.to_owned()),
    );
    flags
}

pub(super) fn apiserver(port: u16, etcd_port: u16) -> Vec<String> {
    let mut flags = serving(port);
    flags.extend([
        format!("--etcd-servers=http://127.0.0.1:{etcd_port}"),
        format!("--token-auth-file={TOKENS}"),
        format!("--service-account-key-file={VERIFYING_KEY}"),
        format!("--service-account-signing-key-file={SIGNING_KEY}"),
    ]);
    let fixed = [
        "--service-account-issuer=https://kubernetes.default.svc",
        "--authorization-mode=RBAC",
        "--allow-privileged=true",
        "--disable-admission-plugins=ServiceAccount",
        "--service-cluster-ip-range=10.0.0.0/16",
        // Otherwise the server needs a default route to choose an address. Endpoints may not hold a loopback one.
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
    ];
    flags.extend(fixed.map(str::to_owned));
    flags
}

pub(super) fn controller_manager(port: u16, controllers: &[String]) -> Vec<String> {
    let mut flags = serving(port);
    flags.extend([
        format!("--kubeconfig={KUBECONFIG}"),
        format!("--controllers={}", controllers.join(",")),
        "--leader-elect=false".to_owned(),
        // The default of 20 requests a second would set the pace of a test.
        "--kube-api-qps=500".to_owned(),
        "--kube-api-burst=1000".to_owned(),
    ]);
    flags
}

fn serving(port: u16) -> Vec<String> {
    vec![
        "--bind-address=127.0.0.1".to_owned(),
        format!("--secure-port={port}"),
        format!("--tls-cert-file={SERVING_CERT}"),
        format!("--tls-private-key-file={SERVING_KEY}"),
    ]
}
