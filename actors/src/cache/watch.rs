//! The declaration of a watch.

use std::collections::BTreeSet;

use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use super::{
    field_selector::FieldSelector,
    query::{Content, Query},
    record::Record,
};
use crate::{DynamicKind, Key, Object, ObjectName, client::Collection, object::Kind};

/// The objects of one kind that the runtime keeps in its cache. See [`Controller::watches`](crate::Controller::watches).
#[derive(Clone, Debug)]
#[must_use]
pub struct Watch {
    pub(crate) kind: Kind,
    namespace: Option<String>,
    /// Set until the runtime has [split](Self::split) the watch.
    namespaces: Option<BTreeSet<String>>,
    name: Option<String>,
    labels: Selector,
    pub(crate) fields: FieldSelector,
    pub(crate) metadata_only: bool,
    pub(crate) on_demand: bool,
    pub(crate) trim: Option<fn(&mut Value)>,
    pub(crate) optional: bool,
}

impl Watch {
    /// Every object of kind `K`. For a `PartialObjectMeta`, that is their [metadata](Self::metadata_only).
    pub fn all<K: Object>() -> Self {
        Self { metadata_only: K::metadata_api(), ..Self::of(Kind::of::<K>()) }
    }

    /// Every object of a kind that has no Rust type. Make it [`optional`](Self::optional) if it may not be served.
    pub fn dynamic(kind: &DynamicKind) -> Self {
        Self::of(kind.0.clone())
    }

    pub(crate) fn of(kind: Kind) -> Self {
        let (namespace, namespaces, name, labels, fields, metadata_only, on_demand, trim, optional) =
            Default::default();
        Self { kind, namespace, namespaces, name, labels, fields, metadata_only, on_demand, trim, optional }
    }

    /// Narrows the watch to one namespace. It has no effect on a cluster-scoped kind.
    pub fn within(mut self, namespace: impl Into<String>) -> Self {
        (self.namespace, self.namespaces) = (self.kind.namespaced.then(|| namespace.into()), None);
        self
    }

    /// Narrows the watch to these namespaces, with one connection for each. Given none, it watches nothing. It has no
    /// effect on a cluster-scoped kind.
    pub fn within_each(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.namespaces = self.kind.namespaced.then(|| namespaces.into_iter().map(Into::into).collect());
        self
    }

    /// Narrows the watch to one name.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Watches each object that is read or written by name, on its own, from that read until a minute or two after
    /// the last. Use it where the right to list is limited to some names.
    ///
    /// Each such object takes a connection. It serves no list, chooses no roots, and does not count for readiness. Narrow
    /// it by namespace alone: with labels or fields it serves nothing.
    pub fn on_demand(mut self) -> Self {
        self.on_demand = true;
        self
    }

    /// Narrows the watch by label. It serves the [`list`](crate::Reader::list) and [`keys`](crate::Reader::keys) whose
    /// selector has all of these expressions, and the [`apply`](crate::Context::apply) of an object that matches.
    ///
    /// To it, an object without the labels is unknown, so it serves other calls only with
    /// [`Config::strict_watches`](crate::Config::strict_watches).
    pub fn labelled(mut self, selector: Selector) -> Self {
        self.labels = selector;
        self
    }

    /// Narrows the watch by a field selector, such as `spec.nodeName=n1` or `type!=helm.sh/release.v1`.
    ///
    /// It serves the [`list_by_fields`](crate::Reader::list_by_fields) whose selector has all of these terms, and is
    /// otherwise like a watch [by label](Self::labelled). A selector that the server does not support fails the watch.
    pub fn fields(mut self, selector: &str) -> Self {
        self.fields = FieldSelector::parse(selector);
        self
    }

    /// Asks the server for metadata alone, so that the rest is neither sent nor cached.
    ///
    /// It serves reads of `PartialObjectMeta<K>` and [`keys`](crate::Reader::keys), and also writes and reads of
    /// Secrets, which fetch the object whole. Any change to an object wakes its readers, those of
    /// [`get_live`](crate::Context::get_live) too.
    pub fn metadata_only(mut self) -> Self {
        self.metadata_only = true;
        self
    }

    /// Cuts each object down before it is cached, to save memory.
    ///
    /// Only the controller that declares the watch reads the trimmed objects, and a write to one reads it whole from
    /// the server first. If controllers declare the same watch and do not all pass the same function, it is not trimmed.
    pub fn trim(mut self, trim: fn(&mut Value)) -> Self {
        self.trim = Some(trim);
        self
    }

    /// Marks the watch as one that the controller can do without, as when the right to it may be missing.
    ///
    /// It does not count for readiness. While it is refused, reads fail with
    /// [`Error::Unsynced`](crate::Error::Unsynced), and a pass that goes on regardless can be done.
    pub fn optional(mut self) -> Self {
        self.optional = true;
        self
    }

    pub(crate) fn also_labelled(self, selector: Selector) -> Self {
        Self { labels: self.labels.into_iter().chain(selector).collect(), ..self }
    }

    /// One watch for each of its namespaces.
    pub(crate) fn split(mut self) -> Vec<Self> {
        match self.namespaces.take() {
            Some(namespaces) => namespaces.into_iter().map(|namespace| self.clone().within(namespace)).collect(),
            None => vec![self],
        }
    }

    /// The watch to open for `query`, if this one is on demand and that is a read by name within its reach.
    pub(super) fn demanded_by(&self, query: Query<'_>) -> Option<Self> {
        let name = query.name.filter(|_| self.on_demand && self.covers(query))?;
        Some(Self { namespace: query.namespace.map(str::to_owned), ..self.clone().named(name) })
    }

    /// Whether the watch sees all that `query` asks for.
    pub(crate) fn covers(&self, query: Query<'_>) -> bool {
        self.selects_all_of(query) && self.has(query.content)
    }

    /// Whether the watch sees every object that `query` asks for, if only its metadata.
    pub(super) fn selects_all_of(&self, query: Query<'_>) -> bool {
        let asks_for = |own| query.labels.is_some_and(|labels| labels.clone().into_iter().any(|asked| asked == own));
        self.kind == *query.kind
            && self.spans(query.namespace, query.name)
            && (self.labels.selects_all() || self.labels.clone().into_iter().all(asks_for))
            && (self.fields.is_empty() || query.fields.is_some_and(|asked| self.fields.beyond(asked).is_empty()))
    }

    /// Whether the watch may see an object that `query` asks for.
    pub(super) fn overlaps(&self, query: Query<'_>) -> bool {
        let (namespace, name) = (query.namespace.or(self.namespace.as_deref()), query.name.or(self.name.as_deref()));
        self.kind == *query.kind && self.spans(namespace, name) && self.has(query.content)
    }

    fn has(&self, content: Content) -> bool {
        !self.metadata_only || content != Content::Whole
    }

    /// Whether the watch sees the object with this key, given the right labels and fields.
    pub(crate) fn may_hold(&self, kind: &Kind, key: &Key) -> bool {
        self.kind == *kind && self.spans(key.namespace(), Some(key.name()))
    }

    /// `record` must be whole.
    pub(crate) fn selects(&self, record: &Record) -> bool {
        self.labels.matches(&record.labels) && self.fields.matches(record)
    }

    /// Whether an object that the watch lacks may exist all the same.
    pub(crate) fn has_selector(&self) -> bool {
        !self.labels.selects_all() || self.has_fields()
    }

    pub(super) fn has_fields(&self) -> bool {
        !self.fields.is_empty()
    }

    fn spans(&self, namespace: Option<&str>, name: Option<&str>) -> bool {
        self.namespace.as_deref().is_none_or(|own| Some(own) == namespace)
            && self.name.as_deref().is_none_or(|own| Some(own) == name)
    }

    pub(crate) fn same_objects(&self, other: &Self) -> bool {
        self.kind == other.kind
            && (&self.namespace, &self.name, &self.labels) == (&other.namespace, &other.name, &other.labels)
            && (&self.fields, self.metadata_only, self.on_demand)
                == (&other.fields, other.metadata_only, other.on_demand)
    }

    /// Whether it also holds as much of each object, and fails in the same way.
    pub(crate) fn same_cache(&self, other: &Self) -> bool {
        let trims = [self, other].map(|watch| watch.trim.map(|trim| trim as usize));
        self.same_objects(other) && trims[0] == trims[1] && self.optional == other.optional
    }

    pub(crate) fn collection(&self) -> Collection {
        let fields = self.name.iter().fold(self.fields.clone(), |fields, name| fields.and("metadata.name", name));
        Collection {
            name: self.object(),
            path: self.kind.path(self.namespace.as_deref()),
            field_selector: (!fields.is_empty()).then(|| fields.to_string()),
            label_selector: (!self.labels.selects_all()).then(|| self.labels.to_string()),
            metadata_only: self.metadata_only,
        }
    }

    pub(crate) fn object(&self) -> ObjectName {
        self.kind.object(&Key::new(self.namespace.as_deref(), self.name.as_deref().unwrap_or_default()))
    }
}
