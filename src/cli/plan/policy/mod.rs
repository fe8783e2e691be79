//! Takes the object templates out of the policies of Advanced Cluster Management (ACM).

mod compliance;

use serde_json::Value;

use self::compliance::Compliance;
use super::kinds::{self, Harmless};
use crate::{
    api::{operator, scheduler},
    cli::input,
};

const POLICY: &str = "Policy.policy.open-cluster-management.io";
const CONFIGURATION_POLICY: &str = "ConfigurationPolicy.policy.open-cluster-management.io";

/// What becomes of an object when its policy no longer has it: the `pruneObjectBehavior`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pruning {
    Never,
    Always,
    /// Only the policy's status on the cluster tells whether it created the object.
    IfCreated,
}

/// One object of a policy.
pub(super) struct Template {
    /// The kind and name of the outermost policy.
    pub(super) policy: String,
    pub(super) object: Value,
    pub(super) pruning: Pruning,
    /// The compliance types for the object and for its metadata, or why its effect cannot be told.
    rule: Result<[Compliance; 2], &'static str>,
}

impl Template {
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        self.rule.err()
    }

    pub(super) fn deletes(&self) -> bool {
        matches!(self.rule, Ok([Compliance::Absent, _]))
    }

    /// The object once it complies, or `None` if it must not exist.
    pub(super) fn enforce(&self, live: Option<&Value>) -> Option<Value> {
        let Ok([compliance, for_metadata]) = self.rule else { return live.cloned() };
        compliance.enforce(for_metadata, &self.object, live)
    }
}

/// Removes the policies from `objects`, and returns their templates. A disabled policy has none.
pub(super) fn take(objects: &mut Vec<Value>, harmless: &Harmless<'_>) -> Vec<Template> {
    let is_policy = |object: &mut Value| {
        [POLICY, CONFIGURATION_POLICY].contains(&kinds::qualified(object).as_str()) && !harmless.anywhere(object)
    };
    let mut found = Vec::new();
    for policy in objects.extract_if(.., is_policy) {
        let title = input::names(std::slice::from_ref(&policy));
        if kinds::qualified(&policy) == CONFIGURATION_POLICY {
            found.extend(templates(&title, &policy));
        } else if policy["spec"]["disabled"] != true {
            let inner = entries(&policy["spec"]["policy-templates"]).iter();
            found.extend(inner.flat_map(|entry| templates(&title, &entry["objectDefinition"])));
        }
    }
    found
}

/// A value that should have been a list is its own entry, and so is not passed over.
fn entries(list: &Value) -> &[Value] {
    match list {
        Value::Null => &[],
        Value::Array(entries) => entries,
        other => std::slice::from_ref(other),
    }
}

fn templates(title: &str, policy: &Value) -> Vec<Template> {
    let spec = &policy["spec"];
    let pruning = match spec["pruneObjectBehavior"].as_str() {
        None | Some("None") => Pruning::Never,
        Some("DeleteAll") => Pruning::Always,
        Some(_) => Pruning::IfCreated,
    };
    let template = |object: &Value, rule| Template { policy: title.into(), object: object.clone(), pruning, rule };
    if kinds::qualified(policy) != CONFIGURATION_POLICY {
        return vec![template(policy, Err("is not a ConfigurationPolicy"))];
    }
    if spec["object-templates-raw"].as_str().is_some_and(|raw| !raw.is_empty()) {
        return vec![template(policy, Err("has object-templates-raw"))];
    }
    entries(&spec["object-templates"]).iter().map(|entry| template(&entry["objectDefinition"], rule(entry))).collect()
}

fn rule(entry: &Value) -> Result<[Compliance; 2], &'static str> {
    let object = &entry["objectDefinition"];
    let is_text = |pointer| object.pointer(pointer).and_then(Value::as_str).is_some_and(|text| !text.is_empty());
    let own = [("NUMAResourcesOperator", operator::NAME), ("NUMAResourcesScheduler", scheduler::NAME)];
    if has_template(object) {
        return Err("has a template in {{ }}");
    }
    if !["/apiVersion", "/kind", "/metadata/name"].into_iter().all(is_text) {
        return Err("lacks an apiVersion, a kind or a name");
    }
    if own.iter().any(|(kind, name)| object["kind"] == *kind && object["metadata"]["name"] != *name) {
        return Err("has the wrong name");
    }
    // Any edit then deletes the object first, and with it everything that it owns.
    if entry["recreateOption"] == "Always" {
        return Err("has recreateOption: Always");
    }
    let compliance = Compliance::parse(&entry["complianceType"]).ok_or("has no valid complianceType")?;
    Ok([compliance, Compliance::parse(&entry["metadataComplianceType"]).unwrap_or(compliance)])
}

fn has_template(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains("{{"),
        Value::Array(items) => items.iter().any(has_template),
        Value::Object(fields) => fields.iter().any(|(key, value)| key.contains("{{") || has_template(value)),
        _ => false,
    }
}
