//! Finds the operator's leader, and asks it about its node groups.

use std::time::Duration;

use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Pod},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde::Deserialize;
use serde_json::Value;

use super::forward;
use crate::{
    cli::{escape, lease},
    platform::selector::is_object_name,
};

const DEADLINE: Duration = Duration::from_secs(30);
/// That of `--health-probe-bind-address`.
const DEFAULT_PORT: u16 = 8081;

/// Each holds others' text only once that has been escaped.
#[derive(Debug, thiserror::Error)]
pub(in crate::cli) enum AskError {
    #[error("no operator holds the Lease {}; is one running, with leader election?", lease::NAME)]
    NoLeader,
    #[error("there is an operator in each of the namespaces {0}; choose one with --namespace")]
    Several(String),
    #[error("the leader is {0}, which is no pod in namespace {1}")]
    NoPod(String, String),
    #[error("cannot {0}: {1}")]
    Failed(&'static str, String),
    #[error("the leader has not answered within {DEADLINE:?}")]
    Silent,
    #[error("{0}")]
    Refused(String),
}

/// What the leader's route `/explain` answers.
#[derive(Deserialize)]
pub(in crate::cli) struct Explained {
    text: String,
    pub(super) groups: Value,
}

impl Explained {
    pub(in crate::cli) fn printable(&self) -> String {
        self.text.lines().map(|line| escape::line(line) + "\n").collect()
    }
}

pub(in crate::cli) async fn ask(
    client: &Client,
    namespace: Option<&str>,
    group: Option<&str>,
) -> Result<Explained, AskError> {
    let ask = async {
        let (pods, pod) = find(client, namespace).await?;
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(group.map(|it| ("group", it))).finish();
        let forwarded = forward::get(&pods, &pod.name_any(), probe_port(&pod), &format!("/explain?{query}")).await;
        match forwarded.map_err(|error| failed("forward a port of the leader's pod", &*error))? {
            (status, body) if status.is_success() => {
                serde_json::from_slice(&body).map_err(|error| failed("read the leader's answer", &error))
            }
            (status, body) => {
                let text = escape::line(String::from_utf8_lossy(&body).trim());
                Err(AskError::Refused(format!("the leader answers {}: {text}", status.as_u16())))
            }
        }
    };
    tokio::time::timeout(DEADLINE, ask).await.map_err(|_| AskError::Silent)?
}

fn failed(action: &'static str, error: &(dyn std::error::Error + 'static)) -> AskError {
    let cause = match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.message.clone(),
        _ => std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error).to_string(),
    };
    AskError::Failed(action, escape::line(&cause))
}

/// The Lease's holder is `<pod>_<uuid>`.
async fn find(client: &Client, namespace: Option<&str>) -> Result<(Api<Pod>, Pod), AskError> {
    let leases = namespace.map_or_else(|| Api::all(client.clone()), |it| Api::<Lease>::namespaced(client.clone(), it));
    let leases = leases.list(&ListParams::default().fields(&format!("metadata.name={}", lease::NAME))).await;
    let held =
        |lease: Lease| Some((lease.metadata.namespace?, lease.spec?.holder_identity.filter(|it| !it.is_empty())?));
    let held: Vec<_> = leases.map_err(|error| failed("read the Lease", &error))?.into_iter().filter_map(held).collect();
    let (namespace, holder) = match &held[..] {
        [] => return Err(AskError::NoLeader),
        [only] => only,
        several => return Err(AskError::Several(Vec::from_iter(several.iter().map(|it| &*it.0)).join(", "))),
    };
    let (pods, name) =
        (Api::<Pod>::namespaced(client.clone(), namespace), holder.split('_').next().unwrap_or_default());
    let pod = if is_object_name(name) { pods.get_opt(name).await } else { Ok(None) };
    let pod = pod.map_err(|error| failed("read the leader's pod", &error))?;
    Ok((pods, pod.ok_or_else(|| AskError::NoPod(escape::line(holder), namespace.clone()))?))
}

/// The port on which the kubelet asks for `/readyz`.
fn probe_port(pod: &Pod) -> u16 {
    let port = pod.spec.iter().flat_map(|spec| &spec.containers).find_map(|container| {
        let probe = container.readiness_probe.as_ref()?.http_get.as_ref()?;
        match (probe.path.as_deref()?, &probe.port) {
            ("/readyz", IntOrString::Int(port)) => Some(*port),
            ("/readyz", IntOrString::String(name)) => {
                Some(container.ports.as_ref()?.iter().find(|port| port.name.as_ref() == Some(name))?.container_port)
            }
            _ => None,
        }
    });
    port.and_then(|port| port.try_into().ok()).unwrap_or(DEFAULT_PORT)
}
