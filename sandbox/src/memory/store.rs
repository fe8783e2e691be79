//! All the state of the in-memory API, and the two operations that change it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Weak},
};

use indexmap::{IndexMap, IndexSet};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tokio::sync::Notify;

use super::{
    journal::{Journal, Objects, Writer},
    kinds::{self, CRD_GROUP, Catalog, KindId, kind_id},
    object::{Draft, Key, Object},
    table::Table,
};
use crate::{reply::Refusal, webhook::Mutation};

const ETCD_LIMIT: usize = 3 << 19;
const ETCD_CLIENT_LIMIT: usize = 2 << 20;

pub(super) type Address = (KindId, Key);

pub(super) struct Store {
    pub(super) catalog: Catalog,
    /// The latest resource version, which all kinds share.
    pub(super) revision: u64,
    /// Rises when watches are cut. A watch lasts while it stays the same.
    pub(super) epoch: u64,
    pub(super) closed: bool,
    pub(super) webhooks: Vec<Weak<Mutation>>,
    /// Objects that may have lost an owner, for the garbage collector to look at.
    pub(super) suspects: VecDeque<Address>,
    /// The objects that are being deleted in the foreground, by uid.
    pub(super) awaiting_dependents: BTreeMap<Box<str>, Address>,
    pub(super) journal: Option<Journal>,
    tables: BTreeMap<KindId, Table>,
    uids: IndexSet<Box<str>>,
    dependents: IndexMap<Box<str>, BTreeSet<Address>>,
    serial: u64,
}

/// What a snapshot of etcd holds.
pub(crate) struct Backup {
    catalog: Catalog,
    revision: u64,
    serial: u64,
    objects: Vec<(KindId, Arc<Object>)>,
}

impl Store {
    pub(super) fn new() -> Self {
        Self {
            catalog: Catalog::built_in(),
            revision: 0,
            epoch: 0,
            closed: false,
            webhooks: Vec::new(),
            suspects: VecDeque::new(),
            awaiting_dependents: BTreeMap::new(),
            journal: None,
            tables: BTreeMap::new(),
            uids: IndexSet::new(),
            dependents: IndexMap::new(),
            serial: 0,
        }
    }

    /// The time in whole seconds, which moves with tokio's clock.
    pub(super) fn now(&self) -> Time {
        let now = coppice_clock::now();
        Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
    }

    /// Uids and generated names come from a counter, so that a run can be repeated.
    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(super) fn round_serial_up(&mut self) {
        self.serial = self.serial.next_multiple_of(1 << 12);
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = (&KindId, &Arc<Object>)> {
        self.tables.iter().flat_map(|(kind, table)| table.objects().map(move |object| (kind, object)))
    }

    /// Starts to keep a journal, and returns what tells that it has grown.
    pub(super) fn open_journal(&mut self) -> Arc<Notify> {
        let objects = self.listed();
        self.journal.insert(Journal { objects, ..Journal::default() }).grown.clone()
    }

    fn listed(&self) -> Objects {
        let mut objects = Objects::default();
        self.objects().for_each(|(kind, object)| objects.set(&kind.1, &object.key, Some(object.clone())));
        objects
    }

    pub(super) fn attribute_to(&mut self, writer: Option<Arc<Writer>>) {
        if let Some(journal) = &mut self.journal {
            journal.writer = writer;
        }
    }

    pub(super) fn table(&mut self, kind: &KindId) -> &mut Table {
        self.tables.entry(kind.clone()).or_default()
    }

    pub(super) fn get(&self, kind: &KindId, key: &Key) -> Option<Arc<Object>> {
        self.tables.get(kind)?.get(key).cloned()
    }

    pub(super) fn exists(&self, uid: &str) -> bool {
        self.uids.contains(uid)
    }

    pub(super) fn dependents_of(&self, uid: &str) -> Vec<Address> {
        self.dependents.get(uid).into_iter().flatten().cloned().collect()
    }

    /// Stores `draft` at a new resource version.
    pub(super) fn put(&mut self, kind: &KindId, mut draft: Draft) -> Result<Arc<Object>, Refusal> {
        draft.metadata.resource_version = Some((self.revision + 1).to_string());
        let object = Arc::new(draft.freeze()?);
        check_size(object.size())?;
        if is_crd(kind) {
            self.catalog.define(&object.value()?);
        }
        self.set(kind, &object.key, Some(object.clone()));
        if object.owners.iter().any(|owner| !self.exists(owner) || self.awaiting_dependents.contains_key(owner)) {
            self.suspects.push_back((kind.clone(), object.key.clone()));
        }
        if object.awaits_dependents {
            self.suspects.extend(self.dependents_of(&object.uid));
        }
        Ok(object)
    }

    /// Removes an object whatever its finalizers. A CRD takes its objects along.
    pub(super) fn remove(&mut self, kind: &KindId, key: &Key) {
        let Some(object) = self.get(kind, key) else { return };
        if is_crd(kind)
            && let Ok(crd) = object.value()
        {
            let defined = kinds::defined_by(&crd);
            for key in self.table(&defined).keys() {
                self.remove(&defined, &key);
            }
            self.catalog.forget(&defined);
            self.table(&defined).changed.notify_waiters();
        }
        self.set(kind, key, None);
        self.suspects.extend(self.dependents_of(&object.uid));
    }

    fn set(&mut self, kind: &KindId, key: &Key, after: Option<Arc<Object>>) {
        self.revision += 1;
        let revision = self.revision;
        let address = (kind.clone(), key.clone());
        let before = self.table(kind).set(revision, key, after.clone());
        if let Some(journal) = &mut self.journal {
            journal.record(&kind.1, key, [before.clone(), after.clone()]);
        }
        if let Some(before) = before {
            self.uids.swap_remove(&before.uid);
            self.awaiting_dependents.remove(&before.uid);
            for owner in &before.owners {
                if let Some(dependents) = self.dependents.get_mut(owner) {
                    dependents.remove(&address);
                    if dependents.is_empty() {
                        self.dependents.swap_remove(owner);
                    }
                }
            }
        }
        if let Some(after) = after {
            self.uids.insert(after.uid.clone());
            if after.awaits_dependents {
                self.awaiting_dependents.insert(after.uid.clone(), address.clone());
            }
            for owner in &after.owners {
                self.dependents.entry(owner.clone()).or_default().insert(address.clone());
            }
        }
    }

    pub(super) fn cut_watches(&mut self) {
        self.epoch += 1;
        for table in self.tables.values() {
            table.changed.notify_waiters();
        }
    }

    pub(super) fn close(&mut self) {
        self.closed = true;
        self.cut_watches();
    }

    pub(super) fn backup(&self) -> Backup {
        let objects = self.objects().map(|(kind, object)| (kind.clone(), object.clone()));
        Backup {
            catalog: self.catalog.clone(),
            revision: self.revision,
            serial: self.serial,
            objects: objects.collect(),
        }
    }

    /// Opens the store again, with no history before the backup. Uids are not given out twice.
    pub(super) fn restore(&mut self, backup: &Backup) {
        (self.tables, self.uids, self.dependents, self.suspects, self.awaiting_dependents) = Default::default();
        let journal = self.journal.take();
        for (kind, object) in &backup.objects {
            self.set(kind, &object.key, Some(object.clone()));
        }
        self.journal = journal.map(|journal| Journal { objects: self.listed(), ..journal });
        self.serial = self.serial.max(backup.serial);
        self.tables.values_mut().for_each(|table| table.compact(backup.revision));
        (self.catalog, self.revision, self.closed) = (backup.catalog.clone(), backup.revision, false);
    }

    pub(super) fn reset(&mut self, kept_crds: &IndexSet<String>) {
        let namespaces = kind_id("", "namespaces");
        let kinds: Vec<_> = self.tables.keys().filter(|kind| **kind != namespaces).cloned().collect();
        for kind in kinds {
            for key in self.table(&kind).keys() {
                if !(is_crd(&kind) && kept_crds.contains(&*key.name)) {
                    self.remove(&kind, &key);
                }
            }
        }
        self.suspects.clear();
    }
}

fn is_crd(kind: &KindId) -> bool {
    kind.0 == CRD_GROUP && kind.1 == "customresourcedefinitions"
}

/// The API server passes both errors on as they are, with no reason.
fn check_size(size: usize) -> Result<(), Refusal> {
    let message = if size > ETCD_CLIENT_LIMIT {
        format!(
            "rpc error: code = ResourceExhausted desc = trying to send message larger than max \
             ({size} vs. {ETCD_CLIENT_LIMIT})"
        )
    } else if size > ETCD_LIMIT {
        "etcdserver: request is too large".to_owned()
    } else {
        return Ok(());
    };
    Err(Refusal::new(500, message).reason(""))
}
