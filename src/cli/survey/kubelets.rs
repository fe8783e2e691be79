//! Finds the settings that each node's kubelet really runs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::{Api, Client};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::{
    api::machine_config::MachineConfig,
    placement::{
        cluster::{Cluster, Node, Part},
        kubelet::{Kubelet, Settings},
    },
    platform::{rendered, selector},
};

/// How many requests are in flight.
const WIDTH: usize = 16;
/// For one request, so that a node that is down holds up few others.
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);
/// For all the requests of one kind.
const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Unread {
    is_forbidden: bool,
    message: String,
}

impl From<String> for Unread {
    fn from(message: String) -> Self {
        Self { is_forbidden: false, message }
    }
}

impl From<kube::Error> for Unread {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { is_forbidden: status.code == 403, message: status.message },
            error => error.to_string().into(),
        }
    }
}

/// On OpenShift they are in the rendered MachineConfig that the node has booted, which many share. Any other node's
/// kubelet is asked. Tells whether some were forbidden.
pub(super) async fn read(client: &Client, cluster: &mut Cluster, asked: impl Fn(&Node, &Cluster) -> bool) -> bool {
    let (mut by_config, mut others) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for node in cluster.nodes.iter().filter(|node| !node.is_windows() && asked(node, cluster)) {
        match &node.metadata.annotations.current_config {
            Some(config) => by_config.entry(config.as_str()).or_default().push(node.name()),
            None => others.push(node.name()),
        }
    }
    let mut found = HashMap::new();
    for (config, settings) in each(by_config.keys().copied(), |config| in_machine_config(client, config)).await {
        match settings.transpose() {
            Some(settings) => found.extend(by_config[config].iter().map(|node| ((*node).to_owned(), settings.clone()))),
            // A hosted cluster's nodes name a configuration that only its management cluster has.
            None => others.extend(&by_config[config]),
        }
    }
    found.extend(each(others, |node| from_kubelet(client, node)).await.into_iter().map(|(node, it)| (node.into(), it)));

    let mut failures = Vec::new();
    for node in &mut cluster.nodes {
        node.kubelet = match found.remove(node.name()) {
            Some(Ok(settings)) => Kubelet::Known(settings),
            Some(Err(Unread { is_forbidden, message })) => {
                failures.push((node.name().to_owned(), message));
                if is_forbidden { Kubelet::Forbidden } else { Kubelet::Silent }
            }
            None => Kubelet::Silent,
        };
    }
    if let Some((node, problem)) = failures.first() {
        let more = if failures.len() > 1 { format!(" and {} more", failures.len() - 1) } else { String::new() };
        let note =
            format!("cannot read the kubelet's settings on {node}{more}, so what is published stands in: {problem}");
        cluster.unread.insert(Part::Kubelets, note);
    }
    cluster.nodes.iter().any(|node| matches!(node.kubelet, Kubelet::Forbidden))
}

async fn each<'a, T, F: Future<Output = Result<T, Unread>>>(
    names: impl IntoIterator<Item = &'a str>,
    read: impl Fn(&'a str) -> F,
) -> Vec<(&'a str, Result<T, Unread>)> {
    let end = Instant::now() + DEADLINE;
    let one = async |name| {
        let deadline = end.min(Instant::now() + REQUEST_DEADLINE);
        (name, timeout_at(deadline, read(name)).await.unwrap_or_else(|_| Err(String::from("no answer in time").into())))
    };
    stream::iter(names).map(one).buffer_unordered(WIDTH).collect().await
}

/// `None` if there is no such MachineConfig, or it does not configure the kubelet.
async fn in_machine_config(client: &Client, name: &str) -> Result<Option<Arc<Settings>>, Unread> {
    // The name is an annotation's text, and goes into a path.
    if !selector::is_object_name(name) {
        return Ok(None);
    }
    let config = match Api::<MachineConfig>::all(client.clone()).get(name).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
        config => config?,
    };
    let source = format!("MachineConfig {name}");
    let file = rendered::kubelet_file(&config).map_err(|error| format!("{source}: {error}"))?;
    let arguments = config.spec.system.get("kernelArguments").and_then(Value::as_array).into_iter().flatten();
    let nosmt = arguments.filter_map(Value::as_str).flat_map(str::split_whitespace).any(|it| it.starts_with("nosmt"));
    Ok(file.map(|file| Arc::new(Settings { nosmt, ..Settings::of(&file, source) })))
}

async fn from_kubelet(client: &Client, node: &str) -> Result<Arc<Settings>, Unread> {
    let request = http::Request::get(format!("/api/v1/nodes/{node}/proxy/configz")).body(Vec::new());
    let text = client.request_text(request.map_err(|error| error.to_string())?).await?;
    let answer: Value = serde_json::from_str(&text).unwrap_or_default();
    let file = answer.get("kubeletconfig").ok_or_else(|| String::from("its /configz has no kubeletconfig"))?;
    Ok(Arc::new(Settings::of(file, "/configz".into())))
}
