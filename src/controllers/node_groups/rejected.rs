//! A rejected KubeletConfig or ContainerRuntimeConfig stops the rendering of its pools, and no pool says so.

use coppice_actors::{Reader, Watch};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{
        machine_config::{ConfigStatus, ContainerRuntimeConfig, KubeletConfig, MachineConfigPool},
        text::excerpt,
    },
    platform::{
        selector,
        trim::{entries, index, shorten},
    },
};

const REJECTED: &str = "~rejected";

pub(super) fn watches() -> [Watch; 2] {
    [Watch::all::<KubeletConfig>().trim(trim), Watch::all::<ContainerRuntimeConfig>().trim(trim).optional()]
}

fn trim(config: &mut Value) {
    entries(config, "/status/conditions").for_each(|condition| shorten(condition, "/message", excerpt));
    if ConfigStatus::deserialize(&config["status"]).is_ok_and(|status| status.rejection().is_some()) {
        index(config, REJECTED, "");
    }
}

/// The one that stops this pool, with the Machine Config Operator's words, if one can be seen.
pub(super) async fn blocking(pool: &MachineConfigPool, cx: &Reader) -> Option<String> {
    // Here an empty selector matches every pool, and a malformed one stops them all.
    let cause = |kind: &str, name: String, pools: Option<&LabelSelector>, status: &ConfigStatus| {
        let applies = selector::parse(pools?).ok().is_none_or(|pools| pools.matches(pool.labels()));
        status.rejection().filter(|_| applies).map(|why| format!("{kind} {name} is rejected: {}", excerpt(why)))
    };
    let rejected = Selector::from_iter([(REJECTED, "")]);
    let kubelets = cx.list::<KubeletConfig>(None, &rejected).await.unwrap_or_default();
    let runtimes = cx.list::<ContainerRuntimeConfig>(None, &rejected).await.unwrap_or_default();
    let of_kubelet =
        |it: &KubeletConfig| cause(it.kind, it.name_any(), it.spec.machine_config_pool_selector.as_ref(), &it.status);
    let of_runtime = |it: &ContainerRuntimeConfig| {
        cause(it.kind, it.name_any(), it.spec.machine_config_pool_selector.as_ref(), &it.status)
    };
    kubelets.iter().find_map(of_kubelet).or_else(|| runtimes.iter().find_map(of_runtime))
}
