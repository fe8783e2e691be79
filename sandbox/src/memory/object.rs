//! An object, in the form in which it is edited and in the form in which it is kept.

use std::sync::{Arc, OnceLock};

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};

use super::kinds::Kind;
use crate::reply::Refusal;

/// The finalizer that keeps an owner until its dependents have gone.
pub(super) const FOREGROUND: &str = "foregroundDeletion";

/// Objects sort by this. The namespace of a cluster-scoped one is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) namespace: Box<str>,
    pub(super) name: Box<str>,
}

impl Key {
    pub(super) fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

/// An object being edited. It has no `apiVersion` or `kind`, since the URL that it is read through decides those.
#[derive(Clone, Default, PartialEq, Serialize)]
pub(super) struct Draft {
    pub(super) metadata: ObjectMeta,
    #[serde(flatten)]
    pub(super) fields: Map<String, Value>,
    /// The `managedFields` as JSON, while they are kept out of the metadata.
    #[serde(skip)]
    pub(super) unshown_managers: Option<Arc<str>>,
}

impl Draft {
    /// Reads what a client sent for `kind`.
    pub(super) fn from_request(kind: &Kind, object: Value) -> Result<Self, Refusal> {
        for (field, expected) in [("apiVersion", &kind.api_version()), ("kind", &kind.name)] {
            if let Some(sent) = object.get(field).filter(|sent| *sent != expected) {
                return Err(Refusal::bad_request(format!(
                    "the {field} in the data ({sent}) does not match the expected {field} ({expected})"
                )));
            }
        }
        Self::from_value(object)
    }

    fn from_value(object: Value) -> Result<Self, Refusal> {
        let Value::Object(mut fields) = object else { return Err(Refusal::bad_request("the body is not an object")) };
        fields.remove("apiVersion");
        fields.remove("kind");
        let metadata = Option::<ObjectMeta>::deserialize(fields.remove("metadata").unwrap_or_default());
        let mut metadata =
            metadata.map_err(|error| Refusal::bad_request(format!("metadata: {error}")))?.unwrap_or_default();
        // Go cannot tell empty from absent in these fields.
        metadata.labels.take_if(|labels| labels.is_empty());
        metadata.annotations.take_if(|annotations| annotations.is_empty());
        metadata.finalizers.take_if(|finalizers| finalizers.is_empty());
        metadata.owner_references.take_if(|owners| owners.is_empty());
        for text in [&mut metadata.name, &mut metadata.namespace, &mut metadata.resource_version, &mut metadata.uid] {
            text.take_if(|text| text.is_empty());
        }
        Ok(Self { metadata, fields, unshown_managers: None })
    }

    pub(super) fn copy_managers(&mut self, from: Option<&Self>) {
        self.metadata.managed_fields = from.and_then(|from| from.metadata.managed_fields.clone());
        self.unshown_managers = from.and_then(|from| from.unshown_managers.clone());
    }

    pub(super) fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub(super) fn key(&self) -> Key {
        Key::new(self.metadata.namespace.as_deref().unwrap_or_default(), self.name())
    }

    /// A top-level field, or null.
    pub(super) fn field(&self, name: &str) -> &Value {
        self.fields.get(name).unwrap_or(&Value::Null)
    }

    pub(super) fn set_field(&mut self, name: &str, value: Option<Value>) {
        match value {
            Some(value) => self.fields.insert(name.to_owned(), value),
            None => self.fields.remove(name),
        };
    }

    pub(super) fn freeze(&self) -> Result<Object, Refusal> {
        let meta = &self.metadata;
        Ok(Object {
            key: self.key(),
            uid: meta.uid.as_deref().unwrap_or_default().into(),
            labels: meta.labels.iter().flatten().map(|(key, value)| (key[..].into(), value[..].into())).collect(),
            owners: meta.owner_references.iter().flatten().map(|owner| owner.uid[..].into()).collect(),
            terminating: meta.deletion_timestamp.is_some(),
            awaits_dependents: meta.deletion_timestamp.is_some()
                && meta.finalizers.iter().flatten().any(|it| it == FOREGROUND),
            unshown_managers: self.unshown_managers.clone(),
            text: serde_json::to_string(self).map_err(internal)?.into(),
            parsed: OnceLock::new(),
        })
    }
}

/// A stored object: its JSON text, and the metadata that selectors and the garbage collector need without parsing it.
pub(super) struct Object {
    pub(super) key: Key,
    pub(super) uid: Box<str>,
    pub(super) owners: Box<[Box<str>]>,
    pub(super) terminating: bool,
    /// Whether it is being deleted in the foreground.
    pub(super) awaits_dependents: bool,
    unshown_managers: Option<Arc<str>>,
    labels: Box<[(Box<str>, Box<str>)]>,
    text: Box<str>,
    /// Only a simulation asks for this.
    parsed: OnceLock<Box<Value>>,
}

impl Object {
    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(name, _)| **name == *key).map(|(_, value)| &**value)
    }

    pub(super) fn size(&self) -> usize {
        self.text.len()
    }

    pub(super) fn value(&self) -> Result<Value, Refusal> {
        serde_json::from_str(&self.text).map_err(internal)
    }

    pub(super) fn parsed(&self) -> &Value {
        self.parsed.get_or_init(|| self.value().unwrap_or_default().into())
    }

    /// The same object with its `managedFields`, whether or not it has an applier.
    pub(super) fn with_managers(&self) -> Result<Self, Refusal> {
        let mut draft = self.thaw()?;
        if let Some(managers) = draft.unshown_managers.take() {
            draft.metadata.managed_fields = serde_json::from_str(&managers).map_err(internal)?;
        }
        draft.freeze()
    }

    pub(super) fn thaw(&self) -> Result<Draft, Refusal> {
        Ok(Draft { unshown_managers: self.unshown_managers.clone(), ..Draft::from_value(self.value()?)? })
    }
}

/// How objects are written out for one request.
pub(super) struct View {
    /// The `apiVersion` and `kind` members, each followed by a comma.
    head: String,
    metadata_only: bool,
}

impl View {
    pub(super) fn new(kind: &Kind, metadata_only: bool) -> Self {
        Self { head: Self::head(kind, metadata_only, ""), metadata_only }
    }

    /// For the items of a list of a built-in kind, which carry no type of their own.
    pub(super) fn untyped() -> Self {
        Self { head: String::new(), metadata_only: false }
    }

    pub(super) fn head(kind: &Kind, metadata_only: bool, suffix: &str) -> String {
        let (api_version, name) = match metadata_only {
            true => ("meta.k8s.io/v1".to_owned(), "PartialObjectMetadata"),
            false => (kind.api_version(), kind.name.as_str()),
        };
        format!(r#""apiVersion":{},"kind":{},"#, json!(api_version), json!(format!("{name}{suffix}")))
    }

    pub(super) fn write(&self, object: &Object, out: &mut String) -> Result<(), Refusal> {
        #[derive(Deserialize)]
        struct Partial<'a> {
            #[serde(borrow)]
            metadata: &'a RawValue,
        }
        if self.metadata_only {
            let partial: Partial = serde_json::from_str(&object.text).map_err(internal)?;
            self.write_metadata(partial.metadata.get(), out);
        } else {
            out.extend(["{", &self.head, object.text.strip_prefix('{').unwrap_or("}")]);
        }
        Ok(())
    }

    pub(super) fn write_metadata(&self, metadata: &str, out: &mut String) {
        out.extend(["{", &self.head, r#""metadata":"#, metadata, "}"]);
    }

    pub(super) fn render(&self, object: &Object) -> Result<String, Refusal> {
        let mut out = String::with_capacity(self.head.len() + object.size());
        self.write(object, &mut out)?;
        Ok(out)
    }
}

fn internal(error: serde_json::Error) -> Refusal {
    Refusal::new(500, error)
}
