//! Releases the claims on roots that have left this shard.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::{
    Key,
    actor::mailbox::Task,
    cache::Cache,
    scope::{ControllerScope, RootId, Scope},
};

pub(super) struct Releases {
    /// They hold the roots that the shard has claimed and does not select, so a new leader finds them too.
    caches: Vec<Arc<Cache>>,
    /// Each with the version of the root that it is for.
    tasks: IndexMap<Key, (u64, Task)>,
}

impl Releases {
    pub(super) fn new(caches: Vec<Arc<Cache>>) -> Self {
        Self { caches, tasks: IndexMap::new() }
    }

    pub(super) fn forget(&mut self, key: &Key) {
        self.tasks.swap_remove(key);
    }

    /// Call it whenever a root that has no actors has changed, or has lost its last.
    pub(super) fn update(&mut self, controller: &Arc<ControllerScope>, key: &Key) {
        let found = self.caches.iter().filter_map(|cache| Some((cache, cache.get(key)?)));
        let Some((cache, root)) = found.max_by_key(|(_, root)| root.version) else {
            return self.forget(key);
        };
        if self.tasks.get(key).is_some_and(|(version, _)| *version == root.version) {
            return;
        }
        let (scope, version) = (Scope::new(controller.clone(), cache.clone(), RootId::of(&root)), root.version);
        let release = async move {
            if let Some(claims) = &scope.controller.claims {
                claims.release(scope.kind(), &root).await;
            }
        };
        self.tasks.insert(key.clone(), (version, Task::new(tokio::spawn(release))));
    }
}
