//! Label selectors, checked as the API server checks them. A CRD's schema lets any text through.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector};

use crate::api::text::excerpt;

/// A malformed selector. Its text starts with the path inside the selector.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {value:?} {problem}")]
pub(crate) struct InvalidSelector {
    field: String,
    value: String,
    problem: &'static str,
}

pub(crate) fn parse(selector: &LabelSelector) -> Result<Selector, InvalidSelector> {
    let check = |valid: bool, field: &dyn Fn() -> String, value: &str, problem| match valid {
        true => Ok(()),
        false => Err(InvalidSelector { field: field(), value: excerpt(value), problem }),
    };
    let mut expressions = Vec::new();
    for (key, value) in selector.match_labels.iter().flatten() {
        check(is_label_key(key), &|| "matchLabels".into(), key, "is not a valid label key")?;
        check(is_label_value(value), &|| format!("matchLabels[{key}]"), value, "is not a valid label value")?;
        expressions.push(Expression::Equal(key.clone(), value.clone()));
    }
    for (index, requirement) in selector.match_expressions.iter().flatten().enumerate() {
        let (key, operator) = (requirement.key.clone(), requirement.operator.as_str());
        let field = |name: &'static str| move || format!("matchExpressions[{index}].{name}");
        check(is_label_key(&key), &field("key"), &key, "is not a valid label key")?;
        let values = requirement.values.as_deref().unwrap_or_default();
        for value in values {
            check(is_label_value(value), &field("values"), value, "is not a valid label value")?;
        }
        let (expression, takes_values) = match operator {
            "In" => (Expression::In(key, values.iter().cloned().collect()), true),
            "NotIn" => (Expression::NotIn(key, values.iter().cloned().collect()), true),
            "Exists" => (Expression::Exists(key), false),
            "DoesNotExist" => (Expression::DoesNotExist(key), false),
            _ => {
                let problem = "is not a valid label selector operator; use In, NotIn, Exists or DoesNotExist";
                return Err(InvalidSelector { field: field("operator")(), value: excerpt(operator), problem });
            }
        };
        let problem = if takes_values { "needs at least one value" } else { "takes no values" };
        check(takes_values != values.is_empty(), &field("operator"), operator, problem)?;
        expressions.push(expression);
    }
    Ok(expressions.into_iter().collect())
}

pub(crate) fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_."))
}

pub(crate) fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_object_name) && !name.is_empty() && is_label_value(name)
}

/// Whether `text` is a DNS subdomain, as most objects' names must be.
pub(crate) fn is_object_name(text: &str) -> bool {
    let lower_case = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253 && text.split('.').all(|label| is_word(label, lower_case, "-"))
}

/// Whether `text` starts and ends with a `letter`, and has only those and `inner` characters between.
fn is_word(text: &str, letter: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(letter) && text.ends_with(letter) && text.chars().all(|c| letter(c) || inner.contains(c))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use kube::core::SelectorExt;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn parsed(selector: Value) -> Result<String, String> {
        parse(&serde_json::from_value(selector).unwrap()).map(|ok| ok.to_string()).map_err(|error| error.to_string())
    }

    fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }

    #[test]
    fn valid_selectors_parse() {
        assert_eq!(parsed(json!({})).unwrap(), "");
        assert_eq!(parsed(json!({"matchLabels": {"a.io/B_c": ""}})).unwrap(), "a.io/B_c=");
        assert_eq!(parsed(expression("role", "NotIn", &["b", "a"])).unwrap(), "role notin (a,b)");
    }

    #[test]
    fn a_malformed_selector_is_named_by_field_and_value() {
        for (selector, start) in [
            (json!({"matchLabels": {"a b": "c"}}), r#"matchLabels: "a b" is not"#),
            (json!({"matchLabels": {"A.io/b": "c"}}), r#"matchLabels: "A.io/b" is not"#),
            (json!({"matchLabels": {"a": "-c"}}), r#"matchLabels[a]: "-c" is not"#),
            (expression("a/b/c", "Exists", &[]), r#"matchExpressions[0].key: "a/b/c" is not"#),
            (expression("a", "in", &["b"]), r#"matchExpressions[0].operator: "in" is not"#),
            (expression("a", "In", &[]), r#"matchExpressions[0].operator: "In" needs"#),
            (expression("a", "Exists", &["b"]), r#"matchExpressions[0].operator: "Exists" takes no"#),
            (expression("a", "In", &["é"]), r#"matchExpressions[0].values: "é" is not"#),
        ] {
            let error = parsed(selector).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }

    proptest! {
        #[test]
        fn a_selector_matches_what_its_operator_says(
            operator in "In|NotIn|Exists|DoesNotExist",
            values in proptest::collection::vec("[ab]?", 0..3),
            label in proptest::option::of("[abc]?"),
        ) {
            let values: Vec<_> = values.iter().map(String::as_str).collect();
            let selector = parse(&serde_json::from_value(expression("k", &operator, &values)).unwrap());
            prop_assert_eq!(selector.is_ok(), operator.ends_with("In") != values.is_empty());
            let listed = label.as_deref().is_some_and(|label| values.contains(&label));
            let holds = if operator.ends_with("In") { listed } else { label.is_some() };
            let labels = BTreeMap::from_iter(label.map(|value| ("k".to_owned(), value)));
            prop_assert!(selector.is_err() || selector.unwrap().matches(&labels) == (holds != operator.contains("Not")));
        }

        #[test]
        fn any_text_is_either_named_in_an_error_or_printed_as_given(key in "[a-cA./_ é-]{0,6}", value in "[aA.=, é-]{0,4}") {
            let (printed, quoted) = (format!("{key}={value}"), [format!("{key:?}"), format!("{value:?}")]);
            match parsed(json!({"matchLabels": {&key: &value}})) {
                Ok(text) => prop_assert!(text == printed && !value.contains(['=', ',']) && !text.contains([' ', 'é'])),
                Err(error) => prop_assert!(quoted.iter().any(|text| error.contains(text))),
            }
        }
    }
}
