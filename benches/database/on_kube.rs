//! The controller of `examples/database` on kube's `Controller`, with the same resource and objects. That example's
//! tests run both through one life cycle.
//!
//! It reads children from the server, since a store that lags behind its own writes would let it exceed the budget.

use std::{fmt::Debug, future::ready, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::StatefulSet,
        batch::v1::Job,
        core::v1::{PersistentVolumeClaim, Secret, Service},
    },
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
    core::PartialObjectMeta,
    runtime::{
        Controller,
        controller::{self, Action},
        finalizer::{self, Event, finalizer},
        reflector::ObjectRef,
        watcher,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    objects::{self, INSTANCE, MANAGED},
    resource::{Database, DatabaseStatus, Shard},
};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("the Job {0} has failed; delete it to try again")]
    Migration(String),
    #[error("{0} is controlled by something else")]
    NotOurs(String),
}

impl Error {
    fn is_immutable(&self) -> bool {
        let says = |message: &str| message.contains("immutable") || message.contains("updates to statefulset spec");
        matches!(self, Self::Kube(kube::Error::Api(status)) if status.code == 422 && says(&status.message))
    }
}

enum Progress {
    Done,
    Waiting(&'static str, String),
    /// Its StatefulSet is to change, which takes a turn unless it is down already.
    Outdated {
        is_up: bool,
    },
}

trait Child:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned
{
}
impl Child for Service {}
impl Child for StatefulSet {}
impl Child for Job {}

pub(crate) async fn run(client: Client) {
    let ours = watcher::Config::default().labels(&format!("{}={}", MANAGED.0, MANAGED.1));
    let controller = Controller::new(Api::<Database>::all(client.clone()), watcher::Config::default());
    let databases = controller.store();
    let users = move |secret: PartialObjectMeta<Secret>| {
        let uses = |it: &Database| it.namespace() == secret.namespace() && it.spec.password_secret == secret.name_any();
        databases.state().iter().filter(|it| uses(it)).map(|it| ObjectRef::from_obj(&**it)).collect::<Vec<_>>()
    };
    let retry = |_, error: &finalizer::Error<Error>, _| {
        tracing::warn!(%error, "cannot reconcile");
        Action::requeue(Duration::from_secs(5))
    };
    controller
        .owns(Api::<Service>::all(client.clone()), ours.clone())
        .owns(Api::<StatefulSet>::all(client.clone()), ours.clone())
        .owns(Api::<Job>::all(client.clone()), ours)
        .watches(Api::all(client.clone()), watcher::Config::default(), users)
        .with_config(controller::Config::default().concurrency(32))
        .run(reconcile, retry, Arc::new(client))
        .for_each(|_| ready(()))
        .await;
}

async fn reconcile(database: Arc<Database>, client: Arc<Client>) -> Result<Action, finalizer::Error<Error>> {
    let client = &*client;
    let handle = |event| async move {
        match event {
            Event::Apply(database) => Pass { client, database: &database }.converge().await,
            Event::Cleanup(database) => Pass { client, database: &database }.clean_up().await,
        }
        .map(|()| Action::await_change())
    };
    let databases = Pass { client, database: &database }.api();
    finalizer(&databases, "example.com/delete-volumes", database, handle).await
}

struct Pass<'a> {
    client: &'a Client,
    database: &'a Database,
}

impl Pass<'_> {
    /// One shard's failure stops no other, and the status is written either way.
    async fn converge(&self) -> Result<(), Error> {
        let shards: Vec<_> = self.database.shards().collect();
        let mut results = Vec::new();
        for shard in &shards {
            results.push(self.advance(shard).await);
        }
        let is_up = |it: &Result<_, _>| matches!(it, Ok(Progress::Done | Progress::Outdated { is_up: true }));
        let mut down = results.iter().filter(|result| !is_up(result)).count();
        for (shard, result) in shards.iter().zip(&mut results) {
            if let Ok(Progress::Outdated { is_up }) = *result
                && (!is_up || down < self.database.spec.max_unavailable.into())
            {
                down += usize::from(is_up);
                *result = self.start(shard).await;
            }
        }
        let pruned = async {
            self.prune::<Job>(&shards).await?;
            self.prune::<StatefulSet>(&shards).await?;
            self.prune::<Service>(&shards).await
        };
        results.extend(pruned.await.err().map(Err));
        self.write_status(&results).await?;
        let is_worth_a_retry = |error: &Error| !error.is_immutable() && !matches!(error, Error::Migration(_));
        results.into_iter().filter_map(Result::err).find(is_worth_a_retry).map_or(Ok(()), Err)
    }

    async fn advance(&self, shard: &Shard) -> Result<Progress, Error> {
        let name = &shard.name;
        self.apply(objects::service(shard)?, false).await?;
        if self.api::<Secret>().get_metadata_opt(&shard.password_secret).await?.is_none() {
            return Ok(Progress::Waiting(
                "ReconcilePending",
                format!("Secret {} does not exist", shard.password_secret),
            ));
        }
        let Some(live) = self.api::<StatefulSet>().get_opt(name).await? else { return self.start(shard).await };
        let is_up = objects::is_rolled_out(&live);
        let wanted = self.apply(objects::stateful_set(shard)?, true).await?;
        if wanted.spec != live.spec || wanted.labels() != live.labels() {
            return Ok(Progress::Outdated { is_up });
        }
        if !is_up {
            return Ok(Progress::Waiting("RolloutPending", format!("{name} is starting")));
        }
        let job = match self.apply(objects::migration(shard)?, false).await {
            Err(error) if error.is_immutable() => {
                self.api::<Job>().delete(name, &DeleteParams::background()).await?;
                self.apply(objects::migration(shard)?, false).await?
            }
            applied => applied?,
        };
        match objects::outcome(&job) {
            None => Ok(Progress::Waiting("MigrationPending", format!("{name} is migrating"))),
            Some(false) => Err(Error::Migration(name.clone())),
            Some(true) => Ok(Progress::Done),
        }
    }

    async fn start(&self, shard: &Shard) -> Result<Progress, Error> {
        self.apply(objects::stateful_set(shard)?, false).await?;
        Ok(Progress::Waiting("RolloutPending", format!("{} is starting", shard.name)))
    }

    async fn apply<K: Child>(&self, mut object: K, dry_run: bool) -> Result<K, Error> {
        object.owner_references_mut().extend(self.database.controller_owner_ref(&()));
        let params = PatchParams { dry_run, ..PatchParams::apply("database-operator").force() };
        match self.api::<K>().patch(&object.name_any(), &params, &Patch::Apply(&object)).await {
            // Or another's Job would be taken for one to replace.
            Err(kube::Error::Api(status)) if status.message.contains("Only one reference can have Controller") => {
                Err(Error::NotOurs(object.name_any()))
            }
            applied => Ok(applied?),
        }
    }

    async fn prune<K: Child>(&self, keep: &[Shard]) -> Result<(), Error> {
        for child in self.api::<K>().list_metadata(&self.children()).await? {
            let is_ours =
                child.owner_references().iter().any(|owner| Some(&owner.uid) == self.database.meta().uid.as_ref());
            if is_ours && keep.iter().all(|shard| shard.name != child.name_any()) {
                self.api::<K>().delete(&child.name_any(), &DeleteParams::background()).await?;
            }
        }
        Ok(())
    }

    async fn write_status(&self, results: &[Result<Progress, Error>]) -> Result<(), Error> {
        let failure = results
            .iter()
            .find_map(|result| result.as_ref().err())
            .map(|error| (if error.is_immutable() { "ImmutableField" } else { "ReconcileFailed" }, error.to_string()));
        let wait = results.iter().flatten().find_map(|progress| match progress {
            Progress::Done => None,
            Progress::Waiting(reason, message) => Some((*reason, message.clone())),
            Progress::Outdated { .. } => Some(("WaitingForTurn", "a shard waits for its turn".into())),
        });
        let (reason, message) = failure.or(wait).unwrap_or(("Done", String::new()));
        let holds = if reason == "Done" { "True" } else { "False" };
        let stored = self.database.status.as_ref();
        let unchanged = stored.and_then(|stored| stored.conditions.iter().find(|old| old.status == holds));
        let ready = Condition {
            type_: "Ready".into(),
            status: holds.into(),
            reason: reason.into(),
            message,
            observed_generation: self.database.metadata.generation,
            last_transition_time: unchanged.map_or(Time(coppice_clock::now()), |old| old.last_transition_time.clone()),
        };
        let ready_shards = results.iter().filter(|result| matches!(result, Ok(Progress::Done))).count();
        let status = DatabaseStatus { ready_shards, conditions: vec![ready] };
        if stored != Some(&status) {
            let patch = Patch::Merge(json!({"status": status}));
            self.api::<Database>().patch_status(&self.database.name_any(), &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }

    async fn clean_up(&self) -> Result<(), Error> {
        self.prune::<StatefulSet>(&[]).await?;
        self.api::<PersistentVolumeClaim>().delete_collection(&DeleteParams::default(), &self.children()).await?;
        Ok(())
    }

    fn children(&self) -> ListParams {
        ListParams::default().labels(&format!("{}={},{INSTANCE}={}", MANAGED.0, MANAGED.1, self.database.name_any()))
    }

    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.database.namespace().unwrap_or_default())
    }
}
