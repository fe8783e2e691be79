//! Kubernetes Events on a root.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::events::v1::Event, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use parking_lot::Mutex;
use serde_json::json;
use thiserror_ext::AsReport;
use tokio::time::Instant;

use crate::{Key, Step, api::Call, object::Kind, scope::Scope, task::Task};

/// A state that passes sooner than this is not worth an Event.
const SETTLE: Duration = Duration::from_secs(5);
/// Events about trees' states come in bursts of at most `BURST`, and then one every `REFILL`. The rest are dropped.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(2);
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
    if !services.config.events || !scope.term.is_live() {
        return;
    }
    // The API server accepts Events about a cluster-scoped object in `default` and `kube-system` only.
    let namespace = scope.key.namespace().unwrap_or("default");
    let instance = services.config.election.as_ref().map_or(&services.config.name, |election| &election.identity);
    let prefix = format!("{}.", scope.key.name());
    let event = json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"generateName": prefix.replace('.', "-"), "namespace": namespace},
        "eventTime": MicroTime(Timestamp::now()),
        "type": if note.warning { "Warning" } else { "Normal" },
        "action": "Reconcile",
        "reason": note.reason,
        "note": note.text[..note.text.floor_char_boundary(NOTE_LIMIT)],
        "reportingController": services.config.name,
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
    if let Err(error) = services.api.send(&Kind::of::<Event>(), &key, Call::Create(event.to_string())).await {
        tracing::warn!(error = error.to_report_string(), "cannot record an Event");
    }
}

/// The runtime's allowance of Events about trees' states.
#[derive(Default)]
pub(crate) struct Budget {
    /// When the allowance will be whole again.
    whole_at: Mutex<Option<Instant>>,
}

impl Budget {
    fn spend(&self) -> bool {
        let (now, mut whole_at) = (Instant::now(), self.whole_at.lock());
        let after = whole_at.map_or(now, |whole_at| whole_at.max(now)) + REFILL;
        let affordable = after <= now + REFILL * BURST;
        if affordable {
            *whole_at = Some(after);
        }
        affordable
    }
}

/// Records an Event when one tree has taken a new reason and kept it.
#[derive(Default)]
pub(crate) struct Announcer {
    /// The reason that the Events so far leave a reader with. `None` stands for done, so a restart announces no
    /// settled tree.
    told: Arc<Mutex<Option<String>>>,
    waiting: Mutex<Option<(Option<String>, Task)>>,
}

impl Announcer {
    pub(crate) fn observe(&self, scope: &Arc<Scope>, tree: &str, step: &Step) {
        if !scope.services.config.events {
            return;
        }
        let reason = (!step.is_done()).then(|| step.reason().to_owned());
        let mut waiting = self.waiting.lock();
        if waiting.as_ref().is_some_and(|(waiting_for, _)| *waiting_for == reason) {
            return;
        }
        *waiting = (*self.told.lock() != reason).then(|| {
            let (scope, told, step, new) = (scope.clone(), self.told.clone(), step.clone(), reason.clone());
            let text = if step.is_done() { format!("{tree} is done") } else { format!("{tree}: {}", step.message()) };
            let announce = async move {
                tokio::time::sleep(SETTLE).await;
                *told.lock() = new;
                if scope.services.event_budget.spend() {
                    Box::pin(record(&scope, Note { warning: step.is_failed(), reason: step.reason(), text: &text }))
                        .await;
                }
            };
            (reason, Task::spawn(announce))
        });
    }
}
