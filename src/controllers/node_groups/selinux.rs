//! Decides which SELinux policy a pool's exporters run under, by the release that their nodes run.
//!
//! The control plane's version will not do. It changes first in an upgrade, and a paused pool may stay behind for weeks.

use std::collections::BTreeSet;

use coppice_actors::{Error, Reader, Stop};
use kube::ResourceExt;

use super::{group::Pool, members::Members};
use crate::{
    Settings,
    api::{
        machine_config::{MachineConfig, MachineConfigPool},
        operator::{NodeGroup, deployed},
    },
    manifests::{machine_config, security::Policy},
    platform::{
        cluster,
        pools::{self, WORKER},
        release::Release,
        rendered,
    },
};

const ANNOTATION: &str = "config.node.openshift-kni.io/selinux-policy";

pub(super) fn asks_for_policy(group: &NodeGroup) -> bool {
    group.annotations.get(ANNOTATION).is_some_and(|it| it == "custom")
}

/// The oldest release that a node under this pool's DaemonSet runs.
pub(super) async fn oldest_release(
    pool: &Pool,
    machines: &MachineConfigPool,
    members: &Members,
    settings: &Settings,
    cx: &Reader,
) -> Result<&'static Release, Stop> {
    // Without the nodes to tell, any pool that inherits from the workers is taken to have some of them.
    let mut inheritors = Vec::new();
    if pool.name == WORKER && !members.are_visible(machines) {
        inheritors = pools::inheriting_from(WORKER, cx).await?;
        inheritors.retain(|other| !pool.outranked_by.contains(&other.name_any()));
    }
    let pools = [machines].into_iter().chain(&members.other_pools).chain(&inheritors);
    let of_nodes = members.nodes.iter().flatten().map(|node| &node.current_config);
    // A pool's status is seconds behind its nodes, in which a new group would get a policy that no node needs.
    let nodes_tell = of_nodes.clone().map(|name| !name.is_empty()).min() == Some(true);
    let of_pools = pools.filter(|_| !nodes_tell).map(|pool| &pool.status.configuration.name);
    let mut configs: BTreeSet<_> = of_pools.chain(of_nodes).filter(|name| !name.is_empty()).collect();
    if configs.is_empty() {
        configs.insert(&machines.spec.configuration.name);
    }

    let mut oldest = Release::LATEST;
    for name in configs {
        let release = match cx.get::<MachineConfig>(name).await?.as_ref().and_then(rendered::release) {
            Some(release) => release,
            None => cluster::machines_release(settings, cx).await?,
        };
        oldest = std::cmp::min_by_key(oldest, release, |release| release.number);
    }
    Ok(oldest)
}

/// The policy that a pool is to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wanted {
    Custom,
    BuiltIn,
    /// Its release calls for the custom one, but its exporters run without that, and adding it would reboot it unasked.
    Without,
}

/// `release` is that of the pool's nodes, and `running` the policy of its DaemonSet. `ran_without` is the last answer.
pub(super) async fn wanted(
    asks_for_policy: bool,
    pool: &MachineConfigPool,
    release: &Release,
    has_config: bool,
    running: Option<Policy>,
    ran_without: bool,
    cx: &Reader,
) -> Result<Wanted, Error> {
    if asks_for_policy || release.labels_kubelet_socket {
        return Ok(if asks_for_policy { Wanted::Custom } else { Wanted::BuiltIn });
    }
    let name = pool.name_any();
    let runs_without = !has_config
        && match running {
            Some(policy) => policy == Policy::BuiltIn,
            // A DaemonSet that someone deleted must not pass for a new group, and cost the pool a reboot.
            None => {
                ran_without
                    || (!pool.status.configuration.lists(&machine_config::name(&name))
                        && was_deployed(&name, cx).await?)
            }
        };
    Ok(if runs_without { Wanted::Without } else { Wanted::Custom })
}

/// What an admin should know about a pool's policy.
pub(super) fn notice(pool: &str, wanted: Wanted, config: Option<&MachineConfig>, release: &Release) -> Option<String> {
    match wanted {
        Wanted::Custom if config.is_some_and(|config| machine_config::is_kept_though_outdated(config, release)) => {
            Some(format!(
                "MachineConfig {} has the Go operator's SELinux policy for nodes before OpenShift 4.18, \
             which may deny exporters the kubelet's socket; deleting it brings Coppice's, and reboots the pool",
                machine_config::name(pool)
            ))
        }
        Wanted::Without => Some(format!(
            "{pool} runs without the custom SELinux policy, which is the default before OpenShift 4.18; \
             the annotation {ANNOTATION}=custom installs it, and reboots the pool"
        )),
        _ => None,
    }
}

async fn was_deployed(pool: &str, cx: &Reader) -> Result<bool, Error> {
    let root = cx.get::<deployed::NUMAResourcesOperator>(cx.root()).await?;
    Ok(root.is_some_and(|root| root.status.node_groups.iter().any(|group| group.selector == pool)))
}
