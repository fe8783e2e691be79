//! The KubeletConfig controller: one actor per KubeletConfig, which gives each pool that it selects a MachineConfig.
//!
//! That holds a whole kubelet configuration, so of several KubeletConfigs only the last has any effect.

use base64::{Engine, prelude::BASE64_STANDARD};
use coppice_actors::{Context, Controller, Finalizer, Plan, Reader, Step, Stop, Summary};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, core::Selector};
use serde_json::{Value, json};

use super::views::{KubeletConfig, KubeletConfigStatus, MachineConfig, selected_pools};
use crate::{
    api::machine_config::{MachineConfigPool, PoolCondition, ROLE_LABEL},
    manifests::put,
};

/// Empty for a pool's first KubeletConfig, and then 1, 2 and so on.
const SUFFIX: &str = "machineconfiguration.openshift.io/mc-name-suffix";
/// What OpenShift sets itself, and refuses from a user.
const RESERVED: [&str; 5] = ["cgroupDriver", "clusterDNS", "clusterDomain", "failSwapOn", "featureGates"];
const REJECTED: &str = "Rejected";

pub(super) struct KubeletConfigs;

/// The MachineConfigs to write.
#[derive(PartialEq)]
pub(super) struct Generated {
    pools: Vec<String>,
    number: u32,
    /// The kubelet's configuration, as a data URL.
    source: String,
}

impl Generated {
    fn suffix(&self) -> String {
        if self.number == 0 { String::new() } else { self.number.to_string() }
    }

    fn name(&self, pool: &str) -> String {
        format!("99-{pool}-generated-kubelet{}{}", if self.number == 0 { "" } else { "-" }, self.suffix())
    }
}

fn number(config: &KubeletConfig) -> Option<u32> {
    config.annotations().get(SUFFIX).map(|suffix| suffix.parse().unwrap_or(0))
}

/// The kubelet's configuration, or why it is rejected.
fn file(config: &KubeletConfig) -> Result<Value, String> {
    let mut file = match &config.spec.kubelet_config {
        Value::Null => json!({}),
        Value::Object(fields) => fields.clone().into(),
        other => return Err(format!("spec.kubeletConfig: {other} is not an object")),
    };
    if let Some(field) = RESERVED.into_iter().find(|field| !file[field].is_null()) {
        return Err(format!("spec.kubeletConfig.{field}: {} may not be set", file[field]));
    }
    (file["apiVersion"], file["kind"]) = ("kubelet.config.k8s.io/v1beta1".into(), "KubeletConfiguration".into());
    Ok(file)
}

async fn pools(config: &KubeletConfig, cx: &Reader) -> Result<Vec<String>, Stop> {
    let Some(selector) = selected_pools(config.spec.machine_config_pool_selector.as_ref()) else {
        return Ok(Vec::new());
    };
    Ok(cx.keys::<MachineConfigPool>(None, &selector).await?.iter().map(|key| key.name().to_owned()).collect())
}

/// One more than the highest number of the KubeletConfigs that share a pool with this one. Older ones choose first.
async fn next_number(config: &KubeletConfig, own_pools: &[String], cx: &Reader) -> Result<u32, Stop> {
    let age = |config: &KubeletConfig| (config.creation_timestamp(), config.name_any());
    let mut next = 0;
    for other in cx.list::<KubeletConfig>(None, &Selector::default()).await? {
        if pools(&other, cx).await?.iter().any(|pool| own_pools.contains(pool)) {
            match number(&other) {
                Some(taken) => next = taken.saturating_add(1).max(next),
                None if age(&other) < age(config) && file(&other).is_ok() => {
                    return Err(Stop::wait(format!("KubeletConfig {} has no suffix yet", other.name_any())));
                }
                None => {}
            }
        }
    }
    Ok(next)
}

impl Controller for KubeletConfigs {
    type Root = KubeletConfig;
    type Tree = Generated;
    type State = ();
    type Status = Option<KubeletConfigStatus>;

    /// A rejected KubeletConfig has no tree, so its earlier MachineConfigs stay.
    async fn plan(&self, config: &KubeletConfig, cx: &Reader) -> Result<Plan<Generated>, Stop> {
        let rejected = |problem: String| Stop::fail(problem).reason(REJECTED);
        let (file, pools) = (file(config).map_err(rejected)?, pools(config, cx).await?);
        if pools.is_empty() {
            return Err(rejected("spec.machineConfigPoolSelector selects no pool".into()));
        }
        let number = match number(config) {
            Some(number) => number,
            None => next_number(config, &pools, cx).await?,
        };
        let source = format!("data:text/plain;charset=utf-8;base64,{}", BASE64_STANDARD.encode(file.to_string()));
        Ok(Plan::single(Generated { pools, number, source }))
    }

    async fn reconcile(&self, generated: &Generated, (): &mut (), cx: &Context) -> Result<(), Stop> {
        let record = |config: &mut KubeletConfig| put(&mut config.metadata.annotations, SUFFIX, &generated.suffix());
        cx.update(cx.root(), record).await?;
        let contents = json!({"source": generated.source});
        let file =
            json!({"path": "/etc/kubernetes/kubelet.conf", "mode": 420, "overwrite": true, "contents": contents});
        for pool in &generated.pools {
            let write = |config: &mut MachineConfig| {
                put(&mut config.metadata.labels, ROLE_LABEL, pool);
                config.spec["config"] = json!({"ignition": {"version": "3.2.0"}, "storage": {"files": [file]}});
            };
            cx.ensure(&generated.name(pool), write).await?;
        }
        Ok(())
    }

    fn status(&self, summary: &Summary<'_, Self>) -> Option<KubeletConfigStatus> {
        let stored = summary.stored.and_then(Option::as_ref);
        let (type_, status, message) = match summary.step {
            Step::Done => ("Success", "True", "Success"),
            step if step.reason() == REJECTED => ("Failure", "False", step.message()),
            _ => return stored.cloned(),
        };
        let unchanged = stored.and_then(|stored| stored.conditions.last()).filter(|last| last.type_ == type_);
        let condition = PoolCondition {
            type_: type_.into(),
            status: status.into(),
            reason: String::new(),
            message: message.into(),
            last_transition_time: unchanged.map_or(Some(Time(summary.now)), |last| last.last_transition_time.clone()),
        };
        Some(KubeletConfigStatus { observed_generation: summary.root.metadata.generation, conditions: vec![condition] })
    }

    /// A bare API server has no garbage collector.
    fn finalizer(&self) -> Option<Finalizer> {
        Some(Finalizer::new("simulated.coppice/generated-kubelet"))
    }

    async fn clean_up(&self, _: &KubeletConfig, cx: &Context) -> Result<(), Stop> {
        cx.prune::<MachineConfig>(None, []).await?;
        Ok(())
    }
}
