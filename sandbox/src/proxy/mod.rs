//! A fault layer and request log in front of a client.

mod events;
mod fault;
mod log;
mod past;
mod progress;
mod request;

use std::{
    fmt, io,
    sync::{Arc, Weak, atomic::Ordering},
};

use http_body_util::BodyExt;
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tokio_util::task::TaskTracker;
use tower::BoxError;

use crate::reply::{self, Refusal, Reply};
use events::OpenWatch;
use fault::Rule;
pub use fault::{Fault, Injected};
use log::Log;
use past::Past;
pub use request::{Request, Verb};

/// A fault layer and request log in front of any `kube::Client`. It runs in process and opens no socket.
///
/// Clones share one log and one set of faults. The log keeps every request, with its body, until
/// [`clear`](Self::clear), so a long run should call that now and then.
#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

struct Shared {
    upstream: Client,
    log: Log,
    /// The requests that the server has and has not answered.
    unanswered: TaskTracker,
    past: Past,
    rules: Mutex<Rules>,
    watches: Mutex<Vec<Weak<OpenWatch>>>,
    /// Wakes the open watches when a rule comes or goes, or some of them are cut.
    changed: Arc<Notify>,
}

#[derive(Default)]
struct Rules {
    active: Vec<Arc<Rule>>,
    last_id: u64,
}

impl Proxy {
    /// A proxy that passes everything on to `upstream`.
    pub fn new(upstream: Client) -> Self {
        Self(Arc::new(Shared {
            upstream,
            log: Log::default(),
            unanswered: TaskTracker::new(),
            past: Past::default(),
            rules: Mutex::default(),
            watches: Mutex::default(),
            changed: Arc::default(),
        }))
    }

    /// A new client whose requests go through this proxy.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, as every `kube::Client` constructor does.
    pub fn client(&self) -> Client {
        let shared = self.0.clone();
        let service = tower::service_fn(move |request| shared.clone().handle(request));
        Client::new(service, self.0.upstream.default_namespace())
    }

    /// Passes one request through the faults, for a caller that keeps a log of its own.
    pub(crate) async fn answer_unlogged(self, request: Request, raw: http::Request<Body>) -> Result<Reply, BoxError> {
        self.0.answer(request, raw).await
    }

    /// The requests since the last [`clear`](Self::clear), in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.0.log.select(|_| true)
    }

    /// Those of the [`requests`](Self::requests) that [write](Request::is_write).
    pub fn writes(&self) -> Vec<Request> {
        self.0.log.select(Request::is_write)
    }

    /// Empties the log and restarts the peak. Faults stay in force.
    pub fn clear(&self) {
        self.0.log.clear();
    }

    /// The most requests, watches aside, that awaited an answer at once since the last [`clear`](Self::clear).
    /// Delayed and held ones count.
    pub fn peak_in_flight(&self) -> usize {
        self.0.log.peak()
    }

    /// Applies `fault` to the requests that `when` selects, until the result is dropped.
    ///
    /// A request meets the faults in the order of their injection. Waits add up, and the first fault that decides
    /// the outcome hides the later ones.
    pub fn inject(&self, when: impl Fn(&Request) -> bool + Send + Sync + 'static, fault: Fault) -> Injected {
        let mut rules = self.0.rules.lock();
        rules.last_id += 1;
        let rule = Arc::new(Rule::new(rules.last_id, when, fault));
        rules.active.push(rule.clone());
        self.0.changed.notify_waiters();
        Injected { rule, proxy: Arc::downgrade(&self.0) }
    }

    /// Takes a copy of every collection that has been listed through this proxy, for [`Fault::Stale`] to serve.
    pub async fn remember(&self) -> Result<(), kube::Error> {
        self.0.past.capture(&self.0.upstream).await
    }

    /// Whether the server has answered every request, and each open watch has passed on every change so far. What a
    /// fault holds back is left out. Until this is true, a client's silence shows nothing.
    pub async fn is_caught_up(&self) -> Result<bool, kube::Error> {
        let open: Vec<_> = self.0.watches.lock().iter().filter_map(Weak::upgrade).collect();
        let flowing = open.iter().filter(|watch| !watch.struck.load(Ordering::SeqCst));
        let complete =
            futures::future::try_join_all(flowing.map(|watch| watch.progress.is_complete(&self.0.upstream))).await?;
        Ok(!complete.contains(&false) && self.0.unanswered.is_empty())
    }

    /// Ends the watches that `when` selects, open or on their way to the server. Held and lagging events are lost.
    pub fn cut_watches(&self, when: impl Fn(&Request) -> bool) {
        let open: Vec<_> = self.0.watches.lock().iter().filter_map(Weak::upgrade).collect();
        for watch in open.iter().filter(|watch| when(&watch.request)) {
            watch.cut.store(true, Ordering::SeqCst);
        }
        self.0.changed.notify_waiters();
    }
}

impl Shared {
    /// A copy, so that no lock is held while a predicate runs: it may well call the proxy.
    fn rules_after(&self, id: u64) -> Vec<Arc<Rule>> {
        self.rules.lock().active.iter().filter(|rule| rule.id > id).cloned().collect()
    }

    async fn handle(self: Arc<Self>, request: http::Request<Body>) -> Result<Reply, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let request = Request::describe(&head, &body);
        let pending = self.log.begin(request.clone());
        let reply = self.answer(request, http::Request::from_parts(head, body.into())).await?;
        pending.answered(reply.status().as_u16());
        Ok(reply)
    }

    async fn answer(self: &Arc<Self>, request: Request, mut raw: http::Request<Body>) -> Result<Reply, BoxError> {
        let remembered = (request.verb == Verb::List).then(|| self.past.recall(raw.uri())).flatten();
        for rule in self.rules_after(0) {
            if rule.fault.acts_on_events() || !rule.claim(&request) {
                continue;
            }
            match rule.fault {
                Fault::Delay(delay) => sleep(delay).await,
                Fault::Hold => _ = rule.lifted.wait().await,
                Fault::Status(code) => return Ok(Refusal::new(code, "injected fault").reply()),
                Fault::Throttle(seconds) => {
                    let mut reply = reply::json(429, "Too many requests, please try again later.\n");
                    reply.headers_mut().insert(http::header::RETRY_AFTER, seconds.into());
                    return Ok(reply);
                }
                Fault::NoBookmarks => {
                    *raw.uri_mut() = raw
                        .uri()
                        .to_string()
                        .replace("allowWatchBookmarks=true", "allowWatchBookmarks=false")
                        .parse()?;
                }
                Fault::Disconnect => return Err(broken(io::ErrorKind::ConnectionRefused)),
                Fault::LoseReply => {
                    self.upstream.send(raw).await?;
                    return Err(broken(io::ErrorKind::ConnectionReset));
                }
                Fault::Expire => {
                    let expired = Refusal::new(410, "too old resource version: injected fault");
                    let is_watch = request.verb == Verb::Watch;
                    return Ok(if is_watch { reply::json(200, expired.event()) } else { expired.reply() });
                }
                Fault::Stale => {
                    if let Some(list) = &remembered {
                        return Ok(reply::json(200, list.clone()));
                    }
                }
                Fault::Panic => std::panic::resume_unwind(Box::new("injected fault")),
                Fault::HoldEvents | Fault::LagEvents(_) => {}
            }
        }
        let watch = (request.verb == Verb::Watch).then(|| OpenWatch::register(self, request, raw.uri().clone()));
        let unanswered = self.unanswered.token();
        let response = self.upstream.send(raw).await?;
        drop(unanswered);
        if let Some(watch) = watch.filter(|_| response.status().is_success()) {
            return Ok(reply::stream(events::relay(self.clone(), watch, response.into_body())));
        }
        Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()))
    }
}

fn broken(kind: io::ErrorKind) -> BoxError {
    io::Error::new(kind, format!("{kind}: injected fault")).into()
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").finish_non_exhaustive()
    }
}
