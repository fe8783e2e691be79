//! What is gathered. Secrets are never asked for, and in a shared namespace others' objects are passed over.

use serde_json::Value;

use self::Filter::{All, Fields, Labels};
use crate::manifests::{EXPORTER_LABEL, EXPORTER_PREFIX};

#[derive(Clone, Copy)]
pub(super) enum Filter {
    All,
    Labels(&'static str),
    Fields(&'static str),
}

/// One file of the archive.
#[derive(Clone, Copy)]
pub(super) struct Source {
    api: &'static str,
    pub(super) resource: &'static str,
    /// Each makes one list.
    pub(super) filters: &'static [Filter],
    pub(super) keep: fn(&Value) -> bool,
}

impl Source {
    pub(super) fn collection(&self, namespace: Option<&str>) -> String {
        let prefix = if self.api == "v1" { "api" } else { "apis" };
        let scope = namespace.map(|name| format!("namespaces/{name}/")).unwrap_or_default();
        format!("/{prefix}/{}/{scope}{}", self.api, self.resource)
    }
}

const fn some(api: &'static str, resource: &'static str, filters: &'static [Filter]) -> Source {
    Source { api, resource, filters, keep: |_| true }
}

const fn all(api: &'static str, resource: &'static str) -> Source {
    some(api, resource, &[All])
}

const fn ours(api: &'static str, resource: &'static str) -> Source {
    Source { keep: is_ours, ..all(api, resource) }
}

const NUMA: &str = "nodetopology.openshift.io/v1";
const MACHINES: &str = "machineconfiguration.openshift.io/v1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub(super) const RESOURCES: [Source; 2] = [all(NUMA, "numaresourcesoperators"), all(NUMA, "numaresourcesschedulers")];

/// The operator's Deployments, in any namespace.
pub(super) const OPERATORS: Source = some("apps/v1", "deployments", &[Labels("app.kubernetes.io/name=coppice")]);

pub(super) const CLUSTER: &[Source] = &[
    all("topology.node.k8s.io/v1alpha2", "noderesourcetopologies"),
    all("v1", "nodes"),
    all(MACHINES, "machineconfigpools"),
    all(MACHINES, "machineconfigs"),
    all(MACHINES, "kubeletconfigs"),
    all(MACHINES, "containerruntimeconfigs"),
    all("config.openshift.io/v1", "clusterversions"),
    ours("security.openshift.io/v1", "securitycontextconstraints"),
    ours(RBAC, "clusterroles"),
    ours(RBAC, "clusterrolebindings"),
    ours("flowcontrol.apiserver.k8s.io/v1", "flowschemas"),
    some(
        "apiextensions.k8s.io/v1",
        "customresourcedefinitions",
        &[
            Fields("metadata.name=numaresourcesoperators.nodetopology.openshift.io"),
            Fields("metadata.name=numaresourcesschedulers.nodetopology.openshift.io"),
            Fields("metadata.name=noderesourcetopologies.topology.node.k8s.io"),
        ],
    ),
];

/// Events about the two resources go to this namespace, since they have none.
pub(super) const RESOURCE_EVENTS: (&str, Source) = (
    "default",
    some(
        "v1",
        "events",
        &[Fields("involvedObject.kind=NUMAResourcesOperator"), Fields("involvedObject.kind=NUMAResourcesScheduler")],
    ),
);

/// Where HyperShift puts each NodePool's kubelet settings.
pub(super) const MIRRORS: (&str, Source) =
    ("openshift-config-managed", some("v1", "configmaps", &[Labels("hypershift.openshift.io/kubeletconfig-config")]));

pub(super) const PODS: Source = ours("v1", "pods");

/// In any namespace.
pub(super) const UNPLACED: Source = Source {
    keep: super::placement::is_unplaced,
    ..some("v1", "pods", &[Fields("status.phase=Pending"), Fields("status.phase=Failed")])
};

/// In the operator's namespace, beside [`PODS`].
pub(super) const NAMESPACED: &[Source] = &[
    ours("apps/v1", "daemonsets"),
    ours("apps/v1", "deployments"),
    ours("apps/v1", "replicasets"),
    ours("v1", "configmaps"),
    ours("v1", "services"),
    ours("v1", "serviceaccounts"),
    ours(RBAC, "roles"),
    ours(RBAC, "rolebindings"),
    ours("networking.k8s.io/v1", "networkpolicies"),
    ours("policy/v1", "poddisruptionbudgets"),
    all("coordination.k8s.io/v1", "leases"),
    all("v1", "events"),
];

/// Whether an object is part of this operator or the Go operator, or was made for their resources.
fn is_ours(object: &Value) -> bool {
    let metadata = &object["metadata"];
    let labels = [
        ("app.kubernetes.io/name", "coppice"),
        ("app", "numaresources-operator"),
        ("app", "secondary-scheduler"),
        EXPORTER_LABEL,
    ];
    let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    labels.iter().any(|&(key, value)| metadata["labels"][key] == value)
        || owners.any(|owner| owner["kind"] == "NUMAResourcesOperator" || owner["kind"] == "NUMAResourcesScheduler")
        || metadata["name"].as_str().is_some_and(|name| name.starts_with(EXPORTER_PREFIX))
}
