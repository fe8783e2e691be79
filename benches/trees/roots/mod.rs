//! Many small roots, each with one tree and one ConfigMap, on the runtime alone.

mod child;
mod on_actors;
mod on_kube;
mod resource;

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, CustomResourceExt, api::ListParams};
use serde_json::json;

pub(crate) use self::child::Library;
use self::{
    child::Usage,
    resource::{Note, NoteSpec},
};
use crate::{
    Result,
    gateway::{Gateway, LATENCY},
    process::Process,
    results::{Backend, Measure, Results},
    site::NAMESPACE,
    trial::PATIENCE,
};

pub(crate) async fn run(library: Library, backend: Backend, roots: usize, results: &mut Results) -> Result<()> {
    let mut record = |measure, value| results.add(backend, roots, measure, library.name(), value);
    // Counting slows each allocation, so the heap has a run of its own.
    let (mut timed, gateway) = start(library, backend, roots, false).await?;
    record(Measure::RootsWrites, gateway.requests().writes);
    record(Measure::RootsCpu, timed.process.cpu()?.as_secs_f64());
    drop((timed, gateway));

    let (mut counted, _gateway) = start(library, backend, roots, true).await?;
    let Usage { tasks, heap_bytes } = serde_json::from_slice(&counted.process.finish().await?)?;
    record(Measure::RootTasks, tasks as f64 / roots as f64);
    record(Measure::RootHeap, heap_bytes as f64 / 1024.0 / roots as f64);
    Ok(())
}

struct Running {
    process: Process,
    _cluster: coppice_sandbox::Cluster,
}

/// Returns once every root is Ready and has its ConfigMap, and the process is idle.
async fn start(library: Library, backend: Backend, roots: usize, count_heap: bool) -> Result<(Running, Gateway)> {
    let cluster = backend.start().await?;
    cluster.install_crds([Note::crd()]).await?;
    cluster.create_namespace(NAMESPACE).await?;
    let create = async |number: usize| {
        let mut note = Note::new(&format!("note-{number}"), NoteSpec { text: format!("This is note {number}.") });
        note.metadata.namespace = Some(NAMESPACE.into());
        cluster.apply(&json!(note)).await.map(drop)
    };
    stream::iter(0..roots).map(create).buffer_unordered(32).try_collect::<()>().await?;

    let latency = if backend == Backend::Memory { LATENCY } else { Duration::ZERO };
    let gateway = Gateway::start(cluster.client(), latency).await?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--serve-roots", library.name()]).args(count_heap.then_some("--count-heap"));
    command.env("KUBECONFIG", gateway.kubeconfig()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = Process::start(library.name(), command)?;

    let (began, all) = (Instant::now(), ListParams::default());
    let notes = Api::<Note>::namespaced(cluster.client(), NAMESPACE);
    let copies = Api::<ConfigMap>::namespaced(cluster.client(), NAMESPACE);
    while began.elapsed() < PATIENCE {
        if process.is_idle_for(Duration::from_secs(1)).await?
            && notes.list(&all).await?.iter().all(Note::is_ready)
            && copies.list_metadata(&all).await?.items.len() == roots
        {
            return Ok((Running { process, _cluster: cluster }, gateway));
        }
    }
    Err(format!("{} did not make all {roots} roots Ready", library.name()).into())
}
