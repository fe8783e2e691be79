//! CustomResourceDefinitions, generated from the types.

use k8s_openapi::{
    Resource,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceColumnDefinition, CustomResourceDefinition, CustomResourceDefinitionNames,
        CustomResourceDefinitionSpec, CustomResourceDefinitionVersion, CustomResourceSubresourceStatus,
        CustomResourceSubresources, CustomResourceValidation, JSONSchemaProps, ValidationRule,
    },
};
use kube::{
    api::ObjectMeta,
    core::schema::{OptionalEnum, OptionalIntOrString, StructuralSchemaRewriter},
};
use schemars::{JsonSchema, generate::SchemaSettings, transform::AddNullable};
use serde_json::{Value, json};

use super::{
    operator::{self, NUMAResourcesOperator, OperatorSpec},
    resource,
    status::OperatorStatus,
};

/// Only a create is checked, so that an object made through `v1alpha1` can be given the status that says what is wrong.
/// A create has no status, and any later write has at least the default one. Kubernetes 1.29 lacks `optionalOldSelf`.
const NAME_RULE: &str = "has(self.status) || self.metadata.name == ";

/// The NUMAResourcesOperator's CRD.
pub(crate) fn operator() -> CustomResourceDefinition {
    let description = "Puts a topology exporter on each group of nodes.";
    let current = root::<OperatorSpec, OperatorStatus>(description);
    let mut alpha = current.clone();
    let group = &mut alpha["properties"]["spec"]["properties"]["nodeGroups"]["items"];
    group["properties"]["disablePodsFingerprinting"] = json!({"type": "boolean", "description": "It has no effect."});
    singleton::<NUMAResourcesOperator>("numaresop", operator::NAME, current, alpha)
}

/// The schema of a resource with a spec and a status.
pub(super) fn root<Spec: JsonSchema, Status: JsonSchema>(description: &str) -> Value {
    let mut properties = json!({
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        "spec": schema::<Spec>(),
        "status": schema::<Status>(),
    });
    // To kstatus a resource with no status at all is ready.
    properties["status"]["default"] = json!({"observedGeneration": -1});
    json!({"type": "object", "description": description, "properties": properties})
}

/// The CRD of a resource of which there is one, served as `v1` and as a deprecated `v1alpha1`.
///
/// There is no conversion between them, so give `v1alpha1` all of `v1`'s fields: a write through it drops the rest.
pub(super) fn singleton<K: Resource>(
    short_name: &str,
    name: &str,
    v1: Value,
    v1alpha1: Value,
) -> CustomResourceDefinition {
    let condition = |type_: &str, field: &str| format!(r#".status.conditions[?(@.type=="{type_}")].{field}"#);
    let column = |name: &str, type_: &str, json_path: String, priority| CustomResourceColumnDefinition {
        name: name.into(),
        type_: type_.into(),
        json_path,
        priority,
        ..Default::default()
    };
    let states =
        ["Available", "Progressing", "Degraded"].map(|type_| column(type_, "string", condition(type_, "status"), None));
    let rest = [
        column("Age", "date", ".metadata.creationTimestamp".into(), None),
        // kubectl shows the first match, and the base conditions come first with only one of them true.
        column("Message", "string", r#".status.conditions[?(@.status=="True")].message"#.into(), Some(1)),
    ];
    let columns: Vec<_> = states.into_iter().chain(rest).collect();
    let with_status = |version| CustomResourceDefinitionVersion {
        additional_printer_columns: Some(columns.clone()),
        subresources: Some(CustomResourceSubresources {
            status: Some(CustomResourceSubresourceStatus(json!({}))),
            scale: None,
        }),
        ..version
    };
    let mut v1 = version("v1", true, v1);
    if let Some(schema) = v1.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut()) {
        schema.x_kubernetes_validations = Some(vec![ValidationRule {
            rule: format!("{NAME_RULE}'{name}'"),
            message: Some(format!("metadata.name must be '{name}': a cluster has only one {}", K::KIND)),
            ..Default::default()
        }]);
    }
    let alpha = CustomResourceDefinitionVersion { deprecated: Some(true), ..version("v1alpha1", false, v1alpha1) };
    definition::<K>(short_name, vec![with_status(v1), with_status(alpha)])
}

/// The one name that a [`singleton`]'s schema allows.
#[cfg(feature = "cli")]
pub(crate) fn only_name(root: &JSONSchemaProps) -> Option<&str> {
    let mut rules = root.x_kubernetes_validations.iter().flatten();
    rules.find_map(|rule| rule.rule.strip_prefix(NAME_RULE)).map(|quoted| quoted.trim_matches('\''))
}

pub(crate) fn name<K: Resource>() -> String {
    format!("{}.{}", K::URL_PATH_SEGMENT, K::GROUP)
}

/// The CRD of a cluster-scoped kind.
pub(crate) fn definition<K: Resource>(
    short_name: &str,
    versions: Vec<CustomResourceDefinitionVersion>,
) -> CustomResourceDefinition {
    let names = CustomResourceDefinitionNames {
        kind: K::KIND.into(),
        list_kind: Some(format!("{}List", K::KIND)),
        plural: K::URL_PATH_SEGMENT.into(),
        singular: Some(K::KIND.to_lowercase()),
        short_names: (!short_name.is_empty()).then(|| vec![short_name.into()]),
        categories: None,
    };
    CustomResourceDefinition {
        metadata: ObjectMeta { name: Some(name::<K>()), ..ObjectMeta::default() },
        spec: CustomResourceDefinitionSpec {
            group: K::GROUP.into(),
            names,
            scope: "Cluster".into(),
            versions,
            ..Default::default()
        },
        status: None,
    }
}

pub(crate) fn version(name: &str, storage: bool, schema: Value) -> CustomResourceDefinitionVersion {
    CustomResourceDefinitionVersion {
        name: name.into(),
        served: true,
        storage,
        schema: Some(CustomResourceValidation { open_api_v3_schema: Some(properties(schema)) }),
        ..Default::default()
    }
}

pub(crate) fn properties(schema: Value) -> JSONSchemaProps {
    serde_json::from_value(schema).expect("the schemas are fixed, and tests build each")
}

/// A type's structural schema.
pub(crate) fn schema<T: JsonSchema>() -> Value {
    let settings =
        SchemaSettings::openapi3().with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let settings = settings.with_transform(AddNullable::default()).with_transform(StructuralSchemaRewriter);
    let settings = settings.with_transform(OptionalEnum).with_transform(OptionalIntOrString);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    forbid_null(&mut schema);
    schema
}

/// Makes the API server drop a `null`, as it does under the Go operator's CRDs, rather than store it.
fn forbid_null(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| !(matches!(keyword.as_str(), "nullable" | "title") || value.is_null()));
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("enum", Value::Array(values)) => values.retain(|value| !value.is_null()),
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(forbid_null),
            ("items" | "additionalProperties", inner) => forbid_null(inner),
            _ => {}
        }
    }
}

/// An installed CRD, read as plain JSON.
pub(crate) mod installed {
    use serde_json::Value;

    super::resource! {
        CustomResourceDefinition in "apiextensions.k8s.io" / "v1" as "customresourcedefinitions" {
            spec: Value,
        }
    }

    impl CustomResourceDefinition {
        /// Whether the API server would drop this field from a part of a `v1` object, such as `spec.rollout`.
        pub(crate) fn prunes_field(&self, part: &str, field: &str) -> bool {
            let mut versions = self.spec["versions"].as_array().into_iter().flatten();
            let Some(v1) = versions.find(|version| version["name"] == "v1") else { return false };
            let part =
                part.split('.').fold(&v1["schema"]["openAPIV3Schema"], |schema, name| &schema["properties"][name]);
            part["properties"].as_object().is_some_and(|fields| !fields.contains_key(field))
                && part["x-kubernetes-preserve-unknown-fields"] != true
        }
    }
}
