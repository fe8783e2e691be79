//! The cluster as a model sees it.

use std::{fmt::Display, ops::Deref, sync::Arc};

use http::Method;
use serde_json::{Value, json};

use super::{Outcome, log::Log};
use crate::{Change, Cluster, Objects, memory};

/// What follows a cluster's name in its address. No such host can exist.
pub(super) const DOMAIN: &str = ".invalid";

/// A [`Cluster`] in memory that can also be read and written directly.
///
/// A direct call takes no time and has no await, so the controller cannot get in between two of them. An object is
/// named by its resource, such as `daemonsets`, and by `name` or `namespace/name`.
#[derive(Debug)]
pub struct SimulatedCluster {
    cluster: Cluster,
    pub(super) api: memory::Handle,
    pub(super) log: Arc<Log>,
    /// `None` for the controller's own.
    pub(super) name: Option<&'static str>,
    others: Vec<SimulatedCluster>,
}

impl SimulatedCluster {
    pub(crate) fn new(log: Log, others: &[&'static str]) -> Self {
        let log = Arc::new(log);
        let empty = |name| {
            let server = memory::Server::new();
            Self {
                api: server.handle(),
                cluster: Cluster::in_memory(server),
                log: log.clone(),
                name,
                others: Vec::new(),
            }
        };
        Self { others: others.iter().map(|name| empty(Some(*name))).collect(), ..empty(None) }
    }

    /// This one, and then the others.
    pub(super) fn all(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.others)
    }

    /// The changes of all clusters since the last call.
    pub(super) fn take_changes(&self) -> Vec<Change> {
        let mut changes = self.api.take_changes();
        for other in &self.others {
            let known = changes.len();
            changes.append(&mut other.api.take_changes());
            changes[known..].iter_mut().for_each(|change| change.cluster = other.name);
        }
        changes.sort_by_key(Change::at);
        changes
    }

    /// Returns when there may be changes to take.
    pub(super) async fn changed(&self) {
        futures::future::select_all(self.all().map(|cluster| Box::pin(cluster.api.changed()))).await;
    }

    /// One of the model's [other clusters](super::Model::CLUSTERS).
    pub fn other(&self, name: &str) -> Outcome<&Self> {
        Ok(&self.others[self.position(name)? - 1])
    }

    /// Its place in [`all`](Self::all).
    pub(super) fn position(&self, name: &str) -> Outcome<usize> {
        Ok(self.all().position(|it| it.name == Some(name)).ok_or(format!("Model::CLUSTERS has no {name:?}"))?)
    }

    /// A kubeconfig for one of the other clusters, which works only through [`Process::connector`](super::Process::connector).
    pub fn kubeconfig_of(&self, name: &str) -> String {
        let cluster = json!({"name": name, "cluster": {"server": format!("https://{name}{DOMAIN}")}});
        let context = json!({"name": name, "context": {"cluster": name}});
        json!({"clusters": [cluster], "contexts": [context], "current-context": name}).to_string()
    }

    /// Every object as it is now.
    pub fn objects(&self) -> Objects {
        self.api.objects()
    }

    /// Applies a merge patch to an object, or creates the object from the patch if there is none.
    pub fn put(&self, resource: &str, key: &str, mut patch: Value) -> Outcome {
        if !self.objects().get(resource, key).is_null() {
            return self.api.write(Method::PATCH, resource, key, &patch);
        }
        let mut object = json!({});
        patch["metadata"]["name"] = key.rsplit('/').next().into();
        json_patch::merge(&mut object, &patch);
        self.api.write(Method::POST, resource, key, &object)
    }

    /// Applies a merge patch to the status of an object.
    pub fn put_status(&self, resource: &str, key: &str, status: Value) -> Outcome {
        self.api.write_status(resource, key, &json!({"status": status}))
    }

    /// Deletes an object, if it exists.
    pub fn delete(&self, resource: &str, key: &str) -> Outcome {
        match self.objects().get(resource, key) {
            Value::Null => Ok(()),
            _ => self.api.write(Method::DELETE, resource, key, &json!({})),
        }
    }

    /// Adds a line to the timeline that a failure shows.
    pub fn note(&self, text: impl Display) {
        self.log.note(text);
    }
}

impl Deref for SimulatedCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}
