//! The changes of the in-memory API in the order in which they were stored, for a simulation to judge.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde_json::Value;
use tokio::{sync::Notify, time::Instant};

use super::object::{Key, Object};

/// Every object of a simulated cluster at one moment, as JSON without `apiVersion` and `kind`. A clone is cheap.
#[derive(Clone, Default)]
pub struct Objects(Arc<BTreeMap<Arc<str>, Table>>);

/// Sorted by key.
type Table = Arc<Vec<Arc<Object>>>;

impl Objects {
    /// The objects of a resource, such as `daemonsets`, by namespace and name.
    pub fn list(&self, resource: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.table(resource).iter().map(|object| object.parsed())
    }

    /// The object `name` or `namespace/name`, or null.
    pub fn get(&self, resource: &str, key: &str) -> &Value {
        let (key, table) = (key.split_once('/').unwrap_or(("", key)), self.table(resource));
        let found = table.binary_search_by(|object| (&*object.key.namespace, &*object.key.name).cmp(&key));
        found.map_or(&Value::Null, |at| table[at].parsed())
    }

    fn table(&self, resource: &str) -> &[Arc<Object>] {
        self.0.get(resource).map_or(&[], |table| table)
    }

    pub(super) fn set(&mut self, resource: &str, key: &Key, object: Option<Arc<Object>>) {
        let table = Arc::make_mut(Arc::make_mut(&mut self.0).entry(resource.into()).or_default());
        let place = table.binary_search_by(|other| other.key.cmp(key));
        table.splice(place.map_or_else(|at| at..at, |at| at..at + 1), object);
    }
}

/// The controller's process that made a [`Change`], and when.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Writer {
    /// Its [`Process::identity`](crate::Process::identity).
    pub identity: Arc<str>,
    /// The request, such as `patch daemonsets default/exporter`.
    pub request: String,
    /// When the request left the process. It is stored later, by its latency and by any delay.
    pub sent: Instant,
    /// When the first of the requests left that led up to this one without a pause or a dry run in between.
    ///
    /// No controller can take account of what happens between its last read and the arrival of its write. So a write is
    /// right if it was right at some moment from this one on.
    pub decided: Instant,
}

/// One creation, update or removal of an object.
#[derive(Clone)]
pub struct Change {
    pub(super) at: Instant,
    pub(crate) cluster: Option<&'static str>,
    pub(super) resource: String,
    pub(super) key: Key,
    pub(super) before: Option<Arc<Object>>,
    pub(super) after: Option<Arc<Object>>,
    pub(super) writer: Option<Arc<Writer>>,
    pub(super) objects: Objects,
}

impl Change {
    /// When it was stored.
    pub fn at(&self) -> Instant {
        self.at
    }

    /// Which of the model's [other clusters](crate::Model::CLUSTERS) stored it. `None` is the controller's own.
    pub fn cluster(&self) -> Option<&str> {
        self.cluster
    }

    /// The plural, such as `daemonsets`.
    pub fn resource(&self) -> &str {
        &self.resource
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// The object before the change, or null.
    pub fn before(&self) -> &Value {
        self.before.as_ref().map_or(&Value::Null, |object| object.parsed())
    }

    /// The object after the change, or null.
    pub fn after(&self) -> &Value {
        self.after.as_ref().map_or(&Value::Null, |object| object.parsed())
    }

    /// Who made it, if that was the controller under test.
    pub fn writer(&self) -> Option<&Writer> {
        self.writer.as_deref()
    }

    /// The whole cluster just after the change.
    pub fn objects(&self) -> &Objects {
        &self.objects
    }
}

#[derive(Default)]
pub(super) struct Journal {
    pub(super) objects: Objects,
    pub(super) unread: Vec<Change>,
    pub(super) grown: Arc<Notify>,
    /// Who sent the request that is being served.
    pub(super) writer: Option<Arc<Writer>>,
}

impl Journal {
    pub(super) fn record(&mut self, resource: &str, key: &Key, [before, after]: [Option<Arc<Object>>; 2]) {
        self.objects.set(resource, key, after.clone());
        let (at, writer, objects) = (Instant::now(), self.writer.clone(), self.objects.clone());
        let (resource, key) = (resource.into(), key.clone());
        self.unread.push(Change { at, cluster: None, resource, key, before, after, writer, objects });
        self.grown.notify_one();
    }
}

impl fmt::Debug for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.iter().map(|(resource, table)| (resource, table.len()))).finish()
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Change").field("resource", &self.resource).field("name", &self.name()).finish_non_exhaustive()
    }
}
