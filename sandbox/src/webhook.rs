//! Mutating admission, for either API.

use std::{fmt, sync::Arc};

use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

/// What a webhook does to the objects of one resource.
pub(crate) struct Mutation {
    /// The plural.
    pub(crate) resource: String,
    pub(crate) mutate: Box<dyn Fn(&mut Value) + Send + Sync>,
}

/// A mutating webhook, which is in force until this is dropped. See [`Cluster::webhook`](crate::Cluster::webhook).
#[must_use = "the webhook is removed when this is dropped"]
pub struct Webhook {
    /// All else holds it weakly.
    pub(crate) mutation: Arc<Mutation>,
    pub(crate) _server: Option<AbortOnDropHandle<()>>,
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").field("resource", &self.mutation.resource).finish_non_exhaustive()
    }
}
