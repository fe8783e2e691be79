//! Single requests to the API server, each with a deadline.

use std::{sync::Arc, time::Duration};

use futures::AsyncBufRead;
use kube::{
    Client,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use serde_json::Value;
use tokio::time::Instant;

use crate::{Error, Key, ObjectName, Watch, metrics::Metrics, object::Kind};

const PAGE: u32 = 500;

/// One request about one object.
#[derive(Clone, Debug)]
pub(crate) enum Call {
    Get,
    GetMetadata,
    /// The object as JSON text.
    Create(String),
    Patch(Value),
    PatchStatus(Value),
    /// Text, since it can be a megabyte.
    PatchRootStatus(Vec<u8>),
    Delete {
        uid: String,
    },
}

impl Call {
    pub(crate) fn verb(&self) -> &'static str {
        match self {
            Self::Get | Self::GetMetadata => "get",
            Self::Create(_) => "create",
            Self::Patch(_) | Self::PatchStatus(_) | Self::PatchRootStatus(_) => "patch",
            Self::Delete { .. } => "delete",
        }
    }
}

pub(crate) struct Api {
    pub(crate) client: Client,
    pub(crate) field_manager: String,
    pub(crate) deadline: Duration,
    pub(crate) metrics: Arc<Metrics>,
}

impl Api {
    /// Sends one request and returns the body of the answer.
    pub(crate) async fn send(&self, kind: &Kind, key: &Key, call: Call) -> Result<String, Error> {
        let verb = call.verb();
        let object = kind.object(key);
        // These would change the meaning of the URL. No object can have them in its name.
        let mut segments = key.namespace().into_iter().chain([key.name()]);
        if segments.any(|segment| matches!(segment, "" | "." | "..") || segment.contains(['/', '?', '#', '%'])) {
            return Err(Error::Invalid { object, problem: "this is not a valid name".into() });
        }
        let collection = Request::new((kind.path)(key.namespace()));
        let field_manager = Some(self.field_manager.clone());
        let patch = PatchParams { field_manager: field_manager.clone(), ..PatchParams::default() };
        let request = match call {
            Call::Get => collection.get(key.name(), &GetParams::default()),
            Call::GetMetadata => collection.get_metadata(key.name(), &GetParams::default()),
            Call::Create(body) => collection.create(&PostParams { dry_run: false, field_manager }, body.into()),
            Call::Patch(body) => collection.patch(key.name(), &patch, &Patch::Merge(body)),
            Call::PatchStatus(body) => collection.patch_subresource("status", key.name(), &patch, &Patch::Merge(body)),
            Call::PatchRootStatus(body) => collection
                .patch_subresource("status", key.name(), &patch, &Patch::Merge(()))
                .map(|request| request.map(|_| body)),
            Call::Delete { uid } => {
                let preconditions = Preconditions { uid: Some(uid), resource_version: None };
                collection.delete(key.name(), &DeleteParams::background().preconditions(preconditions))
            }
        };
        self.exchange(verb, object, request, |request| self.client.request_text(request)).await
    }

    /// Fetches one page of a consistent list.
    pub(crate) async fn list(&self, watch: &Watch, continue_token: Option<String>) -> Result<String, Error> {
        let field_selector = watch.field_selector();
        let params = ListParams { limit: Some(PAGE), continue_token, field_selector, ..ListParams::default() };
        let request = Request::new(watch.path()).list(&params);
        self.exchange("list", watch.object(), request, |request| self.client.request_text(request)).await
    }

    /// Opens a watch. It names no time-out, so the server picks one of half an hour or more.
    pub(crate) async fn watch(&self, watch: &Watch, version: &str) -> Result<impl AsyncBufRead + use<>, Error> {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("watch", "true"), ("allowWatchBookmarks", "true"), ("resourceVersion", version)])
            .extend_pairs(watch.field_selector().map(|selector| ("fieldSelector", selector)))
            .finish();
        let url = format!("{}?{query}", watch.path());
        let request = http::Request::get(url).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        self.exchange("watch", watch.object(), request, |request| self.client.request_stream(request)).await
    }

    async fn exchange<T, F: Future<Output = kube::Result<T>>>(
        &self,
        verb: &'static str,
        object: ObjectName,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
        send: impl FnOnce(http::Request<Vec<u8>>) -> F,
    ) -> Result<T, Error> {
        let request = match request {
            Ok(request) => request,
            Err(error) => return Err(Error::Invalid { object, problem: error.to_string() }),
        };
        let (kind, started) = (object.kind.clone(), Instant::now());
        let result = match tokio::time::timeout(self.deadline, Box::pin(send(request))).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) => {
                Err(Error::Refused { verb, object, code: status.code, message: status.message })
            }
            Ok(Err(error)) => Err(Error::Transport { verb, object, source: error.into() }),
            Err(_) => Err(Error::Deadline { verb, object, deadline: self.deadline }),
        };
        self.metrics.request(verb, kind, result.as_ref().err(), started.elapsed());
        result
    }
}
