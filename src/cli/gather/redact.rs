//! Takes out of an object what may be a credential.

use serde_json::Value;

use crate::platform::rendered::POLICY_CONFIG_PREFIX;

const LEFT_OUT: &str = "(left out by coppice gather)";
/// The variables that the operator reads or sets. Another, such as `HTTPS_PROXY`, may hold a password.
const KNOWN_VARIABLES: [&str; 7] = [
    "EXPORTER_IMAGE_RESTRICTION",
    "METRICS_PORT",
    "NAMESPACE",
    "PFP_STATUS_DUMP",
    "REFERENCE_CONTAINER_NAME",
    "SCHEDULER_IMAGE_DIGESTS",
    "SCHEDULER_IMAGE_VALIDATION",
];

pub(super) fn redact(object: &mut Value) {
    // A rendered MachineConfig has the cluster's pull secret, and any but ours may have keys.
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    if object["kind"] == "MachineConfig" && !name.starts_with(POLICY_CONFIG_PREFIX) {
        leave_out(object.get_mut("spec"));
    }
    // This repeats the whole object.
    leave_out(object.pointer_mut("/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration"));
    for path in ["/spec", "/spec/template/spec"] {
        for list in ["containers", "initContainers", "ephemeralContainers"] {
            for container in entries(object.pointer_mut(&format!("{path}/{list}"))) {
                for variable in entries(container.get_mut("env")) {
                    if !KNOWN_VARIABLES.iter().any(|known| variable["name"] == *known) {
                        leave_out(variable.get_mut("value"));
                    }
                }
            }
        }
    }
}

fn entries(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

fn leave_out(field: Option<&mut Value>) {
    if let Some(field) = field {
        *field = LEFT_OUT.into();
    }
}
