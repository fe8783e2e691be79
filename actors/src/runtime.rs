//! The runtime: controllers, their shared caches, and the order in which they start and stop.

use std::{any::TypeId, future::pending, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use prometheus_client::registry::Registry;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    Config, Controller, Error, Handle, Health, Preview, Previewable, Shard, Watch,
    actor::{Registered, supervise},
    leadership::{Leadership, elector::Elector},
    object::Kind,
    observe::health::CacheMetrics,
    preview,
    reconciler::WholeRoot,
    scope::Services,
};

/// A controller with its type erased.
struct AddedController {
    kind: Kind,
    name: Arc<str>,
    handle: Handle,
    /// Runs its actors, given whether another controller has roots of the same kind.
    supervise: Box<dyn Fn(Arc<Leadership>, bool) -> BoxFuture<'static, ()> + Send + Sync>,
}

/// Runs any number of controllers on one client, one set of caches and one lease.
///
/// It installs nothing process-wide and opens no port, so a process may have several.
pub struct Runtime {
    services: Arc<Services>,
    controllers: Vec<AddedController>,
}

impl Runtime {
    /// A runtime with the default [`Config`].
    pub fn new(client: Client) -> Self {
        Self::with_config(client, Config::default())
    }

    /// A runtime with these settings.
    pub fn with_config(client: Client, config: Config) -> Self {
        Self { services: Arc::new(Services::new(client, config)), controllers: Vec::new() }
    }

    /// Adds a controller, and returns a view of its trees.
    pub fn add<C: Controller>(&mut self, controller: C) -> Handle {
        let shard = self.services.config.election.as_ref().and_then(|election| election.shard.as_ref());
        let (kind, watches, handle) =
            (Kind::of::<C::Root>(), self.declare(&controller, shard), Handle::new(&self.services.connections));
        // Two values of one type are told apart by the order in which they were added.
        let mut names =
            (1..).map(|number| if number == 1 { controller.name() } else { format!("{}#{number}", controller.name()) });
        let is_free = |name: &String| !self.controllers.iter().any(|other| other.kind == kind && *other.name == *name);
        let name: Arc<str> = names.find(is_free).unwrap_or_default().into();
        let roots = watches.iter().filter(|watch| watch.kind == kind && !watch.on_demand);
        if TypeId::of::<C::Tree>() == TypeId::of::<WholeRoot<C::Root>>() {
            self.services.reconcilers.lock().extend(roots.clone().map(|watch| (name.clone(), watch.clone())));
        }
        let leaving: Vec<_> =
            roots.flat_map(|roots| shard.map(|shard| shard.leaving(roots, &name))).flatten().collect();
        leaving.iter().for_each(|watch| self.services.caches.declare(watch.clone()));
        let has_finalizer = controller.finalizer().is_some();
        let (pacing, controller, services) = (controller.pacing(), Arc::new(controller), self.services.clone());
        services.metrics.introduce(&kind);
        services.names.lock().push(name.clone());
        services.root_watches.lock().extend(watches.iter().filter(|watch| watch.kind == kind).cloned());
        let registered = Arc::new(Registered {
            controller,
            name: name.clone(),
            watches,
            leaving,
            pacing,
            has_finalizer,
            handle: handle.clone(),
        });
        let supervise =
            move |leadership, shared| supervise(registered.clone(), services.clone(), leadership, shared).boxed();
        self.controllers.push(AddedController { kind, name, handle: handle.clone(), supervise: Box::new(supervise) });
        handle
    }

    /// Declares a controller's watches and returns them, with one for its roots among them.
    fn declare<C: Controller>(&self, controller: &C, shard: Option<&Shard>) -> Arc<[Watch]> {
        let (mut watches, kind) = (controller.watches(), Kind::of::<C::Root>());
        if !watches.iter().any(|watch| watch.kind == kind && !watch.on_demand) {
            watches.push(Watch::of(kind.clone()));
        }
        let narrow = |watch: Watch| match shard {
            Some(shard) if watch.kind == kind && !watch.on_demand => shard.narrow(watch),
            _ => watch,
        };
        let watches: Arc<[_]> = watches.into_iter().flat_map(Watch::split).map(narrow).collect();
        watches.iter().for_each(|watch| self.services.caches.declare(watch.clone()));
        watches
    }

    /// Has `connect` make the client for each kubeconfig that a pass [uses](crate::Context::cluster), in place of
    /// `Client::try_from`. It can add layers, refuse a server, or lead to a cluster in a test.
    pub fn connect_with(
        &mut self,
        connect: impl Fn(kube::Config) -> Result<Client, kube::Error> + Send + Sync + 'static,
    ) {
        *self.services.connections.connector.lock() = Arc::new(connect);
    }

    /// The state of the watches and of leadership, for the host's probes.
    pub fn health(&self) -> Health {
        Health(self.services.clone())
    }

    /// Returns a function that [explains](Handle::explain) the trees which a problem concerns, as for a failed test.
    ///
    /// For each controller that has been added, those are up to four: the trees that the problem's text names, or else
    /// those that are not done, or else any.
    pub fn explainer(&self) -> impl Fn(&str) -> String + Send + Sync + use<> {
        let handles: Vec<_> = self.controllers.iter().map(|added| added.handle.clone()).collect();
        move |problem| handles.iter().map(|handle| handle.explain_problem(problem)).collect()
    }

    /// Adds the runtime's metrics to the host's registry, under the prefix `coppice`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("coppice");
        self.services.metrics.register(registry);
        registry.register_collector(Box::new(CacheMetrics(self.health())));
    }

    /// Runs the controllers until `shutdown` completes. No failure of the cluster or of a controller ends it.
    ///
    /// The controllers start once the declared watches are listed and the lease, if any, is held. At shutdown no
    /// pass sends a new request. Running ones get [`Config::shutdown_grace`] to finish, what they have noted is stored,
    /// and the lease is released.
    /// Dropping the future cancels everything at once, as a crash would. Nothing is deleted either way.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let services = &*self.services;
        let elector = services.config.election.as_ref().map(|election| Elector::new(election, &services.caches));
        let (_watches, grace) = (services.caches.start(), services.config.shutdown_grace);
        let (mut shutdown, mut restores) = (pin!(shutdown), services.caches.restores());
        // A restored Lease may name a holder of the past, or none, while the present one has yet to find out.
        let mut distrusts_lease = false;
        loop {
            let elected = async {
                services.caches.settled().await;
                futures::future::OptionFuture::from(elector.as_ref().map(|it| it.acquire(distrusts_lease))).await
            };
            let expires = tokio::select! {
                biased;
                () = &mut shutdown => return,
                () = restores.next() => {
                    distrusts_lease = true;
                    continue;
                }
                expires = elected => expires,
            };
            distrusts_lease = false;
            let mut running = self.start(Arc::new(Leadership::new(expires)));
            let leadership = running.leadership.clone();
            let lost = async {
                let renewals = async {
                    match elector.as_ref().zip(expires) {
                        Some((elector, expires)) => elector.keep(&leadership, expires).await,
                        None => pending().await,
                    }
                };
                tokio::select! {
                    biased;
                    () = restores.next() => tracing::warn!("starting afresh on the restored cluster"),
                    () = renewals => tracing::warn!("lost the lease, standing by"),
                }
            };
            let mut lost = pin!(lost);
            tokio::select! {
                biased;
                () = &mut lost => {
                    drop(running);
                    leadership.drain(grace).await;
                    continue;
                }
                () = &mut shutdown => leadership.end(),
            }
            let drained = tokio::select! {
                biased;
                () = lost => false,
                drained = running.wind_down(grace) => drained,
            };
            drop(running);
            // A cancelled write may yet land, so after one the lease is left to run out.
            if let Some(elector) = elector.as_ref().filter(|_| drained) {
                elector.release().await;
            }
            return;
        }
    }

    fn start(&self, leadership: Arc<Leadership>) -> RunningControllers<'_> {
        tracing::info!("starting the controllers");
        self.services.metrics.leader.set(1);
        let shares =
            |added: &AddedController| self.controllers.iter().filter(|other| other.kind == added.kind).count() > 1;
        let supervisors =
            self.controllers.iter().map(|added| (added.supervise)(leadership.clone(), shares(added))).collect();
        RunningControllers { services: &self.services, leadership, supervisors }
    }

    /// Finds out what `controller` would write if `root` were stored, and writes nothing.
    ///
    /// It runs the plan, one pass of each tree and the pruning, against the cluster as it is. Their writes are not read
    /// back, and each turn is granted at once. To preview a change to a root that exists, give `root` that object's
    /// uid, by which it owns its children. Neither last passes nor the controllers added to this runtime run.
    pub async fn preview<C: Previewable>(self, controller: &C, root: &C::Root) -> Result<Preview, Error> {
        let watches = self.declare(controller, None);
        let _watches = self.services.caches.start();
        preview::run(self.services.clone(), controller, watches, root).await
    }
}

/// The actors of one period of leadership. Dropping it ends that and kills them.
struct RunningControllers<'a> {
    services: &'a Services,
    leadership: Arc<Leadership>,
    supervisors: JoinSet<()>,
}

impl RunningControllers<'_> {
    /// Lets the passes finish, and then their states be stored. Tells whether no request was left in flight.
    async fn wind_down(&mut self, grace: Duration) -> bool {
        let drained = self.leadership.drain(grace).await;
        self.leadership.cut();
        let stored = timeout(grace, async { while self.supervisors.join_next().await.is_some() {} }).await.is_ok();
        if !stored {
            tracing::error!("stopping before all that passes have noted is stored");
        }
        drained && stored
    }
}

impl Drop for RunningControllers<'_> {
    fn drop(&mut self) {
        self.leadership.revoke();
        self.services.metrics.leader.set(0);
    }
}
