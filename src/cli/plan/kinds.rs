//! Which objects can reboot nodes. Whatever is not known to be harmless can.

use kube::Client;
use serde_json::Value;

const MACHINE_CONFIG: &str = "MachineConfig.machineconfiguration.openshift.io";
const POOL: &str = "MachineConfigPool.machineconfiguration.openshift.io";

/// Kinds that nothing makes a node's configuration of.
const HARMLESS: [&str; 24] = [
    "ClusterRole.rbac.authorization.k8s.io",
    "ClusterRoleBinding.rbac.authorization.k8s.io",
    "FlowSchema.flowcontrol.apiserver.k8s.io",
    "HorizontalPodAutoscaler.autoscaling",
    "Ingress.networking.k8s.io",
    "LimitRange",
    "Namespace",
    "NetworkAttachmentDefinition.k8s.cni.cncf.io",
    "NetworkPolicy.networking.k8s.io",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "PodDisruptionBudget.policy",
    "PodMonitor.monitoring.coreos.com",
    "PriorityClass.scheduling.k8s.io",
    "PrometheusRule.monitoring.coreos.com",
    "ResourceQuota",
    "Role.rbac.authorization.k8s.io",
    "RoleBinding.rbac.authorization.k8s.io",
    "Route.route.openshift.io",
    "RuntimeClass.node.k8s.io",
    "Service",
    "ServiceAccount",
    "ServiceMonitor.monitoring.coreos.com",
    "StorageClass.storage.k8s.io",
];
const WORKLOADS: [&str; 7] =
    ["CronJob.batch", "DaemonSet.apps", "Deployment.apps", "Job.batch", "Pod", "ReplicaSet.apps", "StatefulSet.apps"];
/// What a server fills in or rewrites in a workload. None has a bearing on what it can do to a node.
const FILLED_IN: [&str; 20] = [
    "apiVersion",
    "defaultMode",
    "dnsPolicy",
    "failureThreshold",
    "imagePullPolicy",
    "periodSeconds",
    "progressDeadlineSeconds",
    "protocol",
    "resources",
    "restartPolicy",
    "revisionHistoryLimit",
    "schedulerName",
    "scheme",
    "strategy",
    "successThreshold",
    "terminationGracePeriodSeconds",
    "terminationMessagePath",
    "terminationMessagePolicy",
    "timeoutSeconds",
    "updateStrategy",
];

/// What a change to an object can reboot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    /// The pools that select it.
    MachineConfig,
    /// Its own nodes, and those that join or leave it.
    Pool,
    /// The pools that it selects, for which the Machine Config Operator makes a MachineConfig of it.
    SelectedPools,
    /// The pool of its nodes.
    Profile,
    /// The pools that select a MachineConfig with its `machineConfigLabels`.
    Tuned,
    /// Itself.
    Node,
    AnyNode,
}

impl Reach {
    /// On a cluster with pools.
    pub(super) fn of(object: &Value) -> Self {
        match qualified(object).as_str() {
            MACHINE_CONFIG => Self::MachineConfig,
            POOL => Self::Pool,
            "KubeletConfig.machineconfiguration.openshift.io"
            | "ContainerRuntimeConfig.machineconfiguration.openshift.io" => Self::SelectedPools,
            "PerformanceProfile.performance.openshift.io" => Self::Profile,
            "Tuned.tuned.openshift.io" => Self::Tuned,
            "Node" => Self::Node,
            _ => Self::AnyNode,
        }
    }
}

/// An object's kind and group, as in `Deployment.apps`.
pub(super) fn qualified(object: &Value) -> String {
    let [kind, api_version] = ["kind", "apiVersion"].map(|key| object[key].as_str().unwrap_or_default());
    api_version.split_once('/').map_or(kind.into(), |(group, _)| format!("{kind}.{group}"))
}

/// The namespace that an object goes to, if its kind has one.
pub(super) fn namespace<'a>(object: &'a Value, client: &'a Client) -> &'a str {
    object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or(client.default_namespace())
}

/// Parses a value of `--harmless`.
pub(super) fn declared(text: &str) -> Result<String, &'static str> {
    let (kind, group) = text.split_once('.').unwrap_or((text, "core"));
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    if !is_word(kind) || !group.split('.').all(is_word) {
        return Err("give a kind and its group, such as Policy.policy.open-cluster-management.io");
    }
    let is_judged = [MACHINE_CONFIG, POOL].iter().any(|judged| judged.eq_ignore_ascii_case(text));
    match is_judged || group.eq_ignore_ascii_case("nodetopology.openshift.io") {
        true => Err("the plan works out what this kind reboots"),
        false => Ok(text.into()),
    }
}

pub(super) struct Harmless<'a> {
    /// The kinds of `--harmless`.
    pub(super) declared: &'a [String],
    /// The operator's.
    pub(super) namespace: &'a str,
    pub(super) is_deletion: bool,
}

impl Harmless<'_> {
    /// Whether an object in `namespace` is harmless, whatever the cluster has.
    pub(super) fn always(&self, object: &Value, namespace: &str) -> bool {
        match qualified(object).as_str() {
            kind if self.declared.iter().any(|declared| declared.eq_ignore_ascii_case(kind)) => true,
            // Its contents are deleted with it.
            "Namespace" if self.is_deletion => object["metadata"]["name"] == self.namespace,
            "ConfigMap" | "Secret" => !self.is_system(namespace) && !holds_node_settings(object),
            kind => HARMLESS.contains(&kind),
        }
    }

    /// Whether an object is harmless in any namespace, and whether it is applied or deleted.
    pub(super) fn anywhere(&self, object: &Value) -> bool {
        Self { namespace: "", is_deletion: true, ..*self }.always(object, "kube-system")
    }

    /// Whether it is a workload that can reach neither its node nor the API server, as given and as it runs.
    pub(super) fn as_workload(&self, given: &Value, live: Option<&Value>, namespace: &str) -> bool {
        let is_confined = || live.into_iter().chain([given]).all(|object| !has_power(&object["spec"]));
        WORKLOADS.contains(&qualified(given).as_str())
            && !self.is_system(namespace)
            && (self.is_deletion || is_confined())
    }

    /// The cluster's own operators read their settings, such as certificates for the nodes, in these.
    fn is_system(&self, namespace: &str) -> bool {
        namespace != self.namespace && ["openshift", "kube-"].iter().any(|start| namespace.starts_with(start))
    }
}

/// A HyperShift NodePool takes its MachineConfigs and its tuning from ConfigMaps.
fn holds_node_settings(object: &Value) -> bool {
    let mut texts = ["config", "tuning"].into_iter().filter_map(|key| object["data"][key].as_str());
    texts.any(|text| text.contains(".openshift.io/v"))
}

fn has_power(spec: &Value) -> bool {
    match spec {
        Value::Object(fields) => fields.iter().any(|(key, value)| match key.as_str() {
            "privileged" | "hostPID" => *value == true,
            "hostPath" => !value.is_null(),
            "add" => ["SYS_BOOT", "SYS_ADMIN", "ALL"].iter().any(|capability| value.to_string().contains(capability)),
            "serviceAccount" | "serviceAccountName" => value.as_str().is_some_and(|it| !["", "default"].contains(&it)),
            _ => has_power(value),
        }),
        Value::Array(items) => items.iter().any(has_power),
        _ => false,
    }
}

/// Leaves a server's defaults out of a workload. Without a dry run, an unchanged one would seem to lose them.
pub(super) fn without_defaults(mut object: Value) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(fields) => fields.retain(|key, value| {
                strip(value);
                let is_empty = value == "" || value.as_object().is_some_and(|fields| fields.is_empty());
                !is_empty && !FILLED_IN.contains(&key.as_str())
            }),
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    if WORKLOADS.contains(&qualified(&object).as_str()) {
        strip(&mut object["spec"]);
    }
    object
}
