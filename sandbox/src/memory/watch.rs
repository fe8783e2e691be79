//! A watch: a position in the history of a kind, which advances as the client reads.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    call::Call,
    kinds::Kind,
    object::{Object, View},
    selector::Filter,
    store::Store,
    table::Change,
};
use crate::reply::{self, Refusal, Reply};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// A chunk ends with the event that takes it past this size, which bounds the time that the store is locked.
const CHUNK_BYTES: usize = 64 << 10;

struct Watch {
    store: Arc<Mutex<Store>>,
    changed: Arc<Notify>,
    kind: Arc<Kind>,
    filter: Filter,
    view: View,
    epoch: u64,
    /// The objects that existed at the start and are still to be sent.
    initial: std::vec::IntoIter<Arc<Object>>,
    /// Whether a bookmark is still to mark the end of those.
    mark_initial: bool,
    position: u64,
    opened: Instant,
    timeout: Duration,
    /// When the next bookmark is due, counted from `opened`.
    next_bookmark: Duration,
}

pub(super) fn open(shared: &Arc<Mutex<Store>>, store: &mut Store, call: &Call) -> Result<Reply, Refusal> {
    let filter = call.filter()?;
    let mark_initial = call.query.flag("sendInitialEvents");
    let from = call.number::<u64>("resourceVersion")?.filter(|from| *from > 0 && !mark_initial);
    let (position, epoch) = (from.unwrap_or(store.revision), store.epoch);
    let table = store.table(&call.kind.id);
    let initial = if from.is_none() { table.page(position, &filter, None, usize::MAX)? } else { Vec::new() };
    let watch = Watch {
        store: shared.clone(),
        changed: table.changed.clone(),
        kind: call.kind.clone(),
        filter,
        view: call.view(),
        epoch,
        initial: initial.into_iter(),
        mark_initial,
        position,
        opened: Instant::now(),
        timeout: call.number("timeoutSeconds")?.filter(|it| *it > 0).map_or(DEFAULT_TIMEOUT, Duration::from_secs),
        next_bookmark: if call.query.flag("allowWatchBookmarks") { BOOKMARK_INTERVAL } else { Duration::MAX },
    };
    let chunks = stream::unfold(Some(watch), |watch| async move {
        let mut watch = watch?;
        match watch.next().await {
            Ok(chunk) => Some((Bytes::from(chunk?), Some(watch))),
            Err(refusal) => Some((refusal.event(), None)),
        }
    });
    Ok(reply::stream(chunks.fuse().map(Ok)))
}

impl Watch {
    /// The next events, or `None` at the end.
    async fn next(&mut self) -> Result<Option<String>, Refusal> {
        loop {
            let (changed, age) = (self.changed.clone().notified_owned(), self.opened.elapsed());
            let mut out = String::new();
            if age >= self.timeout || !self.catch_up(&mut out)? {
                return Ok(None);
            }
            if out.is_empty() && age >= self.next_bookmark {
                self.next_bookmark = age + BOOKMARK_INTERVAL;
                // A watch from a version that the server has not reached hears nothing until it has.
                if self.position <= self.store.lock().revision {
                    self.bookmark(false, &mut out);
                }
            }
            if !out.is_empty() {
                return Ok(Some(out));
            }
            tokio::select! {
                biased;
                () = changed => {}
                () = sleep(self.timeout.min(self.next_bookmark).saturating_sub(age)) => {}
            }
        }
    }

    /// Writes the events that are waiting, and returns whether the watch is still open.
    fn catch_up(&mut self, out: &mut String) -> Result<bool, Refusal> {
        let shared = self.store.clone();
        let mut store = shared.lock();
        if store.epoch != self.epoch {
            return Ok(false);
        }
        while let Some(object) = self.initial.next() {
            self.event("ADDED", &object, out)?;
            if out.len() > CHUNK_BYTES {
                return Ok(true);
            }
        }
        if std::mem::take(&mut self.mark_initial) {
            self.bookmark(true, out);
        }
        for change in store.table(&self.kind.id).changes_after(self.position)? {
            self.position = change.revision;
            self.report(change, out)?;
            if out.len() > CHUNK_BYTES {
                return Ok(true);
            }
        }
        self.position = self.position.max(store.revision);
        Ok(!out.is_empty() || store.catalog.find(&self.kind.id, &self.kind.version).is_some())
    }

    fn report(&self, change: &Change, out: &mut String) -> Result<(), Refusal> {
        let before = change.before.as_ref().filter(|object| self.filter.matches(object));
        let after = change.after.as_ref().filter(|object| self.filter.matches(object));
        match (before, after) {
            (None, None) => Ok(()),
            (None, Some(after)) => self.event("ADDED", after, out),
            (Some(_), Some(after)) => self.event("MODIFIED", after, out),
            (Some(before), None) => {
                // The last state that matched, at the version from which the client should resume.
                let mut last = before.thaw()?;
                last.metadata.resource_version = Some(change.revision.to_string());
                self.event("DELETED", &last.freeze()?, out)
            }
        }
    }

    fn event(&self, name: &str, object: &Object, out: &mut String) -> Result<(), Refusal> {
        out.extend([r#"{"type":""#, name, r#"","object":"#]);
        self.view.write(object, out)?;
        out.push_str("}\n");
        Ok(())
    }

    fn bookmark(&self, ends_initial: bool, out: &mut String) {
        let mut metadata = json!({"resourceVersion": self.position.to_string()});
        if ends_initial {
            metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        out.push_str(r#"{"type":"BOOKMARK","object":"#);
        self.view.write_metadata(&metadata.to_string(), out);
        out.push_str("}\n");
    }
}
