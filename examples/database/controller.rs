//! The controller: one tree for each shard.

use std::sync::Arc;

use coppice_actors::{ApplyOptions, Budget, Context, Controller, Finalizer, Plan, Reader, Stop, Summary, Turn, Watch};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{PersistentVolumeClaim, Secret, Service},
};
use kube::{api::PropagationPolicy, core::Selector};

use crate::{
    objects::{self, INSTANCE, MANAGED},
    resource::{Database, DatabaseStatus, Shard},
};

pub(crate) struct Databases;

impl Controller for Databases {
    type Root = Database;
    type Tree = Shard;
    type State = ();
    type Status = DatabaseStatus;

    async fn plan(&self, database: &Database, _: &Reader) -> Result<Plan<Shard>, Stop> {
        let shards = database.shards().map(|shard| (shard.name.clone(), shard));
        Ok(Plan::trees(shards).budget(Budget::new(database.spec.max_unavailable.into())))
    }

    async fn reconcile(&self, shard: &Shard, _: &mut (), cx: &Context) -> Result<(), Stop> {
        let force = ApplyOptions::default().force();
        cx.apply_with(&objects::service(shard)?, &force).await?;
        cx.require::<Secret>((&shard.namespace, &shard.password_secret)).await?;

        cx.phase("Rollout");
        let set = objects::stateful_set(shard)?;
        let live = cx.get::<StatefulSet>((&shard.namespace, &shard.name)).await?;
        if live.as_ref().is_some_and(|live| !objects::is_rolled_out(live)) {
            cx.disrupted(&Turn::default());
        }
        if live.is_some() && cx.would_apply(&set, &force).await? {
            cx.turn().await?;
        }
        if !objects::is_rolled_out(&cx.apply_with(&set, &force).await?) {
            return Err(Stop::wait(format!("{} is starting", shard.name)));
        }

        cx.phase("Migration");
        let job = cx.apply_with(&objects::migration(shard)?, &force.replace(PropagationPolicy::Background)).await?;
        match objects::outcome(&job) {
            None => Err(Stop::wait(format!("{} is migrating", shard.name))),
            Some(false) => Err(Stop::fail(format!("the Job {} has failed; delete it to try again", shard.name))),
            Some(true) => Ok(()),
        }
    }

    fn status(&self, summary: &Summary<'_, Self>) -> DatabaseStatus {
        let stored = summary.stored.map_or(&[][..], |status| &status.conditions);
        DatabaseStatus {
            ready_shards: summary.trees.iter().filter(|shard| shard.step.is_done()).count(),
            conditions: vec![summary.step_condition(stored, "Ready")],
        }
    }

    fn watches(&self) -> Vec<Watch> {
        let ours = |watch: Watch| watch.labelled(Selector::from_iter([MANAGED]));
        vec![
            ours(Watch::all::<Service>()),
            ours(Watch::all::<StatefulSet>()),
            ours(Watch::all::<Job>()),
            ours(Watch::all::<PersistentVolumeClaim>()).metadata_only(),
            Watch::all::<Secret>().metadata_only(),
        ]
    }

    async fn prune(&self, shards: &[Arc<Shard>], cx: &Context) -> Result<(), Stop> {
        let keep: Vec<_> = shards.iter().map(|shard| shard.name.clone()).collect();
        cx.prune::<Job>(None, keep.clone()).await?;
        cx.prune::<StatefulSet>(None, keep.clone()).await?;
        cx.prune::<Service>(None, keep).await?;
        Ok(())
    }

    fn finalizer(&self) -> Option<Finalizer> {
        Some(Finalizer::new("example.com/delete-volumes"))
    }

    async fn clean_up(&self, _: &Database, cx: &Context) -> Result<(), Stop> {
        // First, or they would make their claims again.
        cx.prune::<StatefulSet>(None, []).await?;
        let labels = [MANAGED, (INSTANCE, cx.root().name())];
        let ours: Selector = labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        for claim in cx.keys::<PersistentVolumeClaim>(cx.root().namespace(), &ours).await? {
            cx.delete::<PersistentVolumeClaim>(claim).await?;
        }
        Ok(())
    }
}
