//! Asking for a last pass, and the runtime's own part of one.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, ObjectMeta};
use tokio::time::Instant;

use super::Context;
use crate::{
    Error, Key, Stop, Watch,
    cache::{Cache, Record},
    leftovers::{ABANDON, Collection, Leftover},
    object::{Kind, group},
    write::{Intent, leftovers},
};

/// All notes of a root share one annotation.
const LONGEST_NOTE: usize = 1024;

impl Context {
    /// Makes sure that this tree gets a [last pass](crate::Controller::last_pass), with this note of at most 1 KiB.
    ///
    /// Call it before you make something outside the cluster, with what you need to find that again. It returns once
    /// the root has stored the note, and sends nothing if it has it already. A later note replaces an earlier one.
    pub async fn ask_for_last_pass(&self, note: &str) -> Result<(), Error> {
        let problem = match self.pass.host.tree() {
            None => "only a tree can have a last pass".into(),
            Some(_) if note.len() > LONGEST_NOTE => {
                format!("a note for a last pass may have {LONGEST_NOTE} bytes, and this has {}", note.len())
            }
            Some(_) if self.masked(note) != note => "a note for a last pass must not hold a Secret's value".into(),
            Some(tree) => {
                return self.remember(&tree, Leftover { note: Some(note.into()), ..Leftover::default() }).await;
            }
        };
        Err(Error::Invalid { object: self.scope.kind().object(self.root()), problem })
    }

    /// A call that only asks counts if the child exists, since the root may have lost what an earlier pass noted.
    pub(super) async fn note_remote_child(&self, intent: &Intent<'_>, cache: Option<&Cache>) -> Result<(), Error> {
        let exists =
            || cache.and_then(|it| it.get(&intent.key)).is_some_and(|it| self.writer.keeper().may_be_child(&it));
        let remote = self.scope.remote.as_ref().filter(|_| !intent.outlives && (!intent.only_asks || exists()));
        let Some((cluster, tree)) = remote.and_then(|it| Some((it.cluster.clone(), it.tree.as_ref()?))) else {
            return Ok(());
        };
        let collection = Collection::new(&intent.kind, intent.key.namespace());
        // No last pass could look there, and no write will succeed.
        collection.kind()?;
        self.remember(tree, Leftover { note: None, clusters: [(cluster, [collection].into())].into() }).await
    }

    async fn remember(&self, tree: &str, leftover: Leftover) -> Result<(), Error> {
        if self.writer.is_preview() {
            return Ok(());
        }
        self.check_current()?;
        Box::pin(leftovers::remember(&self.scope, tree, leftover)).await
    }

    /// The note for a tree's last pass, if it has anything to clean up.
    pub(crate) async fn note_for_last_pass(&self, tree: &str) -> Result<Option<String>, Error> {
        let deleted = self.scope.root().filter(|root| root.deleting).and_then(|root| root.metadata::<ObjectMeta>());
        match deleted {
            Some(root) if self.is_orphaning(&root).await? => Ok(None),
            _ => Ok(self.leftover(tree).map(|(leftover, _)| leftover.note.unwrap_or_default())),
        }
    }

    /// With the time until which a write for it may land.
    fn leftover(&self, tree: &str) -> Option<(Leftover, Option<Instant>)> {
        let known = self.scope.leftovers.get()?.known.lock();
        Some((known.stored.get(tree)?.clone(), known.doubts.get(tree).copied()))
    }

    /// Deletes a tree's children in other clusters. One failure does not stop the other deletes.
    pub(crate) async fn delete_remote_children(&self, tree: &str) -> Result<(), Stop> {
        let Some((Leftover { clusters, .. }, doubt)) = self.leftover(tree) else { return Ok(()) };
        let (began, mut result) = (Instant::now(), Ok(()));
        for (cluster, collections) in &clusters {
            result = result.and(self.delete_children_in(cluster, collections).await);
        }
        let way_out = |problem: &str| format!("{problem}; to give up, set the annotation {ABANDON}={tree}");
        result.map_err(|stop| stop.map_message(way_out))?;
        match doubt.filter(|until| began < *until && !clusters.is_empty()) {
            Some(until) => Err(Stop::wait_for(
                until - Instant::now(),
                "its children are deleted, and it looks again within a minute in case a write is still on its way",
            )),
            None => Ok(()),
        }
    }

    async fn delete_children_in(
        &self,
        cluster: &Key,
        collections: impl IntoIterator<Item = &Collection>,
    ) -> Result<(), Stop> {
        let (there, mut result) = (self.cluster(cluster).await?, Ok(()));
        for collection in collections {
            match there.delete_children(collection).await {
                // Each further request would wait as long.
                Err(error @ Error::Deadline { .. }) => return Err(error.into()),
                deleted => result = result.and(deleted),
            }
        }
        Ok(result?)
    }

    async fn delete_children(&self, collection: &Collection) -> Result<(), Error> {
        let (kind, namespace) = (self.scope.here(&collection.kind()?), collection.namespace.as_deref());
        match self.delete_listed(&kind, namespace).await {
            // A proxy in front of a cluster that is away may answer 404 to everything, so that alone proves nothing.
            Err(error) if error.code() == Some(404) && self.served("v1", "Namespace").await?.is_some() => {
                match self.in_any_version(&kind).await? {
                    Some(served) => self.delete_listed(&served, namespace).await,
                    None => Ok(()),
                }
            }
            deleted => deleted,
        }
    }

    /// It lists them live, since no cache can show that there are none.
    async fn delete_listed(&self, kind: &Kind, namespace: Option<&str>) -> Result<(), Error> {
        let (keeper, mut children) = (self.writer.keeper(), Vec::new());
        let take = |text: &str| {
            let record = Record::parse(kind, text)?;
            let is_due = record.goes_with_tree() && keeper.may_be_child(&record) && !record.deleting;
            children.extend(is_due.then(|| Arc::new(record)));
            Ok(())
        };
        self.list_pages(namespace.into_iter().fold(Watch::of(kind.clone()).metadata_only(), Watch::within), take)
            .await?;
        self.remove_strays(kind.clone(), children).await.map(drop)
    }

    /// The kind as the cluster serves it now, which after an upgrade may be under another version.
    async fn in_any_version(&self, kind: &Kind) -> Result<Option<Kind>, Error> {
        let (group, object) = (group(&kind.api_version), kind.object(&"".into()));
        if group.is_empty() {
            return Ok(self.served(&kind.api_version, &kind.name).await?.map(|_| kind.clone()));
        }
        let text = match self.writer.permit().await?.run(self.scope.caches().api().group(group, &object)).await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            text => text?,
        };
        let APIGroup { versions, .. } =
            serde_json::from_str(&text).map_err(|error| Error::Invalid { object, problem: error.to_string() })?;
        for version in versions {
            if let Some(served) = self.served(&version.group_version, &kind.name).await? {
                return Ok(Some(self.scope.here(&served.0)));
            }
        }
        Ok(None)
    }

    pub(crate) async fn end_last_pass(&self, tree: &str) -> Result<(), Error> {
        self.check_current()?;
        Box::pin(leftovers::forget(&self.scope, tree)).await
    }
}
