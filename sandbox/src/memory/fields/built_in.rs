//! How the fields of built-in kinds merge. With few exceptions, a field's name tells.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// Named members, each owned apart. A list in its place is atomic.
    Struct,
    /// Entries of any name, each owned apart.
    Map,
    Atomic,
    /// A list of scalars, each owned apart.
    Set,
    /// A list of structs that these members tell apart.
    Keyed(&'static [&'static str]),
    /// As `Keyed`, but each item is owned whole.
    KeyedAtomic(&'static [&'static str]),
}
use Form::*;

/// The form of `field` within `parent`, which is empty at the top of an object.
pub(super) fn form(kind: &str, parent: &str, field: &str) -> Form {
    match (kind, parent, field) {
        ("Job", "status", "conditions") | ("ServiceAccount", "", "imagePullSecrets") => Atomic,
        ("ControllerRevision", "", "data") | ("Event", "", "involvedObject" | "regarding" | "related") => Atomic,
        ("Service", "spec", "ports") => Keyed(&["port", "protocol"]),
        ("Node", "status", "addresses") | (_, "status", "conditions") => Keyed(&["type"]),
        ("ServiceAccount", "", "secrets") | (_, _, "imagePullSecrets") => KeyedAtomic(&["name"]),
        (_, "metadata", "ownerReferences") => KeyedAtomic(&["uid"]),
        (_, "metadata", "finalizers") | (_, "uncountedTerminatedPods", _) | (_, _, "podCIDRs") => Set,
        (_, "containers" | "initContainers" | "ephemeralContainers", "ports") => Keyed(&["containerPort", "protocol"]),
        (_, _, "containers" | "initContainers" | "ephemeralContainers" | "env" | "volumes") => Keyed(&["name"]),
        (_, _, "claims" | "resourceClaims" | "resourceClaimStatuses" | "schedulingGates") => Keyed(&["name"]),
        (_, _, "webhooks" | "matchConditions" | "variables") => Keyed(&["name"]),
        (_, _, "namespaceSelector" | "objectSelector" | "matchConstraints" | "matchResources") => Atomic,
        (_, _, "volumeMounts") => Keyed(&["mountPath"]),
        (_, _, "volumeDevices") => Keyed(&["devicePath"]),
        (_, _, "hostAliases" | "podIPs") => Keyed(&["ip"]),
        (_, _, "topologySpreadConstraints") => Keyed(&["topologyKey", "whenUnsatisfiable"]),
        (_, "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution") => Atomic,
        (_, _, "selector" | "nodeSelector" | "podSelector" | "labelSelector" | "scopeSelector") => Atomic,
        (_, _, "configMapKeyRef" | "secretKeyRef" | "fieldRef" | "resourceFieldRef" | "fileKeyRef") => Atomic,
        (_, _, "roleRef" | "secretRef" | "dataSource" | "resource" | "required" | "port") => Atomic,
        (_, _, "labels" | "annotations" | "data" | "binaryData" | "stringData" | "limits" | "requests") => Map,
        (_, _, "hard" | "used" | "capacity" | "allocatable" | "overhead" | "volumeAttributes") => Map,
        _ => Struct,
    }
}

/// The fields under which [`form`] tells members apart.
pub(super) const PARENTS: [&str; 8] = [
    "metadata",
    "spec",
    "status",
    "containers",
    "initContainers",
    "ephemeralContainers",
    "nodeAffinity",
    "uncountedTerminatedPods",
];
