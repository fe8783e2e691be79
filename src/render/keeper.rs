//! Where rendered objects go, so that the operator and `--render` share one list of them.

use coppice_actors::{Context, Error, Key, Object};

pub(crate) trait Keeper: Sync {
    /// Applies `change` to the object with this key.
    fn keep<K: Object + Default>(
        &self,
        key: impl Into<Key> + Send,
        change: impl FnMut(&mut K) + Send,
    ) -> impl Future<Output = Result<(), Error>> + Send;
}

impl Keeper for Context {
    async fn keep<K: Object + Default>(
        &self,
        key: impl Into<Key> + Send,
        change: impl FnMut(&mut K) + Send,
    ) -> Result<(), Error> {
        self.ensure(key, change).await.map(drop)
    }
}
