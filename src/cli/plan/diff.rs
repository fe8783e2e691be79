//! The fields in which two objects differ.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;
use serde_json::Value;

/// One changed field. `null` stands for absent.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Field {
    /// As in `spec.containers[exporter].args[0]`. A list's entries go by name if they have one.
    pub(super) path: String,
    pub(super) from: Value,
    pub(super) to: Value,
}

pub(super) fn fields(before: &Value, after: &Value) -> Vec<Field> {
    let mut found = Vec::new();
    compare("", before, after, &mut found);
    found
}

fn compare(path: &str, from: &Value, to: &Value, found: &mut Vec<Field>) {
    match (from, to) {
        _ if from == to => {}
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let path = match key.chars().all(|c| c.is_ascii_alphanumeric()) {
                    true if path.is_empty() => key.clone(),
                    true => format!("{path}.{key}"),
                    false => format!("{path}[{key:?}]"),
                };
                compare(&path, &from[key], &to[key], found);
            }
        }
        (Value::Array(old), Value::Array(new)) => match names(old).zip(names(new)) {
            Some((old_names, new_names)) if keeps_order(&old_names, &new_names) => {
                let mut unmatched: HashMap<_, _> = old_names.iter().zip(old).collect();
                for (name, entry) in new_names.iter().zip(new) {
                    compare(&format!("{path}[{name}]"), unmatched.remove(name).unwrap_or(&Value::Null), entry, found);
                }
                for (name, entry) in old_names.iter().zip(old).filter(|(name, _)| unmatched.contains_key(name)) {
                    compare(&format!("{path}[{name}]"), entry, &Value::Null, found);
                }
            }
            _ => compare_by_position(path, old, new, found),
        },
        _ => found.push(Field { path: path.into(), from: from.clone(), to: to.clone() }),
    }
}

/// The entries' names, if each has its own. A flag's name is what comes before its value.
fn names(entries: &[Value]) -> Option<Vec<&str>> {
    fn name(entry: &Value) -> Option<&str> {
        let flag = entry.as_str().filter(|text| text.starts_with('-')).and_then(|flag| flag.split('=').next());
        flag.or(entry["name"].as_str()).or(entry["poolName"].as_str())
    }
    let names = entries.iter().map(name).collect::<Option<Vec<_>>>()?;
    (names.iter().collect::<HashSet<_>>().len() == names.len()).then_some(names)
}

fn keeps_order(old: &[&str], new: &[&str]) -> bool {
    let (in_old, in_new): (HashSet<_>, HashSet<_>) = (old.iter().collect(), new.iter().collect());
    old.iter().filter(|name| in_new.contains(name)).eq(new.iter().filter(|name| in_old.contains(name)))
}

/// Leaves out the common end, so that one inserted entry does not show as a change to all after it.
fn compare_by_position(path: &str, old: &[Value], new: &[Value], found: &mut Vec<Field>) {
    let common = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    let (old, new) = (&old[..old.len() - common], &new[..new.len() - common]);
    for index in 0..old.len().max(new.len()) {
        let [from, to] = [old, new].map(|entries| entries.get(index).unwrap_or(&Value::Null));
        compare(&format!("{path}[{index}]"), from, to, found);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn lines(before: Value, after: Value) -> Vec<String> {
        fields(&before, &after).iter().map(|Field { path, from, to }| format!("{path} {from} {to}")).collect()
    }

    #[test]
    fn entries_are_matched_by_name_and_otherwise_by_position() {
        assert_eq!(
            lines(
                json!({"c": [{"name": "a", "args": ["--x=1", "--y"]}, {"name": "b"}], "m": {"a/b": [1, 3, 4]}}),
                json!({"c": [{"name": "a", "args": ["--w", "--x=2", "--y"]}], "m": {"a/b": [1, 2, 3, 4]}}),
            ),
            [
                r#"c[a].args[--w] null "--w""#,
                r#"c[a].args[--x] "--x=1" "--x=2""#,
                r#"c[b] {"name":"b"} null"#,
                r#"m["a/b"][1] null 2"#,
            ]
        );
    }

    proptest! {
        #[test]
        fn lists_have_a_changed_field_exactly_if_they_differ(
            old in prop::collection::vec("-?[abc](=1)?", 0..4),
            new in prop::collection::vec("-?[abc](=1)?", 0..4),
        ) {
            prop_assert_eq!(fields(&json!(old), &json!(new)).is_empty(), old == new);
        }
    }
}
