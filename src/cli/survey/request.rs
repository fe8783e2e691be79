//! Lists and gets, each decoded into a type that has only what is needed.

use std::time::Duration;

use kube::{
    Client, Resource,
    api::{GetParams, ListParams},
    core::{ListMeta, Request},
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::cli::escape;

const DEADLINE: Duration = Duration::from_secs(30);
const PAGE: u32 = 500;

#[derive(Debug, thiserror::Error)]
pub(in crate::cli) enum ReadError {
    #[error("cannot {0}: the cluster does not have that")]
    Absent(String),
    #[error("cannot {0}: {1}")]
    Refused(String, String),
    #[error("cannot {0}")]
    Failed(String, #[source] Box<kube::Error>),
    #[error("cannot {0}: no answer within {DEADLINE:?}")]
    Silent(String),
}

pub(in crate::cli) async fn send<T>(
    purpose: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ReadError> {
    timeout(DEADLINE, request).await.map_err(|_| ReadError::Silent(purpose.into()))?.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 404 => ReadError::Absent(purpose.into()),
        kube::Error::Api(status) => ReadError::Refused(purpose.into(), escape::line(&status.message)),
        error => ReadError::Failed(purpose.into(), error.into()),
    })
}

/// Gives `None` if there is no such object.
pub(in crate::cli) async fn get<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
    client: &Client,
    namespace: Option<&str>,
    name: &str,
) -> Result<Option<T>, ReadError> {
    let request = Request::new(K::url_path(&(), namespace)).get(name, &GetParams::default());
    let answer = async { client.request(request.map_err(kube::Error::BuildRequest)?).await };
    match send(&format!("get {} {name}", K::kind(&())), answer).await {
        Err(ReadError::Absent(_)) => Ok(None),
        answer => answer.map(Some),
    }
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

/// Lists page by page, and holds only what `add` makes of the objects.
pub(in crate::cli) async fn fold<K: Resource<DynamicType = ()>, T: DeserializeOwned, A: Default>(
    client: &Client,
    namespace: Option<&str>,
    params: ListParams,
    mut add: impl FnMut(&mut A, T),
) -> Result<A, ReadError> {
    let (mut all, mut params, purpose) = (A::default(), params.limit(PAGE), format!("list {}", K::plural(&())));
    loop {
        let request = Request::new(K::url_path(&(), namespace)).list(&params).map_err(kube::Error::BuildRequest);
        let page: Page<T> = send(&purpose, async { client.request(request?).await }).await?;
        page.items.into_iter().flatten().for_each(|item| add(&mut all, item));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(all);
        }
    }
}

/// A kind that the cluster does not serve has no objects.
pub(in crate::cli) async fn list<K: Resource<DynamicType = ()> + DeserializeOwned>(
    client: &Client,
    namespace: Option<&str>,
    params: ListParams,
) -> Result<Vec<K>, ReadError> {
    match fold::<K, K, _>(client, namespace, params, Vec::push).await {
        Err(ReadError::Absent(_)) => Ok(Vec::new()),
        listed => listed,
    }
}
