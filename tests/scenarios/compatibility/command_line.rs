//! The binary, run as the Go operator's manifests and scripts run it.

use std::{net::TcpListener, process::Stdio};

use coppice_operator::Platform;
use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::{moves::*, takeover};
use crate::{
    harness::crds,
    kinds::{DAEMON_SET, Kind, OPERATOR, global, local},
    stage::{NODES, exporter, plain},
    world::{NAMESPACE, ROOT, World},
};

const CLUSTER_VERSION: Kind = global("config.openshift.io/v1", "ClusterVersion", "clusterversions");
const INFRASTRUCTURE: Kind = global("config.openshift.io/v1", "Infrastructure", "infrastructures");
const LEASE: Kind = local("coordination.k8s.io/v1", "Lease", "leases");
const LEASE_NAME: &str = "0e2a6bd3.openshift-kni.io";

/// The binary with an environment of its own. It knows no cluster but the scenario's, and listens nowhere.
fn coppice(world: &World, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_coppice"));
    let kubeconfig = world.cluster.kubeconfig().unwrap_or("/nonexistent/kubeconfig".as_ref());
    command.env_clear().env("KUBECONFIG", kubeconfig).env("NAMESPACE", NAMESPACE).kill_on_drop(true);
    command.args(["--metrics-bind-address=0", "--health-probe-bind-address=0"]).args(arguments.split_whitespace());
    command
}

/// The exit code, the standard output and the standard error.
async fn run(world: &World, arguments: &str) -> (i32, String, String) {
    let output = coppice(world, arguments).output().await.unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, error)
}

async fn printed(world: &World, arguments: &str) -> String {
    let (code, out, error) = run(world, arguments).await;
    assert_eq!(code, 0, "{arguments}: {error}");
    out
}

async fn assert_fails(world: &World, arguments: &str, wanted: i32, hint: &str) {
    let (code, out, error) = run(world, arguments).await;
    assert!(code == wanted && out.is_empty() && error.contains(hint), "{arguments}: {code}: {error}");
}

fn spawn(command: &mut Command) -> Child {
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Ends the operator as the kubelet would, and returns its log.
async fn terminate(operator: Child) -> String {
    let signal = format!("kill -TERM {}", operator.id().unwrap());
    assert!(Command::new("sh").args(["-c", &signal]).status().await.unwrap().success());
    let output = operator.wait_with_output().await.unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(0), "{log}");
    log
}

#[scenario(memory)]
async fn the_modes_that_exit_early_need_no_cluster_and_have_an_order(world: World) {
    let version = env!("CARGO_PKG_VERSION");
    let later = "-detect-platform-only -render";
    let hook = format!("-handle-lifecycle-event postStart {later}");
    assert_eq!(printed(&world, &format!("{hook} -inspect-features -version")).await, format!("coppice {version}\n"));

    let line = printed(&world, &format!("{hook} -inspect-features")).await;
    let features: Value = serde_json::from_str(&line).unwrap();
    assert_eq!((line.lines().count(), &features["metadata"]["version"]), (1, &json!(version)));
    assert!(features["active"].as_array().unwrap().contains(&json!("ngpoolname")));

    for (arguments, event) in [(hook.as_str(), "postStart"), ("-v=4 --handle-lifecycle-event=preStop", "preStop")] {
        let (code, out, log) = run(&world, arguments).await;
        assert!(code == 0 && out.is_empty() && log.contains(event), "{code}: {log}");
    }

    let crd = documents(&printed(&world, "-render -render-nrt-crd").await);
    assert_eq!((crd.len(), &crd[0]["metadata"]["name"]), (1, &json!("noderesourcetopologies.topology.node.k8s.io")));
    let plain = printed(&world, "-render -platform kubernetes -enable-scheduler=false -render-namespace numa").await;
    assert!(!plain.contains("secondary-scheduler") && !plain.contains("openshift"));
    let namespaces: Vec<_> = documents(&plain).iter().map(|object| object["metadata"]["namespace"].clone()).collect();
    assert!(namespaces.contains(&json!("numa")) && namespaces.iter().all(|it| it.is_null() || it == "numa"));
}

#[scenario(memory)]
async fn usage_errors_exit_with_2_and_start_up_errors_with_1(world: World) {
    assert_fails(&world, "-platform=openshfit", 2, "kubernetes, openshift, hypershift").await;
    assert_fails(&world, "-handle-lifecycle-event poststart", 2, "postStart, preStop").await;
    assert_fails(&world, "-platform-version=latest", 2, "such as 4.20").await;
    assert_fails(&world, "-leader-elct", 2, "--leader-elect").await;

    assert_fails(&world, "-v=4 -logtostderr -enable-webhooks=false", 1, "cannot load the kubeconfig").await;
    assert_fails(&world, "-detect-platform-only", 1, "cannot load the kubeconfig").await;
    assert_fails(&world, "-render -platform openshift", 1, "--render-image-scheduler").await;
    let old = "-render -platform openshift -platform-version 4.15 -enable-scheduler=false";
    assert_fails(&world, old, 1, "OpenShift 4.15.0 is not supported").await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let hint = format!("cannot serve probes on {address}");
    assert_fails(&world, &format!("-health-probe-bind-address {address}"), 1, &hint).await;
}

#[scenario(real)]
async fn what_it_renders_is_accepted_by_a_server(world: World) {
    let images = "-render-image example.test/e:1 -render-image-scheduler example.test/s:1";
    for (platform, count) in [("kubernetes", 19), ("openshift", 21)] {
        let arguments = format!("-render -platform {platform} -render-namespace {NAMESPACE} {images}");
        let objects = documents(&printed(&world, &arguments).await);
        assert_eq!((objects.len(), &objects[0]["metadata"]["name"]), (count, &json!(SECONDARY)));
        for object in &objects {
            world.cluster.apply(object).await.unwrap();
        }
        assert_eq!(world.template("pool", "/spec/containers/0/image").await, "example.test/e:1");
        assert_eq!(scheduler_template(&world, "/spec/containers/0/image").await, "example.test/s:1");
        assert_eq!(scheduler_setting(&world, "/leaderElection/resourceNamespace").await, NAMESPACE);
    }
}

#[scenario(real)]
async fn it_takes_over_with_the_image_that_runs_and_reads_its_environment(world: World) {
    takeover::inherit(&world).await;
    let before = takeover::running(&world).await;
    let digest = format!("sha256:{}", "c".repeat(64));
    let mut command = coppice(&world, "-v=4 -platform openshift -platform-version 4.20 -webhook-port 9443");
    command.env("EXPORTER_IMAGE_RESTRICTION", "false").env("SCHEDULER_IMAGE_DIGESTS", format!("oops, {digest} ,"));
    let operator = spawn(&mut command);
    world.until_verdict("Available").await;
    converge_scheduler(&world).await;
    assert_eq!(takeover::running(&world).await, before);
    let holder = async || world.field(LEASE, LEASE_NAME, "/spec/holderIdentity").await.as_str().unwrap_or("").len();
    assert_ne!(holder().await, 0);

    world.patch(OPERATOR, ROOT, json!({"spec": {"imageSpec": "example.test/own:2"}})).await;
    world.until(async || world.template(takeover::POOL, "/spec/containers/1/image").await, "example.test/own:2").await;
    set_scheduler(&world, json!({"imageSpec": format!("example.test/s@{digest}")})).await;
    converge_scheduler(&world).await;

    let log = terminate(operator).await;
    assert!(log.contains("webhook-port") && log.contains("oops"), "{log}");
    assert_eq!(holder().await, 0);
}

#[scenario(real(bare))]
async fn it_detects_each_platform_and_runs_on_the_apis_that_it_has(world: World) {
    const DETECT: &str = "--detect-platform-only";
    let server = world.admin.apiserver_version().await.unwrap().git_version;
    let kubernetes = format!("platform=Kubernetes version={}\n", server.split('-').next().unwrap());
    assert_eq!(printed(&world, DETECT).await, kubernetes);
    let given = format!("-render {DETECT} -platform HYPERSHIFT -platform-version 4.20.1-rc.2");
    assert_eq!(printed(&world, &given).await, "platform=HyperShift version=4.20.1\n");

    world.cluster.install_crds(crds(Platform::Kubernetes)).await.unwrap();
    world.cluster.create_namespace(NAMESPACE).await.unwrap();
    add_nodes(&world, "node", 1, json!({"node-role.kubernetes.io/worker": ""})).await;
    let operate = async |pool: &str, label: &str| {
        world.set_groups([plain(pool)]).await;
        set_scheduler(&world, json!({"imageSpec": format!("example.test/{pool}:1")})).await;
        let mut command =
            coppice(&world, "--leader-elect=false --pool-label=example.test/pool --image-exporter=example.test/rte:1");
        let operator = spawn(command.env("SCHEDULER_IMAGE_VALIDATION", "false"));
        world.report_pods(pool, NODES, NODES).await;
        world.until_verdict("Available").await;
        converge_scheduler(&world).await;
        assert_eq!(world.template(pool, "/spec/nodeSelector").await, json!({label: pool}));
        let log = terminate(operator).await;
        assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
    };
    operate("plain", "example.test/pool").await;

    world.cluster.install_crds(crds(Platform::HyperShift)).await.unwrap();
    assert_eq!(printed(&world, DETECT).await, kubernetes);
    let id = json!({"spec": {"clusterID": "00000000-0000-4000-8000-000000000000"}});
    world.put(CLUSTER_VERSION, "version", id).await;
    assert_fails(&world, DETECT, 1, "there is no Infrastructure cluster").await;
    world.put(INFRASTRUCTURE, "cluster", json!({"spec": {}})).await;
    assert_fails(&world, DETECT, 1, "set --platform-version").await;
    set_version(&world, "4.21.0-0.nightly-2026-01-02-030405").await;
    assert_eq!(printed(&world, DETECT).await, "platform=OpenShift version=4.21.0\n");
    world.patch_status(INFRASTRUCTURE, "cluster", json!({"controlPlaneTopology": "External"})).await;
    assert_eq!(printed(&world, DETECT).await, "platform=HyperShift version=4.21.0\n");

    operate("hosted", "hypershift.openshift.io/nodePool").await;
    assert!(!world.exists(DAEMON_SET, &exporter("plain")).await);
}
