//! The cluster as a model sees it.

use std::{fmt::Display, ops::Deref, sync::Arc};

use http::Method;
use serde_json::{Value, json};

use super::{Outcome, log::Log};
use crate::{Cluster, Objects, memory};

/// A [`Cluster`] in memory that can also be read and written directly.
///
/// A direct call takes no time and has no await, so the controller cannot get in between two of them. An object is
/// named by its resource, such as `daemonsets`, and by `name` or `namespace/name`.
#[derive(Debug)]
pub struct SimulatedCluster {
    cluster: Cluster,
    pub(super) api: memory::Handle,
    pub(super) log: Arc<Log>,
}

impl SimulatedCluster {
    pub(crate) fn new(log: Log) -> Self {
        let server = memory::Server::new();
        Self { api: server.handle(), cluster: Cluster::in_memory(server), log: Arc::new(log) }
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
