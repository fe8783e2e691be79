//! The controller on coppice-actors.

use std::sync::Arc;

use coppice_actors::{Config, Context, Controller, Election, Plan, Reader, Runtime, Shard, Stop, Summary, Watch};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;

use super::{
    child::count_pass,
    resource::{Note, NoteSpec, NoteStatus, READY},
};
use crate::site::NAMESPACE;

struct Notes;

impl Controller for Notes {
    type Root = Note;
    type Tree = NoteSpec;
    type State = ();
    type Status = NoteStatus;

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<Note>().within(NAMESPACE), Watch::all::<ConfigMap>().within(NAMESPACE)]
    }

    async fn plan(&self, note: &Note, _: &Reader) -> Result<Plan<NoteSpec>, Stop> {
        Ok(Plan::single(note.spec.clone()))
    }

    async fn reconcile(&self, spec: &NoteSpec, (): &mut (), cx: &Context) -> Result<(), Stop> {
        count_pass();
        cx.ensure((NAMESPACE, cx.root().name()), |copy: &mut ConfigMap| copy.data = Some(spec.data())).await?;
        Ok(())
    }

    async fn prune(&self, _: &[Arc<NoteSpec>], cx: &Context) -> Result<(), Stop> {
        cx.prune::<ConfigMap>(Some(NAMESPACE), [cx.root().name().to_owned()]).await?;
        Ok(())
    }

    fn status(&self, summary: &Summary<'_, Self>) -> NoteStatus {
        let stored = summary.stored.map_or(&[][..], |status| &status.conditions);
        NoteStatus { conditions: vec![summary.step_condition(stored, READY)] }
    }
}

pub(super) async fn run(client: Client, shard: Option<Shard>) {
    let mut config = Config::default();
    config.election = shard.map(|shard| Election::new(NAMESPACE, "notes", std::process::id().to_string()).shard(shard));
    let mut runtime = Runtime::with_config(client, config);
    runtime.add(Notes);
    runtime.run(std::future::pending()).await;
}
