//! The reads that a plan makes beside the controllers' own.

use std::time::Duration;

use kube::{
    Client, Resource,
    api::{GetParams, ListParams, ObjectList},
    core::Request,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error("cannot read {0}: {1}")]
    Forbidden(String, String),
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
    let request = Request::new(K::url_path(&(), None)).get(name, &GetParams::default());
    send(client, format!("{} {name}", K::kind(&())), request).await
}

/// The objects with these labels, in all namespaces.
pub(super) async fn list<K>(client: &Client, labels: &str) -> Result<Vec<K>, ReadError>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned,
{
    let request = Request::new(K::url_path(&(), None)).list(&ListParams::default().labels(labels));
    let list: Option<ObjectList<K>> = send(client, format!("the {}s", K::kind(&())), request).await?;
    Ok(list.map(|list| list.items).unwrap_or_default())
}

async fn send<T: DeserializeOwned>(
    client: &Client,
    what: String,
    request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
) -> Result<Option<T>, ReadError> {
    let answer = async { client.request(request.map_err(kube::Error::BuildRequest)?).await };
    match tokio::time::timeout(DEADLINE, answer).await {
        Ok(Ok(answer)) => Ok(Some(answer)),
        Ok(Err(kube::Error::Api(status))) => match status.code {
            404 => Ok(None),
            403 => Err(ReadError::Forbidden(what, status.message)),
            _ => Err(ReadError::Refused(what, status.message)),
        },
        Ok(Err(error)) => Err(ReadError::Failed(what, error.into())),
        Err(_) => Err(ReadError::Silent(what)),
    }
}
