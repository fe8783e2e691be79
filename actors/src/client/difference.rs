//! The fields in which an object differs from what is wanted of it, for telling whether a write has held.

use std::{fmt, hash::Hasher};

use fnv::FnvHasher;
use serde_json::Value;

/// Prints as `spec.containers[exporter].args`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FieldPath(pub(super) Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Segment {
    Field(String),
    /// The entry of a list that has this name.
    Entry(String),
}

/// One field that a write would change.
#[derive(Debug)]
pub(crate) struct Difference {
    pub(crate) path: FieldPath,
    /// The [`digest`] of its present value.
    pub(crate) live: u64,
    pub(crate) wanted: u64,
    /// Something that is wanted is missing or different. Otherwise the object only has more than that.
    pub(crate) lacks: bool,
}

impl Difference {
    pub(crate) fn new(path: FieldPath, live: &Value, wanted: &Value) -> Self {
        Self { path, live: digest(live), wanted: digest(wanted), lacks: !contains(live, wanted) }
    }

    /// The object itself is to be created, or deleted.
    pub(crate) fn existence(wanted: bool) -> Self {
        Self { path: FieldPath::default(), live: (!wanted).into(), wanted: wanted.into(), lacks: wanted }
    }

    pub(crate) fn is_existence(&self) -> bool {
        self.path.0.is_empty()
    }

    /// Whether a wanted field is not there at all.
    pub(crate) fn is_dropped(&self) -> bool {
        self.lacks && self.live == digest(&Value::Null)
    }
}

impl FieldPath {
    pub(crate) fn status() -> Self {
        Self::through(&["status"])
    }

    pub(crate) fn through(fields: &[&str]) -> Self {
        Self(fields.iter().map(|field| Segment::Field((*field).into())).collect())
    }

    /// The value at this path, or `null`.
    pub(crate) fn of<'a>(&self, object: &'a Value) -> &'a Value {
        self.0.iter().fold(object, |value, segment| match segment {
            Segment::Field(field) => &value[field],
            Segment::Entry(name) => entry(value, name),
        })
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|segment| match segment {
            Segment::Field(field) => Some(field.as_str()),
            Segment::Entry(_) => None,
        })
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, segment)| match segment {
            Segment::Field(field) => write!(f, "{}{field}", if position == 0 { "" } else { "." }),
            Segment::Entry(name) => write!(f, "[{name}]"),
        })
    }
}

pub(crate) fn differences(live: &Value, wanted: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(&mut FieldPath::default(), live, wanted, &mut found);
    found
}

fn compare(path: &mut FieldPath, live: &Value, wanted: &Value, found: &mut Vec<Difference>) {
    if live == wanted {
        return;
    }
    let before = found.len();
    let mut descend = |segment, live, wanted| {
        path.0.push(segment);
        compare(path, live, wanted, found);
        path.0.pop();
    };
    if let Some(fields) = wanted.as_object() {
        let unwanted = live.as_object().into_iter().flatten().filter(|(field, _)| !fields.contains_key(*field));
        for (field, _) in fields.iter().chain(unwanted) {
            descend(Segment::Field(field.clone()), &live[field], &wanted[field]);
        }
    } else if let Some((old, new)) = names(live).zip(names(wanted)).filter(|_| !wanted.is_null()) {
        for name in new.iter().chain(old.iter().filter(|name| !new.contains(name))) {
            descend(Segment::Entry((*name).to_owned()), entry(live, name), entry(wanted, name));
        }
    }
    // A stored null and an absent field are the same.
    if found.len() == before && !(live.is_object() && wanted.is_object()) {
        found.push(Difference::new(path.clone(), live, wanted));
    }
}

/// Longer lists are compared whole, since matching their entries by name would take quadratic time.
const MOST_NAMED: usize = 256;

/// The names of a list's entries, if each has one.
fn names(list: &Value) -> Option<Vec<&str>> {
    let entries = if list.is_null() { &[][..] } else { list.as_array()? };
    (entries.len() <= MOST_NAMED).then(|| entries.iter().map(|entry| entry["name"].as_str()).collect())?
}

fn entry<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|entry| entry["name"] == name).unwrap_or(&Value::Null)
}

/// The server drops what is empty, so an absent value contains an empty one.
pub(super) fn contains(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(field, wanted)| contains(&live[field], wanted)),
        Value::Array(entries) => {
            let live = live.as_array().map_or(&[][..], Vec::as_slice);
            let from = |at: usize| live.iter().cycle().skip(at % live.len().max(1)).take(live.len());
            entries.iter().enumerate().all(|(at, wanted)| from(at).any(|live| contains(live, wanted)))
        }
        _ => live == wanted || (live.is_null() && wanted == ""),
    }
}

pub(crate) fn digest(value: &Value) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(value.to_string().as_bytes());
    hasher.finish()
}

/// Identifies a write by what it would change, in an object with this `body`. Objects store the result, so it must
/// stay the same from release to release.
pub(crate) fn fingerprint(body: &str, differences: &[Difference]) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(body.as_bytes());
    for Difference { path, live, wanted, .. } in differences {
        hasher.write(format!("{path} {live} {wanted}").as_bytes());
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(live: Value, wanted: Value) -> Vec<String> {
        let line = |it: &Difference| format!("{} {}", if it.lacks { "lacks" } else { "adds" }, it.path);
        let found = differences(&live, &wanted);
        assert!(found.iter().all(|it| digest(it.path.of(&live)) == it.live));
        found.iter().map(line).collect()
    }

    #[test]
    fn additions_are_told_from_losses_down_to_the_field() {
        let wanted =
            json!({"containers": [{"name": "a", "image": "x", "args": ["-v"]}], "tolerations": [{"key": "k"}]});
        let added = json!({
            "containers": [{"name": "b"}, {"name": "a", "image": "y", "args": ["-w", "-v"]}],
            "tolerations": [{"key": "l"}, {"key": "k", "operator": "Equal"}],
        });
        let expected =
            ["adds containers[a].args", "lacks containers[a].image", "adds containers[b]", "adds tolerations"];
        assert_eq!(lines(added, wanted.clone()), expected);
        let expected = ["containers[a].args", "containers[a].image", "containers[a].name", "tolerations"];
        assert_eq!(lines(json!({}), wanted), expected.map(|path| format!("lacks {path}")));
    }

    #[test]
    fn a_change_of_order_alone_is_a_difference() {
        let list = |names: [&str; 2]| json!({"list": names.map(|name| json!({"name": name}))});
        assert_eq!(lines(list(["a", "b"]), list(["b", "a"])), ["adds list"]);
    }

    #[test]
    fn fingerprints_stay_as_they_are_stored() {
        assert_eq!(fingerprint("body", &differences(&json!({"a": 1}), &json!({"a": 2}))), 0x2e0a_09f6_9397_8559);
    }
}
