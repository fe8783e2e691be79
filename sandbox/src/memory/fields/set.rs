//! A set of paths into an object, which `fieldsV1` spells as nested maps.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

#[derive(Clone, Default, PartialEq)]
pub(super) struct FieldSet {
    /// Whether the path that ends here is in the set.
    pub(super) member: bool,
    /// None of them is empty.
    children: BTreeMap<String, FieldSet>,
}

impl FieldSet {
    pub(super) fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub(super) fn child(&self, step: &str) -> Option<&Self> {
        self.children.get(step)
    }

    pub(super) fn insert(&mut self, step: String, child: Self) {
        if !child.is_empty() {
            self.children.insert(step, child);
        }
    }

    pub(super) fn take(&mut self, step: &str) -> Self {
        self.children.remove(step).unwrap_or_default()
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.member |= other.member;
        for (step, child) in &other.children {
            self.children.entry(step.clone()).or_default().add(child);
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        self.children.retain(|step, child| {
            if let Some(other) = other.child(step) {
                child.subtract(other);
            }
            !child.is_empty()
        });
    }

    /// The paths in both sets, as messages give them: `.spec.containers[name="main"].image`.
    pub(super) fn shared_paths(&self, other: &Self) -> Vec<String> {
        let mut paths = Vec::from_iter((self.member && other.member).then(String::new));
        for (step, child) in &self.children {
            let below = other.child(step).map(|other| child.shared_paths(other)).unwrap_or_default();
            paths.extend(below.into_iter().map(|path| spell(step) + &path));
        }
        paths
    }

    pub(super) fn decode(fields: Value) -> Self {
        let Value::Object(mut steps) = fields else { return Self::default() };
        let member = steps.is_empty() || steps.remove(".").is_some();
        let children = steps.into_iter().map(|(step, child)| (step, Self::decode(child)));
        Self { member, children: children.filter(|(_, child)| !child.is_empty()).collect() }
    }

    pub(super) fn encode(self) -> Value {
        let itself = (self.member && !self.children.is_empty()).then(|| (".".to_owned(), Map::new().into()));
        itself.into_iter().chain(self.children.into_iter().map(|(step, child)| (step, child.encode()))).collect()
    }
}

pub(super) fn spell(step: &str) -> String {
    match step.split_once(':') {
        Some(("k", keys)) => {
            let keys: Map<String, Value> = serde_json::from_str(keys).unwrap_or_default();
            format!("[{}]", keys.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
        }
        Some(("v", value)) => format!("[={value}]"),
        Some((_, name)) => format!(".{name}"),
        None => step.to_owned(),
    }
}
