//! Reads the files that people give to `-f`.

mod document;
mod place;
mod schema;
#[cfg(test)]
mod tests;
mod text;

use std::{fs::File, io, path::Path};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use self::{
    document::Document,
    place::{FieldPath, Finding},
};

/// More findings than this are counted and not listed.
const LISTED: usize = 20;
/// What the API server adds to an object's metadata, and `kubectl get` therefore prints.
const SERVER_SET: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

/// Why a file cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{file}: {problem}")]
pub(crate) struct ManifestError {
    file: String,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("larger than the limit of {} MiB", text::MAX_BYTES >> 20)]
    TooLarge,
    #[error("line {0}: not UTF-8 or UTF-16 text; save the file as UTF-8")]
    Encoding(usize),
    #[error("{0}")]
    Syntax(String),
    #[error("its aliases expand past the limit of {} values or {} MiB", document::MAX_ALIASED, text::MAX_BYTES >> 20)]
    Expansion,
    #[error("holds no object")]
    Empty,
    #[error("{}", list(.0))]
    Invalid(Vec<String>),
}

fn list(findings: &[String]) -> String {
    let listed = findings[..findings.len().min(LISTED)].join("\n  ");
    match findings.len() {
        1 => listed,
        count @ ..=LISTED => format!("{count} mistakes\n  {listed}"),
        count => format!("{count} mistakes, of which the first {LISTED} are\n  {listed}"),
    }
}

/// The objects in a YAML or JSON file, in order and with lists unpacked. `-` is standard input.
///
/// Each has an `apiVersion` and a `kind`. Those of the operator's own kinds fit their CRD, and come without their
/// status and the metadata that a server sets. A `null` stays, since `kubectl apply` takes it for a removal.
pub(crate) fn read(path: &Path) -> Result<Vec<Value>, ManifestError> {
    let (file, text) = if path == Path::new("-") {
        ("standard input".into(), text::read(io::stdin().lock()))
    } else {
        (path.display().to_string(), File::open(path).map_err(Problem::from).and_then(text::read))
    };
    text.and_then(|text| objects(&text)).map_err(|problem| ManifestError { file, problem })
}

fn objects(text: &str) -> Result<Vec<Value>, Problem> {
    let crds = crate::crds();
    let (mut objects, mut mistakes) = (Vec::new(), Vec::new());
    for (index, Document { value, lines }) in document::parse(text)?.into_iter().enumerate() {
        let mut findings = Vec::new();
        unpack(value, &FieldPath::default(), &crds, &mut objects, &mut findings);
        let mut findings: Vec<_> = findings.into_iter().map(|finding| (lines.of(&finding.path), finding)).collect();
        findings.sort_by_key(|(line, _)| *line);
        let described =
            findings.iter().map(|(line, finding)| format!("line {line} (document {}): {finding}", index + 1));
        mistakes.extend(described);
    }
    match (mistakes.is_empty(), objects.is_empty()) {
        (false, _) => Err(Problem::Invalid(mistakes)),
        (true, true) => Err(Problem::Empty),
        (true, false) => Ok(objects),
    }
}

fn unpack(
    mut value: Value,
    path: &FieldPath,
    crds: &[CustomResourceDefinition],
    objects: &mut Vec<Value>,
    findings: &mut Vec<Finding>,
) {
    let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value.get("items").is_some();
    if is_list || value.is_array() {
        let (path, items) = if is_list { (path.key("items"), value["items"].take()) } else { (path.clone(), value) };
        match items {
            Value::Array(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    unpack(item, &path.index(index), crds, objects, findings);
                }
            }
            Value::Null => {}
            other => findings.push(path.finding(schema::mismatch("array", &other))),
        }
        return;
    }
    match schema::of(&value, path, crds) {
        Ok(Some(root)) => {
            if let Some(fields) = value.as_object_mut() {
                fields.remove("status");
            }
            if let Some(metadata) = value.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.retain(|key, _| !SERVER_SET.contains(&key.as_str()));
            }
            schema::check_object(&value, root, path, findings);
        }
        Ok(None) => {}
        Err(finding) => findings.push(finding),
    }
    objects.push(value);
}
