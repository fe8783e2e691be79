//! A request to a served kind, taken apart.

use std::{str::FromStr, sync::Arc};

use bytes::Bytes;
use http::{
    HeaderName,
    header::{ACCEPT, CONTENT_TYPE},
    request::Parts,
};
use serde::de::DeserializeOwned;

use super::{
    kinds::{Catalog, Kind, Trait, kind_id},
    object::{Key, Object, View},
    selector::Filter,
};
use crate::{
    Verb,
    reply::{self, Refusal, Reply},
    route::{self, Query, Route},
};

pub(super) struct Call {
    pub(super) verb: Verb,
    pub(super) kind: Arc<Kind>,
    pub(super) namespace: Option<String>,
    pub(super) name: Option<String>,
    /// Whether it goes to the status subresource.
    pub(super) status: bool,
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
        let has_subresource = route.subresource.as_ref().is_none_or(|it| it == "status" && kind.has(Trait::Status));
        if !in_scope || !has_subresource {
            return Err(no_such_path());
        }
        let header = |name: HeaderName| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
        Ok(Self {
            verb,
            kind,
            namespace: route.namespace,
            name: route.name,
            status: route.subresource.is_some(),
            dry_run: is_dry_run(query.get("dryRun"))?,
            query,
            metadata_only: header(ACCEPT).contains("as=PartialObjectMetadata"),
            content_type: header(CONTENT_TYPE).split(';').next().unwrap_or_default().trim().to_owned(),
            body,
        })
    }

    pub(super) fn key(&self) -> Key {
        Key::new(self.namespace.as_deref().unwrap_or_default(), self.name.as_deref().unwrap_or_default())
    }

    pub(super) fn filter(&self) -> Result<Filter, Refusal> {
        Filter::parse(self.namespace.as_deref(), &self.query)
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
