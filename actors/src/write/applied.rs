//! The object of an apply, and how a stored one differs from it.

use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::{Map, Value, json};
use serde_value::Value as Typed;

use super::ownership::{KEPT_BY, KEPT_FOR, Keeper};
use crate::{
    Error, Key,
    cache::{ADMITTED, APPLIED, Record},
    client::{
        difference::{Difference, FieldPath, differences, digest},
        field_set::{self, subtract},
        managers::managed_fields,
    },
    object::{AnyObject, Kind},
};

/// What an apply sends.
pub(crate) struct Applied {
    pub(crate) key: Key,
    pub(crate) object: Value,
    is_secret: bool,
    /// The annotation that says what was last applied. Several managers may apply to one unowned object, so there each
    /// has its own.
    annotation: String,
    digest: String,
    /// For a child. It is kept out of `object`, since a child that lacks it is up to date all the same.
    kept_for: Option<String>,
}

/// One of our applies, as an annotation tells of it.
struct LastApply<'a> {
    manager: &'a str,
    digest: &'a str,
}

/// What the field manager that all controllers shared in format version 2 holds of an object. An apply removes only what
/// its own manager has applied before, so a dropped field would stay for ever unless it were handed over.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Legacy {
    Nothing,
    /// All its fields are ours, since the object is our child.
    Child,
    /// Its fields may be any program's. Those that we apply are ours, and we have yet to apply them.
    Unapplied,
    /// We have, and it still shares some.
    Shared,
    /// It has only those of other programs.
    Others,
}

impl Applied {
    /// A child that `outlives` the root gets no owner reference.
    pub(crate) fn new(
        keeper: Keeper,
        kind: &Kind,
        typed: &impl AnyObject,
        owned: bool,
        outlives: bool,
    ) -> Result<Self, Error> {
        let ObjectMeta { name, namespace, labels, annotations, finalizers, owner_references, .. } =
            typed.meta().clone();
        let namespace = namespace.or_else(|| keeper.key.namespace().filter(|_| kind.namespaced).map(str::to_owned));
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
            keeper.check_reach(kind, &key, outlives)?;
            annotations.insert(KEPT_BY.into(), keeper.controller.to_owned());
            // With no owner reference to tell, a mark that differs is a reason to apply.
            annotations.extend(keeper.remote.map(|_| (KEPT_FOR.into(), keeper.root_mark(outlives))));
            keeper.set_owner(&mut metadata, outlives).map_err(invalid)?;
        } else if metadata
            .owner_references
            .iter()
            .flatten()
            .any(|it| it.controller == Some(true) && *it.uid != *keeper.uid)
        {
            annotations.insert(KEPT_BY.into(), keeper.unowned_mark());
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
        let manager = keeper.manager;
        let annotation = if owned { APPLIED.to_owned() } else { format!("{APPLIED}-{:x}", digest(&manager.into())) };
        let digest = format!("{:x}", if kind.is_secret() { encode_secret(&mut object) } else { digest(&object) });
        object["metadata"]["annotations"][&annotation] = format!("{manager}/{digest}").into();
        let kept_for = owned.then(|| keeper.root_mark(outlives));
        Ok(Self { key, object, is_secret: kind.is_secret(), annotation, digest, kept_for })
    }

    /// Our last apply to `live`. Format version 2 had only one annotation for that, on unowned objects too.
    fn last<'a>(&self, keeper: Keeper, live: &'a Value) -> Option<LastApply<'a>> {
        told_by(keeper, &self.annotation, live).or_else(|| told_by(keeper, APPLIED, live))
    }

    /// The stored object, and the fields of our last apply that nobody has changed since.
    fn read(&self, keeper: Keeper, record: &Record) -> (Value, Value) {
        let live = record.value();
        let set = field_set(record, self.last(keeper, &live).map_or(keeper.manager, |last| last.manager));
        (live, set)
    }

    pub(super) fn legacy(&self, keeper: Keeper, live: &Record) -> Legacy {
        let Some(former) = keeper.former_manager.filter(|former| live.applied_fields(former).is_some()) else {
            return Legacy::Nothing;
        };
        let object = live.value();
        if told_by(keeper, APPLIED, &object).is_none_or(|last| last.manager != former) {
            Legacy::Nothing
        } else if self.kept_for.is_some() {
            Legacy::Child
        } else if self.last(keeper, &object).is_some_and(|last| last.manager == former) {
            Legacy::Unapplied
        } else if subtract(&mut field_set(live, former), &field_set(live, keeper.manager)) {
            Legacy::Shared
        } else {
            Legacy::Others
        }
    }

    /// The patch that moves the former manager's fields to ours. `managers` is the object with its managed fields.
    pub(super) fn handover(&self, keeper: Keeper, live: &Record, managers: &str, legacy: Legacy) -> Value {
        let mut entries = managed_fields(managers).unwrap_or_default();
        for entry in entries.iter_mut().filter(|entry| entry.manager.as_deref() == keeper.former_manager) {
            match &mut entry.fields_v1 {
                Some(fields) if legacy == Legacy::Shared => {
                    _ = subtract(&mut fields.0, &field_set(live, keeper.manager))
                }
                _ if entry.subresource.is_none() => entry.manager = Some(keeper.manager.to_owned()),
                _ => {}
            }
        }
        let mut metadata = json!({"resourceVersion": live.version.to_string(), "managedFields": entries});
        if let Some(last) = self.last(keeper, &live.value()).filter(|_| legacy == Legacy::Child) {
            metadata["annotations"][APPLIED] = format!("{}/{}", keeper.manager, last.digest).into();
        }
        json!({"metadata": metadata})
    }

    /// Why `live` is to be applied to: another writer has edited a field, the object to apply is not the last one, or
    /// something `required` is missing.
    pub(super) fn differences(&self, keeper: Keeper, live: &Record, required: &[&str]) -> Vec<Difference> {
        let ((live, set), wanted) = (self.read(keeper, live), &self.object);
        let mut found = field_set::edited(&set, &live, wanted.as_object().unwrap_or(&Map::new()));
        let mark = FieldPath::through(&["metadata", "annotations", &self.annotation]);
        let is_same = self.last(keeper, &live).is_some_and(|last| last.digest == self.digest);
        found.retain(|it| !(is_same && it.path == mark));
        let mut by_value = Vec::new();
        if self.is_secret || !required.is_empty() {
            by_value = differences(&live, wanted);
            let is_data = |it: &Difference| self.is_secret && it.path.fields().next() == Some("data");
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
    pub(super) fn foresee(&self, keeper: Keeper, live: &Record) -> (Value, Value) {
        let (before, set) = self.read(keeper, live);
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

fn told_by<'a>(keeper: Keeper, annotation: &str, live: &'a Value) -> Option<LastApply<'a>> {
    let (manager, digest) = live["metadata"]["annotations"][annotation].as_str()?.rsplit_once('/')?;
    keeper.is_or_was(manager).then_some(LastApply { manager, digest })
}

fn field_set(record: &Record, manager: &str) -> Value {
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
