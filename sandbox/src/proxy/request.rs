//! A request, as the log shows it and as faults select it.

use std::fmt;

use serde_json::Value;
use tokio::time::Instant;

use crate::route::{self, Query, Route};

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verb {
    /// Read one object, or a path such as `/version`.
    Get,
    /// Read one page of a collection.
    List,
    /// Follow a collection.
    Watch,
    /// `POST`.
    Create,
    /// `PUT`.
    Update,
    /// `PATCH`, of any type.
    Patch,
    /// Delete an object or, without a name, a collection.
    Delete,
}

/// A request that reached a [`Proxy`](crate::Proxy). It displays as one short line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// What it asks for.
    pub verb: Verb,
    /// The plural, such as `daemonsets`. For a path that names no resource, such as `/version`, that path.
    pub resource: String,
    /// The namespace in the path.
    pub namespace: Option<String>,
    /// The object's name, which for a create comes from the body.
    pub name: Option<String>,
    /// The subresource, such as `status`.
    pub subresource: Option<String>,
    /// The query string as sent, without the `?`.
    pub query: String,
    /// The body, if it is JSON.
    pub body: Option<Value>,
    /// When it reached the proxy.
    pub at: Instant,
    /// The status that the client was given: `None` until then, and for good after a transport error.
    pub code: Option<u16>,
}

impl Request {
    pub(crate) fn describe(head: &http::request::Parts, body: &[u8]) -> Self {
        let route = Route::parse(head.uri.path());
        let verb = route::verb(&head.method, route.as_ref(), &Query::parse(&head.uri));
        let body: Option<Value> = serde_json::from_slice(body).ok();
        let (resource, namespace, name, subresource) = match route {
            Some(route) => (route.resource, route.namespace, route.name, route.subresource),
            None => (head.uri.path().to_owned(), None, None, None),
        };
        let name = name.or_else(|| Some(body.as_ref()?.pointer("/metadata/name")?.as_str()?.to_owned()));
        let query = head.uri.query().unwrap_or_default().to_owned();
        Self { verb, resource, namespace, name, subresource, query, body, at: Instant::now(), code: None }
    }

    /// Whether it is a create, update, patch or delete, whatever the outcome and even as a dry run.
    pub fn is_write(&self) -> bool {
        matches!(self.verb, Verb::Create | Verb::Update | Verb::Patch | Verb::Delete)
    }

    /// Whether the server is asked to check it and store nothing.
    pub fn is_dry_run(&self) -> bool {
        self.query.split('&').any(|parameter| parameter.starts_with("dryRun="))
    }

    /// What it asks for, such as `patch daemonsets/status default/exporter`.
    pub(crate) fn action(&self) -> String {
        let subresource = self.subresource.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
        let object = match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => format!(" {namespace}/{name}"),
            (Some(namespace), None) => format!(" in {namespace}"),
            (None, Some(name)) => format!(" {name}"),
            (None, None) => String::new(),
        };
        format!("{} {}{subresource}{object}", self.verb, self.resource)
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
        })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.action())?;
        match self.code {
            Some(code) => write!(f, " -> {code}"),
            None => write!(f, " (unanswered)"),
        }
    }
}
