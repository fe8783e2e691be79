//! Finds the topology policy that each node really runs.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream};
use kube::{Api, Client};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{cluster::ClusterNode, topology::Policy};
use crate::{
    api::machine_config::MachineConfig,
    platform::{rendered, selector},
};

/// How many requests are in flight.
const WIDTH: usize = 16;
/// For one request, so that a node that is down holds up few others.
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);
/// For all the requests of one kind.
const DEADLINE: Duration = Duration::from_secs(30);

/// By the node's name. On OpenShift it is in the rendered MachineConfig that the node has booted, which many share.
/// Any other node's kubelet is asked.
pub(super) async fn settings<'a>(
    client: &Client,
    nodes: impl Iterator<Item = (&'a String, &'a ClusterNode)>,
    notes: &mut Vec<String>,
) -> HashMap<String, Policy> {
    let (mut by_config, mut others) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for (name, node) in nodes {
        match &node.current_config {
            Some(config) => by_config.entry(config).or_default().push(name),
            None => others.push(name),
        }
    }
    let (mut found, mut failures) = (HashMap::new(), Vec::new());
    for (config, policy) in each(by_config.keys().copied(), |config| in_machine_config(client, config)).await {
        let nodes = &by_config[config];
        match policy {
            Ok(Some(policy)) => found.extend(nodes.iter().map(|node| ((*node).clone(), policy.clone()))),
            // A hosted cluster's nodes name a configuration that only its management cluster has.
            Ok(None) => others.extend(nodes),
            Err(problem) => failures.extend(nodes.iter().map(|node| (*node, problem.clone()))),
        }
    }
    for (node, policy) in each(others, |node| from_kubelet(client, node)).await {
        match policy {
            Ok(policy) => drop(found.insert(node.clone(), policy)),
            Err(problem) => failures.push((node, problem)),
        }
    }
    if let Some((node, problem)) = failures.iter().min() {
        let more = if failures.len() > 1 { format!(" and {} more", failures.len() - 1) } else { String::new() };
        notes.push(format!("The policy of node {node}{more} is unknown, and so not compared: {problem}"));
    }
    found
}

async fn each<'a, T, F: Future<Output = Result<T, String>>>(
    names: impl IntoIterator<Item = &'a String>,
    read: impl Fn(&'a String) -> F,
) -> Vec<(&'a String, Result<T, String>)> {
    let end = Instant::now() + DEADLINE;
    let one = async |name| {
        let deadline = end.min(Instant::now() + REQUEST_DEADLINE);
        (name, timeout_at(deadline, read(name)).await.unwrap_or_else(|_| Err("no answer in time".into())))
    };
    stream::iter(names).map(one).buffer_unordered(WIDTH).collect().await
}

/// `None` if there is no such MachineConfig, or it does not configure the kubelet.
async fn in_machine_config(client: &Client, name: &str) -> Result<Option<Policy>, String> {
    // The name is an annotation's text, and goes into a path.
    if !selector::is_object_name(name) {
        return Ok(None);
    }
    let config = match Api::<MachineConfig>::all(client.clone()).get(name).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
        config => config.map_err(server_message)?,
    };
    let file = rendered::kubelet_file(&config).map_err(|error| format!("MachineConfig {name}: {error}"))?;
    Ok(file.as_ref().map(policy))
}

async fn from_kubelet(client: &Client, node: &str) -> Result<Policy, String> {
    let request = http::Request::get(format!("/api/v1/nodes/{node}/proxy/configz")).body(Vec::new());
    let text = client.request_text(request.map_err(|error| error.to_string())?).await.map_err(server_message)?;
    let answer: Value = serde_json::from_str(&text).unwrap_or_default();
    Ok(policy(answer.get("kubeletconfig").ok_or("its kubelet's /configz has no kubeletconfig")?))
}

fn policy(kubelet: &Value) -> Policy {
    Policy::new(kubelet["topologyManagerPolicy"].as_str(), kubelet["topologyManagerScope"].as_str())
}

fn server_message(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        error => error.to_string(),
    }
}
