//! The open connections to other clusters. Each has its own client, watches and limit on requests.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use kube::Client;
use parking_lot::Mutex;

use super::Kubeconfig;
use crate::{
    Config, Error, Key, Watch, WatchHealth,
    cache::{Caches, ClusterId, Record, Subscriber, Topic},
    client::limiter::RequestLimiter,
};

/// How often a connection looks whether any tree still uses it.
const UNUSED_CHECK: Duration = Duration::from_secs(10);

type Connector = Arc<dyn Fn(kube::Config) -> Result<Client, kube::Error> + Send + Sync>;

/// The state of the connection to one other cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterHealth {
    /// Its name, as given to [`Context::cluster`](crate::Context::cluster).
    pub cluster: Key,
    /// Its watches.
    pub watches: Vec<WatchHealth>,
}

impl ClusterHealth {
    /// Whether its [required](WatchHealth::required) watches have been listed and work.
    pub fn is_up(&self) -> bool {
        self.watches.iter().all(|watch| watch.is_up() || !watch.required)
    }
}

/// What a client was made from. Trees share a connection only if this is equal.
#[derive(PartialEq)]
pub(crate) enum Credentials {
    Kubeconfig(Kubeconfig),
    Client { controller: Arc<str>, version: String },
}

/// What a connection is opened with.
pub(crate) struct Login {
    pub(crate) credentials: Credentials,
    pub(crate) client: Client,
    pub(crate) secret: Option<Arc<Record>>,
}

pub(crate) struct Connection {
    /// What passes that use it must mask.
    pub(crate) secret: Option<Arc<Record>>,
    pub(crate) caches: Arc<Caches>,
    pub(crate) limiter: RequestLimiter,
    /// Those that were declared for it.
    pub(crate) watches: Arc<[Watch]>,
    credentials: Credentials,
    /// Its cluster has been restored from a snapshot, so passes are to start afresh on another.
    is_outdated: AtomicBool,
}

type Open = BTreeMap<(Key, ClusterId), Arc<Connection>>;

pub(crate) struct Connections {
    /// Those of the runtime's own cluster.
    home: Arc<Caches>,
    open: Mutex<Open>,
    last_id: AtomicU32,
    pub(crate) connector: Mutex<Connector>,
}

impl Connections {
    pub(crate) fn new(home: Arc<Caches>) -> Self {
        Self { home, open: Mutex::default(), last_id: 0.into(), connector: Mutex::new(Arc::new(Client::try_from)) }
    }

    /// Subscribes to the connection that is open with these credentials and watches, if there is one.
    pub(crate) fn join(
        &self,
        cluster: &Key,
        credentials: &Credentials,
        watches: &[Watch],
        subscriber: &Subscriber,
    ) -> Option<Arc<Connection>> {
        join(&self.open.lock(), cluster, credentials, watches, subscriber)
    }

    /// Opens one and subscribes to it, unless another tree has done that since [`join`](Self::join).
    pub(crate) fn open(
        self: &Arc<Self>,
        cluster: &Key,
        Login { credentials, client, secret }: Login,
        mut watches: Vec<Watch>,
        config: &Config,
        subscriber: &Subscriber,
    ) -> Result<Arc<Connection>, Error> {
        let mut open = self.open.lock();
        if let Some(connection) = join(&open, cluster, &credentials, &watches, subscriber) {
            return Ok(connection);
        }
        let id = ClusterId(self.last_id.fetch_add(1, Ordering::Relaxed) + 1);
        let caches = Arc::new(self.home.of_other(id, cluster.clone(), Arc::new(self.home.api().through(client))));
        for watch in &mut watches {
            watch.kind = caches.here(watch.kind.clone());
            caches.declare(watch.clone());
        }
        let limiter = RequestLimiter::new(config.prompt_requests, config.slow_requests);
        let (watches, is_outdated, running) = (watches.into(), false.into(), caches.start());
        let connection = Arc::new(Connection { secret, caches, limiter, watches, credentials, is_outdated });
        self.home.spawn(self.clone().keep(cluster.clone(), connection.clone(), running))?;
        tracing::debug!(%cluster, "connecting to a cluster");
        subscriber.subscribe(Topic::Cluster(id), None);
        open.insert((cluster.clone(), id), connection.clone());
        Ok(connection)
    }

    /// Keeps the watches running until no tree uses the connection.
    async fn keep(self: Arc<Self>, cluster: Key, connection: Arc<Connection>, _running: impl Drop) {
        let (caches, topic) = (&connection.caches, Topic::Cluster(connection.caches.cluster));
        let mut restores = caches.restores();
        loop {
            if tokio::time::timeout(UNUSED_CHECK, restores.next()).await.is_ok() {
                connection.is_outdated.store(true, Ordering::SeqCst);
                let _joining = self.open.lock();
                caches.index.wake(&topic);
            }
            let mut open = self.open.lock();
            if !caches.index.has(&topic) {
                tracing::debug!(%cluster, "closing the connection to a cluster");
                open.remove(&(cluster, caches.cluster));
                return;
            }
        }
    }

    /// The open connection with this id. The runtime's own cluster has none.
    pub(crate) fn get(&self, id: ClusterId) -> Option<(Key, Arc<Connection>)> {
        let open = (id != self.home.cluster).then(|| self.open.lock())?;
        open.iter()
            .find(|((_, known), _)| *known == id)
            .map(|((name, _), connection)| (name.clone(), connection.clone()))
    }

    pub(crate) fn caches(&self, id: ClusterId) -> Option<Arc<Caches>> {
        if id == self.home.cluster { Some(self.home.clone()) } else { Some(self.get(id)?.1.caches.clone()) }
    }

    /// Whether a watch is failing in a cluster that the subscriber uses.
    pub(crate) fn any_down(&self, subscriber: &Subscriber) -> bool {
        let cluster = |topic| if let Topic::Cluster(id) = topic { self.get(id) } else { None };
        let is_down = |it: &Connection| it.caches.health().iter().any(|it| it.required && it.failure.is_some());
        subscriber.topics().into_iter().filter_map(cluster).any(|(_, connection)| is_down(&connection))
    }

    /// Of the newest connection to each cluster, since one with former credentials lingers for a moment.
    pub(crate) fn health(&self) -> Vec<ClusterHealth> {
        let newest: BTreeMap<_, _> =
            self.open.lock().iter().map(|((name, _), it)| (name.clone(), it.clone())).collect();
        newest.into_iter().map(|(cluster, it)| ClusterHealth { cluster, watches: it.caches.health() }).collect()
    }
}

fn join(
    open: &Open,
    cluster: &Key,
    credentials: &Credentials,
    watches: &[Watch],
    subscriber: &Subscriber,
) -> Option<Arc<Connection>> {
    let fits = |it: &&Arc<Connection>| {
        it.credentials == *credentials
            && !it.is_outdated.load(Ordering::SeqCst)
            && it.watches.len() == watches.len()
            && it.watches.iter().zip(watches).all(|(ours, theirs)| ours.same_cache(theirs))
    };
    let of_cluster = open.range((cluster.clone(), ClusterId::default())..=(cluster.clone(), ClusterId(u32::MAX)));
    let connection = of_cluster.map(|(_, connection)| connection).find(fits)?;
    subscriber.subscribe(Topic::Cluster(connection.caches.cluster), None);
    Some(connection.clone())
}
