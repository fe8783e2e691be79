//! The replicas of the controller under test, and how each disturbance is done to them.

use std::{collections::BTreeSet, fmt::Display, iter::repeat, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{
    Disturbance, History, Outcome, SimulatedCluster,
    link::Link,
    replica::{Replica, Start},
};
use crate::{Fault, Injected, Proxy, Request, Snapshot, Verb};

/// How far the watches of a process that starts from stale lists stay behind.
const STALE_LAG: Duration = Duration::from_secs(8);
/// A watch lags by none, one or all of this many shares of the latency.
const LAG_SHARES: u32 = 3;

/// Is told of a point at which the controller could die, and says whether it has.
pub(crate) type KillPoint = Arc<dyn Fn(&dyn Display) -> bool + Send + Sync>;

pub(super) struct Deployment {
    pub(super) link: Arc<Link>,
    replicas: Vec<Replica>,
    faults: Vec<Injected>,
    _latencies: Vec<Injected>,
    /// One for each cluster.
    backups: Vec<Snapshot>,
}

impl Deployment {
    pub(super) fn start<S>(start: &Start, history: &History<S>, cluster: &SimulatedCluster) -> Self {
        let (seed, latency, count) = (history.seed, history.latency, history.replicas.max(1));
        let link = Arc::new(Link { seed, latency, log: cluster.log.clone(), traffic: Mutex::default() });
        let (mut replicas, mut latencies) = (Vec::new(), Vec::new());
        for number in 0..count {
            let proxies: Arc<[_]> = cluster.all().map(|it| (it.name, Proxy::new(it.client()))).collect();
            let (lag, shares) = (latency / u64::from(LAG_SHARES), |proxy| (0..LAG_SHARES).zip(repeat(proxy)));
            for (share, (_, proxy)) in proxies.iter().flat_map(shares).filter(|_| lag > 0) {
                let link = link.clone();
                let lags = move |watch: &Request| link.draw((share, &watch.resource)).is_multiple_of(2);
                latencies.push(proxy.inject(lags, Fault::LagEvents(Duration::from_millis(lag))));
            }
            replicas.push(Replica::start(start.clone(), link.clone(), proxies, (number, count)));
        }
        Self { link, replicas, faults: Vec::new(), _latencies: latencies, backups: Vec::new() }
    }

    /// The kill point around the first replica's calls to an outside service.
    pub(super) fn kill_point(&self) -> KillPoint {
        let (link, present) = (self.link.clone(), self.replica(0).present.clone());
        Arc::new(move |place| present.lock().life.as_ref().is_some_and(|life| link.dies(life, None, place)))
    }

    fn replica(&self, number: usize) -> &Replica {
        &self.replicas[number % self.replicas.len()]
    }

    /// The way from a replica to a cluster.
    fn proxy(&self, (replica, cluster): (usize, usize)) -> &Proxy {
        &self.replica(replica).proxies[cluster].1
    }

    pub(super) fn explain(&self, problem: &str) -> String {
        let explain = |replica: &Replica| {
            let life = replica.present.lock().life.clone()?;
            let text = life.explain.lock().as_ref()?(problem);
            (!text.is_empty()).then(|| format!("\n{} explains:\n{text}", life.identity))
        };
        self.replicas.iter().filter_map(explain).collect()
    }

    fn inject(&mut self, way: (usize, usize), when: impl Fn(&Request) -> bool + Send + Sync + 'static, fault: Fault) {
        let injected = self.proxy(way).inject(when, fault);
        self.faults.push(injected);
    }

    /// Tells whether there was anything to do.
    pub(super) async fn disturb(&mut self, disturbance: &Disturbance, cluster: &SimulatedCluster) -> Outcome<bool> {
        let (at, disturbance) = match disturbance {
            Disturbance::In { cluster: name, disturbance } => (cluster.position(name)?, &**disturbance),
            disturbance => (0, disturbance),
        };
        match disturbance.clone() {
            Disturbance::In { .. } => return Err("a disturbance can be in only one cluster".into()),
            Disturbance::Inject { replica, resource, fault, times } => {
                // Under a watch, discovery or the Lease, a panic would not be in the controller's own code.
                let spared = move |request: &Request| {
                    fault == Fault::Panic
                        && (matches!(request.verb, Verb::List | Verb::Watch)
                            || request.resource == "leases"
                            || request.resource.starts_with('/'))
                };
                let strikes = move |request: &Request| concerns(&resource, request) && !spared(request);
                let injected = self.proxy((replica, at)).inject(strikes, fault);
                self.faults.push(injected.times(times.unwrap_or(usize::MAX)));
            }
            Disturbance::SlowWrites { resource, by } => {
                for replica in 0..self.replicas.len() {
                    let resource = resource.clone();
                    let slow = move |request: &Request| request.is_write() && concerns(&resource, request);
                    self.inject((replica, at), slow, Fault::Delay(Duration::from_millis(by)));
                }
            }
            Disturbance::CutWatches { replica, resource, expired } => {
                self.proxy((replica, at)).cut_watches(|watch| concerns(&resource, watch));
                if expired {
                    let is_first = first_of_each(Verb::Watch);
                    self.inject((replica, at), move |it| concerns(&resource, it) && is_first(it), Fault::Expire);
                }
            }
            Disturbance::Kill { replica, down, stale } => {
                self.replica(replica).kill(Duration::from_millis(down));
                for at in (0..cluster.all().count()).filter(|_| stale) {
                    self.inject((replica, at), first_of_each(Verb::List), Fault::Stale);
                    self.inject((replica, at), |_| true, Fault::LagEvents(STALE_LAG));
                }
            }
            Disturbance::Terminate { replica } => self.replica(replica).terminate(),
            Disturbance::KillAfterWrite { resource, skip } => self.link.traffic.lock().kill = Some((resource, skip)),
            Disturbance::FailRequest { skip, fault } => {
                self.inject((0, at), nth_request(skip, fault, self.link.clone()), fault);
            }
            Disturbance::Remember => self.remember().await?,
            Disturbance::BackUp => {
                self.backups = futures::future::try_join_all(cluster.all().map(|it| it.snapshot())).await?
            }
            Disturbance::Restore => {
                let Some((cluster, backup)) = cluster.all().zip(&self.backups).nth(at) else { return Ok(false) };
                // No connection outlasts the API server, and so no request on its way and no fault on one.
                std::mem::take(&mut self.link.traffic.lock().server).cancel();
                self.faults.clear();
                cluster.restore(backup).await?;
                // Nor can any server still lag in the history that has been undone.
                self.remember().await?;
            }
            Disturbance::Lift => {
                self.faults.clear();
                self.link.traffic.lock().kill = None;
            }
        }
        Ok(true)
    }

    async fn remember(&self) -> Outcome {
        for (_, proxy) in self.replicas.iter().flat_map(|replica| replica.proxies.iter()) {
            proxy.remember().await?;
        }
        Ok(())
    }
}

fn concerns(resource: &Option<String>, request: &Request) -> bool {
    resource.as_ref().is_none_or(|resource| *resource == request.resource)
}

/// Selects the first request with this verb for each collection.
fn first_of_each(verb: Verb) -> impl Fn(&Request) -> bool {
    let seen = Mutex::new(BTreeSet::new());
    move |request| request.verb == verb && seen.lock().insert(request.action())
}

/// A collection's list and watch count once each, as they are repeated for as long as the process runs.
fn nth_request(skip: usize, fault: Fault, link: Arc<Link>) -> impl Fn(&Request) -> bool {
    let seen = Mutex::new((0, BTreeSet::new()));
    move |request| {
        let (count, collections) = &mut *seen.lock();
        let is_repeat = matches!(request.verb, Verb::List | Verb::Watch) && !collections.insert(request.action());
        if is_repeat || request.resource == "leases" {
            return false;
        }
        *count += 1;
        if *count == skip + 1 {
            link.traffic.lock().struck = Some(format!("{fault:?} on `{}`", request.action()));
        }
        *count == skip + 1
    }
}
