//! One handle for either API.

use std::{fmt, io, path::Path, sync::Arc, time::Duration};

use indexmap::{IndexMap, IndexSet};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams},
    discovery::{self, Scope},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{Error, Launcher, Snapshot, Webhook, memory, real, snapshot::Stored, webhook::Mutation};

const SERVE_DEADLINE: Duration = Duration::from_secs(60);
const SERVE_POLL: Duration = Duration::from_millis(20);
const REPLACE_ATTEMPTS: usize = 20;

/// A Kubernetes API, in memory or real. Dropping it ends everything it started, and its clients stop working.
///
/// It belongs to no tokio runtime, so tests that each have their own can share one through a `static`.
pub struct Cluster {
    backend: Backend,
    /// Discovery results, so that applying many objects costs one request each.
    kinds: Mutex<IndexMap<GroupVersionKind, (ApiResource, Scope)>>,
    /// The names of the CRDs that survive a reset.
    installed: Mutex<IndexSet<String>>,
}

enum Backend {
    Memory(memory::Server),
    Real(Box<real::Server>),
}

impl Cluster {
    /// An empty in-memory API. It uses no thread and no I/O, so it works under paused time.
    ///
    /// The [crate documentation](crate#the-in-memory-api) lists what it models.
    pub fn memory() -> Self {
        Self::in_memory(memory::Server::new())
    }

    pub(crate) fn in_memory(server: memory::Server) -> Self {
        Self::new(Backend::Memory(server))
    }

    /// A real etcd and kube-apiserver, as started by a default [`Launcher`].
    pub async fn real() -> Result<Self, Error> {
        Launcher::new().start().await
    }

    pub(crate) fn launched(server: real::Server) -> Self {
        Self::new(Backend::Real(Box::new(server)))
    }

    fn new(backend: Backend) -> Self {
        Self { backend, kinds: Mutex::default(), installed: Mutex::default() }
    }

    /// A new client with every permission and no retry layer. It lives on the current tokio runtime.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, as every `kube::Client` constructor does.
    pub fn client(&self) -> Client {
        match &self.backend {
            Backend::Memory(server) => server.client(),
            Backend::Real(server) => server.client(),
        }
    }

    /// The administrator's kubeconfig file, if the server is real.
    pub fn kubeconfig(&self) -> Option<&Path> {
        self.real_server().map(real::Server::kubeconfig)
    }

    /// The configuration behind [`client`](Self::client), if the server is real. It authenticates by
    /// `auth_info.token` alone, so replacing that token gives another identity.
    pub fn config(&self) -> Option<kube::Config> {
        self.real_server().map(real::Server::config)
    }

    /// The `kubectl` binary, if the server is real and one was found beside it or on `PATH`.
    pub fn kubectl(&self) -> Option<&Path> {
        self.real_server().and_then(real::Server::kubectl)
    }

    fn own_client(&self) -> Client {
        self.real_server().map_or_else(|| self.client(), real::Server::reused_client)
    }

    fn real_server(&self) -> Option<&real::Server> {
        match &self.backend {
            Backend::Memory(_) => None,
            Backend::Real(server) => Some(server),
        }
    }

    /// Every object with the plural of its kind. A real server gives none.
    pub(crate) fn memory_objects(&self) -> Vec<(String, Value)> {
        match &self.backend {
            Backend::Memory(server) => server.objects(),
            Backend::Real(_) => Vec::new(),
        }
    }

    /// Makes the next uids in memory independent of how many requests there have been, and so what is hashed from them.
    pub(crate) fn round_serial_up(&self) {
        if let Backend::Memory(server) = &self.backend {
            server.round_serial_up();
        }
    }

    /// Creates or replaces each CRD, and returns once all their served versions answer. They survive a
    /// [`reset`](Self::reset).
    pub async fn install_crds(&self, crds: impl IntoIterator<Item = CustomResourceDefinition>) -> Result<(), Error> {
        let crds: Vec<_> = crds.into_iter().collect();
        for crd in &crds {
            self.apply(&json!(crd)).await?;
            self.installed.lock().insert(crd.name_any());
        }
        self.kinds.lock().clear();
        let client = self.own_client();
        for crd in &crds {
            for version in crd.spec.versions.iter().filter(|version| version.served) {
                let kind = GroupVersionKind::gvk(&crd.spec.group, &version.name, &crd.spec.names.kind);
                timeout(SERVE_DEADLINE, served(&client, &kind)).await.map_err(|_| Error::Timeout {
                    awaited: format!("{} to be served at {}", crd.name_any(), version.name),
                })?;
            }
        }
        Ok(())
    }

    /// Creates a namespace unless it exists.
    pub async fn create_namespace(&self, name: &str) -> Result<(), Error> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let created = async {
            let request = kube::core::Request::new("/api/v1/namespaces")
                .create(&PostParams::default(), namespace.to_string().into_bytes())
                .map_err(kube::Error::BuildRequest)?;
            self.own_client().request_text(request).await
        };
        match created.await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            Err(error) => Err(Error::api(format!("create namespace {name}"))(error)),
        }
    }

    /// Creates an object of any served kind, or replaces the one of that name, and returns what was stored.
    ///
    /// A `resourceVersion` or `uid` in `object` is ignored, and so is `status` wherever the API ignores it. An object
    /// of a namespaced kind that names no namespace goes to `default`.
    pub async fn apply(&self, object: &Value) -> Result<Value, Error> {
        let text = |pointer, field| object.pointer(pointer).and_then(Value::as_str).ok_or(Error::Incomplete { field });
        let api_version = text("/apiVersion", "apiVersion")?;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = GroupVersionKind::gvk(group, version, text("/kind", "kind")?);
        let name = text("/metadata/name", "metadata.name")?;
        self.create_or_replace(&kind, name, object).await.map_err(Error::api(format!("apply {} {name}", kind.kind)))
    }

    async fn create_or_replace(&self, kind: &GroupVersionKind, name: &str, object: &Value) -> kube::Result<Value> {
        let client = self.own_client();
        let mut object: DynamicObject = serde::Deserialize::deserialize(object).map_err(kube::Error::SerdeError)?;
        let api = match self.resolve(&client, kind).await? {
            (resource, Scope::Cluster) => Api::all_with(client, &resource),
            (resource, Scope::Namespaced) => {
                Api::namespaced_with(client, object.metadata.namespace.as_deref().unwrap_or("default"), &resource)
            }
        };
        object.metadata.uid = None;
        object.metadata.resource_version = None;
        let params = PostParams::default();
        let mut outcome = api.create(&params, &object).await;
        for _ in 0..REPLACE_ATTEMPTS {
            if !matches!(&outcome, Err(kube::Error::Api(status)) if status.code == 409) {
                break;
            }
            object.metadata.resource_version = api.get_metadata_opt(name).await?.and_then(|old| old.resource_version());
            outcome = match object.metadata.resource_version {
                Some(_) => api.replace(name, &params, &object).await,
                None => api.create(&params, &object).await,
            };
        }
        serde_json::to_value(outcome?).map_err(kube::Error::SerdeError)
    }

    async fn resolve(&self, client: &Client, kind: &GroupVersionKind) -> kube::Result<(ApiResource, Scope)> {
        if let Some(known) = self.kinds.lock().get(kind) {
            return Ok(known.clone());
        }
        let (resource, capabilities) = discovery::pinned_kind(client, kind).await?;
        self.kinds.lock().insert(kind.clone(), (resource.clone(), capabilities.scope.clone()));
        Ok((resource, capabilities.scope))
    }

    /// Removes every object made since the start, finalizers or not, except namespaces and the CRDs given to
    /// [`install_crds`](Self::install_crds). Stop the controllers under test first, or they will make more.
    ///
    /// Edits to the objects that a real server makes for itself, such as its default roles, are not undone.
    pub async fn reset(&self) -> Result<(), Error> {
        let installed = self.installed.lock().clone();
        self.kinds.lock().clear();
        match &self.backend {
            Backend::Memory(server) => server.reset(&installed),
            Backend::Real(server) => server.reset(&installed).await?,
        }
        Ok(())
    }

    /// Kills a real kube-apiserver and starts it again on the same port and data, or cuts every watch of the
    /// in-memory API. Returns once requests are answered again.
    pub async fn restart(&self) -> Result<(), Error> {
        match &self.backend {
            Backend::Memory(server) => server.cut_watches(),
            Backend::Real(server) => server.restart().await?,
        }
        Ok(())
    }

    /// Has `mutate` change each object of `resource`, such as `daemonsets`, that is created or updated, its status
    /// aside. A real server calls it as a mutating webhook on loopback. It must not use the cluster.
    pub async fn webhook(
        &self,
        resource: &str,
        mutate: impl Fn(&mut Value) + Send + Sync + 'static,
    ) -> Result<Webhook, Error> {
        let mutation = Arc::new(Mutation { resource: resource.into(), mutate: Box::new(mutate) });
        let server = match &self.backend {
            Backend::Memory(server) => {
                server.admit_through(&mutation);
                None
            }
            Backend::Real(server) => Some(real::webhook::serve(server.reused_client(), &mutation).await?),
        };
        Ok(Webhook { mutation, _server: server })
    }

    /// Takes a snapshot of all that is stored. A real server needs `etcdctl` beside its `etcd`.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        Ok(Snapshot(match &self.backend {
            Backend::Memory(server) => Stored::Memory(server.backup()),
            Backend::Real(server) => Stored::Real(server.snapshot().await?),
        }))
    }

    /// Stops the API, puts one of its snapshots back, and starts it again. In memory that takes 5 s.
    ///
    /// As after a plain restore of etcd, resource versions go back, and a watch from a later one stays silent.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<(), Error> {
        self.kinds.lock().clear();
        match (&self.backend, &snapshot.0) {
            (Backend::Memory(server), Stored::Memory(backup)) => server.restore(backup).await,
            (Backend::Real(server), Stored::Real(file)) => server.restore(file).await?,
            _ => return Err(Error::io("restore the snapshot")(io::Error::other("it is another cluster's"))),
        }
        Ok(())
    }
}

/// Discovery and storage each learn of a CRD on their own, so this asks both.
async fn served(client: &Client, kind: &GroupVersionKind) {
    loop {
        if let Ok((resource, _)) = discovery::pinned_kind(client, kind).await {
            let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
            // Only the watch cache can answer for any version. Until it is filled, watches are refused too.
            if api.list_metadata(&ListParams::default().match_any()).await.is_ok() {
                return;
            }
        }
        sleep(SERVE_POLL).await;
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("kubeconfig", &self.kubeconfig()).finish_non_exhaustive()
    }
}
