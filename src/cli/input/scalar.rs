//! What kubectl makes of a YAML scalar. It follows YAML 1.1, but has neither dates nor numbers in base 60.

use base64::prelude::*;
use serde_json::Value;

/// `tag` is one of YAML's own, such as `int` for `!!int`, or empty for any other.
pub(super) fn value(text: &str, is_plain: bool, tag: Option<&str>) -> Result<Value, String> {
    let typed = |fits: fn(&Value) -> bool| plain(text).ok().filter(fits);
    let value = match tag {
        None if is_plain => return plain(text),
        Some("null") => typed(Value::is_null),
        Some("bool") => typed(Value::is_boolean),
        Some("int" | "float") => typed(Value::is_number),
        Some("binary") => {
            BASE64_STANDARD.decode(text.replace('\n', "")).ok().map(|bytes| String::from_utf8_lossy(&bytes).into())
        }
        _ => Some(text.into()),
    };
    value.ok_or_else(|| format!("{text:?} is not a !!{}", tag.unwrap_or_default()))
}

fn plain(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ if matches!(text, ".nan" | ".NaN" | ".NAN") || matches!(unsigned(text), ".inf" | ".Inf" | ".INF") => {
            return Err(format!("{text} is a number that JSON cannot hold; put it in quotes"));
        }
        _ if text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits)).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

/// A leading zero means octal, so `0644` is 420.
fn integer(text: &str) -> Option<Value> {
    let digits = unsigned(text).to_ascii_lowercase();
    let prefixes = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)];
    let (digits, radix) = prefixes.into_iter().find_map(|(start, radix)| Some((digits.strip_prefix(start)?, radix)))?;
    let size = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    serde_json::Number::from_i128(if text.starts_with('-') { -size } else { size }).map(Value::Number)
}

/// `300.0` is a whole number.
fn float(text: &str) -> Option<Value> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let is_whole = number.fract() == 0.0 && number.abs() < i64::MAX as f64;
    Some(if is_whole { (number as i64).into() } else { number.into() })
}
