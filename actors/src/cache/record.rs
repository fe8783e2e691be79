//! One cached object.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, Hash},
    ops::Range,
};

use foldhash::quality::FixedState;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::fields::{ObjectFields, parse_version};
use crate::{
    Error, Key,
    client::managers,
    object::{Kind, group},
};

/// An object as JSON text, with the metadata that the caches go by.
///
/// Text is several times smaller than a decoded object, keeps the fields that no Rust type models, and lets one
/// malformed object fail only those who read it. Managed fields are dropped, but for those of our own apply.
#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) key: Key,
    pub(crate) uid: String,
    /// The resource version. Within one kind, a later state has a greater one.
    pub(crate) version: u64,
    pub(crate) labels: BTreeMap<String, String>,
    /// The owner reference that is marked as the controller.
    pub(crate) controller: Option<Box<Owner>>,
    /// Which controller of that owner keeps the object, if it says.
    pub(crate) kept_by: Option<Box<str>>,
    /// The root that it is kept for, if it says: its group, kind and name, and its uid unless the object is to outlive it.
    /// In another cluster, the name is `namespace:name`, and the tree's name follows the uid, which may be empty.
    pub(crate) kept_for: Option<Box<str>>,
    notes: Option<Box<Notes>>,
    pub(crate) deleting: bool,
    /// Its watch has cut something out.
    pub(crate) trimmed: bool,
    /// Laid out as type, metadata, body, status, so that each part can be sliced out.
    json: Box<str>,
    /// From the field after the resource version, which comes first, to the end of the metadata.
    metadata: Range<usize>,
    body_end: usize,
}

/// What earlier writes have left on an object. Most have none.
#[derive(Clone, Debug)]
struct Notes {
    admitted: Option<u64>,
    /// The field managers that have applied it, each with its fields.
    applied_fields: Vec<(String, Box<str>)>,
}

/// The annotation of an applied child that says who last applied what: the field manager, a slash and a digest.
pub(crate) const APPLIED: &str = "coppice.dev/applied";
/// The annotation that holds the fingerprint of a patch which the server would undo.
pub(crate) const ADMITTED: &str = "coppice.dev/admitted";
/// How a root's annotation and finalizer begin if its trees have left something that needs a last pass.
pub(crate) const LEFTOVERS: &str = "trees.coppice.dev/";
const STATUS_KEY: &str = ",\"status\":";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    annotations: Option<Annotations>,
    name: String,
    namespace: Option<String>,
    uid: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    owner_references: Option<Vec<OwnerReference>>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "coppice.dev/controller")]
    kept_by: Option<Box<str>>,
    #[serde(rename = "coppice.dev/root")]
    kept_for: Option<Box<str>>,
    #[serde(rename = "coppice.dev/admitted")]
    admitted: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerReference {
    api_version: Option<Box<str>>,
    kind: Option<Box<str>>,
    name: Option<Box<str>>,
    uid: Option<Box<str>>,
    controller: Option<bool>,
}

/// An object's controller.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Owner {
    pub(crate) api_version: Box<str>,
    pub(crate) kind: Box<str>,
    pub(crate) name: Box<str>,
    pub(crate) uid: Box<str>,
}

impl Owner {
    fn of(reference: OwnerReference) -> Option<Self> {
        let OwnerReference { api_version, kind, name, uid, controller } = reference;
        let [api_version, kind, name, uid] = [api_version, kind, name, uid].map(Option::unwrap_or_default);
        controller?.then_some(Self { api_version, kind, name, uid })
    }
}

impl Record {
    pub(crate) fn parse(kind: &Kind, text: &str) -> Result<Self, Error> {
        Self::lay_out(kind, text).map_err(|error| Error::Undecodable {
            object: kind.object(&"".into()),
            field: "metadata".into(),
            problem: error.to_string(),
        })
    }

    fn lay_out(kind: &Kind, text: &str) -> serde_json::Result<Self> {
        let ObjectFields { mut metadata, mut rest } = ObjectFields::of(text)?;
        let (managed_fields, version) = (metadata.take("managedFields"), metadata.take("resourceVersion"));
        // Items of a built-in list come without their type, so it is always written afresh.
        let [status, ..] = ["status", "apiVersion", "kind"].map(|name| rest.take(name));

        let length = text.len() - managed_fields.map_or(0, str::len);
        let mut json = String::with_capacity(length + kind.api_version.len() + kind.name.len() + 32);
        json.extend([r#"{"apiVersion":""#, &kind.api_version, r#"","kind":""#, &kind.name, r#"","metadata":{"#]);
        let metadata_brace = json.len() - 1;
        json.extend(version.into_iter().flat_map(|version| [r#""resourceVersion":"#, version, ","]));
        let metadata_start = json.len();
        json.extend(metadata.into_text().skip(1).chain(["}"]));
        let metadata = metadata_start..json.len();
        let identity: Identity = serde_json::from_str(&json[metadata_brace..])?;
        json.extend(rest.into_text());
        let body_end = json.len();
        json.extend(status.into_iter().flat_map(|status| [STATUS_KEY, status]).chain(["}"]));

        let Annotations { kept_by, kept_for, admitted } = identity.annotations.unwrap_or_default();
        let admitted = admitted.and_then(|text| u64::from_str_radix(&text, 16).ok());
        let applied_fields = managed_fields.filter(|_| json[metadata.clone()].contains(APPLIED));
        let applied_fields = applied_fields.map(managers::applied_fields).unwrap_or_default();
        let has_notes = admitted.is_some() || !applied_fields.is_empty();
        Ok(Self {
            key: Key::new(identity.namespace.as_deref().filter(|name| !name.is_empty()), &identity.name),
            uid: identity.uid.unwrap_or_default(),
            version: parse_version(version.unwrap_or_default().trim_matches('"')),
            labels: identity.labels.unwrap_or_default(),
            controller: identity.owner_references.into_iter().flatten().find_map(Owner::of).map(Box::new),
            kept_by,
            kept_for,
            notes: has_notes.then(|| Box::new(Notes { admitted, applied_fields })),
            trimmed: false,
            deleting: identity.deletion_timestamp.is_some(),
            json: json.into(),
            metadata,
            body_end,
        })
    }

    /// The fingerprint of a patch that the server was found to undo.
    pub(crate) fn admitted(&self) -> Option<u64> {
        self.notes.as_ref()?.admitted
    }

    /// The fields that this manager's last apply set and that nobody has changed since, as `fieldsV1`.
    pub(crate) fn applied_fields(&self, manager: &str) -> Option<&str> {
        self.notes.as_ref()?.applied_fields.iter().find(|(name, _)| name == manager).map(|(_, fields)| &**fields)
    }

    /// The group, kind and name in [`kept_for`](Self::kept_for), and the uid.
    pub(crate) fn marked_root(&self) -> Option<([&str; 3], Option<&str>)> {
        let mut parts = self.kept_for.as_deref()?.split('/');
        Some(([parts.next()?, parts.next()?, parts.next()?], parts.next().filter(|uid| !uid.is_empty())))
    }

    /// The tree in [`kept_for`](Self::kept_for).
    pub(crate) fn marked_tree(&self) -> Option<&str> {
        self.kept_for.as_deref()?.splitn(5, '/').nth(4)
    }

    /// Whether it is a child in another cluster that goes with its tree.
    pub(crate) fn goes_with_tree(&self) -> bool {
        self.marked_tree().is_some() && self.marked_root().is_some_and(|(_, uid)| uid.is_some())
    }

    /// Whether the metadata has this text anywhere.
    pub(crate) fn mentions(&self, text: &str) -> bool {
        self.json[self.metadata.clone()].contains(text)
    }

    /// The same object with its type and metadata alone.
    pub(super) fn into_metadata(self) -> Self {
        let end = self.metadata.end;
        Self { json: [&self.json[..end], "}"].concat().into(), body_end: end, trimmed: true, ..self }
    }

    pub(crate) fn json(&self) -> &str {
        &self.json
    }

    pub(crate) fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    pub(crate) fn status(&self) -> Option<&str> {
        self.json[self.body_end..].strip_prefix(STATUS_KEY)?.strip_suffix('}')
    }

    pub(crate) fn len_without_status(&self) -> usize {
        self.body_end
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, kind: &Kind) -> Result<T, Error> {
        decode(kind, &self.key, &self.json)
    }

    /// A copy to keep for long, since a root's status can be most of its size.
    pub(crate) fn without_status(&self) -> Self {
        Self {
            key: self.key.clone(),
            uid: self.uid.clone(),
            labels: self.labels.clone(),
            controller: self.controller.clone(),
            kept_by: self.kept_by.clone(),
            kept_for: self.kept_for.clone(),
            notes: self.notes.clone(),
            json: [&self.json[..self.body_end], "}"].concat().into(),
            metadata: self.metadata.clone(),
            ..*self
        }
    }

    /// The metadata without the resource version, which also moves with the status.
    pub(crate) fn metadata<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&format!("{{{}", &self.json[self.metadata.clone()])).ok()
    }

    /// Whether two states of an object differ in nothing but their status.
    pub(crate) fn same_intent(&self, other: &Self) -> bool {
        self.json[self.metadata.start..self.body_end] == other.json[other.metadata.start..other.body_end]
    }

    /// All but the metadata and the status.
    pub(crate) fn body(&self) -> &str {
        &self.json[self.metadata.end..self.body_end]
    }

    /// The [`body`](Self::body) as a JSON object.
    pub(crate) fn body_value(&self) -> Value {
        serde_json::from_str(&format!("{{{}}}", self.body().trim_start_matches(','))).unwrap_or_default()
    }

    pub(crate) fn label_ids(&self) -> impl Iterator<Item = LabelId> {
        let controller = self.controller.as_ref().map(|owner| [group(&owner.api_version), &owner.kind, &owner.name]);
        let root = controller.or_else(|| Some(self.marked_root()?.0)).map(LabelId::root);
        self.labels.iter().map(|(key, value)| LabelId::new(key, value)).chain(root)
    }
}

fn decode<T: DeserializeOwned>(kind: &Kind, key: &Key, json: &str) -> Result<T, Error> {
    // Tracking the path slows decoding down, so it is done only to explain a failure.
    serde_json::from_str(json).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
            let problem = error.inner().to_string();
            let place = format!(" at line {} column {}", error.inner().line(), error.inner().column());
            let problem = problem.strip_suffix(&place).unwrap_or(&problem).to_owned();
            Error::Undecodable { object: kind.object(key), field: error.path().to_string(), problem }
        })
    })
}

/// A label's key and value, hashed. It only narrows a search, so a collision costs a comparison and no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LabelId(u64);

impl LabelId {
    pub(crate) fn new(key: &str, value: &str) -> Self {
        Self::hashed((key, value))
    }

    /// A root's group, kind and name are filed like a label. A restore or an upgrade changes its uid and version.
    pub(crate) fn root(identity: [&str; 3]) -> Self {
        Self::hashed(identity)
    }

    /// The same label, on objects in this namespace alone.
    pub(crate) fn within(self, namespace: &str) -> Self {
        Self::hashed((self, namespace))
    }

    fn hashed(parts: impl Hash) -> Self {
        Self(FixedState::default().hash_one(parts))
    }
}
