//! Keeps one cache in step with the API server: list, watch, and list again when the watch is lost.
//!
//! After etcd has been restored from a snapshot, the server takes a watch from a version that it has not reached, and
//! says nothing. So a watch is resumed only across a break too short for a restore, and one that is then silent is
//! checked against a list.

use std::{pin::pin, time::Duration};

use futures::AsyncBufReadExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use thiserror_ext::AsReport;
use tokio::time::{Instant, sleep, timeout};

use super::{
    fields::{parse_version, peek},
    watch_cache::Cache,
};
use crate::{
    Error,
    client::{Api, Collection, backoff::Backoff, lost, refusal},
};

/// A watch that is silent for this long is opened again. The connection may be dead, or the cluster just quiet: the
/// server promises no bookmarks.
const SILENCE: Duration = Duration::from_secs(80);
/// The same for a watch that has just been resumed, which is checked instead.
const SILENCE_ON_RESUMING: Duration = Duration::from_secs(1);
/// No restore is quicker than this.
const LONGEST_BREAK: Duration = Duration::from_secs(2);
/// A watch that lasted this long worked, even if it carried nothing.
const STEADY: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

/// A list or a bookmark.
#[derive(Deserialize)]
struct Positioned {
    metadata: Position,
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

pub(super) enum Ended {
    /// The server has less history than the cache.
    Restored,
    Closed,
}

enum Interruption {
    Failed(Error),
    Restored,
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Reflector<'a> {
    cache: &'a Cache,
    api: &'a Api,
    collection: Collection,
    /// Where the next watch starts.
    version: String,
    backoff: Backoff,
}

impl<'a> Reflector<'a> {
    pub(super) fn new(cache: &'a Cache, api: &'a Api) -> Self {
        let (collection, backoff) = (cache.watch.collection(), Backoff::up_to(MAX_BACKOFF));
        Self { cache, api, collection, version: String::new(), backoff }
    }

    /// `closes` is asked after each failure whether to give the watch up.
    pub(super) async fn run(mut self, closes: impl Fn() -> bool) -> Ended {
        loop {
            match self.list_and_watch().await {
                Ok(()) => {}
                Err(Interruption::Restored) => return Ended::Restored,
                Err(Interruption::Failed(error)) => {
                    self.failed(&error);
                    sleep(self.backoff.next().max(error.retry_after().unwrap_or_default())).await;
                    if closes() {
                        return Ended::Closed;
                    }
                }
            }
        }
    }

    async fn list_and_watch(&mut self) -> Result<(), Interruption> {
        self.list().await?;
        let mut resumed = false;
        loop {
            let opened = Instant::now();
            self.watch(resumed).await?;
            resumed = true;
            if opened.elapsed() >= STEADY {
                self.backoff.reset();
                continue;
            }
            let pause = self.backoff.next();
            sleep(pause).await;
            if pause > LONGEST_BREAK {
                return Ok(());
            }
        }
    }

    async fn list(&mut self) -> Result<(), Interruption> {
        let cache = self.cache;
        let known = cache.store.write().begin_list();
        let (mut records, mut token) = (Vec::new(), None);
        self.version = loop {
            let take = |item: &str| cache.record(item).map(|record| records.push(cache.store.read().share(record)));
            let Positioned { metadata } = self.decode(&self.api.list(&self.collection, token, take).await?)?;
            token = metadata.r#continue.filter(|token| !token.is_empty());
            if token.is_none() {
                break metadata.resource_version;
            }
        };
        let version = parse_version(&self.version);
        if cache.is_synced() && cache.store.read().is_contradicted_by(known, &records, version) {
            return Err(Interruption::Restored);
        }
        cache.listed(records, version);
        Ok(())
    }

    async fn watch(&mut self, mut unchecked: bool) -> Result<(), Interruption> {
        let mut stream = pin!(self.api.watch(&self.collection, &self.version).await?);
        self.cache.set_failure(None);
        let (opened, mut line) = (Instant::now(), Vec::new());
        loop {
            let patience = if unchecked { SILENCE_ON_RESUMING } else { SILENCE };
            match timeout(patience, stream.read_until(b'\n', &mut line)).await {
                Ok(Ok(_)) if line.ends_with(b"\n") => {
                    let line = String::from_utf8(std::mem::take(&mut line));
                    self.event(&line.map_err(|error| lost("watch", &self.collection.name, error))?)?
                }
                Ok(Err(error)) if opened.elapsed() < STEADY => {
                    return Err(lost("watch", &self.collection.name, error).into());
                }
                Err(_) if unchecked => self.check_version().await?,
                // A line without its end was cut short, and will come again on the next watch.
                _ => return Ok(()),
            }
            unchecked = false;
            // A burst of buffered events would otherwise never give way to the actors that it wakes.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn check_version(&self) -> Result<(), Interruption> {
        let known = self.cache.store.read().latest_version();
        let Positioned { metadata } = self.decode(&self.api.list_one(&self.collection).await?)?;
        let version = parse_version(&metadata.resource_version);
        if (1..known.max(parse_version(&self.version))).contains(&version) {
            Err(Interruption::Restored)
        } else {
            Ok(())
        }
    }

    fn event(&mut self, line: &str) -> Result<(), Error> {
        let (r#type, object) = match split_event(line) {
            Some(parts) => parts,
            None if line.trim().is_empty() => return Ok(()),
            None => self.decode(line).map(|Event { r#type, object }| (r#type, object.get()))?,
        };
        match r#type {
            "ERROR" => return Err(refusal::of_event(self.cache.watch.object(), self.decode(object)?)),
            "BOOKMARK" => self.version = self.decode::<Positioned>(object)?.metadata.resource_version,
            _ => {
                let answered = peek(&self.cache.watch.kind, object)
                    .and_then(|(key, version)| self.cache.store.read().awaiting_event(&key, version));
                let record = answered.map_or_else(|| self.cache.record(object), Ok)?;
                if record.version > 0 {
                    self.version = record.version.to_string();
                }
                self.cache.apply_event(Some(object), |store| store.event(record, r#type != "DELETED"));
            }
        }
        self.backoff.reset();
        Ok(())
    }

    fn decode<'t, T: Deserialize<'t>>(&self, text: &'t str) -> Result<T, Error> {
        serde_json::from_str(text).map_err(|error| Error::Undecodable {
            object: self.cache.watch.object(),
            field: "the server's answer".into(),
            problem: error.to_string(),
        })
    }

    fn failed(&self, error: &Error) {
        let watch = &self.collection.name;
        self.api.metrics.watch_failed(watch);
        if error.code() == Some(410) {
            tracing::debug!(%watch, "the watch has expired");
        } else if self.cache.set_failure(Some(error)) {
            tracing::warn!(%watch, error = error.to_report_string(), "a watch is failing");
        }
    }
}
