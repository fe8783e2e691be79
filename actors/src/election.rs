//! Leader election on a Lease, compatible with client-go's.
//!
//! Expiry is judged by this process's monotonic clock, from when it last saw the Lease change. No two clocks are
//! ever compared.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use serde_json::{Value, json};
use thiserror_ext::AsReport;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

use crate::{
    Error, Key, Watch,
    api::Call,
    cache::{Cache, Record, Subscriber, Topic},
    object::Kind,
    scope::Services,
    term::Term,
};

/// How long others wait after the last renewal that they saw.
const DURATION: Duration = Duration::from_secs(15);
/// How long the leader writes after the last renewal that it sent. The rest of `DURATION` is for requests in flight.
const VALIDITY: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);
/// Short enough for a second try within `VALIDITY`.
const ATTEMPT: Duration = Duration::from_secs(4);

/// The Lease that a runtime must hold to act. See [`Config::election`](crate::Config::election).
///
/// It lasts 15 s and is renewed every 2 s. A leader that has not renewed it for 10 s stops all writes and stands by
/// again. A standby keeps its declared watches warm, and takes a released Lease at once.
#[derive(Clone, Debug)]
pub struct Election {
    lease: Key,
    pub(crate) identity: String,
}

impl Election {
    /// Competes for the Lease `namespace/name` as `identity`, which no other process may use.
    pub fn new(namespace: &str, name: &str, identity: impl Into<String>) -> Self {
        Self { lease: Key::new(Some(namespace), name), identity: identity.into() }
    }

    pub(crate) fn watch(&self) -> Watch {
        Watch::all::<Lease>().within(self.lease.namespace().unwrap_or_default()).named(self.lease.name())
    }
}

pub(crate) struct Elector<'a> {
    election: &'a Election,
    services: &'a Services,
    cache: Arc<Cache>,
}

impl<'a> Elector<'a> {
    pub(crate) fn new(election: &'a Election, services: &'a Services) -> Self {
        let Election { lease, .. } = election;
        let cache = services.caches.covering(&Kind::of::<Lease>(), lease.namespace(), Some(lease.name()));
        Self { election, services, cache }
    }

    /// Waits until this process holds the Lease, and returns when that runs out.
    pub(crate) async fn acquire(&self) -> Instant {
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let subscriber = Subscriber::new(&self.services.caches.index, move || notify.notify_one());
        subscriber.subscribe(Topic::Object(self.cache.id, self.election.lease.clone()), None);
        let mut logged = String::new();
        let mut seen: Option<(Arc<Record>, Instant)> = None;
        loop {
            let lease = self.cache.get(&self.election.lease);
            if let Some(lease) = &lease
                && seen.as_ref().is_none_or(|(known, _)| known.version != lease.version)
            {
                seen = Some((lease.clone(), Instant::now()));
            }
            // A Lease that someone deleted still counts: its holder goes on writing until it notices.
            let taken_until = seen.as_ref().and_then(|(lease, at)| Some(*at + self.taken_for(&self.spec(lease))?));
            if let Some(until) = taken_until.filter(|until| Instant::now() < *until) {
                let _ = timeout_at(until, changed.notified()).await;
                continue;
            }
            match self.claim(lease).await {
                Ok(until) => return until,
                Err(error) => {
                    let text = error.to_report_string();
                    if error.code() != Some(409) && text != logged {
                        tracing::warn!(error = text, "cannot take the lease");
                        logged = text;
                    }
                    let _ = timeout(RENEWAL, changed.notified()).await;
                }
            }
        }
    }

    /// Renews the Lease for as long as it can. Returns when the term must end.
    pub(crate) async fn keep(&self, term: &Term, mut until: Instant) {
        loop {
            let renew = async {
                sleep(RENEWAL).await;
                let lease = self.cache.get(&self.election.lease);
                if lease.as_ref().is_some_and(|lease| !self.is_ours(&self.spec(lease))) {
                    return None;
                }
                Some(self.claim(lease).await)
            };
            tokio::select! {
                biased;
                () = sleep_until(until) => return,
                renewed = renew => match renewed {
                    Some(Ok(later)) if term.extend(later) => until = later,
                    Some(Err(error)) => tracing::warn!(error = error.to_report_string(), "cannot renew the lease"),
                    _ => return,
                },
            }
        }
    }

    /// Hands the Lease back, so that a standby need not wait for it to run out.
    pub(crate) async fn release(&self) {
        // A renewal that was cancelled in flight may have landed, in which case the first try conflicts.
        for _ in 0..2 {
            let lease = self.cache.get(&self.election.lease).filter(|lease| self.is_ours(&self.spec(lease)));
            let Some(lease) = lease else { return };
            match self.write(Some(lease), json!({"holderIdentity": "", "leaseDurationSeconds": 1})).await {
                Ok(()) => return,
                Err(error) if error.code() == Some(409) => {}
                Err(error) => return tracing::warn!(error = error.to_report_string(), "cannot release the lease"),
            }
        }
    }

    fn spec(&self, lease: &Record) -> LeaseSpec {
        lease.decode::<Lease>(&self.cache.watch.kind).ok().and_then(|lease| lease.spec).unwrap_or_default()
    }

    fn is_ours(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.election.identity)
    }

    /// How long someone else holds the Lease from its last change, if anyone does.
    fn taken_for(&self, spec: &LeaseSpec) -> Option<Duration> {
        spec.holder_identity.as_ref().filter(|holder| !holder.is_empty() && !self.is_ours(spec))?;
        Some(spec.lease_duration_seconds.map_or(DURATION, |seconds| Duration::from_secs(seconds.unsigned_abs().into())))
    }

    /// Takes or renews the Lease, provided that it is still as in `lease`.
    async fn claim(&self, lease: Option<Arc<Record>>) -> Result<Instant, Error> {
        let (sent, now) = (Instant::now(), MicroTime(Timestamp::now()));
        let identity = &self.election.identity;
        let mut spec =
            json!({"holderIdentity": identity, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": now});
        let before = lease.as_ref().map(|lease| self.spec(lease));
        if !before.as_ref().is_some_and(|before| self.is_ours(before)) {
            spec["acquireTime"] = json!(now);
            let transitions = before.map(|before| before.lease_transitions.unwrap_or(0).saturating_add(1));
            spec["leaseTransitions"] = transitions.unwrap_or(0).into();
        }
        self.write(lease, spec).await.map(|()| sent + VALIDITY)
    }

    /// Writes outside the request slots, so that it never queues behind trees.
    async fn write(&self, lease: Option<Arc<Record>>, spec: Value) -> Result<(), Error> {
        let (Services { api, caches, .. }, kind, key) = (self.services, &self.cache.watch.kind, &self.election.lease);
        let call = match &lease {
            Some(lease) => {
                Call::Patch(json!({"metadata": {"resourceVersion": lease.version.to_string()}, "spec": spec}))
            }
            None => Call::Create(
                json!({
                    "apiVersion": kind.api_version,
                    "kind": kind.name,
                    "metadata": {"name": key.name(), "namespace": key.namespace()},
                    "spec": spec,
                })
                .to_string(),
            ),
        };
        let late = Error::Deadline { verb: call.verb(), object: kind.object(key), deadline: ATTEMPT };
        let attempt = async {
            match api.send(kind, key, call).await {
                Ok(answer) => caches.answered(kind, &answer).map(drop),
                Err(error) => {
                    if matches!(error.code(), Some(404 | 409)) {
                        caches.refreshed(kind, lease.as_deref(), api.send(kind, key, Call::Get).await)?;
                    }
                    Err(error)
                }
            }
        };
        timeout(ATTEMPT, attempt).await.unwrap_or(Err(late))
    }
}
