//! YAML as `sigs.k8s.io/yaml` writes it: sorted keys, unindented list dashes, and quotes only where needed.
//!
//! Go also folds long text at its spaces and writes text with line breaks as a block. No name or pattern has either,
//! so such text is simply quoted.

use std::collections::BTreeMap;

use serde_json::Value;

/// A document whose top level is a map.
pub(crate) fn to_string(document: &Value) -> String {
    lines(document).into_iter().map(|line| line + "\n").collect()
}

fn lines(value: &Value) -> Vec<String> {
    let mut out = Vec::new();
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (key, value) in BTreeMap::from_iter(fields) {
                let (key, inner) = (text(key), lines(value));
                let indent = match value {
                    Value::Object(fields) if !fields.is_empty() => "  ",
                    Value::Array(items) if !items.is_empty() => "",
                    _ => {
                        out.push(format!("{key}: {}", inner.concat()));
                        continue;
                    }
                };
                out.push(format!("{key}:"));
                out.extend(inner.iter().map(|line| format!("{indent}{line}")));
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                let bullets = std::iter::once("- ").chain(std::iter::repeat("  "));
                out.extend(bullets.zip(lines(item)).map(|(bullet, line)| format!("{bullet}{line}")));
            }
        }
        Value::String(string) => out.push(text(string)),
        scalar_or_empty => out.push(scalar_or_empty.to_string()),
    }
    out
}

fn text(string: &str) -> String {
    if reads_as_another_type(string) || string.contains(char::is_control) {
        return Value::from(string).to_string();
    }
    let opens_syntax = string.starts_with(|c| "#,[]{}&*!|>'\"%@` ".contains(c))
        || ["- ", "? ", "---", "..."].iter().any(|start| string.starts_with(start))
        || matches!(string, "-" | "?");
    if opens_syntax || string.ends_with([' ', ':']) || string.contains(": ") || string.contains(" #") {
        return format!("'{}'", string.replace('\'', "''"));
    }
    string.to_owned()
}

/// Whether YAML 1.1 would take the bare text for a null, a boolean, a number or a date.
fn reads_as_another_type(string: &str) -> bool {
    const WORDS: [&str; 13] = ["", "~", "null", "y", "n", "yes", "no", "on", "off", "true", "false", ".inf", ".nan"];
    let (lower, unsigned) = (string.to_lowercase(), string.strip_prefix(['+', '-']).unwrap_or(string));
    let spelt_regularly = string == string.to_uppercase() || string.get(1..) == lower.get(1..);
    if (WORDS.contains(&lower.as_str()) && spelt_regularly) || matches!(unsigned, ".inf" | ".Inf" | ".INF" | ".NaN") {
        return true;
    }
    let number = unsigned.replace('_', "");
    let in_radix =
        |prefix, radix| number.strip_prefix(prefix).is_some_and(|rest| u64::from_str_radix(rest, radix).is_ok());
    let digit_groups = |separator| {
        let groups: Vec<_> = number.split(separator).collect();
        let digits = |group: &&str| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit());
        groups.iter().all(digits).then(|| groups.iter().map(|group| group.len()).collect::<Vec<_>>())
    };
    unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.')
        && (number.parse::<f64>().is_ok()
            || in_radix("0x", 16)
            || in_radix("0o", 8)
            || in_radix("0b", 2)
            || digit_groups('-').is_some_and(|lengths| matches!(lengths[..], [4, 1..=2, 1..=2]))
            || digit_groups(':').is_some_and(|lengths| lengths[1..].iter().all(|length| *length <= 2)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn layout_follows_go() {
        let document = json!({"b": [{"y": {"z": [1, true]}, "x": {}}], "a": {"list": []}});
        assert_eq!(to_string(&document), "a:\n  list: []\nb:\n- x: {}\n  \"y\":\n    z:\n    - 1\n    - true\n");
    }

    #[test]
    fn text_is_quoted_only_where_it_must_be() {
        for plain in ["image-*", "a?c", "?bc", "-x", "none", "a:b", "1a", "1.2.3", "infinity", "nO"] {
            assert_eq!(text(plain), plain);
        }
        for syntax in ["*", "*-suffix", "[a-z]*", "-", "a: b"] {
            assert_eq!(text(syntax), format!("'{syntax}'"));
        }
        for other_type in ["", "123", "1e3", "0x1f", "no", "On", "NULL", "2024-01-02", "12:30"] {
            assert_eq!(text(other_type), format!("\"{other_type}\""));
        }
    }

    proptest! {
        #[test]
        fn any_pattern_reads_back_as_itself(pattern in "[ -~]{0,8}") {
            let read: BTreeMap<String, String> = serde_saphyr::from_str(&to_string(&json!({"k": pattern}))).unwrap();
            prop_assert_eq!(&read["k"], &pattern);
        }
    }
}
