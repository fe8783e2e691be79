//! The kinds that scenarios read and write, as plain JSON.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kind {
    pub(crate) api_version: &'static str,
    pub(crate) name: &'static str,
    pub(crate) plural: &'static str,
    /// Whether its objects live in the operator's namespace.
    pub(crate) namespaced: bool,
}

pub(crate) const fn global(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural, namespaced: false }
}

pub(crate) const fn local(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural, namespaced: true }
}

const MACHINES: &str = "machineconfiguration.openshift.io/v1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub(crate) const OPERATOR: Kind =
    global("nodetopology.openshift.io/v1", "NUMAResourcesOperator", "numaresourcesoperators");
pub(crate) const POOL: Kind = global(MACHINES, "MachineConfigPool", "machineconfigpools");
pub(crate) const MACHINE_CONFIG: Kind = global(MACHINES, "MachineConfig", "machineconfigs");
pub(crate) const SCC: Kind =
    global("security.openshift.io/v1", "SecurityContextConstraints", "securitycontextconstraints");
pub(crate) const CRD: Kind = global("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub(crate) const NODE: Kind = global("v1", "Node", "nodes");
pub(crate) const POD: Kind = local("v1", "Pod", "pods");
pub(crate) const DAEMON_SET: Kind = local("apps/v1", "DaemonSet", "daemonsets");
pub(crate) const SERVICE: Kind = local("v1", "Service", "services");
pub(crate) const SERVICE_ACCOUNT: Kind = local("v1", "ServiceAccount", "serviceaccounts");
pub(crate) const NETWORK_POLICY: Kind = local("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
pub(crate) const ROLE: Kind = local(RBAC, "Role", "roles");
pub(crate) const ROLE_BINDING: Kind = local(RBAC, "RoleBinding", "rolebindings");
pub(crate) const CLUSTER_ROLE: Kind = global(RBAC, "ClusterRole", "clusterroles");
pub(crate) const CLUSTER_ROLE_BINDING: Kind = global(RBAC, "ClusterRoleBinding", "clusterrolebindings");
pub(crate) const SCHEDULER: Kind = global(OPERATOR.api_version, "NUMAResourcesScheduler", "numaresourcesschedulers");
pub(crate) const KUBELET_CONFIG: Kind = global(MACHINES, "KubeletConfig", "kubeletconfigs");
pub(crate) const DEPLOYMENT: Kind = local("apps/v1", "Deployment", "deployments");
pub(crate) const CONFIG_MAP: Kind = local("v1", "ConfigMap", "configmaps");
pub(crate) const RUNTIME_CONFIG: Kind = global(MACHINES, "ContainerRuntimeConfig", "containerruntimeconfigs");
