//! Judges whether the scheduler's pods run.

use coppice_actors::Stop;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentCondition};
use kube::ResourceExt;

use crate::{
    api::text::excerpt,
    manifests::scheduler::{
        deployment::{is_observed, is_rolled_out},
        names::NAME,
    },
};

/// Done once the present template's pods are available.
pub(super) fn readiness(deployment: &Deployment) -> Result<(), Stop> {
    let condition = |type_: &str, status: &str| -> Option<&DeploymentCondition> {
        let conditions = deployment.status.as_ref().filter(|_| is_observed(deployment))?.conditions.as_ref()?;
        conditions.iter().find(|condition| condition.type_ == type_ && condition.status == status)
    };
    let is_staying = deployment.metadata.deletion_timestamp.is_none();
    if is_staying && is_rolled_out(deployment) && condition("Available", "True").is_some() {
        return Ok(());
    }
    let name = format!("{}/{NAME}", deployment.namespace().unwrap_or_default());
    Err(match condition("Progressing", "False") {
        Some(stuck) => {
            Stop::fail(format!("{name} is stuck: {}", excerpt(stuck.message.as_deref().unwrap_or_default())))
        }
        None => Stop::wait(format!("{name} is updating")),
    })
}
