//! One replica of the controller under test, which is started again whenever it ends.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::link::{Life, Link};
use crate::Proxy;

const RESTART_DELAY: Duration = Duration::from_secs(1);
/// A pod's default `terminationGracePeriodSeconds`.
const GRACE: Duration = Duration::from_secs(30);

pub(crate) type Start = Arc<dyn Fn(Process) -> BoxFuture<'static, ()> + Send + Sync>;

/// What one process of the controller is started with.
#[non_exhaustive]
pub struct Process {
    /// Its client, whose requests meet the faults.
    pub client: Client,
    /// A name that no other process of the history has, to hold a Lease under.
    pub identity: Arc<str>,
    /// How many replicas run. With more than one, they need to elect a leader.
    pub replicas: usize,
    /// Completes when the process is asked to end, as by `SIGTERM`.
    pub shutdown: BoxFuture<'static, ()>,
}

pub(super) struct Replica {
    pub(super) proxy: Proxy,
    pub(super) present: Arc<Mutex<Present>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct Present {
    pub(super) life: Option<Arc<Life>>,
    terminate: CancellationToken,
    /// How long it stays down after its next end, if not for the usual time.
    down: Option<Duration>,
}

impl Replica {
    pub(super) fn start(start: Start, link: Arc<Link>, proxy: Proxy, (number, replicas): (usize, usize)) -> Self {
        let present = Arc::<Mutex<Present>>::default();
        let (shared, upstream) = (present.clone(), proxy.clone());
        let task = tokio::spawn(async move {
            for count in 1u64.. {
                let (identity, (dead, terminate, chain)): (Arc<str>, (CancellationToken, CancellationToken, _)) =
                    (format!("replica{number}-{count}").into(), Default::default());
                let life = Life { identity: identity.clone(), dead: dead.clone(), proxy: upstream.clone(), chain };
                let life = Arc::new(life);
                *shared.lock() = Present { life: Some(life.clone()), terminate: terminate.clone(), down: None };
                link.log.note(format_args!("  {identity} starts"));
                let shutdown = terminate.clone().cancelled_owned().boxed();
                let process = Process { client: link.client(life), identity, replicas, shutdown };
                let cut_off = dead.clone().drop_guard();
                tokio::select! {
                    biased;
                    () = dead.cancelled() => {}
                    _ = AssertUnwindSafe(async { start(process).await }).catch_unwind() => {}
                    () = terminate.cancelled().then(|()| sleep(GRACE)) => {}
                }
                drop(cut_off);
                let down = shared.lock().down;
                sleep(down.unwrap_or(RESTART_DELAY)).await;
            }
        });
        Self { proxy, present, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn kill(&self, down: Duration) {
        let mut present = self.present.lock();
        present.down = Some(down);
        present.life.as_ref().inspect(|life| life.dead.cancel());
    }

    pub(super) fn terminate(&self) {
        self.present.lock().terminate.cancel();
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("identity", &self.identity).finish_non_exhaustive()
    }
}
