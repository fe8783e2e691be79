//! Field selectors, as the server takes them and as they apply to an object at hand.

use std::fmt;

use serde_json::Value;

use super::record::Record;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FieldSelector(Vec<Term>);

#[derive(Clone, Debug, PartialEq)]
enum Term {
    Comparison {
        field: String,
        value: String,
        equal: bool,
    },
    /// Kept as it is, so that the server's refusal of the watch names it.
    Malformed(String),
}

impl FieldSelector {
    /// A backslash escapes a comma, an equals sign or itself in a value.
    pub(crate) fn parse(text: &str) -> Self {
        let mut escaped = false;
        let terms = text.split(|c| {
            let splits = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            splits
        });
        Self(terms.filter(|term| !term.is_empty()).map(Term::parse).collect())
    }

    pub(super) fn and(mut self, field: &str, value: &str) -> Self {
        self.0.push(Term::Comparison { field: field.into(), value: value.into(), equal: true });
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn malformed(&self) -> Option<&str> {
        self.0.iter().find_map(|term| if let Term::Malformed(text) = term { Some(text.as_str()) } else { None })
    }

    /// The first of its fields that is not part of the metadata.
    pub(crate) fn outside_metadata(&self) -> Option<&str> {
        self.0.iter().find_map(|term| match term {
            Term::Comparison { field, .. } if !field.starts_with("metadata.") => Some(field.as_str()),
            _ => None,
        })
    }

    /// The terms that `other` does not have.
    pub(crate) fn beyond(&self, other: &Self) -> Self {
        Self(self.0.iter().filter(|term| !other.0.contains(term)).cloned().collect())
    }

    pub(crate) fn matches(&self, record: &Record) -> bool {
        self.is_empty()
            || serde_json::from_str(record.json()).is_ok_and(|object| self.0.iter().all(|term| term.matches(&object)))
    }
}

impl Term {
    fn parse(text: &str) -> Self {
        let Some((left, right)) = text.split_once('=') else { return Self::Malformed(text.into()) };
        let (field, equal, right) = match left.strip_suffix('!') {
            Some(field) => (field, false, right),
            None => (left, true, right.strip_prefix('=').unwrap_or(right)),
        };
        if field.is_empty() {
            return Self::Malformed(text.into());
        }
        let mut chars = right.chars();
        let value = std::iter::from_fn(|| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) }));
        Self::Comparison { field: field.into(), value: value.collect(), equal }
    }

    fn matches(&self, object: &Value) -> bool {
        let Self::Comparison { field, value, equal } = self else { return false };
        // Two of the server's selectable fields are not named after their path.
        let path = match (object["kind"].as_str(), field.as_str()) {
            (Some("Job"), "status.successful") => "status.succeeded",
            (Some("Event"), "source") if object["source"]["component"].is_null() => "reportingComponent",
            (Some("Event"), "source") => "source.component",
            _ => field,
        };
        let same = match path.split('.').fold(object, |value, name| &value[name]) {
            Value::String(text) => text == value,
            // A built-in kind leaves a zero out, and is selected by it all the same.
            Value::Null => value.is_empty() || (is_built_in(object) && matches!(value.as_str(), "false" | "0")),
            other => value.parse::<Value>().is_ok_and(|value| value == *other),
        };
        same == *equal
    }
}

fn is_built_in(object: &Value) -> bool {
    object["apiVersion"].as_str().is_some_and(|api_version| !api_version.contains('.'))
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, term)| {
            f.write_str(if position == 0 { "" } else { "," })?;
            match term {
                Term::Malformed(text) => f.write_str(text),
                Term::Comparison { field, value, equal } => {
                    let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
                    write!(f, "{field}{}{value}", if *equal { "=" } else { "!=" })
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;
    use crate::object::Kind;

    #[test]
    fn terms_compare_text_numbers_and_absent_fields() {
        let pod = r#"{"metadata":{"name":"a,b=c"},"spec":{"nodeName":"n","priority":5}}"#;
        let pod = Record::parse(&Kind::of::<Pod>(), pod).unwrap();
        let matches = |text| FieldSelector::parse(text).matches(&pod);
        assert!(matches(
            r"metadata.name==a\,b\=c,spec.nodeName!=m,spec.priority=5,spec.hostNetwork=false,status.phase="
        ));
        assert!(!matches("spec.nodeName=m") && !matches("spec.nodeName!=n") && !matches("spec.nodeName"));
    }

    #[test]
    fn a_value_cannot_add_a_term() {
        let selector = FieldSelector::default().and("metadata.name", r"a,type=b\");
        assert_eq!(FieldSelector::parse(&selector.to_string()), selector);
    }
}
