//! The root, as a plan or a pass sees it.

use futures::FutureExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{Context, Reader, reader::outside_status};
use crate::{
    Error, Object,
    cache::Topic,
    object::Kind,
    observe::events::{self, Note},
    write::Keeper,
};

impl Reader {
    /// The root's uid, which tells it from an earlier root of its name.
    pub fn root_uid(&self) -> &str {
        &self.scope.uid
    }

    /// The reference that makes the root the controller of an object, for one that you write some other way. Write that
    /// as [`field_manager`](Self::field_manager), or it is taken for another program's and not pruned.
    ///
    /// Never set it in another cluster, whose garbage collector would find no owner and delete the object.
    pub fn owner_reference(&self) -> OwnerReference {
        Keeper::of(&self.scope).owner_reference()
    }

    /// The field manager of this controller's writes. See [`Config::name`](crate::Config::name).
    pub fn field_manager(&self) -> &str {
        self.scope.controller.manager()
    }

    /// Reads the root without its status, and subscribes only to changes outside that.
    ///
    /// Any edit of the root then runs this tree again, so with many trees put what each needs into its value instead.
    pub async fn get_root<K: Object>(&self) -> Result<K, Error> {
        let (kind, scope) = (Kind::of::<K>(), &self.scope);
        if kind != *scope.kind() {
            let problem = format!("the root is a {} of {}", scope.kind().name, scope.kind().api_version);
            return Err(Error::Invalid { object: kind.object(&scope.key), problem });
        }
        if let Some(root) = &self.previewed {
            return root.without_status().decode(&kind);
        }
        let cache = self.synced(scope.cache.clone()).await?;
        self.subscriber.subscribe(Topic::Object(cache.id, scope.key.clone()), Some(outside_status()));
        scope.root().ok_or(Error::Superseded)?.without_status().decode(&kind)
    }

    /// The client of this cluster, for what has no call here, such as an eviction or a pod's log.
    ///
    /// Its requests bypass the runtime: they subscribe to nothing, have no deadline or limit, and are sent even by a
    /// superseded pass. Before a write, call [`confirm`](Context::confirm).
    pub fn client(&self) -> kube::Client {
        self.scope.caches().api().client.clone()
    }
}

impl Context {
    /// Records a Kubernetes Event on the root, if [`Config::events`](crate::Config::events) is on. A failure is logged.
    ///
    /// Each call makes one, so call it when something has happened, and not on every pass.
    pub async fn event(&self, reason: &str, note: &str) {
        self.record_event(Note { warning: false, reason, text: note }).await;
    }

    /// Like [`event`](Self::event), of the type `Warning`.
    pub async fn warning(&self, reason: &str, note: &str) {
        self.record_event(Note { warning: true, reason, text: note }).await;
    }

    async fn record_event(&self, note: Note<'_>) {
        let writer = self.writer.in_cluster(self.scope.at_home());
        if self.scope.services.config.events
            && !writer.is_preview()
            && let Ok(permit) = writer.permit().await
        {
            let note = Note { text: &self.masked(note.text), ..note };
            let _ = permit.run(Box::pin(events::record(&self.scope, note).map(Ok))).await;
        }
    }
}
