//! One root's edit to all of its trees, ten at a time, in memory and on the runtime alone.

use std::time::{Duration, Instant};

use coppice_actors::{Budget, Context, Controller, Plan, Reader, Runtime, Stop, Summary, Watch};
use coppice_sandbox::Cluster;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, CustomResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{
    child::{self, Library},
    resource::{Note, NoteSpec, NoteStatus, READY},
};
use crate::{
    Result,
    gateway::{Gateway, LATENCY},
    process::Process,
    results::{Backend, Measure, Results},
    site::NAMESPACE,
    trial::PATIENCE,
};

const BUDGET: usize = 10;
const ROOT: &str = "note";

/// Keeps this many copies of a note. Changing one takes a turn.
struct Copies(usize);

impl Controller for Copies {
    type Root = Note;
    type Tree = (String, NoteSpec);
    type State = ();
    type Status = NoteStatus;

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<Note>().within(NAMESPACE), Watch::all::<ConfigMap>().within(NAMESPACE)]
    }

    async fn plan(&self, note: &Note, _: &Reader) -> std::result::Result<Plan<Self::Tree>, Stop> {
        let names = (0..self.0).map(|number| format!("copy-{number}"));
        Ok(Plan::trees(names.map(|name| (name.clone(), (name, note.spec.clone())))).budget(Budget::new(BUDGET)))
    }

    async fn reconcile(&self, (name, spec): &Self::Tree, (): &mut (), cx: &Context) -> std::result::Result<(), Stop> {
        child::count_pass();
        if cx.get::<ConfigMap>((NAMESPACE, name)).await?.is_some_and(|copy| copy.data != Some(spec.data())) {
            cx.turn().await?;
        }
        cx.ensure((NAMESPACE, name), |copy: &mut ConfigMap| copy.data = Some(spec.data())).await?;
        Ok(())
    }

    fn status(&self, summary: &Summary<'_, Self>) -> NoteStatus {
        let stored = summary.stored.map_or(&[][..], |status| &status.conditions);
        NoteStatus { conditions: vec![summary.step_condition(stored, READY)] }
    }
}

pub(super) async fn serve(client: Client, trees: usize) {
    let mut runtime = Runtime::new(client);
    runtime.add(Copies(trees));
    runtime.run(std::future::pending()).await;
}

pub(crate) async fn run(trees: usize, results: &mut Results) -> Result<()> {
    let mut record = |measure, value| results.add(Backend::Memory, trees, measure, Library::Coppice.name(), value);
    let cluster = Cluster::memory();
    cluster.install_crds([Note::crd()]).await?;
    cluster.create_namespace(NAMESPACE).await?;
    let notes = Api::namespaced(cluster.client(), NAMESPACE);
    notes.create(&Default::default(), &Note::new(ROOT, NoteSpec { text: "before".into() })).await?;
    let gateway = Gateway::start(cluster.client(), LATENCY).await?;
    let mut process = child::start(Library::Coppice, &["--copies", &trees.to_string()], &gateway)?;
    settle(&notes, &mut process).await?;

    let (cpu, passes, requests) = (process.cpu()?, child::passes(&mut process)?, gateway.requests());
    notes.patch(ROOT, &PatchParams::default(), &Patch::Merge(json!({"spec": {"text": "after"}}))).await?;
    settle(&notes, &mut process).await?;
    record(Measure::RolloutCpu, process.cpu()?.saturating_sub(cpu).as_secs_f64());
    record(Measure::RolloutPasses, (child::passes(&mut process)? - passes) as f64);
    record(Measure::RolloutRequests, (gateway.requests() - requests).all);
    Ok(())
}

async fn settle(notes: &Api<Note>, process: &mut Process) -> Result<()> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if process.is_idle_for(Duration::from_millis(300)).await? && notes.get(ROOT).await?.is_ready() {
            return Ok(());
        }
    }
    Err("the rollout did not end".into())
}
