//! The way from the controller's processes to the API: its latency, its kill points and its count of requests.

use std::{
    collections::BTreeMap,
    fmt::Display,
    future::pending,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    sync::Arc,
    time::Duration,
};

use kube::{Client, client::Body};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::log::Log;
use crate::{Proxy, Request, Verb, Writer, reply::Reply};

/// An API server gives up on a request after this long.
const SERVER_DEADLINE: Duration = Duration::from_secs(60);
/// How soon after a watch its check comes.
const WATCH_CHECK: Duration = Duration::from_secs(5);
/// A loop of requests that never waits would keep the paused clock from moving, so it is stopped after this many.
pub(super) const REQUEST_LIMIT: usize = 20_000;

pub(super) struct Link {
    pub(super) seed: u64,
    pub(super) latency: u64,
    pub(super) log: Arc<Log>,
    pub(super) traffic: Mutex<Traffic>,
}

#[derive(Default)]
pub(super) struct Traffic {
    /// Since the controller was last silent.
    pub(super) writes: usize,
    pub(super) last_write: Option<Instant>,
    /// When each resource was last watched.
    watched: BTreeMap<String, Instant>,
    /// The last request that was not a matter of keeping a Lease or a watch.
    pub(super) last_request: Option<(Instant, String)>,
    /// How many requests were sent at that same instant.
    pub(super) burst: usize,
    /// The resource whose writes count, and how many kill points are still to pass.
    pub(super) kill: Option<(Option<String>, usize)>,
    /// The armed kill or failure in words, once it has struck.
    pub(super) struck: Option<String>,
    /// Is cancelled when the API server stops, and the writes on their way are lost.
    pub(super) server: CancellationToken,
    /// How often each request has been sent.
    repeats: BTreeMap<String, u64>,
}

pub(super) type Explain = dyn Fn(&str) -> String + Send + Sync;

/// One process from its start to its end.
pub(super) struct Life {
    pub(super) identity: Arc<str>,
    pub(super) dead: CancellationToken,
    /// For each cluster, its name and the way to it.
    pub(super) proxies: Arc<[(Option<&'static str>, Proxy)]>,
    pub(super) explain: Mutex<Option<Box<Explain>>>,
    /// When it last got a reply, and when the requests began that led up to that.
    pub(super) chain: Mutex<Option<(Instant, Instant)>>,
}

impl Link {
    /// A client that hangs once its process is dead, for the sake of tasks that outlive the controller's future.
    pub(super) fn client(self: &Arc<Self>, life: Arc<Life>, cluster: usize) -> Client {
        let link = self.clone();
        Client::new(tower::service_fn(move |request| link.clone().carry(life.clone(), cluster, request)), "default")
    }

    /// A number that depends on the seed and on `key` alone. So dropping a step leaves most latencies as they were.
    pub(super) fn draw(&self, key: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.seed, key).hash(&mut hasher);
        hasher.finish()
    }

    /// Passes a kill point, and tells whether the process is dead then. An outside call has no resource.
    pub(super) fn dies(&self, life: &Life, resource: Option<&str>, place: &dyn Display) -> bool {
        let mut traffic = self.traffic.lock();
        if let Some((wanted, skip)) = &mut traffic.kill
            && (wanted.is_none() || wanted.as_deref() == resource)
            && !life.dead.is_cancelled()
        {
            if *skip > 0 {
                *skip -= 1;
            } else {
                self.log.note(format_args!("{} is killed {place}", life.identity));
                (traffic.kill, traffic.struck) = (None, Some(format!("a kill {place}")));
                life.dead.cancel();
            }
        }
        life.dead.is_cancelled()
    }

    async fn carry(
        self: Arc<Self>,
        life: Arc<Life>,
        cluster: usize,
        raw: http::Request<Body>,
    ) -> Result<Reply, BoxError> {
        let (mut head, body) = raw.into_parts();
        let body = body.collect_bytes().await?;
        let request = Request::describe(&head, &body);
        let ((name, proxy), mut action, sent) = (life.proxies[cluster].clone(), request.action(), request.at);
        action.extend(name.into_iter().flat_map(|name| [" in ", name]));
        let Some(draw) = self.count(&request, &action).filter(|_| !life.dead.is_cancelled()) else {
            return pending().await;
        };
        self.log.trace(format_args!("{} {} {} {}", life.identity, head.method, head.uri, body.escape_ascii()));
        let decided = life.chain.lock().filter(|(at, _)| *at == sent).map_or(sent, |(_, began)| began);
        let (resource, is_dry_run, is_write) = (request.resource.clone(), request.is_dry_run(), is_write(&request));
        let is_chained = request.verb != Verb::Watch && resource != "leases";
        if request.is_write() {
            let (identity, request) = (life.identity.clone(), action.clone());
            head.extensions.insert(Arc::new(Writer { identity, request, sent, decided }));
        }

        let link = self.clone();
        let deliver = async move {
            link.travel(draw).await;
            proxy.answer_unlogged(request, http::Request::from_parts(head, body.into())).await
        };
        let reply = if is_write { self.detached(deliver).await } else { deliver.await };
        if is_write && self.dies(&life, Some(&resource), &format_args!("after `{action}`")) {
            return pending().await;
        }
        self.travel(draw >> 32).await;

        let status = reply.as_ref().map_or(0, |reply| reply.status().as_u16());
        self.log.trace(format_args!("{} {action} -> {status}", life.identity));
        match &reply {
            Err(error) if is_write => self.log.note(format_args!("  {}: {action} fails: {error}", life.identity)),
            Ok(_) if is_write && status >= 300 => {
                self.log.note(format_args!("  {}: {action} gets {status}", life.identity))
            }
            _ => {}
        }
        if is_chained {
            let (now, mut chain) = (Instant::now(), life.chain.lock());
            let began = if is_dry_run { now } else { decided };
            *chain = Some((now, chain.filter(|(at, _)| *at == now).map_or(began, |(_, other)| other.min(began))));
        }
        reply
    }

    /// Counts a request, and draws its latencies unless it is one too many.
    fn count(&self, request: &Request, action: &str) -> Option<u64> {
        let mut traffic = self.traffic.lock();
        if is_write(request) {
            (traffic.writes, traffic.last_write) = (traffic.writes + 1, Some(request.at));
        }
        if request.verb == Verb::Watch {
            traffic.watched.insert(request.resource.clone(), request.at);
        }
        // The runtime checks a watch that it has just resumed by listing one object.
        let checks_watch = request.verb == Verb::List
            && request.query.split('&').any(|part| part == "limit=1")
            && traffic.watched.get(&request.resource).is_some_and(|at| request.at - *at < WATCH_CHECK);
        if request.verb != Verb::Watch && request.resource != "leases" && !checks_watch {
            let earlier = traffic.last_request.replace((request.at, action.to_owned()));
            traffic.burst = if earlier.is_some_and(|(at, _)| at == request.at) { traffic.burst + 1 } else { 1 };
        }
        let repeats = *traffic.repeats.entry(action.to_owned()).and_modify(|repeats| *repeats += 1).or_default();
        (traffic.writes.max(traffic.burst) <= REQUEST_LIMIT).then(|| self.draw((action, repeats)))
    }

    /// Most messages are quick, and a few take the whole latency. Without any, the order of tasks still varies.
    async fn travel(&self, draw: u64) {
        for _ in 0..draw % 3 * self.seed.min(1) {
            tokio::task::yield_now().await;
        }
        let milliseconds = ((draw >> 8) % (self.latency + 1)) >> ((draw >> 4) % 4 * 2);
        if milliseconds > 0 {
            sleep(Duration::from_millis(milliseconds)).await;
        }
    }

    /// A write that is on its way arrives even if its sender has given up or died.
    async fn detached(
        &self,
        deliver: impl Future<Output = Result<Reply, BoxError>> + Send + 'static,
    ) -> Result<Reply, BoxError> {
        let server = self.traffic.lock().server.clone();
        match tokio::spawn(server.run_until_cancelled_owned(timeout(SERVER_DEADLINE, deliver))).await {
            Ok(Some(Ok(reply))) => reply,
            Err(ended) if ended.is_panic() => std::panic::resume_unwind(ended.into_panic()),
            _ => Err(io::Error::new(io::ErrorKind::ConnectionReset, "the API server dropped the request").into()),
        }
    }
}

/// A Lease is renewed for as long as the process runs, so that does not count.
fn is_write(request: &Request) -> bool {
    request.is_write() && !request.is_dry_run() && request.resource != "leases"
}
