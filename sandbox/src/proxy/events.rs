//! The body of a watch on its way through the proxy, where it can be held, lagged or cut.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http_body_util::{BodyDataStream, BodyExt};
use tokio::time::{Instant, sleep};
use tower::BoxError;

use super::{Fault, Request, Shared, fault::Rule, progress::Progress};

/// What the proxy keeps of an open watch.
pub(super) struct OpenWatch {
    pub(super) request: Request,
    pub(super) cut: AtomicBool,
    /// A fault holds or lags its events.
    pub(super) struck: AtomicBool,
    pub(super) progress: Progress,
}

/// `None` is the end of the body, which waits its turn like any chunk.
type Chunk = Option<Result<Bytes, BoxError>>;

struct Relay {
    proxy: Arc<Shared>,
    watch: Arc<OpenWatch>,
    upstream: stream::Fuse<BodyDataStream<kube::client::Body>>,
    queue: VecDeque<(Instant, Chunk)>,
    struck_by: Vec<Arc<Rule>>,
    last_rule_seen: u64,
}

impl OpenWatch {
    /// From now on the watch can be cut, even before the server has answered.
    pub(super) fn register(proxy: &Shared, request: Request, address: http::Uri) -> Arc<Self> {
        let watch =
            Arc::new(Self { request, cut: false.into(), struck: false.into(), progress: Progress::new(address) });
        let mut watches = proxy.watches.lock();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Arc::downgrade(&watch));
        watch
    }
}

pub(super) fn relay(
    proxy: Arc<Shared>,
    watch: Arc<OpenWatch>,
    body: kube::client::Body,
) -> impl Stream<Item = Result<Bytes, BoxError>> {
    let mut relay = Relay {
        proxy,
        watch,
        upstream: body.into_data_stream().fuse(),
        queue: VecDeque::new(),
        struck_by: Vec::new(),
        last_rule_seen: 0,
    };
    relay.meet_new_rules();
    stream::unfold(relay, |mut relay| async move { Some((relay.next().await?, relay)) }).fuse()
}

impl Relay {
    async fn next(&mut self) -> Chunk {
        loop {
            let changed = self.proxy.changed.clone().notified_owned();
            if self.watch.cut.load(Ordering::SeqCst) {
                return None;
            }
            self.meet_new_rules();
            let wait = self.lag().zip(self.queue.front()).map(|(lag, (at, _))| lag.saturating_sub(at.elapsed()));
            if wait == Some(Duration::ZERO) {
                let chunk = self.queue.pop_front()?.1?;
                return Some(chunk.inspect(|chunk| self.watch.progress.passed_on(chunk)));
            }
            tokio::select! {
                biased;
                () = changed => {}
                () = sleep(wait.unwrap_or_default()), if wait.is_some() => {}
                chunk = self.upstream.next(), if !self.upstream.is_done() => {
                    self.queue.push_back((Instant::now(), chunk.map(|chunk| chunk.map_err(BoxError::from))));
                }
            }
        }
    }

    fn meet_new_rules(&mut self) {
        self.struck_by.retain(|rule| !rule.lifted.initialized());
        for rule in self.proxy.rules_after(self.last_rule_seen) {
            self.last_rule_seen = rule.id;
            if rule.fault.acts_on_events() && rule.claim(&self.watch.request) {
                self.struck_by.push(rule);
            }
        }
        self.watch.struck.store(!self.struck_by.is_empty(), Ordering::SeqCst);
    }

    /// How long each chunk waits, or `None` while they are held.
    fn lag(&self) -> Option<Duration> {
        self.struck_by.iter().try_fold(Duration::ZERO, |total, rule| match rule.fault {
            Fault::LagEvents(lag) => Some(total.saturating_add(lag)),
            _ => None,
        })
    }
}
