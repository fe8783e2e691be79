use coppice_actors::{Context, Reconciler, Stop};
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Mirror", namespaced, status = "MirrorStatus")]
pub(crate) struct MirrorSpec {
    pub(crate) source: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct MirrorStatus {
    pub(crate) keys: u32,
    pub(crate) conditions: Vec<Condition>,
}

pub(crate) struct Mirrors;

impl Reconciler for Mirrors {
    type Root = Mirror;
    type Status = MirrorStatus;

    async fn reconcile(&self, mirror: &Mirror, status: &mut MirrorStatus, cx: &Context) -> Result<(), Stop> {
        let namespace = mirror.namespace().unwrap_or_default();
        // Reading subscribes: this runs again when either ConfigMap appears, changes or goes.
        let source: ConfigMap = cx.require((&namespace, &mirror.spec.source)).await?;
        cx.ensure(cx.root(), |copy: &mut ConfigMap| copy.data = source.data.clone()).await?;
        status.keys = source.data.unwrap_or_default().len().try_into()?;
        Ok(())
    }

    fn conditions(status: &mut MirrorStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }
}
