//! The declaration of a watch.

use serde_json::Value;

use crate::{Key, Object, ObjectName, object::Kind};

/// The objects of one kind that the runtime keeps in its cache. See [`Controller::watches`](crate::Controller::watches).
#[derive(Clone, Debug)]
#[must_use]
pub struct Watch {
    pub(crate) kind: Kind,
    namespace: Option<String>,
    name: Option<String>,
    pub(crate) trim: Option<fn(&mut Value)>,
}

impl Watch {
    /// Every object of kind `K`.
    pub fn all<K: Object>() -> Self {
        Self::of(Kind::of::<K>())
    }

    pub(crate) fn of(kind: Kind) -> Self {
        Self { kind, namespace: None, name: None, trim: None }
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

    /// Cuts each object down before it is cached, to save memory.
    ///
    /// Never trim inside a list of an object that is also written: a patch sends the cached list back whole. If
    /// controllers declare the same watch and not all of them trim it, it is not trimmed.
    pub fn trim(mut self, trim: fn(&mut Value)) -> Self {
        self.trim = Some(trim);
        self
    }

    /// Whether the watch sees every object with this namespace and name, where `None` means any.
    pub(crate) fn covers(&self, namespace: Option<&str>, name: Option<&str>) -> bool {
        self.namespace.as_deref().is_none_or(|own| Some(own) == namespace)
            && self.name.as_deref().is_none_or(|own| Some(own) == name)
    }

    pub(crate) fn covers_key(&self, key: &Key) -> bool {
        self.covers(key.namespace(), Some(key.name()))
    }

    pub(crate) fn same_objects(&self, other: &Self) -> bool {
        self.kind == other.kind && self.namespace == other.namespace && self.name == other.name
    }

    pub(crate) fn path(&self) -> String {
        (self.kind.path)(self.namespace.as_deref())
    }

    pub(crate) fn field_selector(&self) -> Option<String> {
        self.name.as_ref().map(|name| format!("metadata.name={name}"))
    }

    pub(crate) fn object(&self) -> ObjectName {
        self.kind.object(&Key::new(self.namespace.as_deref(), self.name.as_deref().unwrap_or_default()))
    }
}
