//! Writes a root's status, and only when it differs.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::FutureExt;
use serde::{Serialize, de::DeserializeOwned};
use thiserror_ext::AsReport;
use tokio::time::Instant;

use super::{
    status_patch::{PlainLists, StatusPatch},
    status_text::Encoded,
};
use crate::{
    Error,
    actor::{
        messages::Written,
        stored_status::{self, NO_SUBRESOURCE},
    },
    cache::{Record, Response},
    client::{Call, difference::FieldPath, limiter::LastRequest, managers::manager},
    context::host::Unwritten,
    error::panic_text,
    observe::events,
    scope::Scope,
};

/// The most that a root may weigh with its full status. etcd takes 1.5 MiB, and the spec needs room to be edited.
const ROOT_LIMIT: usize = 1280 * 1024;
/// How often a status that was too large is computed in full again while its reports change.
const RECHECK: Duration = Duration::from_secs(5);

pub(in crate::actor) struct StatusWriter<S> {
    last_request: LastRequest,
    known: Option<LastStatus<S>>,
    too_large: Option<TooLarge>,
    is_for_states: bool,
}

/// A state of the root, and the status that it stands for. After a write that is what we sent, not what was stored:
/// a schema that prunes some of our fields must not have them sent again and again.
struct LastStatus<S> {
    root: Arc<Record>,
    status: Option<S>,
    /// `status` as text, once a write has needed that.
    text: Option<Encoded>,
    plain: PlainLists,
}

/// The last full status that did not fit.
struct TooLarge {
    plan: Weak<Record>,
    at: Instant,
    /// What the next must stay under. It is lower than our own limit if the server has refused less.
    limit: usize,
}

impl<S> Default for StatusWriter<S> {
    fn default() -> Self {
        Self { last_request: LastRequest::default(), known: None, too_large: None, is_for_states: false }
    }
}

impl<S: Serialize + DeserializeOwned + PartialEq> StatusWriter<S> {
    /// One that has no brief form to fall back on, and still writes during a shutdown.
    pub(super) fn for_states() -> Self {
        Self { is_for_states: true, ..Self::default() }
    }

    /// What the last write sent and the root that it got back, unless the two agree or are large and of one size.
    pub(super) fn altered(&self) -> Option<(&S, &Record)> {
        let LastStatus { root, status, text, .. } = self.known.as_ref()?;
        let sent = text.as_ref()?.len();
        status
            .as_ref()
            .filter(|_| sent < stored_status::KEEP_DECODED || root.status().map(str::len) != Some(sent))
            .zip(Some(&**root))
    }

    /// Whether a new one would do as well.
    pub(super) fn is_blank(&self) -> bool {
        self.known.is_none() && self.too_large.is_none() && self.last_request.is_blank()
    }

    /// Writes what `compute` makes of the stored status, in its brief form if asked. With `None`, or if that does not
    /// decode, the write is [`Written::Blocked`]. A failure is logged.
    pub(in crate::actor) async fn write(
        &mut self,
        scope: &Scope,
        planned: &Arc<Record>,
        compute: impl Fn(&Record, Option<&S>, bool) -> Option<S>,
    ) -> Written {
        let admitted = scope.leadership.admit();
        if admitted.is_none() && !self.is_for_states {
            return Written::Skipped;
        }
        let problem = match AssertUnwindSafe(self.try_write(scope, planned, compute)).catch_unwind().await {
            Ok(Ok(written)) => return written,
            Ok(Err(Error::Superseded)) => return Written::Skipped,
            Ok(Err(error)) if error.is_too_large() => Unwritten::TooLarge,
            Ok(Err(error)) if error.no_retry().is_some() || matches!(error, Error::Invalid { .. }) => {
                Unwritten::Refused(error.to_report_string())
            }
            Ok(Err(error)) => Unwritten::Failed(error.to_report_string()),
            Err(panic) => Unwritten::Refused(format!("computing it panicked: {}", panic_text(&*panic))),
        };
        tracing::warn!(root = %scope.key, error = %problem, "cannot write the status");
        Written::Failed(problem)
    }

    async fn try_write(
        &mut self,
        scope: &Scope,
        planned: &Arc<Record>,
        compute: impl Fn(&Record, Option<&S>, bool) -> Option<S>,
    ) -> Result<Written, Error> {
        // Before the status is computed, since it would be outdated by then.
        if let Some(at) = self.last_request.retry_at() {
            scope.leadership.during(tokio::time::sleep_until(at)).await?;
            return Ok(Written::Outdated);
        }
        // A root that has changed since it was planned is about to be planned again, and may turn out to be paused.
        let Some(root) = scope.root().filter(|root| root.same_intent(planned)) else { return Ok(Written::Skipped) };
        let decode = |root: &Record| stored_status::decode::<S>(scope.kind(), root);
        let live_size = root.status().map_or(0, str::len);
        let mut fresh;
        let known = match self.known.take_if(|known| known.root.status() == root.status()) {
            Some(known) => self.known.insert(LastStatus { root: root.clone(), ..known }),
            None => {
                self.known = None;
                let Ok(status) = decode(&root) else { return Ok(Written::Blocked) };
                fresh = LastStatus { root: root.clone(), status, text: None, plain: PlainLists::default() };
                if live_size < stored_status::KEEP_DECODED { &mut fresh } else { self.known.insert(fresh) }
            }
        };
        let stored = known.status.as_ref();
        let encode = |status: &S, limit| encoded(scope, Encoded::new(status, live_size + live_size / 16, limit));

        let (now, plan) = (Instant::now(), Arc::downgrade(planned));
        self.too_large.take_if(|too_large| !too_large.plan.ptr_eq(&plan));
        let limit = self.too_large.as_ref().map_or(ROOT_LIMIT.saturating_sub(root.len_without_status()), |it| it.limit);
        let recheck = self.too_large.as_ref().map(|it| it.at + RECHECK - now).filter(|delay| !delay.is_zero());
        let mut brief = recheck.is_some();
        let done = |sent, brief| Written::Done { sent, recheck, brief };
        let (wanted, text) = loop {
            let Some(wanted) = compute(&root, stored, brief) else { return Ok(Written::Blocked) };
            if stored == Some(&wanted) {
                return Ok(done(None, brief));
            }
            if let Some(text) = encode(&wanted, if brief { usize::MAX } else { limit })? {
                break (wanted, text);
            }
            if self.is_for_states {
                return Ok(Written::Failed(Unwritten::TooLarge));
            }
            (brief, self.too_large) = (true, Some(TooLarge { plan: plan.clone(), at: now, limit }));
        };
        if known.text.is_none() {
            known.text = stored.map(|stored| encode(stored, usize::MAX)).transpose()?.flatten();
        }
        let patch = encoded(scope, StatusPatch::between(&root, known.text.as_ref(), &text, &known.plain))?;
        let Some(StatusPatch { body, plain }) = patch else { return Ok(done(None, brief)) };
        // The answer will need the room. Only after a failed write is this needed again.
        known.text = None;

        let (services, size) = (&scope.services, text.len());
        let answer = self.send(scope, Call::PatchRootStatus(body)).await?;
        services.metrics.status_write(scope.kind(), answer.text.as_ref().err());
        match services.caches.answered(scope.kind(), answer) {
            Ok(root) => {
                let (sent, tells_itself) = (
                    Some((size, root.version)),
                    size < stored_status::KEEP_DECODED && decode(&root).ok().flatten().as_ref() == Some(&wanted),
                );
                self.known =
                    (!tells_itself).then_some(LastStatus { root, status: Some(wanted), text: Some(text), plain });
                self.too_large.take_if(|_| !brief);
                Ok(done(sent, brief))
            }
            Err(error) if error.is_too_large() && !brief && !self.is_for_states => {
                self.too_large = Some(TooLarge { plan, at: now, limit: size - size.div_ceil(8) });
                Ok(Written::Outdated)
            }
            Err(error) if matches!(error.code(), Some(404 | 409)) => {
                let live = services.caches.refreshed(scope.kind(), self.send(scope, Call::Get).await?)?;
                match error.code() {
                    _ if live.is_none_or(|live| live.version != root.version) => Ok(Written::Outdated),
                    Some(404) => {
                        Err(Error::Invalid { object: scope.kind().object(&scope.key), problem: NO_SUBRESOURCE.into() })
                    }
                    _ => Err(error),
                }
            }
            Err(error) => Err(error),
        }
    }

    async fn send(&self, scope: &Scope, call: Call) -> Result<Response, Error> {
        let Scope { services, leadership, key, .. } = scope;
        let acquire = services.status_limiter.acquire(&self.last_request);
        let permit = if self.is_for_states { acquire.await } else { leadership.during(acquire).await? };
        if !(leadership.is_live() || (self.is_for_states && leadership.holds_lease())) {
            return Err(Error::Superseded);
        }
        Ok(services.caches.send_as(scope.controller.manager(), Some(permit), scope.kind(), key, call).await)
    }
}

/// The status cannot say that it is being fought over, so the log and an Event do.
pub(super) fn warn_of_contest(scope: Arc<Scope>) {
    tokio::spawn(async move {
        let services = &scope.services;
        let metadata = services.api.send(scope.kind(), &scope.key, Call::GetMetadata).await.unwrap_or_default();
        let text = format!(
            "{} keeps changing the status",
            manager(&metadata, &FieldPath::status(), scope.controller.manager())
        );
        tracing::warn!(root = %scope.key, detail = text, "slowing down the status writes");
        events::warn(&scope, "Contested", text);
    });
}

fn encoded<T>(scope: &Scope, result: serde_json::Result<T>) -> Result<T, Error> {
    let problem = |error| format!("its status does not encode as JSON: {error}");
    result.map_err(|error| Error::Invalid { object: scope.kind().object(&scope.key), problem: problem(error) })
}
