//! Checks an object against its CRD, as the API server would, but with every mistake at once and with advice.

use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::api::ObjectMeta;
use serde_json::{Map, Value};

use super::{
    place::{FieldPath, Finding},
    problem::COUNTED,
};
use crate::{
    api::crd,
    go_compat::duration::{self, GoDuration, InvalidDuration},
};

/// A CRD leaves the metadata to the server.
static METADATA: LazyLock<JSONSchemaProps> = LazyLock::new(|| crd::properties(crd::schema::<ObjectMeta>()));

/// The schema for an object, or `None` if it is of another project's kind.
pub(super) fn of<'a>(
    object: &Value,
    path: &FieldPath,
    crds: &'a [CustomResourceDefinition],
) -> Result<Option<&'a JSONSchemaProps>, Finding> {
    let fields = object.as_object().ok_or_else(|| path.finding(mismatch("object", object)))?;
    let text = |key: &str| match fields.get(key) {
        Some(Value::String(text)) => Ok(text.as_str()),
        Some(other) => Err(path.key(key).finding(mismatch("string", other))),
        None => Err(match nearest(key, fields.keys().map(String::as_str)) {
            Some(misspelt) => path.key(misspelt).finding(format!("unknown field; did you mean {key:?}?")),
            None => path.key(key).finding("missing"),
        }),
    };
    let (api_version, kind) = (text("apiVersion")?, text("kind")?);
    let Some(crd) = crds.iter().find(|crd| crd.spec.names.kind == kind) else {
        let kinds = || crds.iter().map(|crd| crd.spec.names.kind.as_str());
        let is_our_group = crds.iter().any(|crd| api_version.split('/').next() == Some(&crd.spec.group));
        return match is_our_group {
            true => Err(path.key("kind").finding(not_among(kind, &kinds().collect::<Vec<_>>()))),
            false => Ok(None),
        };
    };
    let served: Vec<_> =
        crd.spec.versions.iter().map(|version| format!("{}/{}", crd.spec.group, version.name)).collect();
    let version = served.iter().position(|served| served == api_version).ok_or_else(|| {
        path.key("apiVersion").finding(not_among(api_version, &served.iter().map(String::as_str).collect::<Vec<_>>()))
    })?;
    Ok(crd.spec.versions[version].schema.as_ref().and_then(|schema| schema.open_api_v3_schema.as_ref()))
}

pub(super) fn check_object(object: &Value, root: &JSONSchemaProps, path: &FieldPath, findings: &mut Vec<Finding>) {
    check(object, root, path, findings);
    let (metadata, path) = (&object["metadata"], path.key("metadata"));
    if metadata.is_object() {
        check(metadata, &METADATA, &path, findings);
    }
    match (&metadata["name"], crd::only_name(root)) {
        (Value::Null, _) => findings.push(path.key("name").finding("missing")),
        (Value::String(name), Some(only)) if name != only => {
            findings.push(path.key("name").finding(format!("must be {only:?}, not {}", shown(&metadata["name"]))));
        }
        _ => {}
    }
}

fn check(value: &Value, schema: &JSONSchemaProps, path: &FieldPath, findings: &mut Vec<Finding>) {
    let Some(expected) = schema.type_.as_deref().filter(|_| findings.len() < COUNTED) else { return };
    let problem = match (expected, value) {
        ("object", Value::Object(fields)) => return check_fields(fields, schema, path, findings),
        ("array", Value::Array(items)) => {
            if let Some(JSONSchemaPropsOrArray::Schema(inner)) = &schema.items {
                items.iter().enumerate().for_each(|(index, item)| check(item, inner, &path.index(index), findings));
            }
            None
        }
        ("string", Value::String(text)) => check_text(text, schema),
        ("string", Value::Number(number)) if is_duration(schema) && number.as_u64() != Some(0) => {
            Some(format!("{number} needs a unit, as in {number}s"))
        }
        ("integer", Value::Number(number)) if number.is_i64() => number.as_i64().and_then(|n| check_range(n, schema)),
        ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) => None,
        _ if schema.enum_.is_some() => Some(format!("{} is not one of {:?}", shown(value), choices(schema))),
        _ => Some(mismatch(expected, value)),
    };
    findings.extend(problem.map(|problem| path.finding(problem)));
}

fn check_fields(fields: &Map<String, Value>, schema: &JSONSchemaProps, path: &FieldPath, findings: &mut Vec<Finding>) {
    for (key, value) in fields {
        let inner = match (&schema.properties, &schema.additional_properties) {
            (Some(known), _) => known.get(key),
            (None, Some(JSONSchemaPropsOrBool::Schema(inner))) => Some(&**inner),
            (None, _) => continue,
        };
        match inner {
            _ if findings.len() >= COUNTED => return,
            Some(_) if value.is_null() => {}
            Some(inner) => check(value, inner, &path.key(key), findings),
            None => findings.push(path.key(key).finding(unknown(key, schema))),
        }
    }
    let missing = schema.required.iter().flatten().filter(|key| fields.get(*key).is_none_or(Value::is_null));
    findings.extend(missing.map(|key| path.key(key).finding("missing")));
}

fn unknown(key: &str, schema: &JSONSchemaProps) -> String {
    let known = || schema.properties.iter().flatten();
    // A field one level too high is a slip of indentation.
    let holds_key = |inner: &JSONSchemaProps| match &inner.items {
        Some(JSONSchemaPropsOrArray::Schema(item)) => item.properties.iter().any(|fields| fields.contains_key(key)),
        _ => inner.properties.iter().any(|fields| fields.contains_key(key)),
    };
    let names: Vec<_> = known().map(|(name, _)| name.as_str()).collect();
    if let Some((parent, _)) = known().find(|(name, inner)| *name != "status" && holds_key(inner)) {
        format!("unknown field; it belongs under {parent:?}")
    } else if let Some(meant) = nearest(key, names.iter().copied()) {
        format!("unknown field; did you mean {meant:?}?")
    } else {
        format!("unknown field; the fields here are {}", names.join(", "))
    }
}

fn is_duration(schema: &JSONSchemaProps) -> bool {
    schema.pattern.as_deref() == Some(duration::PATTERN)
}

fn choices(schema: &JSONSchemaProps) -> Vec<&str> {
    schema.enum_.iter().flatten().filter_map(|choice| choice.0.as_str()).collect()
}

fn check_text(text: &str, schema: &JSONSchemaProps) -> Option<String> {
    if is_duration(schema) {
        // Go reads "-0", which the pattern refuses.
        let signed = text.starts_with('-').then(|| InvalidDuration::Negative(text.into()));
        return text.parse::<GoDuration>().err().or(signed).map(|error| error.to_string());
    }
    let choices = choices(schema);
    (schema.enum_.is_some() && !choices.contains(&text)).then(|| not_among(text, &choices))
}

fn check_range(number: i64, schema: &JSONSchemaProps) -> Option<String> {
    let is_narrow = schema.format.as_deref() == Some("int32");
    let least = schema.minimum.or(is_narrow.then_some(i32::MIN.into())).filter(|least| (number as f64) < *least);
    let most = schema.maximum.or(is_narrow.then_some(i32::MAX.into())).filter(|most| (number as f64) > *most);
    let too_small = least.map(|least| format!("{number} is less than {least}"));
    too_small.or(most.map(|most| format!("{number} is more than {most}")))
}

fn not_among(text: &str, choices: &[&str]) -> String {
    let advice = nearest(text, choices.iter().copied()).map(|meant| format!("; did you mean {meant:?}?"));
    format!("{} is not one of {choices:?}{}", shown(&text.into()), advice.unwrap_or_default())
}

pub(super) fn mismatch(expected: &str, found: &Value) -> String {
    let (expected, advice) = match (expected, found) {
        ("string", Value::Bool(_) | Value::Number(_)) => ("text", "; put it in quotes"),
        ("string", _) => ("text", ""),
        ("array", Value::Object(_)) => ("a list", "; start each item with \"- \""),
        ("array", _) => ("a list", ""),
        ("object", _) => ("an object", ""),
        ("boolean", _) => ("true or false", ""),
        ("integer", _) => ("a whole number", ""),
        _ => ("a number", ""),
    };
    format!("expected {expected}, found {}{advice}", shown(found))
}

fn shown(value: &Value) -> String {
    let text = value.to_string();
    text.char_indices().nth(60).map_or(text.clone(), |(end, _)| format!("{}...", &text[..end]))
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let comparable = candidates.filter(|candidate| !candidate.is_empty() && word.len() <= 2 * candidate.len());
    let scored = comparable.map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate));
    scored
        .filter(|(distance, candidate)| *distance <= candidate.len().div_ceil(3))
        .min()
        .map(|(_, candidate)| candidate)
}
