//! Keeps one cache in step with the API server: list, watch, and list again when the watch is lost.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::AsyncBufReadExt;
use kube::core::Status;
use serde::Deserialize;
use serde_json::value::RawValue;
use thiserror_ext::AsReport;
use tokio::time::{Instant, sleep, timeout};

use super::{Cache, record::parse_version};
use crate::{Error, api::Api, retry::Backoff};

/// The server sends a bookmark about once a minute, so a longer silence means a dead connection.
const SILENCE: Duration = Duration::from_secs(80);
/// A watch that lasted this long worked, even if it carried nothing.
const STEADY: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: Option<String>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// An event's type and object, if it is laid out as the API server does it. That saves a pass over the object.
fn split_event(line: &str) -> Option<(&str, &str)> {
    let (r#type, rest) = line.strip_prefix(r#"{"type":""#)?.split_once('"')?;
    Some((r#type, rest.strip_prefix(r#","object":"#)?.strip_suffix("}\n")?))
}

pub(super) async fn run(cache: Arc<Cache>, api: Arc<Api>) {
    let mut feed = Feed { cache, api, version: None, backoff: Backoff::up_to(MAX_BACKOFF) };
    loop {
        let result = match feed.version.clone() {
            None => feed.list().await,
            Some(version) => feed.watch(&version).await,
        };
        if let Err(error) = result {
            feed.failed(&error).await;
        }
    }
}

struct Feed {
    cache: Arc<Cache>,
    api: Arc<Api>,
    /// Where the next watch starts, or `None` when a list is due.
    version: Option<String>,
    backoff: Backoff,
}

impl Feed {
    async fn list(&mut self) -> Result<(), Error> {
        self.cache.store.write().begin_list();
        let (mut records, mut token) = (Vec::new(), None);
        loop {
            let text = self.api.list(&self.cache.watch, token).await?;
            let page: Page<'_> = self.decode(&text)?;
            for item in page.items.into_iter().flatten() {
                records.push(self.cache.record(item.get())?);
            }
            token = page.metadata.r#continue.filter(|token| !token.is_empty());
            if token.is_none() {
                self.cache.listed(records, parse_version(&page.metadata.resource_version));
                self.version = Some(page.metadata.resource_version);
                return Ok(());
            }
        }
    }

    async fn watch(&mut self, version: &str) -> Result<(), Error> {
        let mut stream = pin!(self.api.watch(&self.cache.watch, version).await?);
        self.cache.set_failure(None);
        let opened = Instant::now();
        let object = self.cache.watch.object();
        let ended = loop {
            let mut line = String::new();
            match timeout(SILENCE, stream.read_line(&mut line)).await {
                // A line without its end was cut short, and will come again on the next watch.
                Ok(Ok(_)) if !line.ends_with('\n') => break Ok(()),
                Ok(Ok(_)) if line.trim().is_empty() => {}
                Ok(Ok(_)) => self.event(&line)?,
                Ok(Err(error)) => break Err(Error::Transport { verb: "watch", object, source: error.into() }),
                Err(_) => break Err(Error::Deadline { verb: "watch", object, deadline: SILENCE }),
            }
            // A burst of buffered events would otherwise never give way to the actors that it wakes.
            tokio::task::coop::consume_budget().await;
        };
        if opened.elapsed() >= STEADY {
            self.backoff.reset();
        } else if ended.is_ok() {
            sleep(self.backoff.next()).await;
        }
        ended
    }

    fn event(&mut self, line: &str) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Bookmark {
            metadata: Position,
        }
        let (r#type, object) = match split_event(line) {
            Some(parts) => parts,
            None => self.decode(line).map(|Event { r#type, object }| (r#type, object.get()))?,
        };
        match r#type {
            "ERROR" => {
                let Status { code, message, .. } = self.decode(object)?;
                // The stream itself was refused, so its position cannot be trusted.
                self.version = None;
                return Err(Error::Refused { verb: "watch", object: self.cache.watch.object(), code, message });
            }
            "BOOKMARK" => self.version = Some(self.decode::<Bookmark>(object)?.metadata.resource_version),
            _ => {
                let record = self.cache.record(object)?;
                self.version = (record.version > 0).then(|| record.version.to_string()).or(self.version.take());
                self.cache.apply(|store| store.event(record, r#type != "DELETED"));
            }
        }
        self.backoff.reset();
        Ok(())
    }

    fn decode<'a, T: Deserialize<'a>>(&self, text: &'a str) -> Result<T, Error> {
        serde_json::from_str(text).map_err(|error| Error::Undecodable {
            object: self.cache.watch.object(),
            field: "the server's answer".into(),
            problem: error.to_string(),
        })
    }

    async fn failed(&mut self, error: &Error) {
        // 504 is how the server refuses a version from its future, as after etcd has been restored.
        if matches!(error.code(), Some(404 | 410 | 504)) || matches!(error, Error::Undecodable { .. }) {
            self.version = None;
        }
        let watch = self.cache.watch.object();
        self.api.metrics.watch_failed(&watch);
        if error.code() == Some(410) {
            tracing::debug!(%watch, "the watch has expired");
        } else if self.cache.set_failure(Some(error)) {
            tracing::warn!(%watch, error = error.to_report_string(), "a watch is failing");
        }
        sleep(self.backoff.next()).await;
    }
}
