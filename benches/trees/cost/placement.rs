//! The time, memory and requests of `coppice why`, `zones` and `check` on a large OpenShift cluster.
//!
//! The lists are prepared text, served page by page, so the figures leave out what an API server takes to make them.

use std::{
    collections::HashMap,
    convert::Infallible,
    fs::File,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Request, Response};
use hyper::body::Bytes;
use kube::{Client, client::Body};
use serde_json::{Value, json};

use super::Subject;
use crate::{
    Result,
    gateway::Gateway,
    process::Process,
    results::{Backend, Measure},
    scratch_file,
};

const PODS_PER_NODE: usize = 20;
const PAGE: usize = 500;
const NAMESPACE: &str = "numaresources";
/// In an object's text, these stand for its node's number and its own.
const NUMBERS: [&str; 2] = ["@node", "@pod"];

pub(crate) async fn large_cluster(mut subject: Subject<'_>) -> Result<()> {
    let nodes = subject.size(5000);
    let gateway = Gateway::start(serve(pages(nodes)), Duration::ZERO).await?;
    let output = scratch_file("placement.txt");
    for (arguments, wanted, [time, cpu, memory, requests]) in [
        (
            &["why", "upf"][..],
            "It would fit node-0 with 11 CPUs",
            [Measure::Why, Measure::WhyCpu, Measure::WhyMemory, Measure::WhyRequests],
        ),
        (&["zones"], "has 11 CPUs", [Measure::Zones, Measure::ZonesCpu, Measure::ZonesMemory, Measure::ZonesRequests]),
        (
            &["check"],
            "can align pods",
            [Measure::Check, Measure::CheckCpu, Measure::CheckMemory, Measure::CheckRequests],
        ),
    ] {
        let mut command = Command::new(subject.binary);
        command.args(arguments).env("KUBECONFIG", gateway.kubeconfig()).stdout(File::create(&output)?);
        let (began, before) = (Instant::now(), gateway.requests().all);
        let (peak, spent) = Process::start(arguments[0], command)?.peak_and_cpu_until_end().await;
        subject.record(Backend::Memory, nodes, time, began.elapsed().as_secs_f64());
        subject.record(Backend::Memory, nodes, cpu, spent.as_secs_f64());
        subject.record(Backend::Memory, nodes, memory, peak);
        subject.record(Backend::Memory, nodes, requests, gateway.requests().all - before);
        if !std::fs::read_to_string(&output)?.contains(wanted) {
            return Err(format!("coppice {} did not say {wanted:?}; see {}", arguments[0], output.display()).into());
        }
    }
    Ok(())
}

/// Each path's pages. A page's `continue` token is the number of the next.
type Pages = HashMap<String, Vec<Bytes>>;

fn serve(pages: Pages) -> Client {
    let pages = Arc::new(pages);
    let answer = move |request: Request<Body>| {
        let token = request.uri().query().unwrap_or_default().split('&').find_map(|it| it.strip_prefix("continue="));
        let page =
            pages.get(request.uri().path()).and_then(|all| all.get(token.map_or(Some(0), |it| it.parse().ok())?));
        let absent = || json!({"kind": "Status", "status": "Failure", "code": 404}).to_string().into();
        let mut response = Response::new(Body::from(page.cloned().unwrap_or_else(absent)));
        *response.status_mut() = if page.is_some() { http::StatusCode::OK } else { http::StatusCode::NOT_FOUND };
        std::future::ready(Ok::<_, Infallible>(response))
    };
    Client::new(tower::service_fn(answer), "default")
}

fn list(items: impl Iterator<Item = String>) -> Vec<Bytes> {
    let (mut items, mut pages) = (items.peekable(), Vec::new());
    while items.peek().is_some() {
        let page = items.by_ref().take(PAGE).collect::<Vec<_>>().join(",");
        let next = items.peek().map(|_| (pages.len() + 1).to_string());
        pages.push(format!(r#"{{"metadata": {}, "items": [{page}]}}"#, json!({"continue": next})).into());
    }
    pages
}

fn pages(nodes: usize) -> Pages {
    let many = |object: Value, each: usize| {
        let text = object.to_string();
        (0..nodes * each)
            .map(move |at| text.replace(NUMBERS[0], &(at % nodes).to_string()).replace(NUMBERS[1], &at.to_string()))
    };
    let one = |object: Value| list([object.to_string()].into_iter());
    let available = json!([{"type": "Available", "status": "True", "reason": "", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}]);
    let status = json!({"conditions": available, "daemonsets": [{"namespace": NAMESPACE, "name": "numaresourcesoperator-worker"}]});
    let operator = json!({"spec": {"nodeGroups": [{"poolName": "worker"}]}, "status": status});
    let pool = json!({"metadata": {"name": "worker"}, "spec": {"nodeSelector": {"matchLabels": {"role": "worker"}}}});
    let kubelet =
        "data:,{cpuManagerPolicy: static, memoryManagerPolicy: Static, topologyManagerPolicy: single-numa-node}";
    let files = json!([{"path": "/etc/kubernetes/kubelet.conf", "contents": {"source": kubelet}}]);
    let mut exporter = pod("exporter-@pod");
    exporter["metadata"]["labels"]["name"] = "resource-topology".into();
    let container = json!({"name": "main", "resources": {"limits": {"cpu": "14", "memory": "8Gi"}}});
    let upf = json!({"metadata": {"name": "upf"}, "spec": {"schedulerName": "topo-aware-scheduler", "containers": [container]}});
    let (numa, machines) = ("/apis/nodetopology.openshift.io/v1", "/apis/machineconfiguration.openshift.io/v1");
    let rendered = json!({"spec": {"config": {"storage": {"files": files}}}});
    Pages::from([
        ("/api/v1/nodes".into(), list(many(node(), 1))),
        (
            "/api/v1/pods".into(),
            list(many(pod("service-6d4cf56db6-@pod"), PODS_PER_NODE - 1).chain(many(exporter.clone(), 1))),
        ),
        (format!("/api/v1/namespaces/{NAMESPACE}/pods"), list(many(exporter, 1))),
        ("/api/v1/namespaces/default/pods/upf".into(), vec![upf.to_string().into()]),
        ("/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies".into(), list(many(topology(), 1))),
        (format!("{numa}/numaresourcesoperators"), one(operator)),
        (format!("{numa}/numaresourcesschedulers"), one(json!({"status": {"conditions": available}}))),
        (format!("{machines}/machineconfigpools"), one(pool)),
        (format!("{machines}/machineconfigs/rendered-worker-1"), vec![rendered.to_string().into()]),
    ])
}

fn entries(count: usize, entry: impl Fn(usize) -> (String, Value)) -> Value {
    (0..count).map(entry).collect()
}

/// About 9 kB.
fn node() -> Value {
    let mut labels = entries(15, |at| (format!("feature.node.kubernetes.io/label-{at}"), "node-@node".into()));
    labels["role"] = "worker".into();
    let annotations = json!({"machineconfiguration.openshift.io/currentConfig": "rendered-worker-1"});
    let image = json!({"names": [format!("example.test/image@sha256:{}", "0".repeat(100))], "sizeBytes": 500_000_000});
    let allocatable =
        json!({"cpu": "32", "memory": "64Gi", "hugepages-1Gi": "16Gi", "example.com/nic": "8", "pods": "250"});
    let metadata = json!({"name": "node-@node", "labels": labels, "annotations": annotations});
    json!({"metadata": metadata, "status": {"allocatable": allocatable, "images": vec![image; 50]}})
}

/// About 5 kB.
fn pod(name: &str) -> Value {
    let variables =
        Value::from_iter((0..12).map(|at| json!({"name": format!("SETTING_{at}"), "value": "x".repeat(40)})));
    let resources = json!({"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}});
    let container =
        |name| json!({"name": name, "image": "example.test/service:1", "env": variables, "resources": resources});
    let fields = entries(100, |at| (format!("f:field-number-{at}"), json!({".": {}})));
    let metadata = json!({"namespace": "team-@node", "name": name, "labels": {"app": "service"}, "managedFields": [{"fieldsV1": fields}]});
    let spec = json!({"nodeName": "node-@node", "schedulerName": "default-scheduler", "containers": [container("main"), container("proxy")]});
    json!({"metadata": metadata, "spec": spec, "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
}

/// Its fingerprint is that of no pod, since none has exclusive resources.
fn topology() -> Value {
    let zone = |name: &str, cpus: &str| {
        let stocks = [
            ("cpu", "16", cpus),
            ("memory", "32Gi", "20Gi"),
            ("hugepages-1Gi", "8Gi", "8Gi"),
            ("example.com/nic", "4", "4"),
        ];
        let stocks = stocks
            .map(|(name, all, free)| json!({"name": name, "capacity": all, "allocatable": all, "available": free}));
        json!({"name": name, "type": "Node", "resources": stocks})
    };
    let attributes = [
        ("topologyManagerPolicy", "single-numa-node"),
        ("nodeTopologyPodsFingerprint", "pfp0v001ef46db3751d8e999"),
        ("nodeTopologyPodsFingerprintMethod", "with-exclusive-resources"),
    ];
    let attributes = attributes.map(|(name, value)| json!({"name": name, "value": value}));
    json!({"metadata": {"name": "node-@node"}, "attributes": attributes, "zones": [zone("node-0", "11"), zone("node-1", "6")]})
}
