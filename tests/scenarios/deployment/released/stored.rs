//! The fixtures, and the clusters that they hold.

use std::path::{Path, PathBuf};

use coppice_operator::{Platform, simulated};
use indexmap::IndexMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    deployment::process::Process,
    kinds::*,
    world::{NAMESPACE, World},
};

/// Where HyperShift mirrors each NodePool's KubeletConfig.
pub(super) const MIRRORS: &str = "openshift-config-managed";
/// Owners come before what they own.
pub(super) const KINDS: [Kind; 17] = [
    NODE,
    KUBELET_CONFIG,
    OPERATOR,
    SCHEDULER,
    MACHINE_CONFIG,
    POOL,
    SCC,
    SERVICE_ACCOUNT,
    ROLE,
    ROLE_BINDING,
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    NETWORK_POLICY,
    SERVICE,
    CONFIG_MAP,
    DAEMON_SET,
    DEPLOYMENT,
];

/// A cluster as a release left it. Most have the node groups `a` and `b` and a scheduler.
pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) platform: Platform,
    flags: &'static str,
}

const OPENSHIFT_4_20: &str = "--platform-version=4.20";
const OPENSHIFT_4_17: &str = "--platform-version=4.17";
const HYPERSHIFT: &str = "--platform-version=4.20 --image-exporter=example.test/exporter:1";
const KUBERNETES: &str = "--pool-label=example.test/pool --kubelet-config-file=/etc/kubelet.json";

/// Those of commit e7d45fa.
pub(super) const CASES: [Case; 4] = [
    Case { name: "openshift-4.20", platform: Platform::OpenShift, flags: OPENSHIFT_4_20 },
    Case { name: "openshift-4.17", platform: Platform::OpenShift, flags: OPENSHIFT_4_17 },
    Case { name: "hypershift", platform: Platform::HyperShift, flags: HYPERSHIFT },
    Case { name: "kubernetes", platform: Platform::Kubernetes, flags: KUBERNETES },
];

pub(super) const CASES_OF_716FA4B: [Case; 4] = [
    Case { name: "716fa4b-openshift-4.20", platform: Platform::OpenShift, flags: OPENSHIFT_4_20 },
    Case { name: "716fa4b-openshift-4.17", platform: Platform::OpenShift, flags: OPENSHIFT_4_17 },
    Case { name: "716fa4b-hypershift", platform: Platform::HyperShift, flags: HYPERSHIFT },
    Case { name: "716fa4b-kubernetes", platform: Platform::Kubernetes, flags: KUBERNETES },
];

/// Three groups get the custom policy, one pool at a time and each by approval. Pool `a` is rebooting, `b` is approved
/// and waits for its turn, and `c` waits for its approval.
pub(super) const IN_TURNS: Case =
    Case { name: "716fa4b-in-turns", platform: Platform::OpenShift, flags: OPENSHIFT_4_20 };

pub(super) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/fixtures").join(name)
}

/// The values of a fixture that has one on each line.
pub(super) fn values(name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(fixture(&format!("{name}.jsonl"))).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Prepares a bare server with the release's CRDs.
pub(crate) async fn install_released_crds(world: &World) {
    let ours = released_crds().into_iter().map(|crd| serde_json::from_value::<CustomResourceDefinition>(crd).unwrap());
    world.cluster.install_crds(ours.chain(simulated::platform_crds(Platform::OpenShift))).await.unwrap();
    world.cluster.create_namespace(NAMESPACE).await.unwrap();
}

/// The release's CRDs, less the rule on the name, for which Kubernetes 1.29 refuses them.
pub(crate) fn released_crds() -> Vec<Value> {
    let mut crds = values("crds");
    for crd in &mut crds {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = Value::Array(Vec::new());
    }
    crds
}

impl Case {
    pub(super) fn flags(&self) -> String {
        format!("--platform={} {}", self.platform, self.flags)
    }

    pub(super) fn start(&self, binary: Command) -> Process {
        Process::spawn(self.name, binary, &format!("{} --metrics-secure=false", self.flags()))
    }

    /// Stores the case's objects, each with its status and its owner.
    pub(super) async fn restore(&self, world: &World) {
        world.cluster.create_namespace(MIRRORS).await.unwrap();
        let mut uids = IndexMap::<_, Value>::new();
        for mut object in values(self.name) {
            let owners = object.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut);
            for owner in owners.into_iter().flatten() {
                owner["uid"] = uids[&(owner["kind"].clone(), owner["name"].clone())].clone();
            }
            let stored = world.cluster.apply(&object).await.unwrap();
            let (name, mut status) = (&stored["metadata"]["name"], object["status"].take());
            uids.insert((object["kind"].clone(), name.clone()), stored["metadata"]["uid"].clone());
            if let Some(observed) = status.get_mut("observedGeneration") {
                *observed = json!(stored["metadata"]["generation"]);
            }
            if !status.is_null() {
                let kind = KINDS.into_iter().find(|kind| object["kind"] == kind.name).unwrap();
                world.patch_status(kind, name.as_str().unwrap(), status).await;
            }
        }
    }
}
