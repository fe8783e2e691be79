//! The passes that put a root's finalizer on and take it off.
//!
//! Both patch a list, so they carry the resource version and cannot lose another writer's finalizer.

use kube::{Resource, ResourceExt};

use crate::{Context, Controller, Evidence, Stop};

pub(super) async fn add<C: Controller>(controller: &C, cx: &Context) -> Result<(), Stop> {
    let Some(finalizer) = controller.finalizer() else { return Ok(()) };
    let add = |root: &mut C::Root| {
        if !root.finalizers().contains(&finalizer.name) && root.meta().deletion_timestamp.is_none() {
            root.finalizers_mut().push(finalizer.name.clone());
        }
    };
    cx.update(cx.root(), add).await?;
    // Without the finalizer no tree may start, as nothing would clean up after it.
    let cached = cx.get::<C::Root>(cx.root()).await?;
    let holds = |root: &C::Root| root.finalizers().contains(&finalizer.name);
    // A trimmed root may not show it.
    let root = if cached.as_ref().is_some_and(holds) { cached } else { cx.get_live(cx.root()).await? };
    match root {
        Some(root) if holds(&root) => Ok(()),
        Some(root) if root.meta().deletion_timestamp.is_none() => {
            Err(Stop::fail(format!("admission removes the finalizer {}", finalizer.name)).reason("AlteredByAdmission"))
        }
        _ => Err(Stop::wait("it is being deleted")),
    }
}

pub(super) async fn clean_up<C: Controller>(controller: &C, cx: &Context) -> Result<(), Stop> {
    let Some(finalizer) = controller.finalizer() else { return Ok(()) };
    // The trees have stopped, and what they noted last may be just what needs cleaning up.
    let stored = cx.store_reported().await;
    // Live, because evidence that the cache has yet to see would otherwise be missed for good.
    let root = cx.get_live::<C::Root>(cx.root()).await?;
    let held = |root: &C::Root| root.meta().deletion_timestamp.is_some() && root.finalizers().contains(&finalizer.name);
    let Some(root) = root.filter(held) else { return Ok(()) };

    if !finalizer.skip_annotation.as_ref().is_some_and(|key| root.annotations().contains_key(key)) {
        cx.phase("Evidence");
        if cx.is_orphaning(root.meta()).await? {
            tracing::info!("the delete orphans what the root has made, so there is no clean-up");
        } else {
            stored?;
            if controller.evidence(&root, cx).await? == Evidence::Present {
                cx.phase("CleanUp");
                controller.clean_up(&root, cx).await?;
            }
        }
    }
    cx.phase("Release");
    controller.release(&root, cx).await?;
    let remove = |live: &mut C::Root| {
        if live.meta().uid == root.meta().uid {
            live.finalizers_mut().retain(|name| *name != finalizer.name);
        }
    };
    cx.update(cx.root(), remove).await?;
    Ok(())
}
