//! The requests that a plan makes beside the controllers' own.

use std::time::Duration;

use kube::{
    Client, Resource,
    api::{GetParams, ListParams, ObjectList},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Settings,
    api::openshift::ClusterOperator,
    platform::{cluster::VERSION_SOURCE, release::Release},
};

const DEADLINE: Duration = Duration::from_secs(30);
/// Small, since a rendered MachineConfig is large.
const PAGE: u32 = 100;

pub(super) type Request = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error("cannot read {0}: {1}")]
    Forbidden(String, String),
    #[error("cannot read {0}: {1}")]
    Invalid(String, String),
    #[error("cannot read {0}: {1}")]
    Refused(String, String),
    #[error("cannot read {0}")]
    Failed(String, #[source] Box<kube::Error>),
    #[error("cannot read {0}: no answer within {DEADLINE:?}")]
    Silent(String),
}

/// A cluster-scoped object as it is stored, or `None` if it or its whole kind does not exist.
pub(super) async fn get<K: Resource<DynamicType = ()>>(
    client: &Client,
    name: &str,
) -> Result<Option<Value>, ReadError> {
    get_in(client, &K::url_path(&(), None), &K::kind(&()), name).await
}

pub(super) async fn get_in(
    client: &Client,
    collection: &str,
    kind: &str,
    name: &str,
) -> Result<Option<Value>, ReadError> {
    send(client, format!("{kind} {name}"), kube::core::Request::new(collection).get(name, &GetParams::default())).await
}

/// The release of OpenShift that the flags or the cluster name, if either does.
pub(super) async fn release(client: &Client, settings: &Settings) -> Result<Option<&'static Release>, ReadError> {
    if !settings.platform.has_openshift_apis() {
        return Ok(None);
    }
    if let Some(version) = &settings.version {
        return Ok(Some(Release::of(version)));
    }
    let source = get::<ClusterOperator>(client, VERSION_SOURCE).await?;
    let source = source.and_then(|source| ClusterOperator::deserialize(source).ok());
    Ok(source.and_then(|source| Some(Release::of(&source.version()?.parse().ok()?))))
}

/// The objects with these labels, in all namespaces.
pub(super) async fn list<K>(client: &Client, labels: &str) -> Result<Vec<K>, ReadError>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned,
{
    list_as::<K, K, K>(client, labels, Some).await
}

/// Like [`list`], but decodes each object as a `T`, and keeps only what `keep` makes of it.
pub(super) async fn list_as<K: Resource<DynamicType = ()>, T: Clone + DeserializeOwned, U>(
    client: &Client,
    labels: &str,
    mut keep: impl FnMut(T) -> Option<U>,
) -> Result<Vec<U>, ReadError> {
    let (mut kept, mut params) = (Vec::new(), ListParams::default().labels(labels).limit(PAGE));
    loop {
        let request = kube::core::Request::new(K::url_path(&(), None)).list(&params);
        let page: Option<ObjectList<T>> = send(client, format!("the {}s", K::kind(&())), request).await?;
        let Some(page) = page else { return Ok(kept) };
        kept.extend(page.items.into_iter().filter_map(&mut keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

/// The answer, or `None` for "not found".
pub(super) async fn send<T: DeserializeOwned>(
    client: &Client,
    what: String,
    request: Request,
) -> Result<Option<T>, ReadError> {
    let answer = async { client.request(request.map_err(kube::Error::BuildRequest)?).await };
    match tokio::time::timeout(DEADLINE, answer).await {
        Ok(Ok(answer)) => Ok(Some(answer)),
        Ok(Err(kube::Error::Api(status))) => match status.code {
            404 => Ok(None),
            403 => Err(ReadError::Forbidden(what, status.message)),
            422 => Err(ReadError::Invalid(what, status.message)),
            _ => Err(ReadError::Refused(what, status.message)),
        },
        Ok(Err(error)) => Err(ReadError::Failed(what, error.into())),
        Err(_) => Err(ReadError::Silent(what)),
    }
}

/// The resources as the cluster has them.
pub(super) struct Live {
    pub(super) operator: Option<Value>,
    pub(super) scheduler: Option<Value>,
}

pub(super) fn is<K: k8s_openapi::Resource>(object: &Value) -> bool {
    object["kind"] == K::KIND
}
