//! Asking for a last pass, and the runtime's own part of one.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::time::Instant;

use super::Context;
use crate::{
    Error, Key, Stop, Watch,
    cache::{Cache, Record},
    leftovers::{Collection, Leftover},
    object::Kind,
    write::{Intent, leftovers},
};

/// The root's annotation that lists, with commas between them, the removed trees that get no last pass. `*` means all.
pub(crate) const ABANDON: &str = "coppice.dev/abandon";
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

    /// It lists them live, since no cache can show that there are none.
    async fn delete_children(&self, collection: &Collection) -> Result<(), Error> {
        let (kind, keeper, mut children) = (self.scope.here(&collection.kind()?), self.writer.keeper(), Vec::new());
        let watch = collection.namespace.iter().fold(Watch::of(kind.clone()).metadata_only(), Watch::within);
        let take = |text: &str| {
            let record = Record::parse(&kind, text)?;
            let is_bound = record.marked_tree().is_some() && keeper.may_be_child(&record);
            children.extend((is_bound && !record.deleting).then(|| Arc::new(record)));
            Ok(())
        };
        match self.list_pages(watch, take).await {
            // The kind has gone, and its objects with it.
            Err(error) if error.code() == Some(404) && self.has_no_kind(&kind).await? => return Ok(()),
            listed => listed?,
        }
        self.remove_strays(kind, children).await.map(drop)
    }

    /// A proxy in front of a cluster that is away may answer 404 to everything, so that alone proves nothing.
    async fn has_no_kind(&self, kind: &Kind) -> Result<bool, Error> {
        Ok(self.served("v1", "Namespace").await?.is_some()
            && self.served(&kind.api_version, &kind.name).await?.is_none())
    }

    pub(crate) async fn end_last_pass(&self, tree: &str) -> Result<(), Error> {
        self.check_current()?;
        Box::pin(leftovers::forget(&self.scope, tree)).await
    }
}
