//! What actors share: with all others of their term, and with the others of their root.

use std::sync::{Arc, atomic::AtomicU64};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use tokio::sync::watch;

use crate::{
    Config, Key,
    api::Api,
    cache::{Cache, Caches, Record},
    events::Budget,
    metrics::Metrics,
    object::Kind,
    slots::Slots,
    term::Term,
};

/// The parts of a runtime that outlast a term.
pub(crate) struct Services {
    pub(crate) config: Config,
    pub(crate) api: Arc<Api>,
    pub(crate) caches: Caches,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) pass_slots: Slots,
    /// Apart from the passes' slots, so that a status never queues behind trees.
    pub(crate) status_slots: Slots,
    pub(crate) event_budget: Budget,
}

impl Services {
    pub(crate) fn new(client: kube::Client, config: Config) -> Self {
        let metrics = Arc::new(Metrics::default());
        let (field_manager, deadline) = (config.name.clone(), config.request_deadline);
        let api = Arc::new(Api { client, field_manager, deadline, metrics: metrics.clone() });
        let slots = || Slots::new(config.prompt_requests, config.slow_requests);
        let (pass_slots, status_slots, event_budget) = (slots(), slots(), Budget::default());
        Self { caches: Caches::new(api.clone()), api, metrics, pass_slots, status_slots, event_budget, config }
    }
}

/// One root object during one term.
pub(crate) struct Scope {
    pub(crate) services: Arc<Services>,
    pub(crate) term: Arc<Term>,
    /// The cache that holds the root.
    pub(crate) cache: Arc<Cache>,
    pub(crate) key: Key,
    pub(crate) uid: String,
    /// Rises with each change that calls for a new plan.
    pub(crate) plan_calls: Arc<AtomicU64>,
    pub(crate) basis: watch::Sender<Basis>,
}

/// What the actors' orders reflect.
pub(crate) struct Basis {
    /// The state of the root, or `None` once it is gone.
    pub(crate) root: Option<Arc<Record>>,
    /// How many of the calls for a plan they answer.
    pub(crate) calls: u64,
}

impl Scope {
    pub(crate) fn new(services: Arc<Services>, term: Arc<Term>, cache: Arc<Cache>, root: Arc<Record>) -> Self {
        let (key, uid) = (root.key.clone(), root.uid.clone());
        let basis = watch::Sender::new(Basis { root: Some(root), calls: 0 });
        Self { services, term, cache, key, uid, plan_calls: Arc::default(), basis }
    }

    pub(crate) fn kind(&self) -> &Kind {
        &self.cache.watch.kind
    }

    /// The cached root, unless it is gone or another object has taken its name.
    pub(crate) fn root(&self) -> Option<Arc<Record>> {
        self.cache.get(&self.key).filter(|root| root.uid == self.uid)
    }

    pub(crate) fn owner_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.kind().api_version.to_string(),
            kind: self.kind().name.to_string(),
            name: self.key.name().to_owned(),
            uid: self.uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }
}
