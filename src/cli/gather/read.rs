//! The requests of `coppice gather`. Each is a GET.

use std::time::Duration;

use futures::AsyncReadExt;
use kube::{
    Client,
    api::{ListParams, LogParams},
    core::Request,
};
use serde_json::Value;

use super::sources::Filter;

const DEADLINE: Duration = Duration::from_secs(30);
/// Small, since a rendered MachineConfig is large.
const PAGE: u32 = 100;
pub(super) const LOG_BYTES: u32 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error("the cluster does not have it")]
    Absent,
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Failed(Box<kube::Error>),
    #[error("no answer within {DEADLINE:?}")]
    Silent,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot reach the cluster")]
pub(super) struct Unreachable(#[source] ReadError);

async fn within_deadline<T>(answer: impl Future<Output = kube::Result<T>>) -> Result<T, ReadError> {
    tokio::time::timeout(DEADLINE, answer).await.map_err(|_| ReadError::Silent)?.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 404 => ReadError::Absent,
        kube::Error::Api(status) => ReadError::Refused(status.message),
        error => ReadError::Failed(error.into()),
    })
}

/// The API server's version, which it tells any user.
pub(super) async fn version(client: &Client) -> Result<String, Unreachable> {
    Ok(within_deadline(client.apiserver_version()).await.map_err(Unreachable)?.git_version)
}

/// Hands each object of a collection to `take`, with the kind that a list leaves out of its items.
pub(super) async fn list(
    client: &Client,
    collection: &str,
    filter: Filter,
    mut take: impl FnMut(Value),
) -> Result<(), ReadError> {
    let mut params = match filter {
        Filter::All => ListParams::default(),
        Filter::Labels(labels) => ListParams::default().labels(labels),
        Filter::Fields(fields) => ListParams::default().fields(fields),
    };
    params.limit = Some(PAGE);
    loop {
        let request = Request::new(collection).list(&params).map_err(kube::Error::BuildRequest);
        let mut page: serde_json::Map<String, Value> =
            within_deadline(async { client.request(request?).await }).await?;
        let items = page.remove("items");
        let page = Value::Object(page);
        let kind = page["kind"].as_str().and_then(|kind| kind.strip_suffix("List"));
        if let Some(Value::Array(items)) = items {
            for mut item in items.into_iter().filter(Value::is_object) {
                (item["apiVersion"], item["kind"]) = (page["apiVersion"].clone(), kind.into());
                take(item);
            }
        }
        params.continue_token = page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()).map(Into::into);
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// The log of one run of a container.
pub(super) struct Log {
    pub(super) pod: String,
    pub(super) container: String,
    pub(super) previous: bool,
}

impl Log {
    pub(super) async fn read(&self, client: &Client, namespace: &str, lines: u32) -> Result<Vec<u8>, ReadError> {
        let params = LogParams {
            container: Some(self.container.clone()),
            previous: self.previous,
            tail_lines: Some(lines.into()),
            limit_bytes: Some(LOG_BYTES.into()),
            timestamps: true,
            ..LogParams::default()
        };
        let request = Request::new(format!("/api/v1/namespaces/{namespace}/pods")).logs(&self.pod, &params);
        within_deadline(async {
            let stream = client.request_stream(request.map_err(kube::Error::BuildRequest)?).await?;
            let mut bytes = Vec::new();
            Box::pin(stream).take(LOG_BYTES.into()).read_to_end(&mut bytes).await.map_err(kube::Error::ReadEvents)?;
            Ok(bytes)
        })
        .await
    }
}
