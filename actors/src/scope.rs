//! What actors share: with the whole runtime, with their controller, and with their root.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{
    Config, Error, Key, Object, Watch,
    cache::{Cache, Caches, Record},
    client::{
        Api, Call,
        event_limit::EventLimit,
        limiter::{LastRequest, RequestLimiter},
    },
    cluster::{Connection, Connections},
    leadership::{Leadership, claims::Claims},
    leftovers::RootLeftovers,
    metrics::Metrics,
    object::Kind,
};

/// The parts of a runtime that outlast a period of leadership.
pub(crate) struct Services {
    pub(crate) config: Config,
    pub(crate) api: Arc<Api>,
    pub(crate) caches: Arc<Caches>,
    pub(crate) connections: Arc<Connections>,
    /// Those of all controllers.
    pub(crate) root_watches: Mutex<Vec<Watch>>,
    /// The same for the reconcilers, each with its reconciler's name.
    pub(crate) reconcilers: Mutex<Vec<(Arc<str>, Watch)>>,
    /// The names of all controllers.
    pub(crate) names: Mutex<Vec<Arc<str>>>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) pass_limiter: RequestLimiter,
    /// Apart from the passes' limiter, so that a status never queues behind trees.
    pub(crate) status_limiter: RequestLimiter,
    pub(crate) event_limit: EventLimit,
}

impl Services {
    pub(crate) fn new(client: kube::Client, config: Config) -> Self {
        let metrics = Arc::new(Metrics::default());
        let (field_manager, deadline) = (config.signature().to_owned(), config.request_deadline);
        let api = Arc::new(Api { client, field_manager, deadline, metrics: metrics.clone() });
        let limiter = || RequestLimiter::new(config.prompt_requests, config.slow_requests);
        let (pass_limiter, status_limiter, event_limit) = (limiter(), limiter(), EventLimit::default());
        let caches = Arc::new(Caches::new(api.clone()));
        Self {
            connections: Arc::new(Connections::new(caches.clone())),
            caches,
            root_watches: Mutex::default(),
            reconcilers: Mutex::default(),
            names: Mutex::default(),
            api,
            metrics,
            pass_limiter,
            status_limiter,
            event_limit,
            config,
        }
    }

    pub(crate) fn root_caches(&self, watches: &[Watch]) -> Vec<Arc<Cache>> {
        self.caches.matching(|cache| cache.declared && watches.iter().any(|root| root.same_objects(&cache.watch)))
    }
}

/// One controller under one supervisor.
pub(crate) struct ControllerScope {
    pub(crate) services: Arc<Services>,
    pub(crate) leadership: Arc<Leadership>,
    /// See [`Controller::name`](crate::Controller::name).
    pub(crate) name: Arc<str>,
    /// Those that it has declared.
    pub(crate) watches: Arc<[Watch]>,
    /// Another controller of the runtime has roots of the same kind.
    pub(crate) shares_root_kind: bool,
    pub(crate) has_finalizer: bool,
    /// The annotations for the kinds of children that it has written and not declared, for a root's first leftovers.
    pub(crate) child_kinds: Mutex<BTreeMap<String, String>>,
    /// The roots' kind has been found to have a status subresource.
    pub(crate) has_status: AtomicBool,
    /// Set if the runtime is a shard.
    pub(crate) claims: Option<Claims>,
    /// Asks the supervisor to answer once the root's plan has caught up with the caches.
    pub(crate) confirm: Box<dyn Fn(RootId, oneshot::Sender<()>) + Send + Sync>,
}

impl ControllerScope {
    /// The field manager of its passes and its statuses.
    pub(crate) fn manager(&self) -> &str {
        const LONGEST: usize = 128;
        let name = &self.services.config.name;
        if name.is_empty() { &self.name[..self.name.floor_char_boundary(LONGEST)] } else { name }
    }

    /// The field manager that its passes had in format versions 1 and 2, if that was another.
    pub(crate) fn former_manager(&self) -> Option<&str> {
        Some(self.services.config.signature()).filter(|former| *former != self.manager())
    }
}

/// Tells a root from an earlier one of its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RootId {
    pub(crate) key: Key,
    pub(crate) uid: Arc<str>,
}

impl RootId {
    pub(crate) fn of(root: &Record) -> Self {
        Self { key: root.key.clone(), uid: root.uid.as_str().into() }
    }
}

/// One root of one controller.
pub(crate) struct Scope {
    pub(crate) controller: Arc<ControllerScope>,
    pub(crate) services: Arc<Services>,
    pub(crate) leadership: Arc<Leadership>,
    /// The cache that holds the root.
    pub(crate) cache: Arc<Cache>,
    pub(crate) key: Key,
    pub(crate) uid: Arc<str>,
    /// It has been seen with the finalizer of an orphaning delete, which the garbage collector soon takes off.
    pub(crate) is_orphaning: AtomicBool,
    /// The Secrets that its last plan has read.
    pub(crate) planned_secrets: Mutex<Vec<Arc<Record>>>,
    /// Set once one of its trees needs a last pass.
    pub(crate) leftovers: OnceLock<Box<RootLeftovers>>,
}

impl Scope {
    pub(crate) fn new(controller: Arc<ControllerScope>, cache: Arc<Cache>, RootId { key, uid }: RootId) -> Arc<Self> {
        let (services, leadership) = (controller.services.clone(), controller.leadership.clone());
        Arc::new(Self {
            controller,
            services,
            leadership,
            cache,
            key,
            uid,
            is_orphaning: false.into(),
            planned_secrets: Mutex::default(),
            leftovers: OnceLock::new(),
        })
    }

    pub(crate) fn id(&self) -> RootId {
        RootId { key: self.key.clone(), uid: self.uid.clone() }
    }

    pub(crate) fn kind(&self) -> &Kind {
        &self.cache.watch.kind
    }

    /// The runtime's reconcilers of this kind, if it has several controllers of it, and whether this root is each one's.
    pub(crate) fn reconcilers(&self, root: &Record) -> BTreeMap<String, bool> {
        let mut names = BTreeMap::new();
        if self.controller.shares_root_kind {
            for (name, watch) in self.services.reconcilers.lock().iter().filter(|(_, it)| it.kind == *self.kind()) {
                *names.entry(name.to_string()).or_default() |=
                    watch.may_hold(self.kind(), &self.key) && watch.selects(root);
            }
        }
        names
    }

    /// Reads an object from the API server and brings the caches up to date with it, for a plan as for a pass.
    pub(crate) async fn fetch(&self, kind: &Kind, key: &Key) -> Result<Option<Arc<Record>>, Error> {
        self.fetch_from(&self.services.caches, &self.services.pass_limiter, kind, key).await
    }

    async fn fetch_from(
        &self,
        caches: &Caches,
        limiter: &RequestLimiter,
        kind: &Kind,
        key: &Key,
    ) -> Result<Option<Arc<Record>>, Error> {
        let last = LastRequest::default();
        let permit = self.leadership.during(limiter.acquire(&last)).await?;
        caches.refreshed(kind, caches.send(Some(permit), kind, key, Call::Get).await)
    }

    /// The cached root, unless it is gone or another object has taken its name.
    pub(crate) fn root(&self) -> Option<Arc<Record>> {
        self.cache.get(&self.key).filter(|root| *root.uid == *self.uid)
    }
}

/// A root, and the cluster in which a plan or a pass reads and writes for it.
#[derive(Clone)]
pub(crate) struct ClusterScope {
    root: Arc<Scope>,
    /// `None` in the runtime's own cluster.
    pub(crate) remote: Option<Arc<Remote>>,
}

/// Another cluster, as one pass uses it.
pub(crate) struct Remote {
    pub(crate) cluster: Key,
    pub(crate) connection: Arc<Connection>,
    /// The root's name in a mark. It has the namespace, since a child's own says nothing there.
    pub(crate) root_name: String,
    /// `None` for pruning and the finalizer.
    pub(crate) tree: Option<Arc<str>>,
}

impl Deref for ClusterScope {
    type Target = Scope;

    fn deref(&self) -> &Scope {
        &self.root
    }
}

impl ClusterScope {
    pub(crate) fn home(root: Arc<Scope>) -> Self {
        Self { root, remote: None }
    }

    pub(crate) fn at_home(&self) -> Self {
        Self::home(self.root.clone())
    }

    pub(crate) fn through(&self, cluster: Key, connection: Arc<Connection>, tree: Option<Arc<str>>) -> Self {
        let root_name = format!("{}:{}", self.key.namespace().unwrap_or_default(), self.key.name());
        Self { root: self.root.clone(), remote: Some(Arc::new(Remote { cluster, connection, root_name, tree })) }
    }

    pub(crate) fn caches(&self) -> &Arc<Caches> {
        self.remote.as_ref().map_or(&self.services.caches, |remote| &remote.connection.caches)
    }

    pub(crate) fn limiter(&self) -> &RequestLimiter {
        self.remote.as_ref().map_or(&self.services.pass_limiter, |remote| &remote.connection.limiter)
    }

    /// Those that the controller has declared for this cluster.
    pub(crate) fn watches(&self) -> &[Watch] {
        self.remote.as_ref().map_or(&self.controller.watches, |remote| &remote.connection.watches)
    }

    /// The one namespace in which the root can have children, if there is such a limit.
    pub(crate) fn reach(&self) -> Option<&str> {
        self.key.namespace().filter(|_| self.remote.is_none())
    }

    pub(crate) fn kind_of<K: Object>(&self) -> Kind {
        self.caches().here(Kind::of::<K>())
    }

    pub(crate) fn here(&self, kind: &Kind) -> Kind {
        self.caches().here(kind.clone())
    }

    /// [`Scope::fetch`], in this cluster.
    pub(crate) async fn fetch(&self, kind: &Kind, key: &Key) -> Result<Option<Arc<Record>>, Error> {
        self.fetch_from(self.caches(), self.limiter(), kind, key).await
    }
}
