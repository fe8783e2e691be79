//! The controller under test, as a process that is broken once and restarted whenever it ends.

use std::{
    fmt::Display,
    future::pending,
    panic::AssertUnwindSafe,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use indexmap::IndexSet;
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tower::BoxError;

use super::{Start, outside::KillPoint};
use crate::{Fault, Injected, Proxy, Request, Verb};

const RESTART_DELAY: Duration = Duration::from_secs(1);
/// A step fails if its writes go on for this many times the silence that is asked for, or are this many.
const PATIENCE: u32 = 12;
const WRITE_LIMIT: usize = 20_000;
const SHOWN_WRITES: usize = 12;

/// Requests and kill points are counted from 0. There is one of those after each write, and two around each outside call.
#[derive(Clone, Copy)]
pub(super) enum Breakage {
    None,
    Kill(usize),
    Request(usize, Fault),
}

pub(super) struct Process {
    shared: Arc<Shared>,
    _fault: Option<Injected>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    proxy: Proxy,
    breakage: Breakage,
    struck: Arc<OnceLock<String>>,
    writes: Mutex<Writes>,
    kill_points: AtomicUsize,
    /// Cancelled when the present life of the process ends.
    dead: Mutex<CancellationToken>,
}

#[derive(Default)]
struct Writes {
    in_this_step: usize,
    last: Option<Instant>,
}

impl Process {
    pub(super) fn start(client: Client, start: Start, breakage: Breakage) -> Self {
        let (proxy, struck) = (Proxy::new(client), Arc::<OnceLock<String>>::default());
        let fault = match breakage {
            Breakage::Request(at, fault) => Some(proxy.inject(nth_request(at, fault, struck.clone()), fault)),
            Breakage::None | Breakage::Kill(_) => None,
        };
        let (writes, kill_points, dead) = Default::default();
        let shared = Arc::new(Shared { proxy, breakage, struck, writes, kill_points, dead });
        let process = shared.clone();
        let task = tokio::spawn(async move {
            loop {
                let dead = CancellationToken::new();
                *process.dead.lock() = dead.clone();
                let life = AssertUnwindSafe(async { start(process.client(dead.clone())).await }).catch_unwind();
                let cut_off = dead.clone().drop_guard();
                dead.run_until_cancelled(life).await;
                drop(cut_off);
                sleep(RESTART_DELAY).await;
            }
        });
        Self { shared, _fault: fault, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn kill_point(&self) -> KillPoint {
        let shared = self.shared.clone();
        Arc::new(move |place| shared.dies(place))
    }

    /// The breakage in words, once it has happened.
    pub(super) fn struck(&self) -> Option<String> {
        self.shared.struck.get().cloned()
    }

    pub(super) async fn falls_silent(&self, silence: Duration) -> Result<(), String> {
        let began = Instant::now();
        let mut since = began;
        loop {
            sleep_until(since + silence).await;
            let mut writes = self.shared.writes.lock();
            let last = writes.last.filter(|last| *last > since);
            if writes.in_this_step > WRITE_LIMIT || last.is_some_and(|last| last > began + silence * PATIENCE) {
                let count = writes.in_this_step;
                return Err(format!("the controller does not fall silent: {count} writes in {:?}", began.elapsed()));
            }
            let Some(last) = last else {
                writes.in_this_step = 0;
                return Ok(());
            };
            since = last;
        }
    }

    pub(super) fn last_writes(&self) -> String {
        let writes: Vec<_> = self.shared.proxy.writes().into_iter().filter(is_real_write).collect();
        writes[writes.len().saturating_sub(SHOWN_WRITES)..].iter().map(|write| format!("\n  {write}")).collect()
    }
}

impl Shared {
    /// A client that hangs once `dead` is cancelled, for the sake of tasks that outlive the controller's future.
    fn client(self: &Arc<Self>, dead: CancellationToken) -> Client {
        let (shared, upstream) = (self.clone(), self.proxy.client());
        let serve = move |request: http::Request<Body>| {
            let (shared, upstream, dead) = (shared.clone(), upstream.clone(), dead.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect_bytes().await?;
                let request = Request::describe(&head, &body);
                if dead.is_cancelled() {
                    return pending().await;
                }
                if is_real_write(&request) {
                    shared.count_write();
                }
                // A loop of writes that never waits would keep the paused clock from moving.
                if shared.writes.lock().in_this_step > WRITE_LIMIT {
                    return pending().await;
                }
                let answer = upstream.send(http::Request::from_parts(head, body.into())).await;
                if is_real_write(&request) && shared.dies(&format_args!("after `{}`", request.action())) {
                    return pending().await;
                }
                answer.map_err(BoxError::from)
            }
        };
        Client::new(tower::service_fn(serve), "default")
    }

    fn count_write(&self) {
        let mut writes = self.writes.lock();
        *writes = Writes { in_this_step: writes.in_this_step + 1, last: Some(Instant::now()) };
    }

    /// Passes a kill point, and tells whether the process is dead then.
    fn dies(&self, place: &dyn Display) -> bool {
        let dead = self.dead.lock().clone();
        let number = self.kill_points.fetch_add(1, Ordering::SeqCst);
        if matches!(self.breakage, Breakage::Kill(at) if at == number) {
            self.struck.get_or_init(|| format!("a kill {place}"));
            dead.cancel();
        }
        dead.is_cancelled()
    }
}

/// A Lease is renewed for as long as the process runs.
fn is_real_write(request: &Request) -> bool {
    request.is_write() && !request.is_dry_run() && request.resource != "leases"
}

/// A collection's list and watch count once each, as they are repeated for as long as the process runs.
fn nth_request(at: usize, fault: Fault, struck: Arc<OnceLock<String>>) -> impl Fn(&Request) -> bool {
    let seen = Mutex::new((0, IndexSet::new()));
    move |request| {
        let (count, collections) = &mut *seen.lock();
        let is_repeat = matches!(request.verb, Verb::List | Verb::Watch) && !collections.insert(request.action());
        if is_repeat || request.resource == "leases" {
            return false;
        }
        *count += 1;
        *count == at + 1 && struck.set(format!("{fault:?} on `{}`", request.action())).is_ok()
    }
}
