//! One contender running on one site.

use std::{
    collections::HashMap,
    net::SocketAddr,
    ops::Range,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{ListParams, WatchEvent, WatchParams};
use tokio::{sync::watch, task::JoinSet, time::timeout};

use crate::{
    Result,
    contender::{Contender, Started},
    gateway::Gateway,
    process::Process,
    site::{Requests, Site, exporter},
};

/// The longest wait for something that must happen.
pub(crate) const PATIENCE: Duration = Duration::from_secs(240);
/// `coppice` records an Event when a tree has kept a new state for this long.
pub(crate) const EVENT_DELAY: Duration = Duration::from_secs(5);
/// How long a process must be idle to have finished.
const QUIET: Duration = Duration::from_millis(200);

/// Each DaemonSet's generation, and when that was first seen.
type Generations = HashMap<String, (i64, Instant)>;

pub(crate) struct Trial {
    pub(crate) process: Process,
    pub(crate) metrics: Option<SocketAddr>,
    /// Without one, the contender talks to the real API server directly.
    pub(crate) gateway: Option<Gateway>,
    pub(crate) site: Site,
    /// From the start of the process until every DaemonSet existed.
    pub(crate) cold_start: Duration,
    trees: usize,
    before_start: Requests,
    generations: watch::Receiver<Generations>,
    _watch: JoinSet<Result<()>>,
}

impl Trial {
    /// Returns once every DaemonSet exists.
    pub(crate) async fn start(
        contender: &Contender,
        flags: &[&str],
        site: Site,
        gateway: Option<Gateway>,
        trees: usize,
    ) -> Result<Self> {
        let (seen, mut generations) = watch::channel(Generations::new());
        let sets = site.sets();
        let version = sets.list(&ListParams::default()).await?.metadata.resource_version.unwrap_or_default();
        let mut watch = JoinSet::new();
        watch.spawn(async move {
            let mut version = version;
            loop {
                let mut events = sets.watch(&WatchParams::default(), &version).await?.boxed();
                while let Some(event) = events.try_next().await? {
                    let (WatchEvent::Added(set) | WatchEvent::Modified(set)) = event else { continue };
                    let (name, generation) = set.metadata.name.zip(set.metadata.generation).unwrap_or_default();
                    version = set.metadata.resource_version.unwrap_or_default();
                    if seen.borrow().get(&name).is_none_or(|(known, _)| *known != generation) {
                        seen.send_modify(|seen| _ = seen.insert(name, (generation, Instant::now())));
                    }
                }
            }
        });

        let before_start = if gateway.is_some() { Requests::default() } else { site.requests().await? };
        let kubeconfig = gateway.as_ref().map_or_else(|| site.kubeconfig(), |gateway| Ok(gateway.kubeconfig()))?;
        let began = Instant::now();
        let Started { mut process, metrics } = contender.start(kubeconfig, flags)?;
        while timeout(QUIET, generations.wait_for(|seen| seen.len() == trees)).await.ok().transpose()?.is_none() {
            process.cpu()?;
            if began.elapsed() > PATIENCE {
                return Err(format!("{} made {} DaemonSets", contender.name(), generations.borrow().len()).into());
            }
        }
        let cold_start = generations.borrow().values().map(|(_, at)| *at - began).max().unwrap_or_default();
        Ok(Self { process, metrics, gateway, site, cold_start, trees, before_start, generations, _watch: watch })
    }

    /// The contender's requests so far.
    pub(crate) async fn requests(&self) -> Result<Requests> {
        match &self.gateway {
            Some(gateway) => Ok(gateway.requests()),
            None => Ok(self.site.requests().await? - self.before_start),
        }
    }

    fn generation(&self, group: usize) -> i64 {
        self.generations.borrow().get(&exporter(group)).map_or(0, |(generation, _)| *generation)
    }

    pub(crate) async fn report_pods(&self, groups: Range<usize>, ready: bool) -> Result<()> {
        let report = |group| self.site.report_pod(group, self.generation(group), ready);
        stream::iter(groups).map(report).buffer_unordered(32).try_collect().await
    }

    /// Readies every pod, and waits until the resource is Available and the contender idle.
    pub(crate) async fn become_available(&mut self) -> Result<()> {
        self.report_pods(0..self.trees, true).await?;
        self.settle(&["Available"]).await
    }

    /// Edits some groups. Returns the time from that being stored until the DaemonSet of the last of them has changed,
    /// or `None` if that takes over `limit`.
    pub(crate) async fn edit(&mut self, groups: Range<usize>, limit: Duration) -> Result<Option<Duration>> {
        let (name, before) = (exporter(groups.end - 1), self.generation(groups.end - 1));
        self.site.edit(groups).await?;
        let stored = Instant::now();
        let changed = |seen: &Generations| seen.get(&name).filter(|(now, _)| *now > before).map(|(_, at)| *at);
        let seen = timeout(limit, self.generations.wait_for(|seen| changed(seen).is_some())).await.ok().transpose()?;
        Ok(seen.and_then(|seen| changed(&seen)).map(|at| at.saturating_duration_since(stored)))
    }

    /// Waits until one of these conditions holds for the present generation, and the contender is idle after that.
    pub(crate) async fn settle(&mut self, conditions: &[&str]) -> Result<()> {
        let (began, mut holds) = (Instant::now(), false);
        while began.elapsed() < PATIENCE {
            if !self.process.is_idle_for(QUIET).await? {
                continue;
            }
            if holds {
                return Ok(());
            }
            holds = self.site.verdicts().await?.iter().any(|verdict| conditions.contains(&verdict.as_str()));
        }
        Err(format!("the resource did not become {}", conditions.join(" or ")).into())
    }
}
