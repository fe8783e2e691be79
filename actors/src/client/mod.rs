//! Single requests to the API server, each with a deadline.

pub(crate) mod backoff;
pub(crate) mod difference;
pub(crate) mod event_limit;
pub(crate) mod field_set;
pub(crate) mod limiter;
mod list_items;
pub(crate) mod managers;
pub(crate) mod patch;
pub(crate) mod refusal;

use std::{io, sync::Arc, time::Duration};

use futures::{AsyncBufRead, TryStreamExt};
use http_body_util::BodyExt;
use kube::{
    Client,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, PropagationPolicy},
    client::Body,
    core::{Request, request::Error as BuildError},
};
use serde_json::Value;
use tokio::time::Instant;

use self::list_items::ListItems;
use crate::{Error, Key, ObjectName, metrics::Metrics, object::Kind};

/// How long an API server goes on with a request, by default, whether or not its sender waits.
pub(crate) const SERVER_TIMEOUT: Duration = Duration::from_secs(60);
const PAGE: u32 = 500;
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// One request about one object.
#[derive(Clone, Debug)]
pub(crate) enum Call {
    Get,
    GetMetadata,
    /// The object as JSON text.
    Create(Vec<u8>),
    Patch(Value),
    PatchStatus(Value),
    /// Server-side apply.
    Apply {
        object: Value,
        force: bool,
    },
    GetScale,
    PatchScale(Value),
    /// Text, since it can be a megabyte.
    PatchRootStatus(Vec<u8>),
    Delete {
        uid: String,
        version: u64,
        propagation: PropagationPolicy,
    },
    /// A create or a patch that the server checks and does not store.
    DryRun(Box<Call>),
}

impl Call {
    pub(crate) fn verb(&self) -> &'static str {
        match self {
            Self::Get | Self::GetMetadata | Self::GetScale => "get",
            Self::Create(_) => "create",
            Self::Patch(_) | Self::PatchStatus(_) | Self::PatchRootStatus(_) => "patch",
            Self::Apply { .. } | Self::PatchScale(_) => "patch",
            Self::Delete { .. } => "delete",
            Self::DryRun(call) => call.verb(),
        }
    }
}

/// The objects that a list or a watch asks for.
pub(crate) struct Collection {
    pub(crate) name: ObjectName,
    pub(crate) path: String,
    pub(crate) field_selector: Option<String>,
    pub(crate) label_selector: Option<String>,
    pub(crate) metadata_only: bool,
}

impl Collection {
    fn page(&self, limit: u32, continue_token: Option<String>) -> ListParams {
        let (field_selector, label_selector) = (self.field_selector.clone(), self.label_selector.clone());
        ListParams { limit: Some(limit), continue_token, field_selector, label_selector, ..ListParams::default() }
    }
}

pub(crate) struct Api {
    pub(crate) client: Client,
    pub(crate) field_manager: String,
    pub(crate) deadline: Duration,
    pub(crate) metrics: Arc<Metrics>,
}

impl Api {
    /// The same, for another cluster.
    pub(crate) fn through(&self, client: Client) -> Self {
        Self { client, field_manager: self.field_manager.clone(), metrics: self.metrics.clone(), ..*self }
    }

    /// Sends one request and returns the body of the answer.
    pub(crate) async fn send(&self, kind: &Kind, key: &Key, call: Call) -> Result<String, Error> {
        self.send_as(&self.field_manager, kind, key, call).await
    }

    pub(crate) async fn send_as(&self, manager: &str, kind: &Kind, key: &Key, call: Call) -> Result<String, Error> {
        let (verb, object) = (call.verb(), kind.object(key));
        // These would change the meaning of the URL. No object can have them in its name.
        let mut segments = key.namespace().into_iter().chain([key.name()]);
        if segments.any(|segment| matches!(segment, "" | "." | "..") || segment.contains(['/', '?', '#', '%'])) {
            return Err(Error::Invalid { object, problem: "this is not a valid name".into() });
        }
        let request = Self::request(manager, &Request::new(kind.path(key.namespace())), key.name(), call, false);
        self.exchange(verb, &object, request, |body| text(verb, &object, body)).await
    }

    fn request(
        manager: &str,
        objects: &Request,
        name: &str,
        call: Call,
        dry_run: bool,
    ) -> Result<http::Request<Vec<u8>>, BuildError> {
        let field_manager = Some(manager.to_owned());
        let patch = PatchParams { field_manager: field_manager.clone(), dry_run, ..PatchParams::default() };
        match call {
            Call::Get => objects.get(name, &GetParams::default()),
            Call::GetMetadata => objects.get_metadata(name, &GetParams::default()),
            Call::Create(body) => objects.create(&PostParams { dry_run, field_manager }, body),
            Call::Patch(body) => objects.patch(name, &patch, &Patch::Merge(body)),
            Call::PatchStatus(body) => objects.patch_subresource("status", name, &patch, &Patch::Merge(body)),
            Call::Apply { object, force } => {
                objects.patch(name, &PatchParams { force, ..patch }, &Patch::Apply(object))
            }
            Call::GetScale => objects.get_subresource("scale", name),
            Call::PatchScale(body) => objects.patch_subresource("scale", name, &patch, &Patch::Merge(body)),
            Call::PatchRootStatus(body) => objects
                .patch_subresource("status", name, &patch, &Patch::Merge(()))
                .map(|request| request.map(|_| body)),
            Call::Delete { uid, version, propagation } => {
                let resource_version = (version > 0).then(|| version.to_string());
                let preconditions = Preconditions { uid: Some(uid), resource_version };
                let params = DeleteParams { propagation_policy: Some(propagation), ..DeleteParams::default() };
                objects.delete(name, &params.preconditions(preconditions))
            }
            Call::DryRun(call) => Self::request(manager, objects, name, *call, true),
        }
    }

    /// Fetches one page of a consistent list. Each item goes to `take` as it arrives, and the rest is returned.
    pub(crate) async fn list(
        &self,
        collection: &Collection,
        continue_token: Option<String>,
        mut take: impl FnMut(&str) -> Result<(), Error>,
    ) -> Result<String, Error> {
        let (objects, page) = (Request::new(&collection.path), collection.page(PAGE, continue_token));
        let request = if collection.metadata_only { objects.list_metadata(&page) } else { objects.list(&page) };
        let object = &collection.name;
        let read = |body: Body| async move {
            let (mut chunks, mut items) = (body.into_data_stream(), ListItems::default());
            while let Some(chunk) = chunks.try_next().await.map_err(|error| lost("list", object, error))? {
                items.push(&chunk, |item| take(str::from_utf8(item).map_err(|error| lost("list", object, error))?))?;
            }
            String::from_utf8(items.into_rest()).map_err(|error| lost("list", object, error))
        };
        self.exchange("list", object, request, read).await
    }

    /// Fetches the smallest consistent list there is, for its resource version.
    pub(crate) async fn list_one(&self, collection: &Collection) -> Result<String, Error> {
        let request = Request::new(&collection.path).list_metadata(&collection.page(1, None));
        self.exchange("list", &collection.name, request, |body| text("list", &collection.name, body)).await
    }

    /// Fetches the list of the resources that are served under an `apiVersion`.
    pub(crate) async fn discover(&self, api_version: &str, object: &ObjectName) -> Result<String, Error> {
        let url = format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" });
        let request = http::Request::get(url).body(Vec::new()).map_err(BuildError::BuildRequest);
        self.exchange("get", object, request, |body| text("get", object, body)).await
    }

    /// Fetches the versions under which a group is served.
    pub(crate) async fn group(&self, group: &str, object: &ObjectName) -> Result<String, Error> {
        let request = http::Request::get(format!("/apis/{group}")).body(Vec::new()).map_err(BuildError::BuildRequest);
        self.exchange("get", object, request, |body| text("get", object, body)).await
    }

    /// Opens a watch. It names no time-out, so the server picks one of half an hour or more.
    pub(crate) async fn watch(
        &self,
        collection: &Collection,
        version: &str,
    ) -> Result<impl AsyncBufRead + use<>, Error> {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("watch", "true"), ("allowWatchBookmarks", "true"), ("resourceVersion", version)])
            .extend_pairs(collection.field_selector.iter().map(|selector| ("fieldSelector", selector)))
            .extend_pairs(collection.label_selector.iter().map(|selector| ("labelSelector", selector)))
            .finish();
        let url = format!("{}?{query}", collection.path);
        let mut request = http::Request::get(url);
        if collection.metadata_only {
            request = request.header(http::header::ACCEPT, METADATA);
        }
        let request = request.body(Vec::new()).map_err(BuildError::BuildRequest);
        let body = self.exchange("watch", &collection.name, request, |body| async { Ok(body) }).await?;
        Ok(body.into_data_stream().map_err(io::Error::other).into_async_read())
    }

    async fn exchange<T, F: Future<Output = Result<T, Error>>>(
        &self,
        verb: &'static str,
        object: &ObjectName,
        request: Result<http::Request<Vec<u8>>, BuildError>,
        read: impl FnOnce(Body) -> F,
    ) -> Result<T, Error> {
        let request = request.map_err(|error| Error::Invalid { object: object.clone(), problem: error.to_string() })?;
        // kube's other calls drop the headers, and with them Retry-After.
        let answer = async {
            let response = self.client.send(request.map(Body::from)).await;
            let (head, body) = response.map_err(|error| lost(verb, object, error))?.into_parts();
            if head.status.is_success() {
                return read(body).await;
            }
            Err(refusal::of_response(verb, object.clone(), &head, &text(verb, object, body).await?))
        };
        let (started, deadline) = (Instant::now(), self.deadline);
        let result = tokio::time::timeout(deadline, Box::pin(answer)).await;
        let result = result.unwrap_or_else(|_| Err(Error::Deadline { verb, object: object.clone(), deadline }));
        self.metrics.request(verb, object.kind.clone(), result.as_ref().err(), started.elapsed());
        result
    }
}

async fn text(verb: &'static str, object: &ObjectName, body: Body) -> Result<String, Error> {
    let bytes = body.collect_bytes().await.map_err(|error| lost(verb, object, error))?;
    String::from_utf8(bytes.into()).map_err(|error| lost(verb, object, error))
}

pub(crate) fn lost(
    verb: &'static str,
    object: &ObjectName,
    error: impl std::error::Error + Send + Sync + 'static,
) -> Error {
    Error::Transport { verb, object: object.clone(), source: error.into() }
}
