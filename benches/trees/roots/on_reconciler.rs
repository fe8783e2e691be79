//! The controller in the README's short form. Like the one on kube, it prunes nothing.

use coppice_actors::{Context, Reconciler, Runtime, Stop, Watch};
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Condition};
use kube::Client;

use super::{
    child::count_pass,
    resource::{Note, NoteStatus},
};
use crate::site::NAMESPACE;

struct Notes;

impl Reconciler for Notes {
    type Root = Note;
    type Status = NoteStatus;

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<Note>().within(NAMESPACE), Watch::all::<ConfigMap>().within(NAMESPACE)]
    }

    async fn reconcile(&self, note: &Note, _: &mut NoteStatus, cx: &Context) -> Result<(), Stop> {
        count_pass();
        cx.ensure(cx.root(), |copy: &mut ConfigMap| copy.data = Some(note.spec.data())).await?;
        Ok(())
    }

    fn conditions(status: &mut NoteStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }
}

pub(super) async fn run(client: Client) {
    let mut runtime = Runtime::new(client);
    runtime.add(Notes);
    runtime.run(std::future::pending()).await;
}
