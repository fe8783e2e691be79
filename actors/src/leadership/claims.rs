//! A shard's claims: a label on each root, which the shard must hold before it writes for that root.
//!
//! Every write of a claim names the version of the root that it was decided on. So of a release and a return of the
//! root, or of two shards that claim it, only the first takes effect.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use k8s_openapi::api::coordination::v1::Lease;
use kube::core::SelectorExt;
use parking_lot::Mutex;
use serde_json::json;
use thiserror_ext::AsReport;
use tokio::time::Instant;

use super::{
    Leadership,
    election::Election,
    shard::{self, Shard},
};
use crate::{
    Config, Error, Key,
    cache::{Caches, Record, Response},
    client::{
        Call,
        backoff::Backoff,
        limiter::{LastRequest, RequestLimiter},
    },
    object::Kind,
};

/// For how many lease durations a sighting that nobody asks about is kept.
const REMEMBERED: u32 = 20;

/// How an attempt to hold a root's claim ended.
pub(crate) enum Claimed {
    Held,
    /// Another shard holds it, whose Lease cannot run out before this time has passed.
    Awaited(Duration),
    /// The root has moved on, or a request failed.
    Undecided,
}

/// One controller's claims, for one period of leadership.
pub(crate) struct Claims {
    election: Election,
    shard: Shard,
    label: String,
    caches: Arc<Caches>,
    leadership: Arc<Leadership>,
    max_backoff: Duration,
    /// Its own, so that no hand-over queues behind trees, and no status behind a new leader's thousands of claims.
    limiter: RequestLimiter,
    /// Other shards' Leases, by shard.
    sightings: Mutex<IndexMap<String, Sighting>>,
}

struct Sighting {
    /// `None` if there is no such Lease.
    version: Option<String>,
    since: Instant,
    last: Instant,
}

impl Claims {
    /// `None` unless the runtime is a shard.
    pub(crate) fn new(
        config: &Config,
        caches: &Arc<Caches>,
        leadership: &Arc<Leadership>,
        controller: &str,
    ) -> Option<Self> {
        let election = config.election.clone()?;
        let (shard, label) = (election.shard.clone()?, shard::claim_label(controller));
        let limiter = RequestLimiter::new(config.prompt_requests, config.slow_requests);
        let (caches, leadership, max_backoff) = (caches.clone(), leadership.clone(), config.max_backoff);
        Some(Self { election, shard, label, caches, leadership, max_backoff, limiter, sightings: Mutex::default() })
    }

    /// Makes sure that the root is ours. Unless it was `held` at the last look, the cache is not believed: the root may
    /// have been handed over while this process stood by, or while its watch lagged.
    pub(crate) async fn hold(&self, kind: &Kind, cached: Option<Arc<Record>>, held: bool) -> Claimed {
        let Some(cached) = cached else { return Claimed::Undecided };
        if held && self.is_on(&cached) {
            return Claimed::Held;
        }
        match Box::pin(self.take(kind, cached)).await {
            Ok(claimed) => claimed,
            Err(Error::Superseded) => Claimed::Undecided,
            Err(error) => {
                tracing::warn!(error = error.to_report_string(), "cannot claim a root for this shard");
                Claimed::Undecided
            }
        }
    }

    pub(crate) fn is_on(&self, root: &Record) -> bool {
        root.labels.get(&self.label) == Some(&self.shard.name)
    }

    async fn take(&self, kind: &Kind, root: Arc<Record>) -> Result<Claimed, Error> {
        let holder = root.labels.get(&self.label).filter(|holder| **holder != self.shard.name);
        // After the root was read, so that a leader who has found it its own since then shows in the Lease.
        if let Some(holder) = holder
            && let Some(left) = self.lease_left(holder).await?
        {
            tracing::info!(shard = holder, "waiting for another shard to release a root");
            return Ok(Claimed::Awaited(left));
        }
        let call = if self.is_on(&root) { Call::Get } else { self.patch(&root, Some(&self.shard.name)) };
        let is_write = !matches!(call, Call::Get);
        let mut answer = self.send(kind, &root.key, call).await?;
        let conflicts = answer.text.as_ref().is_err_and(|error| error.code() == Some(409));
        if conflicts {
            answer = self.send(kind, &root.key, Call::Get).await?;
        }
        let selected = |live: &Arc<Record>| live.uid == root.uid && self.shard.selector.matches(&live.labels);
        match self.caches.refreshed(kind, answer)?.filter(selected) {
            Some(live) if self.is_on(&live) => Ok(Claimed::Held),
            Some(_) if is_write && !conflicts => {
                let problem = format!("admission removes the label {}", self.label);
                Err(Error::Invalid { object: kind.object(&root.key), problem })
            }
            _ => Ok(Claimed::Undecided),
        }
    }

    /// How much longer another shard's Lease must stay as it is to have run out. `None` if it has, or is released.
    async fn lease_left(&self, holder: &str) -> Result<Option<Duration>, Error> {
        if !shard::is_name(holder) {
            return Ok(None);
        }
        let (kind, key, asked) = (Kind::of::<Lease>(), self.election.lease_of(holder), Instant::now());
        // Past the caches, which hold our own Lease alone.
        let lease: Lease = match self.send(&kind, &key, Call::Get).await?.text {
            Ok(text) => Record::parse(&kind, &text)?.decode(&kind)?,
            // If someone has deleted it, its holder goes on writing until it notices.
            Err(error) if error.code() == Some(404) => Lease::default(),
            Err(error) => return Err(error),
        };
        let (version, spec, now) = (lease.metadata.resource_version, lease.spec.unwrap_or_default(), Instant::now());
        if version.is_some() && spec.holder_identity.is_none_or(|holder| holder.is_empty()) {
            return Ok(None);
        }
        let mut sightings = self.sightings.lock();
        sightings.retain(|_, it| now - it.last < self.election.duration * REMEMBERED);
        let since = sightings.get(holder).filter(|it| it.version == version).map_or(now, |it| it.since);
        sightings.insert(holder.to_owned(), Sighting { version, since, last: now });
        let ends = since + self.election.lasts(spec.lease_duration_seconds);
        Ok((asked < ends).then(|| ends - now))
    }

    /// Takes the claim off this state of a root that has left the shard. None of its actors may be running.
    pub(crate) async fn release(&self, kind: &Kind, root: &Record) {
        let mut backoff = Backoff::up_to(self.max_backoff);
        while let Ok(answer) = self.send(kind, &root.key, self.patch(root, None)).await {
            match answer.text {
                Ok(_) => return tracing::info!(root = %root.key, "released a root that has left this shard"),
                // The watch will bring the later state, if that still calls for a release.
                Err(error) if matches!(error.code(), Some(404 | 409)) => return,
                Err(error) => {
                    tracing::warn!(error = error.to_report_string(), "cannot release a root that has left this shard");
                    tokio::time::sleep(backoff.next().max(error.retry_after().unwrap_or_default())).await;
                }
            }
        }
    }

    fn patch(&self, root: &Record, holder: Option<&str>) -> Call {
        Call::Patch(json!({"metadata": {"resourceVersion": root.version.to_string(), "labels": {&self.label: holder}}}))
    }

    /// It fails once the leadership is over.
    async fn send(&self, kind: &Kind, key: &Key, call: Call) -> Result<Response, Error> {
        let last = LastRequest::default();
        let permit = self.leadership.during(self.limiter.acquire(&last)).await?;
        let _admitted = self.leadership.admit().ok_or(Error::Superseded)?;
        Ok(self.caches.send(Some(permit), kind, key, call).await)
    }
}
