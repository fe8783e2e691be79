//! The runtime: controllers, their shared caches, and the order in which they start and stop.

use std::{future::pending, pin::pin, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use prometheus_client::registry::Registry;

use crate::{
    Config, Controller, Error, Handle, Health, Preview, Watch,
    actor::{Mailbox, Roots},
    election::Elector,
    health::CacheMetrics,
    object::Kind,
    preview,
    scope::Services,
    term::Term,
};

/// Starts one controller's top actor at an address, for one term.
type Start = Box<dyn Fn(Mailbox, Arc<Term>) -> BoxFuture<'static, ()> + Send + Sync>;

/// Runs any number of controllers on one client, one set of caches and one lease.
///
/// It installs nothing process-wide and opens no port, so a process may have several.
pub struct Runtime {
    services: Arc<Services>,
    controllers: Vec<Start>,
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
        let roots = self.declare(&controller);
        let (controller, services, handle) = (Arc::new(controller), self.services.clone(), Handle::default());
        services.metrics.introduce(&Kind::of::<C::Root>());
        let view = handle.clone();
        self.controllers.push(Box::new(move |mailbox, term| {
            let caches = services.caches.matching(|watch| roots.iter().any(|root| root.same_objects(watch)));
            Roots::start(mailbox, controller.clone(), view.clone(), services.clone(), term, caches).boxed()
        }));
        handle
    }

    /// Declares a controller's watches, and returns those that hold its roots.
    fn declare<C: Controller>(&self, controller: &C) -> Vec<Watch> {
        let (mut watches, kind) = (controller.watches(), Kind::of::<C::Root>());
        if !watches.iter().any(|watch| watch.kind == kind) {
            watches.push(Watch::of(kind.clone()));
        }
        watches.iter().for_each(|watch| self.services.caches.declare(watch.clone()));
        watches.retain(|watch| watch.kind == kind);
        watches
    }

    /// The state of the watches and of leadership, for the host's probes.
    pub fn health(&self) -> Health {
        Health(self.services.clone())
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
    /// new request is sent, running passes get [`Config::shutdown_grace`] to finish, and the lease is released.
    /// Dropping the future cancels everything at once, as a crash would. Nothing is deleted either way.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let services = &*self.services;
        let election = services.config.election.as_ref();
        election.inspect(|election| services.caches.declare(election.watch()));
        let elector = election.map(|election| Elector::new(election, services));
        let _watches = services.caches.start();
        let mut shutdown = pin!(shutdown);
        loop {
            let elected = async {
                services.caches.settled().await;
                futures::future::OptionFuture::from(elector.as_ref().map(Elector::acquire)).await
            };
            let expires = tokio::select! {
                biased;
                () = &mut shutdown => return,
                expires = elected => expires,
            };
            let reign = self.reign(Arc::new(Term::new(expires))).await;
            let term = reign.term.clone();
            let lost = async {
                match elector.as_ref().zip(expires) {
                    Some((elector, expires)) => elector.keep(&term, expires).await,
                    None => pending().await,
                }
            };
            let mut lost = pin!(lost);
            tokio::select! {
                () = &mut lost => {
                    tracing::warn!("lost the lease, standing by");
                    drop(reign);
                    term.drain(services.config.shutdown_grace).await;
                    continue;
                }
                () = &mut shutdown => term.end(),
            }
            let drained = tokio::select! {
                drained = term.drain(services.config.shutdown_grace) => drained,
                () = lost => false,
            };
            drop(reign);
            // A cancelled write may yet land, so after one the lease is left to run out.
            if let Some(elector) = elector.as_ref().filter(|_| drained) {
                elector.release().await;
            }
            return;
        }
    }

    async fn reign(&self, term: Arc<Term>) -> Reign<'_> {
        tracing::info!("starting the controllers");
        let actors = self.controllers.iter().map(|_| Mailbox::default()).collect();
        let reign = Reign { services: &self.services, term, actors };
        self.services.metrics.leader.set(1);
        for (start, mailbox) in self.controllers.iter().zip(&reign.actors) {
            start(mailbox.clone(), reign.term.clone()).await;
        }
        reign
    }

    /// Finds out what `controller` would write if `root` were stored, and writes nothing.
    ///
    /// It runs the plan, one pass of each tree and the pruning, against the cluster as it is; see
    /// [`Context::is_preview`](crate::Context::is_preview). To preview a change to a root that exists, give `root`
    /// that object's uid, by which it owns its children. Controllers added to this runtime do not run.
    pub async fn preview<C: Controller>(self, controller: &C, root: &C::Root) -> Result<Preview, Error> {
        self.declare(controller);
        let _watches = self.services.caches.start();
        preview::run(self.services.clone(), controller, root).await
    }
}

/// The actors of one term. Dropping it ends the term and kills them.
struct Reign<'a> {
    services: &'a Services,
    term: Arc<Term>,
    actors: Vec<Mailbox>,
}

impl Drop for Reign<'_> {
    fn drop(&mut self) {
        self.term.end();
        self.actors.iter().for_each(Mailbox::kill);
        self.services.metrics.leader.set(0);
    }
}
