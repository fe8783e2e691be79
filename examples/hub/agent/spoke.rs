//! What an Agent does in its spoke.

use coppice_actors::{Context, Stop};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::kinds::{BareMetalHost, Machine};

/// Whether a Node is ready, if it exists.
pub(super) async fn node_is_ready(spoke: &Context, name: &str) -> Result<Option<bool>, Stop> {
    let Some(node) = spoke.get::<Node>(name).await? else { return Ok(None) };
    let mut conditions = node.status.into_iter().flat_map(|status| status.conditions).flatten();
    Ok(Some(conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")))
}

/// Deletes a Node or, if it has a Machine, that and its host. The spoke then drains and deletes the Node itself.
pub(super) async fn remove_node(spoke: &Context, name: &str) -> Result<(), Stop> {
    // Live, since what a stale cache hid would be missed for good.
    let Some(node) = spoke.get_live::<Node>(name).await? else { return Ok(()) };
    if let Some(key) = reference(&node, "machine.openshift.io/machine")
        && let Some(machine) = spoke.get_live::<Machine>(key).await?
    {
        // The host goes first: once the Machine has gone, a retry could not find it.
        if let Some(host) = reference(&machine, "metal3.io/BareMetalHost")
            && spoke.get_live::<BareMetalHost>(host).await?.is_some()
        {
            spoke.delete::<BareMetalHost>(host).await?;
        }
        spoke.delete::<Machine>(key).await?;
    } else {
        spoke.delete::<Node>(name).await?;
    }
    Ok(())
}

fn reference<'a>(object: &'a impl ResourceExt, annotation: &str) -> Option<(&'a str, &'a str)> {
    object.annotations().get(annotation)?.split_once('/')
}
