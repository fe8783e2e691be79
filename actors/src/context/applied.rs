//! The object of an apply, and how a stored one differs from it.

use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::{Map, Value, json};

use super::ownership::KEPT_BY;
use crate::{
    Error, Key,
    cache::Record,
    client::{
        difference::{Difference, FieldPath, differences, digest},
        field_set,
    },
    object::{AnyObject, Kind},
    scope::Scope,
};

/// The annotation that says who last applied what: the field manager, a slash and a digest. [`Record`] reads it.
const APPLIED: &str = "coppice.dev/applied";

/// What an apply sends.
pub(super) struct Applied {
    pub(super) kind: Kind,
    pub(super) key: Key,
    pub(super) object: Value,
}

impl Applied {
    pub(super) fn new(scope: &Scope, kind: Kind, object: &impl AnyObject, owned: bool) -> Result<Self, Error> {
        let ObjectMeta { name, namespace, labels, annotations, finalizers, owner_references, .. } =
            object.meta().clone();
        let namespace = namespace.or_else(|| scope.key.namespace().filter(|_| kind.namespaced).map(str::to_owned));
        let key = Key::new(namespace.as_deref(), name.as_deref().unwrap_or_default());
        let invalid = |problem: String| Error::Invalid { object: kind.object(&key), problem };
        if key.name().is_empty() {
            return Err(invalid("an object to apply needs metadata.name".into()));
        }
        // The rest of the metadata is the server's, and comes along when an object that was read is applied.
        let mut metadata =
            ObjectMeta { name, namespace, labels, annotations, finalizers, owner_references, ..ObjectMeta::default() };
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.retain(|name, _| ![APPLIED, KEPT_BY, super::draft::ADMITTED].contains(&name.as_str()));
        if owned {
            scope.check_reach(&kind, &key)?;
            annotations.insert(KEPT_BY.into(), scope.controller.name.to_string());
            scope.adopt(&mut metadata).map_err(invalid)?;
        } else if metadata
            .owner_references
            .iter()
            .flatten()
            .any(|it| it.controller == Some(true) && *it.uid != *scope.uid)
        {
            annotations.insert(KEPT_BY.into(), scope.unowned_mark());
        }
        let mut object: Value = match serde_json::to_value(object) {
            Ok(object) if object.is_object() => object,
            Ok(_) => return Err(invalid("it does not encode as a JSON object".into())),
            Err(error) => return Err(invalid(format!("it does not encode as JSON: {error}"))),
        };
        (object["apiVersion"], object["kind"]) = (json!(kind.api_version), json!(kind.name));
        object["metadata"] = json!(metadata);
        drop_nulls(&mut object);
        object.sort_all_objects();
        let digest = if kind.is_secret() { encode_secret(&mut object) } else { digest(&object) };
        object["metadata"]["annotations"][APPLIED] = format!("{}/{digest:x}", scope.services.config.name).into();
        Ok(Self { kind, key, object })
    }

    pub(super) fn record(&self) -> Result<Record, Error> {
        Record::parse(&self.kind, &self.object.to_string())
    }

    /// Why `live` is to be applied to: another writer has edited a field, the object to apply is not the last one, or
    /// something `required` is missing.
    pub(super) fn differences(&self, live: &Record, required: &[&str]) -> Vec<Difference> {
        let (set, live, wanted) = (field_set(live), value(live), &self.object);
        let mut found = field_set::edited(&set, &live, wanted.as_object().unwrap_or(&Map::new()));
        let mark = FieldPath::through(&["metadata", "annotations", APPLIED]);
        let mut by_value = Vec::new();
        if self.kind.is_secret() || !required.is_empty() {
            by_value = differences(&live, wanted);
            let is_data = |it: &Difference| self.kind.is_secret() && it.path.fields().next() == Some("data");
            by_value.retain(|it| it.lacks && (is_data(it) || it.path.fields().any(|field| required.contains(&field))));
        }
        if mark.of(&live) != mark.of(wanted) {
            by_value.push(Difference::new(mark.clone(), mark.of(&live), mark.of(wanted)));
        }
        by_value.retain(|it| found.iter().all(|known| known.path != it.path));
        found.append(&mut by_value);
        found
    }

    /// The stored object, and what the apply is expected to make of it.
    pub(super) fn foresee(&self, live: &Record) -> (Value, Value) {
        let before = value(live);
        let after = field_set::merged(&field_set(live), &before, &self.object);
        (before, after)
    }

    /// The object, for this very state of its stored self.
    pub(super) fn guarded_by(&self, live: Option<&Record>) -> Value {
        let mut object = self.object.clone();
        if let Some(live) = live {
            object["metadata"]["uid"] = live.uid.as_str().into();
            if live.version > 0 {
                object["metadata"]["resourceVersion"] = live.version.to_string().into();
            }
        }
        object
    }
}

fn value(record: &Record) -> Value {
    serde_json::from_str(record.json()).unwrap_or_default()
}

fn field_set(record: &Record) -> Value {
    record.applied_fields().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// A `None` is a field to leave to others, and a null would claim it.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(entries) => entries.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Moves `stringData` into `data`, since the server tracks no owner for what it converts itself. Returns a digest that
/// leaves the values out, or whoever reads the metadata could test guesses at them.
fn encode_secret(secret: &mut Value) -> u64 {
    let is_map = |field: &str| secret[field].as_object().is_some_and(|map| map.values().all(Value::is_string));
    if is_map("stringData") && (is_map("data") || secret["data"].is_null()) {
        let texts = secret.as_object_mut().and_then(|fields| fields.remove("stringData")).unwrap_or_default();
        for (key, text) in texts.as_object().into_iter().flatten() {
            secret["data"][key] = json!(ByteString(text.as_str().unwrap_or_default().into()));
        }
    }
    let mut public = secret.clone();
    for field in ["data", "stringData"] {
        public
            .get_mut(field)
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
            .for_each(|(_, it)| *it = Value::Null);
    }
    digest(&public)
}
