//! A request to a served kind, taken apart.

use std::{str::FromStr, sync::Arc};

use bytes::Bytes;
use http::{
    HeaderName,
    header::{ACCEPT, CONTENT_TYPE, USER_AGENT},
    request::Parts,
};
use serde::de::DeserializeOwned;

use super::{
    fields::Manager,
    kinds::{Catalog, Kind, Trait, kind_id},
    object::{Key, Object, View},
    selector::Filter,
};
use crate::{
    Verb,
    reply::{self, Refusal, Reply},
    route::{self, Query, Route},
};

pub(super) const APPLY_PATCH: &str = "application/apply-patch+yaml";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subresource {
    Status,
    Scale,
}

pub(super) struct Call {
    pub(super) verb: Verb,
    pub(super) kind: Arc<Kind>,
    pub(super) namespace: Option<String>,
    pub(super) name: Option<String>,
    pub(super) subresource: Option<Subresource>,
    /// The first word of the `User-Agent`, which names a writer that names no field manager.
    agent: String,
    pub(super) query: Query,
    pub(super) dry_run: bool,
    pub(super) metadata_only: bool,
    pub(super) content_type: String,
    pub(super) body: Bytes,
}

impl Call {
    pub(super) fn new(catalog: &Catalog, route: Route, head: &Parts, body: Bytes) -> Result<Self, Refusal> {
        let query = Query::parse(&head.uri);
        let verb = route::verb(&head.method, Some(&route), &query);
        let kind = catalog.find(&kind_id(&route.group, &route.resource), &route.version).ok_or_else(no_such_path)?;
        let in_scope = match route.namespace {
            Some(_) => kind.has(Trait::Namespaced),
            None => !kind.has(Trait::Namespaced) || matches!(verb, Verb::List | Verb::Watch),
        };
        let subresource = match route.subresource.as_deref() {
            None => None,
            Some("status") if kind.has(Trait::Status) => Some(Subresource::Status),
            Some("scale") if kind.scale.is_some() => Some(Subresource::Scale),
            Some(_) => return Err(no_such_path()),
        };
        if !in_scope {
            return Err(no_such_path());
        }
        let header = |name: HeaderName| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let call = Self {
            verb,
            kind,
            namespace: route.namespace,
            name: route.name,
            subresource,
            agent: header(USER_AGENT).split('/').next().filter(|it| !it.is_empty()).unwrap_or("unknown").to_owned(),
            dry_run: is_dry_run(query.get("dryRun"))?,
            query,
            metadata_only: header(ACCEPT).contains("as=PartialObjectMetadata"),
            content_type: header(CONTENT_TYPE).split(';').next().unwrap_or_default().trim().to_owned(),
            body,
        };
        call.check_patch_options()?;
        Ok(call)
    }

    fn check_patch_options(&self) -> Result<(), Refusal> {
        let problem = if self.is_apply() && self.query.get("fieldManager").is_none() {
            "fieldManager: Required value: is required for apply patch"
        } else if self.verb == Verb::Patch && !self.is_apply() && self.query.get("force").is_some() {
            "force: Forbidden: may not be specified for non-apply patch"
        } else {
            return Ok(());
        };
        Err(Refusal::new(422, format!(r#"PatchOptions.meta.k8s.io "" is invalid: {problem}"#)))
    }

    pub(super) fn is_apply(&self) -> bool {
        self.verb == Verb::Patch && self.content_type == APPLY_PATCH
    }

    pub(super) fn manager(&self) -> Manager<'_> {
        let subresource = self.subresource.map(|it| if it == Subresource::Status { "status" } else { "scale" });
        Manager { name: self.query.get("fieldManager").unwrap_or(&self.agent), kind: &self.kind, subresource }
    }

    pub(super) fn key(&self) -> Key {
        Key::new(self.namespace.as_deref().unwrap_or_default(), self.name.as_deref().unwrap_or_default())
    }

    pub(super) fn filter(&self) -> Result<Filter, Refusal> {
        Filter::parse(&self.kind, self.namespace.as_deref(), &self.query)
    }

    pub(super) fn number<T: FromStr>(&self, parameter: &str) -> Result<Option<T>, Refusal> {
        let parse =
            |text: &str| text.parse().map_err(|_| Refusal::bad_request(format!("invalid {parameter}: {text:?}")));
        self.query.get(parameter).map(parse).transpose()
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        serde_json::from_slice(&self.body)
            .map_err(|error| Refusal::bad_request(format!("cannot read the body: {error}")))
    }

    pub(super) fn view(&self) -> View {
        View::new(&self.kind, self.metadata_only)
    }

    pub(super) fn reply(&self, code: u16, object: &Object) -> Result<Reply, Refusal> {
        Ok(reply::json(code, self.view().render(object)?))
    }
}

pub(super) fn is_dry_run(value: Option<&str>) -> Result<bool, Refusal> {
    match value {
        None => Ok(false),
        Some("All") => Ok(true),
        Some(other) => {
            Err(Refusal::new(422, format!(r#"dryRun: Unsupported value: {other:?}: supported values: "All""#)))
        }
    }
}

pub(super) fn no_such_path() -> Refusal {
    Refusal::new(404, "the server could not find the requested resource")
}
