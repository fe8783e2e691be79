//! Which objects a list, a watch or a collection delete is about.

use serde_json::Value;

use super::{kinds::Kind, object::Object, validation};
use crate::{reply::Refusal, route::Query};

pub(super) struct Filter {
    namespace: Option<String>,
    requirements: Vec<Requirement>,
}

struct Requirement {
    subject: Subject,
    /// The values that satisfy it, or `None` if any does.
    values: Option<Vec<String>>,
    negated: bool,
}

enum Subject {
    Label(String),
    Name,
    Namespace,
    /// A JSON pointer, and the text that the field has while it is absent.
    Field(String, &'static str),
}

/// What a field selector can name in a built-in kind, besides its name and namespace.
pub(super) fn built_in_fields(group: &str, kind: &str) -> &'static [&'static str] {
    match (group, kind) {
        ("", "Pod") => &[
            "spec.nodeName",
            "spec.restartPolicy",
            "spec.schedulerName",
            "spec.serviceAccountName",
            "spec.hostNetwork",
            "status.phase",
            "status.podIP",
            "status.nominatedNodeName",
        ],
        ("", "Event") => &[
            "involvedObject.kind",
            "involvedObject.namespace",
            "involvedObject.name",
            "involvedObject.uid",
            "involvedObject.apiVersion",
            "involvedObject.resourceVersion",
            "involvedObject.fieldPath",
            "reason",
            "reportingComponent",
            "source",
            "type",
        ],
        ("events.k8s.io", "Event") => &[
            "regarding.kind",
            "regarding.namespace",
            "regarding.name",
            "regarding.uid",
            "regarding.apiVersion",
            "regarding.resourceVersion",
            "regarding.fieldPath",
            "reason",
            "reportingController",
            "type",
        ],
        ("", "Secret") => &["type"],
        ("", "Service") => &["spec.clusterIP", "spec.type"],
        ("", "Namespace") => &["status.phase"],
        ("", "Node") => &["spec.unschedulable"],
        ("batch", "Job") => &["status.successful"],
        _ => &[],
    }
}

impl Filter {
    pub(super) fn parse(kind: &Kind, namespace: Option<&str>, query: &Query) -> Result<Self, Refusal> {
        let mut requirements = Vec::new();
        for term in query.get("labelSelector").into_iter().flat_map(terms) {
            let unparsable = || Refusal::bad_request(format!("unable to parse requirement: {term:?}"));
            requirements.push(label_requirement(term.trim()).ok_or_else(unparsable)?);
        }
        for term in query.get("fieldSelector").into_iter().flat_map(terms).filter(|term| !term.is_empty()) {
            requirements.push(field_requirement(kind, term)?);
        }
        Ok(Self { namespace: namespace.map(str::to_owned), requirements })
    }

    pub(super) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub(super) fn matches(&self, object: &Object) -> bool {
        self.namespace().is_none_or(|namespace| *namespace == *object.key.namespace)
            && self.requirements.iter().all(|requirement| requirement.matches(object))
    }
}

impl Requirement {
    fn matches(&self, object: &Object) -> bool {
        let text;
        let actual = match &self.subject {
            Subject::Label(key) => object.label(key),
            Subject::Name => Some(&*object.key.name),
            Subject::Namespace => Some(&*object.key.namespace),
            Subject::Field(pointer, absent) => {
                text = match object.value().ok().and_then(|mut it| Some(it.pointer_mut(pointer)?.take())) {
                    None | Some(Value::Null) => (*absent).to_owned(),
                    Some(Value::String(text)) => text,
                    Some(other) => other.to_string(),
                };
                Some(text.as_str())
            }
        };
        let accepted = |actual| self.values.as_ref().is_none_or(|values| values.iter().any(|value| value == actual));
        actual.is_some_and(accepted) != self.negated
    }
}

/// Splits at the commas that are outside parentheses.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut in_set = false;
    selector.split(move |c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    })
}

/// The two sides of `=`, `==` or `!=`, and whether it is the last.
fn comparison(term: &str) -> Option<(&str, &str, bool)> {
    ["!=", "==", "="].iter().find_map(|sign| term.split_once(sign).map(|(left, right)| (left, right, *sign == "!=")))
}

fn label_requirement(term: &str) -> Option<Requirement> {
    let (key, values, negated) = if let Some((left, set)) = term.split_once('(') {
        let (key, operator) = left.trim_end().rsplit_once(char::is_whitespace)?;
        let negated = match operator {
            "in" => false,
            "notin" => true,
            _ => return None,
        };
        (key, Some(set.strip_suffix(')')?.split(',').collect()), negated)
    } else if let Some((key, value, negated)) = comparison(term) {
        (key, Some(vec![value]), negated)
    } else {
        term.strip_prefix('!').map_or((term, None, false), |key| (key, None, true))
    };
    let key = key.trim();
    let values: Option<Vec<_>> = values.map(|values| values.iter().map(|value| value.trim().to_owned()).collect());
    let valid = validation::is_qualified_name(key) && values.iter().flatten().all(|it| validation::is_label_value(it));
    valid.then(|| Requirement { subject: Subject::Label(key.to_owned()), values, negated })
}

fn field_requirement(kind: &Kind, term: &str) -> Result<Requirement, Refusal> {
    let (field, value, negated) =
        comparison(term).ok_or_else(|| Refusal::bad_request(format!("invalid selector: can't understand {term:?}")))?;
    let subject = match field {
        "metadata.name" => Subject::Name,
        "metadata.namespace" => Subject::Namespace,
        _ if kind.selectable.iter().any(|known| known == field) => field_subject(kind, field),
        _ => return Err(Refusal::bad_request(format!("field label not supported: {field}"))),
    };
    Ok(Requirement { subject, values: Some(vec![value.to_owned()]), negated })
}

/// A few selectors differ from their field's path, and the real server would have defaulted some fields.
fn field_subject(kind: &Kind, field: &str) -> Subject {
    let (path, absent) = match (kind.name.as_str(), field) {
        _ if kind.schema.is_some() => (field, ""),
        ("Event", "source") => ("source.component", ""),
        ("Job", "status.successful") => ("status.succeeded", "0"),
        ("Secret", "type") => (field, "Opaque"),
        ("Service", "spec.type") => (field, "ClusterIP"),
        (_, "spec.restartPolicy") => (field, "Always"),
        (_, "spec.schedulerName") => (field, "default-scheduler"),
        (_, "spec.hostNetwork" | "spec.unschedulable") => (field, "false"),
        _ => (field, ""),
    };
    Subject::Field(format!("/{}", path.replace('.', "/")), absent)
}
