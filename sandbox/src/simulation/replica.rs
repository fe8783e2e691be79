//! One replica of the controller under test, which is started again whenever it ends.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    cluster::DOMAIN,
    link::{Life, Link},
};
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
    link: Arc<Link>,
    life: Arc<Life>,
}

impl Process {
    /// Makes the client for a [simulated cluster's kubeconfig](super::SimulatedCluster::kubeconfig_of). Give it to
    /// `Runtime::connect_with`.
    pub fn connector(&self) -> impl Fn(kube::Config) -> Result<Client, kube::Error> + Send + Sync + use<> {
        let (link, life) = (self.link.clone(), self.life.clone());
        move |config| {
            let name = config.cluster_url.host().and_then(|host| host.strip_suffix(DOMAIN));
            let cluster = life.proxies.iter().position(|(known, _)| name.is_some() && *known == name);
            let unknown = || kube::Error::Service(format!("{} is no simulated cluster", config.cluster_url).into());
            Ok(link.client(life.clone(), cluster.ok_or_else(unknown)?))
        }
    }

    /// Has a failure end with what `explain` says about it while this process runs. Give it `Runtime::explainer`.
    pub fn on_failure(&self, explain: impl Fn(&str) -> String + Send + Sync + 'static) {
        *self.life.explain.lock() = Some(Box::new(explain));
    }
}

pub(super) struct Replica {
    pub(super) proxies: Arc<[(Option<&'static str>, Proxy)]>,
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
    pub(super) fn start(
        start: Start,
        link: Arc<Link>,
        proxies: Arc<[(Option<&'static str>, Proxy)]>,
        (number, replicas): (usize, usize),
    ) -> Self {
        let present = Arc::<Mutex<Present>>::default();
        let (shared, upstream) = (present.clone(), proxies.clone());
        let task = tokio::spawn(async move {
            for count in 1u64.. {
                let (identity, (dead, terminate, chain, explain)): (
                    Arc<str>,
                    (CancellationToken, CancellationToken, _, _),
                ) = (format!("replica{number}-{count}").into(), Default::default());
                let life =
                    Life { identity: identity.clone(), dead: dead.clone(), proxies: upstream.clone(), chain, explain };
                let life = Arc::new(life);
                *shared.lock() = Present { life: Some(life.clone()), terminate: terminate.clone(), down: None };
                link.log.note(format_args!("  {identity} starts"));
                let shutdown = terminate.clone().cancelled_owned().boxed();
                let client = link.client(life.clone(), 0);
                let process = Process { client, identity, replicas, shutdown, link: link.clone(), life: life.clone() };
                let cut_off = dead.clone().drop_guard();
                tokio::select! {
                    biased;
                    () = dead.cancelled() => {}
                    _ = AssertUnwindSafe(async { start(process).await }).catch_unwind() => {}
                    () = terminate.cancelled().then(|()| sleep(GRACE)) => {}
                }
                drop((cut_off, life.explain.lock().take()));
                let down = shared.lock().down;
                sleep(down.unwrap_or(RESTART_DELAY)).await;
            }
        });
        Self { proxies, present, _task: AbortOnDropHandle::new(task) }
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
