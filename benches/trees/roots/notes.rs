//! A fresh API with the roots, behind a gateway, and the benchmark's own moves on it.

use std::time::{Duration, Instant};

use coppice_sandbox::Cluster;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, CustomResourceExt,
    api::{ListParams, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use tokio::time::timeout;

use super::{
    child::{self, Library},
    resource::{Note, NoteSpec},
};
use crate::{
    Result,
    gateway::{Gateway, LATENCY},
    process::Process,
    results::Backend,
    site::NAMESPACE,
    trial::PATIENCE,
};

/// The states of one root's ConfigMap.
pub(super) type Copy = BoxStream<'static, watcher::Result<ConfigMap>>;

pub(super) struct Notes {
    api: Api<Note>,
    copies: Api<ConfigMap>,
    roots: usize,
    edits: usize,
    gateway: Gateway,
    _cluster: Cluster,
}

fn name(number: usize) -> String {
    format!("note-{number}")
}

impl Notes {
    /// The roots go to the `shards` in turn, if there are any.
    pub(super) async fn create(backend: Backend, roots: usize, shards: &[&str]) -> Result<Self> {
        let cluster = backend.start().await?;
        cluster.install_crds([Note::crd()]).await?;
        cluster.create_namespace(NAMESPACE).await?;
        let create = async |number: usize| {
            let mut note = Note::new(&name(number), NoteSpec { text: format!("This is note {number}.") });
            note.metadata.namespace = Some(NAMESPACE.into());
            let shard = number.checked_rem(shards.len()).map(|at| shards[at]);
            note.metadata.labels = shard.map(|shard| [("sharding.coppice.dev/key".into(), shard.into())].into());
            cluster.apply(&json!(note)).await.map(drop)
        };
        stream::iter(0..roots).map(create).buffer_unordered(32).try_collect::<()>().await?;
        let latency = if backend == Backend::Memory { LATENCY } else { Duration::ZERO };
        let gateway = Gateway::start(cluster.client(), latency).await?;
        let (api, copies) =
            (Api::namespaced(cluster.client(), NAMESPACE), Api::namespaced(cluster.client(), NAMESPACE));
        Ok(Self { api, copies, roots, edits: 0, gateway, _cluster: cluster })
    }

    pub(super) fn start(&self, library: Library, flags: &[&str]) -> Result<Process> {
        child::start(library, flags, &self.gateway)
    }

    /// Those of the controllers so far.
    pub(super) fn writes(&self) -> f64 {
        self.gateway.requests().writes
    }

    /// Returns once every root is Ready and has its ConfigMap, and the processes are idle.
    pub(super) async fn settle(&self, processes: impl IntoIterator<Item = &mut Process>) -> Result<()> {
        let (began, all, mut processes) = (Instant::now(), ListParams::default(), Vec::from_iter(processes));
        while began.elapsed() < PATIENCE {
            let idle = processes.iter_mut().map(|process| process.is_idle_for(Duration::from_millis(500)));
            if !futures::future::try_join_all(idle).await?.contains(&false)
                && self.api.list(&all).await?.iter().all(Note::is_ready)
                && self.copies.list_metadata(&all).await?.items.len() == self.roots
            {
                return Ok(());
            }
        }
        Err(format!("not all {} roots became Ready", self.roots).into())
    }

    /// Gives a root a new text, and returns that once it is stored.
    pub(super) async fn edit(&mut self, number: usize) -> Result<NoteSpec> {
        self.edits += 1;
        let spec = NoteSpec { text: format!("This is edit {}.", self.edits) };
        self.api.patch(&name(number), &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))).await?;
        Ok(spec)
    }

    pub(super) async fn follow(&self, number: usize) -> Result<Copy> {
        let named = watcher::Config::default().fields(&format!("metadata.name={}", name(number)));
        let mut copy = watcher(self.copies.clone(), named).applied_objects().boxed();
        copy.try_next().await?;
        Ok(copy)
    }

    /// The time from sending an edit until the root's ConfigMap has it.
    pub(super) async fn timed_edit(&mut self, number: usize, copy: &mut Copy) -> Result<Duration> {
        let began = Instant::now();
        let wanted = Some(self.edit(number).await?.data());
        while timeout(PATIENCE, copy.try_next()).await??.ok_or("the watch has ended")?.data != wanted {}
        Ok(began.elapsed())
    }
}
