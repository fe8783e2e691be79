//! The NodeResourceTopology CRD. Other projects install it too, so an existing one only ever gains.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion, JSONSchemaProps, JSONSchemaPropsOrArray,
};

use crate::api::topology;

/// Adds the versions and fields that `crd` lacks, and serves ours. Its storage version stays.
pub(crate) fn apply(crd: &mut CustomResourceDefinition) {
    let ours = topology::definition();
    for (key, value) in ours.metadata.annotations.into_iter().flatten() {
        crd.metadata.annotations.get_or_insert_default().entry(key).or_insert(value);
    }
    if crd.spec.versions.is_empty() {
        crd.spec = ours.spec;
        return;
    }
    for mut version in ours.spec.versions {
        let Some(existing) = crd.spec.versions.iter_mut().find(|existing| existing.name == version.name) else {
            crd.spec.versions.push(CustomResourceDefinitionVersion { storage: false, ..version });
            continue;
        };
        existing.served = true;
        if let Some((existing, ours)) = schema(existing).zip(schema(&mut version)) {
            add_fields(existing, ours);
        }
    }
}

fn schema(version: &mut CustomResourceDefinitionVersion) -> Option<&mut JSONSchemaProps> {
    version.schema.as_mut()?.open_api_v3_schema.as_mut()
}

fn add_fields(existing: &mut JSONSchemaProps, ours: &JSONSchemaProps) {
    // Naming a field of a schema that keeps unknown ones would start pruning inside that field.
    let takes_any =
        existing.x_kubernetes_preserve_unknown_fields == Some(true) || existing.additional_properties.is_some();
    if takes_any || existing.type_ != ours.type_ {
        return;
    }
    for (name, field) in ours.properties.iter().flatten() {
        let fields = existing.properties.get_or_insert_default();
        fields.entry(name.clone()).and_modify(|existing| add_fields(existing, field)).or_insert_with(|| field.clone());
    }
    if let (Some(JSONSchemaPropsOrArray::Schema(existing)), Some(JSONSchemaPropsOrArray::Schema(ours))) =
        (&mut existing.items, &ours.items)
    {
        add_fields(existing, ours);
    }
}
