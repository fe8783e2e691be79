//! Whether a watch has passed on every change so far.

use bytes::Bytes;
use kube::{Client, api::ObjectMeta, core::Request};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::route::Query;

pub(super) struct Progress {
    address: http::Uri,
    /// The last whole event that was passed on, and the start of the next.
    tail: Mutex<Vec<u8>>,
}

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
}

impl Progress {
    pub(super) fn new(address: http::Uri) -> Self {
        Self { address, tail: Mutex::default() }
    }

    pub(super) fn passed_on(&self, chunk: &Bytes) {
        let mut tail = self.tail.lock();
        tail.extend_from_slice(chunk);
        let earlier = tail.rsplitn(3, |byte| *byte == b'\n').nth(2).map_or(0, |earlier| earlier.len() + 1);
        tail.drain(..earlier);
    }

    /// Compares the collection as it was at the last event with the collection now, which shows deletions too.
    pub(super) async fn is_complete(&self, upstream: &Client) -> kube::Result<bool> {
        #[derive(Deserialize)]
        struct Event {
            object: Object,
        }
        #[derive(Deserialize)]
        struct List {
            items: Option<Vec<Object>>,
        }
        let query = Query::parse(&self.address);
        let event = serde_json::Deserializer::from_slice(&self.tail.lock()).into_iter::<Event>().next();
        let version = event.and_then(|event| event.ok()?.object.metadata.resource_version);
        let Some(version) = version.as_deref().or(query.get("resourceVersion")) else { return Ok(false) };
        let [label_selector, field_selector] =
            ["labelSelector", "fieldSelector"].map(|name| query.get(name).map(Into::into));
        let now = kube::api::ListParams { label_selector, field_selector, ..Default::default() };
        let versions = async |params| {
            let request =
                Request::new(self.address.path()).list_metadata(&params).map_err(kube::Error::BuildRequest)?;
            let items = upstream.request::<List>(request).await?.items.unwrap_or_default();
            Ok::<_, kube::Error>(items.into_iter().map(|item| item.metadata.resource_version).collect::<Vec<_>>())
        };
        Ok(versions(now.clone().at(version).matching(kube::api::VersionMatch::Exact)).await? == versions(now).await?)
    }
}
