//! The controllers, which decide what each resource calls for and ask the runtime to make it so.

mod adoption;
mod claim;
pub(crate) mod node_groups;
pub(crate) mod scheduler;

use coppice_actors::{Context, Error};

use crate::manifests::manifest::{AnyManifest, with_manifest};

/// Creates or patches each object, in order.
async fn ensure_all(cx: &Context, manifests: Vec<AnyManifest<'_>>) -> Result<(), Error> {
    for manifest in manifests {
        with_manifest!(manifest => cx.ensure_admitted(manifest.key, &["args", "data", "replicas"], manifest.change).await?);
    }
    Ok(())
}
