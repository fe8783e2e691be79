//! Leader election on a Lease, compatible with client-go's.
//!
//! Expiry is judged by this process's monotonic clock, from when it last saw the Lease change. No two clocks are
//! ever compared.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use serde_json::{Value, json};
use thiserror_ext::AsReport;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

use super::{Leadership, election::Election};
use crate::{
    Error, Key, Watch,
    cache::{Cache, Caches, Query, Record, Subscriber, Topic},
    client::Call,
};

pub(crate) struct Elector<'a> {
    election: &'a Election,
    lease: Key,
    caches: &'a Caches,
    cache: Arc<Cache>,
}

impl<'a> Elector<'a> {
    /// Declares the Lease's watch, so call it before the caches start.
    pub(crate) fn new(election: &'a Election, caches: &'a Arc<Caches>) -> Self {
        let lease = election.lease();
        let watch = Watch::all::<Lease>().within(lease.namespace().unwrap_or_default()).named(lease.name());
        caches.declare(watch.clone());
        Self { election, caches, cache: caches.covering(Query::object(&watch.kind, &lease), &[]), lease }
    }

    /// Waits until this process holds the Lease, and returns when that runs out. With `distrust`, whoever the
    /// Lease names, it first waits for as long as another could still be writing.
    pub(crate) async fn acquire(&self, distrust: bool) -> Instant {
        if distrust {
            sleep(self.election.duration).await;
        }
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let subscriber = Subscriber::new(&self.caches.index, move || notify.notify_one());
        subscriber.subscribe(Topic::Object(self.cache.id, self.lease.clone()), None);
        let mut logged = String::new();
        let mut seen: Option<(Arc<Record>, Instant)> = None;
        loop {
            let lease = self.cache.get(&self.lease);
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
                    let _ = timeout(self.election.retry_period, changed.notified()).await;
                }
            }
        }
    }

    /// Renews the Lease for as long as it can. Returns when the leadership must end.
    pub(crate) async fn keep(&self, leadership: &Leadership, mut until: Instant) {
        loop {
            let renew = async {
                sleep(self.election.retry_period).await;
                let lease = self.cache.get(&self.lease);
                if lease.as_ref().is_some_and(|lease| !self.is_ours(&self.spec(lease))) {
                    return None;
                }
                Some(self.claim(lease).await)
            };
            tokio::select! {
                biased;
                () = sleep_until(until) => return,
                renewed = renew => match renewed {
                    Some(Ok(later)) if leadership.extend(later) => until = later,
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
            let lease = self.cache.get(&self.lease).filter(|lease| self.is_ours(&self.spec(lease)));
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
        Some(self.election.lasts(spec.lease_duration_seconds))
    }

    /// Takes or renews the Lease, provided that it is still as in `lease`.
    async fn claim(&self, lease: Option<Arc<Record>>) -> Result<Instant, Error> {
        let (sent, now) = (Instant::now(), MicroTime(coppice_clock::now()));
        let identity = &self.election.identity;
        let seconds = self.election.duration.as_millis().div_ceil(1000);
        let mut spec = json!({"holderIdentity": identity, "leaseDurationSeconds": seconds, "renewTime": now});
        let before = lease.as_ref().map(|lease| self.spec(lease));
        if !before.as_ref().is_some_and(|before| self.is_ours(before)) {
            spec["acquireTime"] = json!(now);
            let transitions = before.map(|before| before.lease_transitions.unwrap_or(0).saturating_add(1));
            spec["leaseTransitions"] = transitions.unwrap_or(0).into();
        }
        self.write(lease, spec).await.map(|()| sent + self.election.renew_deadline)
    }

    /// Writes outside the limit on requests, so that it never queues behind trees.
    async fn write(&self, lease: Option<Arc<Record>>, spec: Value) -> Result<(), Error> {
        let (caches, kind, key) = (self.caches, &self.cache.watch.kind, &self.lease);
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
                .to_string()
                .into(),
            ),
        };
        let deadline = self.election.attempt();
        let late = Error::Deadline { verb: call.verb(), object: kind.object(key), deadline };
        let attempt = async {
            let written = caches.answered(kind, caches.send(None, kind, key, call).await);
            if written.as_ref().is_err_and(|error| matches!(error.code(), Some(404 | 409))) {
                caches.refreshed(kind, caches.send(None, kind, key, Call::Get).await)?;
            }
            written.map(drop)
        };
        timeout(deadline, attempt).await.unwrap_or(Err(late))
    }
}
