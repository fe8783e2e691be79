//! The controller on coppice-actors.

use std::sync::Arc;

use coppice_actors::{Context, Controller, Plan, Reader, Runtime, Stop, Summary, Watch};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;

use super::resource::{Note, NoteSpec, NoteStatus, READY};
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

pub(super) async fn run(client: Client) {
    let mut runtime = Runtime::new(client);
    runtime.add(Notes);
    runtime.run(std::future::pending()).await;
}
