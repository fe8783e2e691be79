//! The declaration of a watch.

use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use super::record::Record;
use crate::{Key, Object, ObjectName, client::Collection, object::Kind};

/// The objects of one kind that the runtime keeps in its cache. See [`Controller::watches`](crate::Controller::watches).
#[derive(Clone, Debug)]
#[must_use]
pub struct Watch {
    pub(crate) kind: Kind,
    namespace: Option<String>,
    name: Option<String>,
    labels: Selector,
    pub(crate) trim: Option<fn(&mut Value)>,
    pub(crate) optional: bool,
}

/// What a read asks for, where `None` means any.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub(crate) kind: &'a Kind,
    pub(crate) namespace: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
    pub(crate) labels: Option<&'a Selector>,
}

impl<'a> Query<'a> {
    pub(crate) fn object(kind: &'a Kind, key: &'a Key) -> Self {
        Self { kind, namespace: key.namespace(), name: Some(key.name()), labels: None }
    }
}

impl Watch {
    /// Every object of kind `K`.
    pub fn all<K: Object>() -> Self {
        Self::of(Kind::of::<K>())
    }

    pub(crate) fn of(kind: Kind) -> Self {
        Self { kind, namespace: None, name: None, labels: Selector::default(), trim: None, optional: false }
    }

    /// Narrows the watch to one namespace. It has no effect on a cluster-scoped kind.
    pub fn within(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = self.kind.namespaced.then(|| namespace.into());
        self
    }

    /// Narrows the watch to one name.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Narrows the watch by label. It serves the [`list`](crate::Reader::list) and [`keys`](crate::Reader::keys) whose
    /// selector has all of these expressions, and no read by name: to it, an object without the labels is unknown.
    pub fn labelled(mut self, selector: Selector) -> Self {
        self.labels = selector;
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

    /// Whether the watch sees every object that `query` asks for.
    pub(crate) fn covers(&self, query: Query<'_>) -> bool {
        let asks_for = |own| query.labels.is_some_and(|labels| labels.clone().into_iter().any(|asked| asked == own));
        self.kind == *query.kind
            && self.spans(query.namespace, query.name)
            && (self.labels.selects_all() || self.labels.clone().into_iter().all(asks_for))
    }

    /// Whether the watch sees the object with this key, given the right labels.
    pub(crate) fn may_hold(&self, kind: &Kind, key: &Key) -> bool {
        self.kind == *kind && self.spans(key.namespace(), Some(key.name()))
    }

    pub(crate) fn selects(&self, record: &Record) -> bool {
        self.labels.matches(&record.labels)
    }

    fn spans(&self, namespace: Option<&str>, name: Option<&str>) -> bool {
        self.namespace.as_deref().is_none_or(|own| Some(own) == namespace)
            && self.name.as_deref().is_none_or(|own| Some(own) == name)
    }

    pub(crate) fn same_objects(&self, other: &Self) -> bool {
        self.kind == other.kind
            && (&self.namespace, &self.name, &self.labels) == (&other.namespace, &other.name, &other.labels)
    }

    pub(crate) fn collection(&self) -> Collection {
        Collection {
            name: self.object(),
            path: (self.kind.path)(self.namespace.as_deref()),
            field_selector: self.name.as_ref().map(|name| format!("metadata.name={name}")),
            label_selector: (!self.labels.selects_all()).then(|| self.labels.to_string()),
        }
    }

    pub(crate) fn object(&self) -> ObjectName {
        self.kind.object(&Key::new(self.namespace.as_deref(), self.name.as_deref().unwrap_or_default()))
    }
}
