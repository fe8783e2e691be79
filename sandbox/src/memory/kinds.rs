//! The kinds that are served, and how each differs from the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};

use super::{scale, selector};
use crate::reply::Refusal;

/// A group and a plural. All versions of a kind share it, and so share their objects.
pub(super) type KindId = Arc<(String, String)>;

pub(super) const CRD_GROUP: &str = "apiextensions.k8s.io";
pub(super) const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// What sets a kind apart.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trait {
    Namespaced,
    /// It has a status subresource.
    Status,
    Generation,
    /// An update must carry a resource version.
    VersionRequired,
    /// An update of a missing object creates it.
    CreateOnUpdate,
    /// A delete is answered with the object, and not with a `Status`.
    EchoDelete,
    Custom,
}
use Trait::*;

/// The group, then each kind with its plural. All are at `v1`, but for `autoscaling` at `v2`.
type Group = (&'static str, &'static [(&'static str, &'static str, &'static [Trait])]);

const BUILT_IN: &[Group] = &[
    (
        "",
        &[
            ("ConfigMap", "configmaps", &[Namespaced]),
            ("Endpoints", "endpoints", &[Namespaced, CreateOnUpdate]),
            ("Event", "events", &[Namespaced, CreateOnUpdate]),
            ("LimitRange", "limitranges", &[Namespaced, CreateOnUpdate]),
            ("Namespace", "namespaces", &[Status, EchoDelete]),
            ("Node", "nodes", &[Status]),
            ("PersistentVolume", "persistentvolumes", &[Status, EchoDelete]),
            ("PersistentVolumeClaim", "persistentvolumeclaims", &[Namespaced, Status, EchoDelete]),
            ("Pod", "pods", &[Namespaced, Status, Generation, EchoDelete]),
            ("PodTemplate", "podtemplates", &[Namespaced, Generation, EchoDelete]),
            ("ReplicationController", "replicationcontrollers", &[Namespaced, Status, Generation, EchoDelete]),
            ("ResourceQuota", "resourcequotas", &[Namespaced, Status, EchoDelete]),
            ("Secret", "secrets", &[Namespaced]),
            ("Service", "services", &[Namespaced, Status, CreateOnUpdate, EchoDelete]),
            ("ServiceAccount", "serviceaccounts", &[Namespaced, EchoDelete]),
        ],
    ),
    (
        CRD_GROUP,
        &[(
            "CustomResourceDefinition",
            "customresourcedefinitions",
            &[Status, Generation, VersionRequired, EchoDelete],
        )],
    ),
    (
        "admissionregistration.k8s.io",
        &[
            ("MutatingWebhookConfiguration", "mutatingwebhookconfigurations", &[Generation, VersionRequired]),
            ("ValidatingAdmissionPolicy", "validatingadmissionpolicies", &[Status, Generation, VersionRequired]),
            ("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", &[Generation, VersionRequired]),
            ("ValidatingWebhookConfiguration", "validatingwebhookconfigurations", &[Generation, VersionRequired]),
        ],
    ),
    ("apiregistration.k8s.io", &[("APIService", "apiservices", &[Status, VersionRequired])]),
    (
        "apps",
        &[
            ("ControllerRevision", "controllerrevisions", &[Namespaced]),
            ("DaemonSet", "daemonsets", &[Namespaced, Status, Generation]),
            ("Deployment", "deployments", &[Namespaced, Status, Generation]),
            ("ReplicaSet", "replicasets", &[Namespaced, Status, Generation]),
            ("StatefulSet", "statefulsets", &[Namespaced, Status, Generation]),
        ],
    ),
    ("autoscaling", &[("HorizontalPodAutoscaler", "horizontalpodautoscalers", &[Namespaced, Status])]),
    (
        "batch",
        &[
            ("CronJob", "cronjobs", &[Namespaced, Status, Generation]),
            ("Job", "jobs", &[Namespaced, Status, Generation]),
        ],
    ),
    ("coordination.k8s.io", &[("Lease", "leases", &[Namespaced, VersionRequired, CreateOnUpdate])]),
    ("discovery.k8s.io", &[("EndpointSlice", "endpointslices", &[Namespaced, Generation])]),
    ("events.k8s.io", &[("Event", "events", &[Namespaced, CreateOnUpdate])]),
    (
        "flowcontrol.apiserver.k8s.io",
        &[
            ("FlowSchema", "flowschemas", &[Status, Generation]),
            ("PriorityLevelConfiguration", "prioritylevelconfigurations", &[Status, Generation]),
        ],
    ),
    (
        "networking.k8s.io",
        &[
            ("Ingress", "ingresses", &[Namespaced, Status, Generation]),
            ("IngressClass", "ingressclasses", &[Generation]),
            ("NetworkPolicy", "networkpolicies", &[Namespaced, Generation]),
        ],
    ),
    ("node.k8s.io", &[("RuntimeClass", "runtimeclasses", &[VersionRequired, CreateOnUpdate])]),
    ("policy", &[("PodDisruptionBudget", "poddisruptionbudgets", &[Namespaced, Status, Generation, VersionRequired])]),
    (
        RBAC_GROUP,
        &[
            ("ClusterRole", "clusterroles", &[CreateOnUpdate]),
            ("ClusterRoleBinding", "clusterrolebindings", &[CreateOnUpdate]),
            ("Role", "roles", &[Namespaced, CreateOnUpdate]),
            ("RoleBinding", "rolebindings", &[Namespaced, CreateOnUpdate]),
        ],
    ),
    (
        "resource.k8s.io",
        &[
            ("DeviceClass", "deviceclasses", &[Generation, EchoDelete]),
            ("ResourceClaim", "resourceclaims", &[Namespaced, Status, EchoDelete]),
            ("ResourceClaimTemplate", "resourceclaimtemplates", &[Namespaced, EchoDelete]),
        ],
    ),
    ("scheduling.k8s.io", &[("PriorityClass", "priorityclasses", &[Generation])]),
    (
        "storage.k8s.io",
        &[
            ("CSIDriver", "csidrivers", &[VersionRequired, EchoDelete]),
            ("StorageClass", "storageclasses", &[EchoDelete]),
            ("VolumeAttributesClass", "volumeattributesclasses", &[EchoDelete]),
        ],
    ),
];

/// One served version of a kind.
pub(super) struct Kind {
    pub(super) id: KindId,
    pub(super) version: String,
    pub(super) name: String,
    pub(super) schema: Option<Value>,
    pub(super) scale: Option<scale::Paths>,
    /// The fields, other than the name and the namespace, that a field selector can name.
    pub(super) selectable: Vec<String>,
    traits: Vec<Trait>,
}

impl Kind {
    pub(super) fn group(&self) -> &str {
        &self.id.0
    }

    pub(super) fn plural(&self) -> &str {
        &self.id.1
    }

    pub(super) fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    pub(super) fn is(&self, group: &str, name: &str) -> bool {
        self.group() == group && self.name == name
    }

    pub(super) fn is_crd(&self) -> bool {
        self.is(CRD_GROUP, "CustomResourceDefinition")
    }

    pub(super) fn api_version(&self) -> String {
        if self.group().is_empty() { self.version.clone() } else { format!("{}/{}", self.group(), self.version) }
    }

    /// A stored object with the type that it has at this version.
    pub(super) fn typed(&self, mut object: Value) -> Value {
        object["apiVersion"] = self.api_version().into();
        object["kind"] = self.name.clone().into();
        object
    }

    fn qualified(&self, word: &str) -> String {
        if self.group().is_empty() { word.to_owned() } else { format!("{word}.{}", self.group()) }
    }

    /// The plural as messages give it, such as `daemonsets.apps`.
    pub(super) fn resource(&self) -> String {
        self.qualified(self.plural())
    }

    pub(super) fn refusal(&self, code: u16, name: &str, message: String) -> Refusal {
        Refusal::new(code, message).details(json!({"name": name, "group": self.group(), "kind": self.plural()}))
    }

    pub(super) fn not_found(&self, name: &str) -> Refusal {
        self.refusal(404, name, format!("{} {name:?} not found", self.resource()))
    }

    pub(super) fn conflict(&self, name: &str, cause: &str) -> Refusal {
        self.refusal(409, name, format!("Operation cannot be fulfilled on {} {name:?}: {cause}", self.resource()))
    }

    pub(super) fn invalid(&self, name: &str, field: &str, problem: &str) -> Refusal {
        let reason = match problem.split(':').next() {
            Some("Forbidden") => "FieldValueForbidden",
            Some("Required value") => "FieldValueRequired",
            Some("Too long") => "FieldValueTooLong",
            Some("Unsupported value") => "FieldValueNotSupported",
            _ => "FieldValueInvalid",
        };
        let causes = json!([{"reason": reason, "field": field, "message": problem}]);
        Refusal::new(422, format!("{} {name:?} is invalid: {field}: {problem}", self.qualified(&self.name)))
            .details(json!({"name": name, "group": self.group(), "kind": self.name, "causes": causes}))
    }
}

/// Every served version, by group and plural.
#[derive(Clone)]
pub(super) struct Catalog {
    served: BTreeMap<KindId, Vec<Arc<Kind>>>,
    /// The group and name of each kind whose CRD was deleted.
    retired: BTreeSet<(String, String)>,
}

impl Catalog {
    pub(super) fn built_in() -> Self {
        let mut kinds = BTreeMap::new();
        for (group, members) in BUILT_IN {
            for (name, plural, traits) in *members {
                let id = kind_id(group, plural);
                let scales = *group == "apps" && matches!(*name, "Deployment" | "ReplicaSet" | "StatefulSet");
                let scale = scales.then(scale::Paths::of_workloads);
                let selectable = selector::built_in_fields(group, name).iter().map(|it| (*it).to_owned()).collect();
                let (version, name) =
                    (if *group == "autoscaling" { "v2" } else { "v1" }.to_owned(), (*name).to_owned());
                let kind =
                    Kind { id: id.clone(), version, name, schema: None, scale, selectable, traits: traits.to_vec() };
                kinds.insert(id, vec![Arc::new(kind)]);
            }
        }
        Self { served: kinds, retired: BTreeSet::new() }
    }

    pub(super) fn versions(&self, id: &KindId) -> &[Arc<Kind>] {
        self.served.get(id).map_or(&[], Vec::as_slice)
    }

    pub(super) fn find(&self, id: &KindId, version: &str) -> Option<Arc<Kind>> {
        self.versions(id).iter().find(|kind| kind.version == version).cloned()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<Kind>> {
        self.served.values().flatten()
    }

    /// Serves the kind that `crd` defines, in place of any earlier definition.
    pub(super) fn define(&mut self, crd: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (id, spec) = (defined_by(crd), &crd["spec"]);
        let served = spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
        let kinds = served.map(|version| {
            let mut traits = vec![Custom, Generation, VersionRequired];
            traits.extend((spec["scope"] == "Namespaced").then_some(Namespaced));
            traits.extend(version["subresources"]["status"].is_object().then_some(Status));
            let schema = version.pointer("/schema/openAPIV3Schema").cloned();
            let scale = scale::Paths::declared(&version["subresources"]["scale"]);
            let selectable = version["selectableFields"].as_array().into_iter().flatten();
            let selectable = selectable.map(|it| text(&it["jsonPath"]).trim_start_matches('.').to_owned()).collect();
            let (version, name) = (text(&version["name"]), text(&spec["names"]["kind"]));
            Arc::new(Kind { id: id.clone(), version, name, schema, scale, selectable, traits })
        });
        self.served.insert(id.clone(), kinds.collect());
    }

    pub(super) fn forget(&mut self, id: &KindId) {
        for kind in self.served.remove(id).into_iter().flatten() {
            self.retired.insert((kind.group().to_owned(), kind.name.clone()));
        }
    }

    pub(super) fn has_served(&self, group: &str, name: &str) -> bool {
        self.all().any(|kind| kind.is(group, name)) || self.retired.contains(&(group.to_owned(), name.to_owned()))
    }
}

pub(super) fn kind_id(group: &str, plural: &str) -> KindId {
    Arc::new((group.to_owned(), plural.to_owned()))
}

pub(super) fn defined_by(crd: &Value) -> KindId {
    let spec = &crd["spec"];
    kind_id(spec["group"].as_str().unwrap_or_default(), spec["names"]["plural"].as_str().unwrap_or_default())
}

pub(super) fn is_built_in(id: &KindId) -> bool {
    BUILT_IN.iter().any(|(group, members)| *group == id.0 && members.iter().any(|(_, plural, _)| *plural == id.1))
}
