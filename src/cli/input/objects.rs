//! Takes the objects out of documents, and checks those of the operator's own kinds.

use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use super::{
    document::Document,
    place::{FieldPath, Finding},
    problem::{COUNTED, LISTED, Problem},
    schema,
};

/// What the API server adds to an object's metadata, and `kubectl get` therefore prints.
const SERVER_SET: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

static CRDS: LazyLock<Vec<CustomResourceDefinition>> = LazyLock::new(crate::crds);

/// An object of the cluster, as a file would have it.
pub(crate) fn without_server_metadata(mut object: Value) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|key, _| !SERVER_SET.contains(&key.as_str()));
    }
    object
}

pub(super) fn of(documents: Vec<Document>) -> Result<Vec<Value>, Problem> {
    let (mut objects, mut first, mut count) = (Vec::new(), Vec::new(), 0);
    for (Document { value, lines }, number) in documents.into_iter().zip(1..) {
        let mut findings = Vec::new();
        unpack(value, &FieldPath::default(), &mut objects, &mut findings);
        findings.sort_by_cached_key(|finding| lines.of(&finding.path));
        let describe = |finding: &Finding| format!("line {} (document {number}): {finding}", lines.of(&finding.path));
        first.extend(findings.iter().take(LISTED - first.len()).map(describe));
        count += findings.len();
        if count >= COUNTED {
            break;
        }
    }
    if count == 0 { Ok(objects) } else { Err(Problem::Invalid { first, count }) }
}

fn unpack(mut value: Value, path: &FieldPath, objects: &mut Vec<Value>, findings: &mut Vec<Finding>) {
    if findings.len() >= COUNTED {
        return;
    }
    // For kubectl it is the field that makes a list, whatever the kind.
    let is_list = value.get("items").is_some();
    if is_list || value.is_array() {
        let (path, items) = if is_list { (path.key("items"), value["items"].take()) } else { (path.clone(), value) };
        match items {
            Value::Array(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    unpack(item, &path.index(index), objects, findings);
                }
            }
            Value::Null => {}
            other => findings.push(path.finding(schema::mismatch("array", &other))),
        }
        return;
    }
    match schema::of(&value, path, &CRDS) {
        Ok(root) => {
            if let Some(fields) = value.as_object_mut().filter(|_| root.is_some()) {
                fields.remove("status");
            }
            value = without_server_metadata(value);
            if let Some(other) = value.get("metadata").filter(|it| root.is_none() && !it.is_object() && !it.is_null()) {
                findings.push(path.key("metadata").finding(schema::mismatch("object", other)));
            }
            root.inspect(|root| schema::check_object(&value, root, path, findings));
        }
        Err(finding) => findings.push(finding),
    }
    objects.push(value);
}
