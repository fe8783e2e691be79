//! The supervisor: one for each controller. It has each root planned, and spawns, updates, restarts and retires the
//! tree actors and the aggregator. It awaits no plan and no request, so no root can hold up another.
//!
//! [`state`] decides, and [`root`] carries that out.

mod children;
mod effect;
pub(super) mod plan;
mod releases;
mod rollout;
mod root;
mod shutdown;
mod state;
mod status_check;
#[cfg(test)]
mod tests;
mod tree_handle;
mod triggers;

use std::{sync::Arc, time::Duration};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use tokio::sync::oneshot;

use self::{
    releases::Releases,
    root::{Root, Surroundings},
};
use super::{
    aggregator::Aggregator,
    mailbox::{Actor, ActorId, Crash, Mailbox},
    messages::{AggregatorMessage, SupervisorMailbox, SupervisorMessage},
    tree::Peers,
};
use crate::{
    Controller, Handle, Key, Pacing, Watch,
    cache::{Cache, Change, Subscriber, Topic},
    context::orphans::{ORPHAN, has_finalizer},
    leadership::{Leadership, claims::Claims},
    object::Kind,
    scope::{ControllerScope, RootId, Scope, Services},
};

/// The pause before a crashed supervisor starts again. A controller's own panics never get that far.
const RESTART_DELAY: Duration = Duration::from_secs(1);
const LISTED_AT_ONCE: usize = 16;

/// A controller as it was added to the runtime.
pub(crate) struct Registered<C> {
    pub(crate) controller: Arc<C>,
    pub(crate) name: Arc<str>,
    pub(crate) watches: Arc<[Watch]>,
    /// Those of the roots that have left its shard.
    pub(crate) leaving: Vec<Watch>,
    pub(crate) pacing: Pacing,
    pub(crate) has_finalizer: bool,
    pub(crate) handle: Handle,
}

/// Runs a controller's actors until a shutdown has stored their states. Dropping the future kills them.
pub(crate) async fn supervise<C: Controller>(
    registered: Arc<Registered<C>>,
    services: Arc<Services>,
    leadership: Arc<Leadership>,
    shares_root_kind: bool,
) {
    struct Running<C: Controller>(SupervisorMailbox<C>);
    impl<C: Controller> Drop for Running<C> {
        fn drop(&mut self) {
            self.0.kill();
        }
    }
    loop {
        let running = Running::<C>(Mailbox::new());
        let supervisor = running.0.clone();
        let scope = ControllerScope {
            services: services.clone(),
            leadership: leadership.clone(),
            name: registered.name.clone(),
            watches: registered.watches.clone(),
            shares_root_kind,
            has_finalizer: registered.has_finalizer,
            child_kinds: Default::default(),
            has_status: false.into(),
            claims: Claims::new(&services.config, &services.caches, &leadership, &registered.name),
            confirm: Box::new(move |root, reply| supervisor.send((root, SupervisorMessage::Confirm(reply)))),
        };
        let Err(error) = Supervisor::run(&registered, Arc::new(scope), &running.0).await else { return };
        tracing::error!(%error, "restarting a supervisor");
        drop(running);
        if leadership.during(tokio::time::sleep(RESTART_DELAY)).await.is_err() {
            return;
        }
    }
}

struct Supervisor<C: Controller> {
    scope: Arc<ControllerScope>,
    /// Those that hold the roots.
    caches: Arc<[Arc<Cache>]>,
    roots: IndexMap<Key, Box<Root<C>>, RandomState>,
    releases: Releases,
    around: Surroundings<C>,
    aggregator: Option<ActorId>,
}

impl<C: Controller> Supervisor<C> {
    /// Returns after a shutdown, or fails when the actor has ended.
    async fn run(
        registered: &Registered<C>,
        scope: Arc<ControllerScope>,
        mailbox: &SupervisorMailbox<C>,
    ) -> Result<(), Crash> {
        let (services, kind) = (scope.services.clone(), Kind::of::<C::Root>());
        let root_watches: Vec<_> = registered.watches.iter().filter(|watch| watch.kind == kind).cloned().collect();
        let caches: Arc<[_]> = services.root_caches(&root_watches).into();
        let (controller, leadership) = (registered.controller.clone(), scope.leadership.clone());
        let peers = Arc::new(Peers::new(controller, registered.pacing, registered.handle.clone(), mailbox.clone()));
        let around = Surroundings { peers: peers.clone(), next_revision: 0, actors: IndexMap::default() };
        let leaving = services.root_caches(&registered.leaving);
        let releases = Releases::new(leaving.clone());
        let supervisor =
            Self { scope, caches: caches.clone(), roots: IndexMap::default(), releases, around, aggregator: None };
        let (_, ended) = mailbox.spawn(supervisor, None).await?;

        // Or the rest of a first list would be taken for changes.
        caches.iter().for_each(|cache| cache.finish_announcing());
        let subscriber = Subscriber::new(&services.caches.index, || ());
        let shut_down = shutdown::store_states::<C>(&leadership, &caches, peers.aggregator.clone());
        let announce = move |change: &Change| {
            announce(&peers, change);
            false
        };
        subscriber.subscribe(Topic::Kind(services.caches.id(&kind)), Some(Arc::new(announce)));
        let listed = caches.iter().chain(&leaving).flat_map(|cache| cache.store.read().candidates(None, None));
        let listed = announce_listed(listed.map(|root| RootId::of(&root)).collect(), mailbox, &services);
        tokio::select! {
            biased;
            ended = ended => Err(ended.map_or_else(Crash::from, |()| "it has ended".into())),
            () = shut_down => Ok(()),
            ((), never) = futures::future::join(listed, triggers::follow(registered, &caches, mailbox)) => match never {},
        }
    }

    async fn spawn_aggregator(&mut self) -> Result<(), Crash> {
        let peers = &self.around.peers;
        let aggregator = Aggregator::new(peers.clone(), self.scope.clone(), self.caches.clone());
        self.aggregator = Some(peers.aggregator.spawn(aggregator, peers.supervisor.as_parent()).await?.0);
        Ok(())
    }

    /// Starts on the root that the caches hold under `key`. If there is none, it may have left the shard.
    fn admit(&mut self, key: &Key) -> Option<RootId> {
        let Some((cache, record)) = self.caches.iter().find_map(|cache| Some((cache, cache.get(key)?))) else {
            self.releases.update(&self.scope, key);
            return None;
        };
        self.releases.forget(key);
        let root = Root::new(Scope::new(self.scope.clone(), cache.clone(), RootId::of(&record)), &self.around);
        Some(self.roots.entry(key.clone()).or_insert(Box::new(root)).scope.id())
    }
}

impl<C: Controller> Actor for Supervisor<C> {
    type Message = (RootId, SupervisorMessage<C>);

    async fn handle(&mut self, (id, message): Self::Message) -> Result<(), Crash> {
        tracing::trace!(target: "coppice::supervisor", root = %id.key, "handling a message");
        if self.aggregator.is_none() {
            self.spawn_aggregator().await?;
        }
        let is_news = match message {
            SupervisorMessage::RootListed(_) if self.roots.contains_key(&id.key) => return Ok(()),
            SupervisorMessage::RootListed(_) | SupervisorMessage::RootChanged => true,
            _ => false,
        };
        if is_news && !self.roots.contains_key(&id.key) {
            self.admit(&id.key);
        }
        let Some(root) = self.roots.get_mut(&id.key).filter(|root| is_news || root.scope.uid == id.uid) else {
            return Ok(());
        };
        let message = if is_news && root.scope.root().is_none() { SupervisorMessage::RootGone } else { message };
        if !root.handle(message, &mut self.around).await? {
            self.roots.swap_remove(&id.key);
            // Another root may have taken its name while its actors were stopping.
            if let Some(next) = self.admit(&id.key) {
                self.around.peers.supervisor.send((next, SupervisorMessage::RootChanged));
            }
        }
        Ok(())
    }

    async fn child_exited(&mut self, actor: ActorId, crash: Option<Crash>) -> Result<(), Crash> {
        // These go through the mailbox, behind the reports that were sent before.
        let supervisor = self.around.peers.supervisor.clone();
        if self.aggregator == Some(actor) {
            tracing::error!(error = crash.map(|crash| crash.to_string()), "restarting an aggregator");
            self.spawn_aggregator().await?;
            self.roots
                .values()
                .for_each(|root| supervisor.send((root.scope.id(), SupervisorMessage::AggregatorRestarted)));
        } else if let Some((scope, child)) = self.around.actors.swap_remove(&actor) {
            supervisor.send((scope.id(), SupervisorMessage::Exited(child, tree_handle::exit(crash))));
        }
        Ok(())
    }
}

/// Tells the supervisor of the roots that it starts with, a few at a time, so that a change never queues behind them all.
async fn announce_listed<C: Controller>(roots: Vec<RootId>, supervisor: &SupervisorMailbox<C>, services: &Services) {
    for batch in roots.chunks(LISTED_AT_ONCE) {
        let (sender, handled) = oneshot::channel();
        let senders = std::iter::repeat_n(Arc::new(sender), batch.len());
        batch.iter().cloned().zip(senders.map(SupervisorMessage::RootListed)).for_each(|it| supervisor.send(it));
        let _ = handled.await;
        // Their plans and passes get to run first.
        tokio::task::yield_now().await;
        services.pass_limiter.catch_up().await;
    }
}

/// Tells the supervisor of a change outside a root's status, and the aggregator of one inside.
fn announce<C: Controller>(peers: &Peers<C>, change: &Change) {
    let Some(root) = change.new.as_ref().or(change.old.as_ref()) else { return };
    let states = change.old.as_ref().zip(change.new.as_ref());
    if root.deleting && root.metadata().is_some_and(|metadata| has_finalizer(&metadata, ORPHAN)) {
        peers.supervisor.send((RootId::of(root), SupervisorMessage::Orphaning));
    }
    // The release of a root that has left the shard names its version. Those are cached without a body.
    let may_be_leaving = root.trimmed && root.body().is_empty();
    if may_be_leaving || !states.is_some_and(|(old, new)| old.same_intent(new)) {
        peers.supervisor.send((RootId::of(root), SupervisorMessage::RootChanged));
    }
    if change.new.is_some() && states.is_none_or(|(old, new)| old.status() != new.status()) {
        peers.aggregator.send((RootId::of(root), AggregatorMessage::StatusChanged(root.version)));
    }
}
