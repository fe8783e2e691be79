//! Requests to a spoke. They go past the runtime, so they bring their own deadline and error messages.

use std::time::Duration;

use coppice_actors::Stop;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt, api::DeleteParams};

use crate::kinds::{BareMetalHost, Machine};

const DEADLINE: Duration = Duration::from_secs(30);

/// Whether a Node is ready, if it exists.
pub(super) async fn node_is_ready(spoke: Client, name: &str) -> Result<Option<bool>, Stop> {
    let Some(node) = node(&spoke, name).await? else { return Ok(None) };
    let mut conditions = node.status.into_iter().flat_map(|status| status.conditions).flatten();
    Ok(Some(conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")))
}

/// Deletes a Node or, if it has a Machine, that and its host. The spoke then drains and deletes the Node itself.
pub(super) async fn remove_node(spoke: Client, name: &str) -> Result<(), Stop> {
    let Some(node) = node(&spoke, name).await? else { return Ok(()) };
    let params = DeleteParams::default();
    if let Some((namespace, name)) = reference(&node, "machine.openshift.io/machine") {
        let machines = Api::<Machine>::namespaced(spoke.clone(), namespace);
        if let Some(machine) = ask(format!("get Machine {namespace}/{name}"), machines.get(name)).await? {
            // The host goes first: once the Machine has gone, a retry could not find it.
            if let Some((namespace, name)) = reference(&machine, "metal3.io/BareMetalHost") {
                let hosts = Api::<BareMetalHost>::namespaced(spoke, namespace);
                ask(format!("delete BareMetalHost {namespace}/{name}"), hosts.delete(name, &params)).await?;
            }
            return ask(format!("delete Machine {namespace}/{name}"), machines.delete(name, &params)).await.map(drop);
        }
    }
    ask(format!("delete Node {name}"), Api::<Node>::all(spoke).delete(name, &params)).await.map(drop)
}

async fn node(spoke: &Client, name: &str) -> Result<Option<Node>, Stop> {
    // The name comes from a user or a host, and becomes part of a URL.
    let plain = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '.');
    if !name.starts_with(char::is_alphanumeric) || !name.chars().all(plain) {
        return Err(Stop::fail(format!("spec.hostname or status.inventory.hostname: {name:?} is not a Node's name")));
    }
    ask(format!("get Node {name}"), Api::all(spoke.clone()).get(name)).await
}

fn reference<'a>(object: &'a impl ResourceExt, annotation: &str) -> Option<(&'a str, &'a str)> {
    object.annotations().get(annotation)?.split_once('/')
}

/// The answer to a request, or `None` if its object does not exist.
async fn ask<T>(what: String, request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>, Stop> {
    let problem = match tokio::time::timeout(DEADLINE, request).await {
        Ok(Ok(answer)) => return Ok(Some(answer)),
        Ok(Err(kube::Error::Api(status))) if status.code == 404 => return Ok(None),
        Ok(Err(kube::Error::Api(status))) => status.message,
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer within {DEADLINE:?}"),
    };
    Err(Stop::retry(format!("cannot {what} on the spoke: {problem}")))
}
