//! The top actor of a controller: it keeps one supervisor running for each root.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use ractor::ActorId;

use super::{Behaviour, Crash, Mailbox, post::Shared, supervisor::Supervisor};
use crate::{
    Controller, Handle, Key,
    cache::{Cache, Change, Subscriber, Topic},
    object::Kind,
    scope::{Scope, Services},
    task::Task,
    term::Term,
};

/// The pause before a crashed supervisor starts again. A controller's own panics never get that far.
const RESTART_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct Roots<C: Controller> {
    controller: Arc<C>,
    handle: Handle,
    services: Arc<Services>,
    term: Arc<Term>,
    caches: Vec<Arc<Cache>>,
    mailbox: Mailbox,
    /// Roots that may lack a supervisor.
    arrivals: Arc<Mutex<BTreeSet<Key>>>,
    supervised: HashSet<Key>,
    supervisors: HashMap<ActorId, Key>,
    restart: Option<Task>,
    _subscriber: Subscriber,
}

impl<C: Controller> Roots<C> {
    /// Starts the controller at `mailbox`, for the roots in `caches`.
    pub(crate) async fn start(
        mailbox: Mailbox,
        controller: Arc<C>,
        handle: Handle,
        services: Arc<Services>,
        term: Arc<Term>,
        caches: Vec<Arc<Cache>>,
    ) {
        let arrivals = Arc::new(Mutex::new(BTreeSet::new()));
        let subscriber = Subscriber::new(&services.caches.index, mailbox.waker());
        let noted = arrivals.clone();
        let arrived = move |change: &Change| change.old.is_none() && noted.lock().insert(change.key.clone());
        subscriber.subscribe(Topic::Kind(services.caches.id(&Kind::of::<C::Root>())), Some(Arc::new(arrived)));
        for cache in &caches {
            let present = cache.store.read().candidates(None, None);
            arrivals.lock().extend(present.iter().map(|root| root.key.clone()));
        }
        let (supervised, supervisors, restart) = Default::default();
        let roots = Self {
            controller,
            handle,
            services,
            term,
            caches,
            mailbox: mailbox.clone(),
            arrivals,
            supervised,
            supervisors,
            restart,
            _subscriber: subscriber,
        };
        match mailbox.spawn(roots, None).await {
            Ok(_) => mailbox.wake(),
            Err(error) => tracing::error!(%error, "cannot start a controller"),
        }
    }
}

impl<C: Controller> Behaviour for Roots<C> {
    async fn woken(&mut self) -> Result<(), Crash> {
        let arrivals = std::mem::take(&mut *self.arrivals.lock());
        for key in arrivals {
            let found = self.caches.iter().find_map(|cache| Some((cache.clone(), cache.get(&key)?)));
            let Some((cache, root)) = found.filter(|_| !self.supervised.contains(&key)) else { continue };
            let scope = Scope::new(self.services.clone(), self.term.clone(), cache, root);
            let shared = Shared::new(self.controller.clone(), scope, self.handle.clone());
            self.supervisors.insert(Supervisor::start(shared, &self.mailbox).await?, key.clone());
            self.supervised.insert(key);
        }
        Ok(())
    }

    async fn child_exited(&mut self, child: ActorId, crash: Option<Crash>) -> Result<(), Crash> {
        let Some(key) = self.supervisors.remove(&child) else { return Ok(()) };
        self.supervised.remove(&key);
        // The root may have been made again while its old supervisor wound down.
        self.arrivals.lock().insert(key.clone());
        match crash {
            None => self.mailbox.wake(),
            Some(error) => {
                tracing::error!(root = %key, %error, "a supervisor crashed");
                self.restart = Some(self.mailbox.wake_after(RESTART_DELAY));
            }
        }
        Ok(())
    }
}
