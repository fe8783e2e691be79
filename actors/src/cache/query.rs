//! What a read asks of the caches.

use std::fmt::Write;

use kube::core::Selector;

use super::field_selector::FieldSelector;
use crate::{Error, Key, NoRetry, ObjectName, object::Kind};

/// `None` means any.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub(crate) kind: &'a Kind,
    pub(crate) namespace: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
    pub(crate) labels: Option<&'a Selector>,
    pub(crate) fields: Option<&'a FieldSelector>,
    pub(crate) content: Content,
}

/// How much of each object is needed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    Whole,
    Metadata,
    /// The whole if it is there. A write, and a read of a Secret, can fetch what the cache lacks.
    Either,
}

impl Content {
    pub(crate) fn read_as(kind: &Kind) -> Self {
        match kind {
            Kind { metadata_only: true, .. } => Self::Metadata,
            _ if kind.is_secret() => Self::Either,
            _ => Self::Whole,
        }
    }
}

impl<'a> Query<'a> {
    pub(crate) fn object(kind: &'a Kind, key: &'a Key) -> Self {
        let (namespace, name) = (key.namespace(), Some(key.name()));
        Self { kind, namespace, name, labels: None, fields: None, content: Content::Whole }
    }

    pub(crate) fn list(kind: &'a Kind, namespace: Option<&'a str>, labels: &'a Selector, content: Content) -> Self {
        let namespace = namespace.filter(|_| kind.namespaced);
        Self { kind, namespace, name: None, labels: Some(labels), fields: None, content }
    }

    /// Whether a watch of metadata is all that it should have.
    pub(super) fn wants_metadata(&self) -> bool {
        self.content == Content::Metadata || (self.content == Content::Either && self.kind.is_secret())
    }

    pub(crate) fn object_name(&self) -> ObjectName {
        self.kind.object(&Key::new(self.namespace, self.name.unwrap_or_default()))
    }

    pub(crate) fn undeclared(&self) -> Error {
        Error::Undeclared { object: self.object_name(), declaration: self.declaration(), no_retry: NoRetry::Undeclared }
    }

    /// The narrowest watch that covers it, as Rust code.
    pub(super) fn declaration(&self) -> String {
        let mut code = match self.kind.is_dynamic() {
            true => "Watch::dynamic(&kind)".to_owned(),
            false => format!("Watch::all::<{}>()", self.kind.name),
        };
        // Writing to a string cannot fail.
        if let Some(namespace) = self.namespace {
            let _ = write!(code, ".within({namespace:?})");
        }
        if let Some(name) = self.name {
            let _ = write!(code, ".named({name:?})");
        }
        if let Some(labels) = self.labels.filter(|labels| !labels.selects_all()) {
            let _ = write!(code, ".labelled(/* {labels} */)");
        }
        if let Some(fields) = self.fields.filter(|fields| !fields.is_empty()) {
            let _ = write!(code, ".fields({:?})", fields.to_string());
        }
        if self.content == Content::Metadata {
            code.push_str(".metadata_only()");
        }
        code
    }
}
