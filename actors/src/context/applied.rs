//! The object of an apply, and how a stored one differs from it.

use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::{Map, Value, json};
use serde_value::Value as Typed;

use super::{
    Context,
    draft::ADMITTED,
    ownership::{KEPT_BY, KEPT_FOR},
};
use crate::{
    Error, Key,
    cache::{APPLIED, Record},
    client::{
        difference::{Difference, FieldPath, differences, digest},
        field_set,
    },
    object::{AnyObject, Kind},
    scope::ControllerScope,
};

/// What an apply sends.
pub(super) struct Applied<'a> {
    pub(super) kind: Kind,
    pub(super) key: Key,
    pub(super) object: Value,
    controller: &'a ControllerScope,
    /// The annotation that says what was last applied. Several managers may apply to one unowned object, so there each
    /// has its own.
    annotation: String,
    digest: String,
    /// For a child. It is kept out of `object`, since a child that lacks it is up to date all the same.
    kept_for: Option<String>,
}

/// One of our applies, as an annotation tells of it.
pub(super) struct LastApply {
    pub(super) manager: String,
    pub(super) digest: String,
}

impl<'a> Applied<'a> {
    pub(super) fn new(cx: &'a Context, kind: Kind, typed: &impl AnyObject, owned: bool) -> Result<Self, Error> {
        let (scope, controller, outlives) = (&cx.scope, &*cx.scope.controller, cx.outlives(&kind));
        let ObjectMeta { name, namespace, labels, annotations, finalizers, owner_references, .. } =
            typed.meta().clone();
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
        annotations
            .retain(|name, _| !(name.starts_with(APPLIED) || [KEPT_BY, KEPT_FOR, ADMITTED].contains(&name.as_str())));
        if owned {
            scope.check_reach(&kind, &key)?;
            annotations.insert(KEPT_BY.into(), scope.controller.name.to_string());
            scope.set_owner(&mut metadata, outlives).map_err(invalid)?;
        } else if metadata
            .owner_references
            .iter()
            .flatten()
            .any(|it| it.controller == Some(true) && *it.uid != *scope.uid)
        {
            annotations.insert(KEPT_BY.into(), scope.unowned_mark());
        }
        let mut object: Value = match serde_json::to_value(typed) {
            Ok(object) if object.is_object() => object,
            Ok(_) => return Err(invalid("it does not encode as a JSON object".into())),
            Err(error) => return Err(invalid(format!("it does not encode as JSON: {error}"))),
        };
        if has_null(&object) {
            drop_nones(&mut object, serde_value::to_value(typed).ok().as_ref());
        }
        (object["apiVersion"], object["kind"]) = (json!(kind.api_version), json!(kind.name));
        object["metadata"] = json!(metadata);
        object.sort_all_objects();
        let manager = controller.manager();
        let annotation = if owned { APPLIED.to_owned() } else { format!("{APPLIED}-{:x}", digest(&manager.into())) };
        let digest = format!("{:x}", if kind.is_secret() { encode_secret(&mut object) } else { digest(&object) });
        object["metadata"]["annotations"][&annotation] = format!("{manager}/{digest}").into();
        let kept_for = owned.then(|| scope.root_mark(outlives));
        Ok(Self { kind, key, object, controller, annotation, digest, kept_for })
    }

    /// Our last apply to `live`. Format version 2 had only one annotation for that, on unowned objects too.
    pub(super) fn last(&self, live: &Value) -> Option<LastApply> {
        self.told_by(&self.annotation, live).or_else(|| self.told_by(APPLIED, live))
    }

    pub(super) fn told_by(&self, annotation: &str, live: &Value) -> Option<LastApply> {
        let (manager, digest) = live["metadata"]["annotations"][annotation].as_str()?.rsplit_once('/')?;
        self.controller.is_or_was(manager).then(|| LastApply { manager: manager.into(), digest: digest.into() })
    }

    /// The stored object, and the fields of our last apply that nobody has changed since.
    fn read(&self, record: &Record) -> (Value, Value) {
        let live = value(record);
        let set = self
            .last(&live)
            .map_or_else(|| field_set(record, self.controller.manager()), |it| field_set(record, &it.manager));
        (live, set)
    }

    pub(super) fn record(&self) -> Result<Record, Error> {
        Record::parse(&self.kind, &self.object.to_string())
    }

    /// Why `live` is to be applied to: another writer has edited a field, the object to apply is not the last one, or
    /// something `required` is missing.
    pub(super) fn differences(&self, live: &Record, required: &[&str]) -> Vec<Difference> {
        let ((live, set), wanted) = (self.read(live), &self.object);
        let mut found = field_set::edited(&set, &live, wanted.as_object().unwrap_or(&Map::new()));
        let mark = FieldPath::through(&["metadata", "annotations", &self.annotation]);
        let is_same = self.last(&live).is_some_and(|last| last.digest == self.digest);
        found.retain(|it| !(is_same && it.path == mark));
        let mut by_value = Vec::new();
        if self.kind.is_secret() || !required.is_empty() {
            by_value = differences(&live, wanted);
            let is_data = |it: &Difference| self.kind.is_secret() && it.path.fields().next() == Some("data");
            by_value.retain(|it| {
                it.lacks && it.path != mark && (is_data(it) || it.path.fields().any(|field| required.contains(&field)))
            });
        }
        if !is_same {
            by_value.push(Difference::new(mark.clone(), mark.of(&live), mark.of(wanted)));
        }
        by_value.retain(|it| found.iter().all(|known| known.path != it.path));
        found.append(&mut by_value);
        found
    }

    /// The stored object, and what the apply is expected to make of it.
    pub(super) fn foresee(&self, live: &Record) -> (Value, Value) {
        let (before, set) = self.read(live);
        let after = field_set::merged(&set, &before, &self.object);
        (before, after)
    }

    /// The object, for this very state of its stored self, or only if there is none.
    pub(super) fn guarded_by(&self, live: Option<&Record>) -> Value {
        let mut object = self.object.clone();
        if let Some(root) = &self.kept_for {
            object["metadata"]["annotations"][KEPT_FOR] = root.as_str().into();
        }
        if let Some(live) = live {
            object["metadata"]["uid"] = live.uid.as_str().into();
        }
        // The server ignores the version of an apply that creates, and no stored object has the version 1.
        if let version @ 1.. = live.map_or(1, |live| live.version) {
            object["metadata"]["resourceVersion"] = version.to_string().into();
        }
        object
    }
}

pub(super) fn value(record: &Record) -> Value {
    serde_json::from_str(record.json()).unwrap_or_default()
}

pub(super) fn field_set(record: &Record, manager: &str) -> Value {
    record.applied_fields(manager).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(has_null),
        Value::Array(entries) => entries.iter().any(has_null),
        _ => value.is_null(),
    }
}

/// A `None` is a field to leave to others, and a null would claim it. A `Value::Null` is meant, as in a chart's values.
/// JSON has one word for both, so `typed` is the same value in serde's own data model.
fn drop_nones(value: &mut Value, typed: Option<&Typed>) {
    match (value, typed) {
        (value, Some(Typed::Option(Some(inner)) | Typed::Newtype(inner))) => drop_nones(value, Some(inner)),
        (Value::Object(fields), Some(Typed::Map(typed))) => fields.retain(|name, value| {
            let typed = typed.get(&Typed::String(name.clone()));
            drop_nones(value, typed);
            typed != Some(&Typed::Option(None))
        }),
        (Value::Array(entries), Some(Typed::Seq(typed))) => {
            entries.iter_mut().zip(typed).for_each(|(entry, typed)| drop_nones(entry, Some(typed)));
        }
        // An enum's variant is a level of JSON that serde's value lacks.
        (Value::Object(fields), _) => fields.retain(|_, value| {
            drop_nones(value, None);
            !value.is_null()
        }),
        (Value::Array(entries), _) => entries.iter_mut().for_each(|entry| drop_nones(entry, None)),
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
