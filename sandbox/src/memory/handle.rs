//! A simulation's direct access to the in-memory API.

use std::{error::Error, fmt, sync::Arc};

use http::{Method, header::CONTENT_TYPE};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::{Backup, Change, Objects, answer, store::Store};

pub(crate) struct Handle {
    store: Arc<Mutex<Store>>,
    grown: Arc<Notify>,
}

impl Handle {
    /// From now on the store keeps a journal.
    pub(super) fn new(store: Arc<Mutex<Store>>) -> Self {
        let grown = store.lock().open_journal();
        Self { store, grown }
    }

    pub(crate) fn objects(&self) -> Objects {
        self.store.lock().journal.as_ref().map(|journal| journal.objects.clone()).unwrap_or_default()
    }

    /// The changes since the last call.
    pub(crate) fn take_changes(&self) -> Vec<Change> {
        self.store.lock().journal.as_mut().map(|journal| std::mem::take(&mut journal.unread)).unwrap_or_default()
    }

    /// Returns when there may be changes to take.
    pub(crate) async fn changed(&self) {
        self.grown.notified().await;
    }

    pub(crate) fn backup(&self) -> Backup {
        self.store.lock().backup()
    }

    /// Starts from a backup at once.
    pub(crate) fn load(&self, backup: &Backup) {
        self.store.lock().restore(backup);
    }

    pub(crate) fn write(&self, method: Method, resource: &str, key: &str, body: &Value) -> Result<(), Box<dyn Error>> {
        let (collection, name) = self.address(resource, key)?;
        let path = if method == Method::POST { collection } else { format!("{collection}/{name}") };
        self.send(method, &path, body)
    }

    pub(crate) fn write_status(&self, resource: &str, key: &str, body: &Value) -> Result<(), Box<dyn Error>> {
        let (collection, name) = self.address(resource, key)?;
        self.send(Method::PATCH, &format!("{collection}/{name}/status"), body)
    }

    fn address<'a>(&self, resource: &str, key: &'a str) -> Result<(String, &'a str), String> {
        let store = self.store.lock();
        let kind = store.catalog.all().find(|kind| kind.plural() == resource);
        let kind = kind.ok_or_else(|| format!("the resource {resource:?} is not served"))?;
        let root = format!("/{}/{}", if kind.group().is_empty() { "api" } else { "apis" }, kind.api_version());
        Ok(match key.split_once('/') {
            Some((namespace, name)) => (format!("{root}/namespaces/{namespace}/{resource}"), name),
            None => (format!("{root}/{resource}"), key),
        })
    }

    fn send(&self, method: Method, path: &str, body: &Value) -> Result<(), Box<dyn Error>> {
        let media = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(&method).uri(path).header(CONTENT_TYPE, media).body(())?;
        let reply = answer(&self.store, &mut self.store.lock(), &request.into_parts().0, body.to_string().into());
        reply.map(drop).map_err(|refusal| format!("{method} {path} was refused: {}", refusal.message()).into())
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
