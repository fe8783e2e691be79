//! Earlier answers to lists, for serving a stale view.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;

/// Each collection that has been listed, by its address without paging, with its copy once one has been taken.
#[derive(Default)]
pub(super) struct Past(Mutex<BTreeMap<String, Option<Bytes>>>);

impl Past {
    /// Notes that a collection is of interest, and returns its copy if there is one.
    pub(super) fn recall(&self, uri: &http::Uri) -> Option<Bytes> {
        let selects = |pair: &&str| pair.starts_with("labelSelector=") || pair.starts_with("fieldSelector=");
        let selectors: Vec<_> = uri.query().unwrap_or_default().split('&').filter(selects).collect();
        self.0.lock().entry(format!("{}?{}", uri.path(), selectors.join("&"))).or_default().clone()
    }

    pub(super) async fn capture(&self, upstream: &kube::Client) -> Result<(), kube::Error> {
        let addresses: Vec<_> = self.0.lock().keys().cloned().collect();
        for address in addresses {
            let request = http::Request::get(&address).body(Vec::new()).map_err(kube::Error::HttpError)?;
            let list = upstream.request_text(request).await?;
            self.0.lock().insert(address, Some(list.into()));
        }
        Ok(())
    }
}
