//! Which objects a list, a watch or a collection delete is about.

use super::{object::Object, validation};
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
}

impl Filter {
    pub(super) fn parse(namespace: Option<&str>, query: &Query) -> Result<Self, Refusal> {
        let mut requirements = Vec::new();
        for term in query.get("labelSelector").into_iter().flat_map(terms) {
            let unparsable = || Refusal::bad_request(format!("unable to parse requirement: {term:?}"));
            requirements.push(label_requirement(term.trim()).ok_or_else(unparsable)?);
        }
        for term in query.get("fieldSelector").into_iter().flat_map(terms).filter(|term| !term.is_empty()) {
            requirements.push(field_requirement(term)?);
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
        let actual = match &self.subject {
            Subject::Label(key) => object.label(key),
            Subject::Name => Some(&*object.key.name),
            Subject::Namespace => Some(&*object.key.namespace),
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

fn field_requirement(term: &str) -> Result<Requirement, Refusal> {
    let (field, value, negated) =
        comparison(term).ok_or_else(|| Refusal::bad_request(format!("invalid selector: can't understand {term:?}")))?;
    let subject = match field {
        "metadata.name" => Subject::Name,
        "metadata.namespace" => Subject::Namespace,
        _ => return Err(Refusal::bad_request(format!("field label not supported: {field}"))),
    };
    Ok(Requirement { subject, values: Some(vec![value.to_owned()]), negated })
}
