//! What a cluster holds, less what differs between two right runs.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::Cluster;

const SHOWN_DIFFERENCES: usize = 10;

/// The objects by resource, namespace and name. Those with one `generateName` share an entry.
#[derive(PartialEq)]
pub(crate) struct State(BTreeMap<String, Vec<Value>>);

impl State {
    pub(crate) fn of(cluster: &Cluster, mask: impl Fn(&mut Value)) -> Self {
        let mut objects = cluster.memory_objects();
        objects.retain(|(resource, _)| !matches!(resource.as_str(), "events" | "leases"));
        let text = |object: &Value, field: &str| object["metadata"][field].as_str().map(str::to_owned);
        let mut assigned = Vec::new();
        for (_, object) in &objects {
            assigned.extend(text(object, "uid").zip(Some("<uid>".to_owned())));
            assigned.extend(text(object, "name").zip(text(object, "generateName").map(|prefix| prefix + "*")));
        }
        let mut state = BTreeMap::<_, Vec<_>>::new();
        for (resource, mut object) in objects {
            mask(&mut object);
            let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { continue };
            let generation = metadata.remove("generation").unwrap_or_default();
            metadata.retain(|name, _| !matches!(name.as_str(), "resourceVersion" | "managedFields"));
            blank(&mut object, &assigned, &generation);
            let place: Vec<_> = ["namespace", "name"].into_iter().filter_map(|field| text(&object, field)).collect();
            state.entry(format!("{resource} {}", place.join("/"))).or_default().push(object);
        }
        state.values_mut().filter(|all| all.len() > 1).for_each(|all| all.sort_by_cached_key(Value::to_string));
        Self(state)
    }

    pub(crate) fn same_as(&self, expected: &Self) -> Result<(), String> {
        let mut lines = Vec::new();
        for name in self.0.keys().chain(expected.0.keys()).collect::<BTreeSet<_>>() {
            match (self.0.get(name), expected.0.get(name)) {
                (Some(found), Some(wanted)) if found.len() == wanted.len() => {
                    let pairs = found.iter().zip(wanted);
                    pairs.for_each(|(found, wanted)| compare(&format!("{name}: "), found, wanted, &mut lines));
                }
                (Some(found), Some(wanted)) => {
                    lines.push(format!("{name}: there are {}, and not {}", found.len(), wanted.len()));
                }
                (Some(_), None) => lines.push(format!("{name} should not exist")),
                (None, _) => lines.push(format!("{name} is missing")),
            }
        }
        lines.truncate(SHOWN_DIFFERENCES);
        if lines.is_empty() { Ok(()) } else { Err(format!("the cluster differs\n  {}", lines.join("\n  "))) }
    }
}

fn blank(value: &mut Value, assigned: &[(String, String)], generation: &Value) {
    match value {
        Value::String(text) if text.parse::<Timestamp>().is_ok() => *text = "<time>".to_owned(),
        Value::String(text) => {
            for (actual, placeholder) in assigned {
                if text.contains(actual) {
                    *text = text.replace(actual, placeholder);
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| blank(item, assigned, generation)),
        Value::Object(members) => {
            members.values_mut().for_each(|member| blank(member, assigned, generation));
            if let Some(observed) = members.get_mut("observedGeneration") {
                *observed = json!(if observed == generation { "<current>" } else { "<outdated>" });
            }
        }
        _ => {}
    }
}

fn compare(path: &str, found: &Value, wanted: &Value, lines: &mut Vec<String>) {
    match (found, wanted) {
        _ if found == wanted => {}
        (Value::Object(ours), Value::Object(theirs)) => {
            for name in ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
                compare(&format!("{path}.{name}"), &found[name], &wanted[name], lines);
            }
        }
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            (0..ours.len()).for_each(|at| compare(&format!("{path}[{at}]"), &ours[at], &theirs[at], lines));
        }
        _ => lines.push(format!("{path} is {:.200}, and not {:.200}", found.to_string(), wanted.to_string())),
    }
}
