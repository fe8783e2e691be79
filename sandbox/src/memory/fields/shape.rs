//! Splits a value into the parts that can be owned apart, by a CRD's schema or by the table of built-in fields.

use std::collections::BTreeMap;

use serde_json::Value;

use super::built_in::{self, Form};
use crate::memory::kinds::{Kind, Trait};

#[derive(Clone, Copy)]
pub(super) enum Shape<'a> {
    /// A whole object.
    Object(&'a Kind),
    BuiltIn {
        kind: &'a str,
        name: &'static str,
        form: Form,
    },
    Schema(&'a Value),
    /// What a schema preserves without describing it: maps are split, and lists are not.
    Free,
    /// A member that its schema would prune.
    Undeclared,
}

/// A member of a map, or an item of a list.
pub(super) struct Part<'a> {
    /// Its name in `fieldsV1`, such as `f:image`, `k:{"name":"main"}` or `v:"example.com/hold"`.
    pub(super) step: String,
    pub(super) shape: Shape<'a>,
    pub(super) value: &'a Value,
    /// Whether its type names it. Such a part belongs to whoever owns something in it.
    pub(super) named: bool,
}

impl<'a> Shape<'a> {
    /// The parts of `value` in their order, or `None` if it is owned whole.
    pub(super) fn parts(self, value: &'a Value) -> Option<Vec<Part<'a>>> {
        match value {
            Value::Object(members) if self.splits_maps() => {
                Some(members.iter().map(|(name, value)| self.member(name, value)).collect())
            }
            Value::Array(items) => {
                let (keys, shape) = self.items()?;
                let part = |value| Part { step: item_step(&keys, shape, value), shape, value, named: false };
                Some(items.iter().map(part).collect())
            }
            _ => None,
        }
    }

    pub(super) fn member(self, name: &str, value: &'a Value) -> Part<'a> {
        let built_in = |kind, parent| Self::BuiltIn {
            kind,
            name: built_in::PARENTS.into_iter().find(|known| *known == name).unwrap_or("other"),
            form: built_in::form(kind, parent, name),
        };
        let (shape, named) = match self {
            Self::Object(kind) if name == "metadata" || !kind.has(Trait::Custom) => (built_in(&kind.name, ""), true),
            Self::Object(kind) => return kind.schema.as_ref().map_or(Self::Free, Self::Schema).member(name, value),
            Self::BuiltIn { kind, form: Form::Map, .. } => {
                (Self::BuiltIn { kind, name: "", form: Form::Atomic }, false)
            }
            Self::BuiltIn { kind, name: parent, .. } => (built_in(kind, parent), true),
            Self::Schema(schema) => match (schema["properties"].get(name), &schema["additionalProperties"]) {
                (Some(declared), _) => (Self::Schema(declared), true),
                (None, entries @ Value::Object(_)) => (Self::Schema(entries), false),
                (None, entries) => {
                    let is_free = *entries == true
                        || schema["x-kubernetes-preserve-unknown-fields"] == true
                        || schema["x-kubernetes-embedded-resource"] == true
                        || schema.get("properties").is_none();
                    (if is_free { Self::Free } else { Self::Undeclared }, false)
                }
            },
            Self::Free | Self::Undeclared => (Self::Free, false),
        };
        Part { step: format!("f:{name}"), shape, value, named }
    }

    /// Whether Go holds it by value, so that it exists before anybody writes it.
    pub(super) fn always_exists(self) -> bool {
        matches!(self, Self::BuiltIn { form: Form::Struct, .. })
    }

    fn splits_maps(self) -> bool {
        match self {
            Self::BuiltIn { form, .. } => form != Form::Atomic,
            Self::Schema(schema) => schema["x-kubernetes-map-type"] != "atomic",
            Self::Object(_) | Self::Free | Self::Undeclared => true,
        }
    }

    /// The keys and the shape of the items, if they are owned apart. A set has no keys.
    fn items(self) -> Option<(Vec<&'a str>, Self)> {
        match self {
            Self::BuiltIn { kind, name, form } => {
                let (keys, form) = match form {
                    Form::Keyed(keys) => (keys, Form::Struct),
                    Form::KeyedAtomic(keys) => (keys, Form::Atomic),
                    Form::Set => (&[][..], Form::Atomic),
                    Form::Struct | Form::Map | Form::Atomic => return None,
                };
                Some((keys.to_vec(), Self::BuiltIn { kind, name, form }))
            }
            Self::Schema(schema) if matches!(schema["x-kubernetes-list-type"].as_str(), Some("map" | "set")) => {
                let keys = schema["x-kubernetes-list-map-keys"].as_array().into_iter().flatten();
                Some((keys.filter_map(Value::as_str).collect(), Self::Schema(&schema["items"])))
            }
            _ => None,
        }
    }
}

/// A key that an item omits counts at its default.
fn item_step(keys: &[&str], shape: Shape, item: &Value) -> String {
    if keys.is_empty() {
        return format!("v:{item}");
    }
    let default = |key: &str| match shape {
        Shape::Schema(schema) => schema["properties"][key].get("default").cloned(),
        _ => (key == "protocol").then(|| "TCP".into()),
    };
    let known: BTreeMap<_, _> =
        keys.iter().filter_map(|key| Some((*key, item.get(key).cloned().or_else(|| default(key))?))).collect();
    format!("k:{}", Value::from_iter(known))
}
