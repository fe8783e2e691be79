//! Kubernetes Events on a root.
//!
//! kube's `Recorder` will not do. It folds all Events with one reason on one object into the first, and drops their
//! notes, but here the note is what names the tree. It would also need the right to patch Events.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::events::v1::Event, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::json;
use thiserror_ext::AsReport;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{Key, Step, client::Call, object::Kind, scope::Scope};

/// A state that passes sooner than this is not worth an Event.
const SETTLE: Duration = Duration::from_secs(5);
/// The API server's limit on a note, in bytes.
const NOTE_LIMIT: usize = 1024;

pub(crate) struct Note<'a> {
    pub(crate) warning: bool,
    pub(crate) reason: &'a str,
    pub(crate) text: &'a str,
}

/// Sends one Event, if they are on. A failure is only logged.
pub(crate) async fn record(scope: &Scope, note: Note<'_>) {
    let services = &scope.services;
    if !services.config.events || !scope.leadership.is_live() {
        return;
    }
    // The API server accepts Events about a cluster-scoped object in `default` and `kube-system` only.
    let namespace = scope.key.namespace().unwrap_or("default");
    let instance = services.config.election.as_ref().map_or(services.config.signature(), |election| &election.identity);
    let prefix = format!("{}.", scope.key.name());
    let event = json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"generateName": prefix.replace('.', "-"), "namespace": namespace},
        "eventTime": MicroTime(coppice_clock::now()),
        "type": if note.warning { "Warning" } else { "Normal" },
        "action": "Reconcile",
        "reason": note.reason,
        "note": note.text[..note.text.floor_char_boundary(NOTE_LIMIT)],
        "reportingController": services.config.signature(),
        "reportingInstance": instance[..instance.floor_char_boundary(128)],
        "regarding": {
            "apiVersion": scope.kind().api_version,
            "kind": scope.kind().name,
            "namespace": scope.key.namespace(),
            "name": scope.key.name(),
            "uid": scope.uid,
        },
    });
    let key = Key::new(Some(namespace), scope.key.name());
    if let Err(error) = services.api.send(&Kind::of::<Event>(), &key, Call::Create(event.to_string().into())).await {
        tracing::warn!(error = error.to_report_string(), "cannot record an Event");
    }
}

/// Sends a Warning, and does not wait for the answer.
pub(crate) fn warn(scope: &Arc<Scope>, reason: &'static str, text: String) {
    let scope = scope.clone();
    tokio::spawn(async move { record(&scope, Note { warning: true, reason, text: &text }).await });
}

/// Records an Event when one tree has taken a new reason and kept it.
#[derive(Default)]
pub(crate) struct EventRecorder {
    /// The reason that the Events so far leave a reader with. `None` stands for done, so a restart announces no
    /// settled tree.
    told: Option<String>,
    next: Option<Box<NextEvent>>,
}

struct NextEvent {
    reason: Option<String>,
    due: Instant,
    task: AbortOnDropHandle<()>,
}

impl EventRecorder {
    pub(crate) fn observe(&mut self, scope: &Arc<Scope>, tree: &str, step: &Step) {
        let reason = (!step.is_done()).then(|| step.reason().to_owned());
        if !scope.services.config.events || self.next.as_ref().is_some_and(|next| next.reason == reason) {
            return;
        }
        if let Some(sent) = self.next.take().filter(|next| next.due <= Instant::now()) {
            self.told = sent.reason;
            drop(sent.task.detach());
        }
        if self.told == reason {
            return;
        }
        let (scope, step, due) = (scope.clone(), step.clone(), Instant::now() + SETTLE);
        let text = if step.is_done() { format!("{tree} is done") } else { format!("{tree}: {}", step.message()) };
        let send = async move {
            tokio::time::sleep_until(due).await;
            if scope.services.event_limit.spend() {
                Box::pin(record(&scope, Note { warning: step.is_failed(), reason: step.reason(), text: &text })).await;
            }
        };
        self.next = Some(Box::new(NextEvent { reason, due, task: AbortOnDropHandle::new(tokio::spawn(send)) }));
    }
}
