//! Writes a root's status, and only when it differs.

use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};

use super::status_patch::{Encoded, PlainLists, StatusPatch};
use crate::{
    Error,
    api::Call,
    cache::{Record, Subscriber},
    scope::Scope,
    slots::Pace,
};

/// The most that a root may weigh with its full status. etcd takes 1.5 MiB, and the spec needs room to be edited.
const ROOT_LIMIT: usize = 1280 * 1024;

pub(super) enum Written {
    Nothing,
    Bytes(usize),
    /// The root had moved on, or the status was too large. Another try may well succeed.
    Outdated,
}

pub(super) struct StatusWriter<S> {
    scope: Arc<Scope>,
    pace: Pace,
    known: Option<Known<S>>,
    /// The plan whose full status was too large.
    too_large: Option<Arc<Record>>,
}

/// A state of the root, and the status that it stands for. After a write that is what we sent, not what was stored:
/// a schema that prunes some of our fields must not have them sent again and again.
struct Known<S> {
    root: Arc<Record>,
    status: Option<S>,
    /// `status` as text, once a write has needed that.
    text: Option<Encoded>,
    plain: PlainLists,
}

impl<S: Serialize + DeserializeOwned + PartialEq> StatusWriter<S> {
    pub(super) fn new(scope: Arc<Scope>) -> Self {
        Self { scope, pace: Pace::default(), known: None, too_large: None }
    }

    /// Writes what `compute` makes of the stored status, in its brief form if asked.
    pub(super) async fn write(
        &mut self,
        planned: &Arc<Record>,
        subscriber: &Subscriber,
        compute: impl Fn(Option<&S>, bool) -> S,
    ) -> Result<Written, Error> {
        let scope = self.scope.clone();
        // A root that has changed since it was planned is about to be planned again, and may turn out to be paused.
        let Some(root) = scope.root().filter(|root| root.same_intent(planned)) else { return Ok(Written::Nothing) };
        let known = match self.known.take() {
            Some(known) if known.root.status() == root.status() => Known { root: root.clone(), ..known },
            _ => {
                let status = root.status().and_then(|status| serde_json::from_str(status).ok());
                Known { root: root.clone(), status, text: None, plain: PlainLists::default() }
            }
        };
        let known = self.known.insert(known);
        let (stored, live_size) = (known.status.as_ref(), root.status().map_or(0, str::len));
        let encode = |status: &S| encoded(&scope, Encoded::new(status, live_size + live_size / 16));

        let mut brief = self.too_large.as_ref().is_some_and(|plan| Arc::ptr_eq(plan, planned));
        let (wanted, text) = loop {
            let wanted = compute(stored, brief);
            if stored == Some(&wanted) {
                return Ok(Written::Nothing);
            }
            let text = encode(&wanted)?;
            if brief || root.len_without_status() + text.len() <= ROOT_LIMIT {
                break (wanted, text);
            }
            (brief, self.too_large) = (true, Some(planned.clone()));
        };
        if known.text.is_none() {
            known.text = stored.map(encode).transpose()?;
        }
        let patch = encoded(&scope, StatusPatch::between(&root, known.text.as_ref(), &text, &known.plain))?;
        let Some(StatusPatch { body, plain }) = patch else { return Ok(Written::Nothing) };
        // The answer will need the room. Only after a failed write is this needed again.
        known.text = None;

        let services = &scope.services;
        let writing = subscriber.writing(scope.cache.id, &scope.key);
        let answer = self.send(Call::PatchRootStatus(body)).await;
        services.metrics.status_write(scope.kind(), answer.as_ref().err());
        match answer {
            Ok(answer) => {
                let root = services.caches.answered(scope.kind(), &answer)?;
                writing.resulted_in(Some(root.version));
                let size = text.len();
                self.known = Some(Known { root, status: Some(wanted), text: Some(text), plain });
                Ok(Written::Bytes(size))
            }
            Err(error) if error.is_too_large() && !brief => {
                self.too_large = Some(planned.clone());
                Ok(Written::Outdated)
            }
            Err(error) if matches!(error.code(), Some(404 | 409)) => {
                let live = services.caches.refreshed(scope.kind(), Some(&root), self.send(Call::Get).await)?;
                let moved_on = live.is_none_or(|live| live.version != root.version);
                if moved_on { Ok(Written::Outdated) } else { Err(error) }
            }
            Err(Error::Superseded) => Ok(Written::Nothing),
            Err(error) => Err(error),
        }
    }

    async fn send(&self, call: Call) -> Result<String, Error> {
        let Scope { services, term, key, .. } = &*self.scope;
        let slot = term.during(services.status_slots.acquire(&self.pace)).await?;
        if !term.is_live() {
            return Err(Error::Superseded);
        }
        slot.run(services.api.send(self.scope.kind(), key, call)).await
    }
}

fn encoded<T>(scope: &Scope, result: serde_json::Result<T>) -> Result<T, Error> {
    let problem = |error| format!("its status does not encode as JSON: {error}");
    result.map_err(|error| Error::Invalid { object: scope.kind().object(&scope.key), problem: problem(error) })
}
