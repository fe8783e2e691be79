//! Finds each node group's pools. A fault names the group, the field and the value, and affects no other group.

use std::collections::{HashMap, HashSet};

use coppice_actors::{Reader, Stop};
use kube::core::Selector;

use crate::{
    Platform,
    api::{machine_config::MachineConfigPool, operator::NodeGroup},
    platform::selector,
};

/// A group's pools, in order of their names, or why it has none of its own.
pub(super) type Resolved = Result<Vec<String>, Unresolved>;

#[derive(Debug, PartialEq)]
pub(super) struct Unresolved {
    /// What to call its tree.
    pub(super) name: String,
    pub(super) problem: String,
    /// Its pools, if they are known and only contested.
    pub(super) pools: Option<Vec<String>>,
}

enum Specifier<'a> {
    Name(&'a str),
    Selector(Selector),
}

pub(super) async fn resolve(platform: Platform, groups: &[NodeGroup], cx: &Reader) -> Result<Vec<Resolved>, Stop> {
    // Only names are read, so a pool's changing status does not cause a new plan.
    let pools_matching = async |selector: &Selector| {
        let keys = cx.keys::<MachineConfigPool>(None, selector).await?;
        Ok::<Vec<_>, Stop>(keys.iter().map(|key| key.name().to_owned()).collect())
    };
    let existing: Option<HashSet<_>> = match platform {
        Platform::OpenShift => Some(pools_matching(&Selector::default()).await?.into_iter().collect()),
        _ => None,
    };
    let mut all = Vec::with_capacity(groups.len());
    for (index, group) in groups.iter().enumerate() {
        let fault = |problem| Unresolved { name: place(index), problem, pools: None };
        let missing = |field, value: String| {
            format!("{}.{field}: failed to find MachineConfigPool for the node group {value:?}", place(index))
        };
        all.push(match specifier(platform, index, group) {
            Err(problem) => Err(fault(problem)),
            Ok(Specifier::Name(name)) if existing.as_ref().is_some_and(|pools| !pools.contains(name)) => {
                Err(Unresolved { name: name.to_owned(), ..fault(missing("poolName", name.to_owned())) })
            }
            Ok(Specifier::Name(name)) => Ok(vec![name.to_owned()]),
            Ok(Specifier::Selector(selector)) => match pools_matching(&selector).await? {
                pools if pools.is_empty() => Err(fault(missing("machineConfigPoolSelector", selector.to_string()))),
                pools => Ok(pools),
            },
        });
    }
    settle_conflicts(groups, &mut all);
    Ok(all)
}

/// A group's path in the spec.
pub(super) fn place(index: usize) -> String {
    format!("nodeGroups[{index}]")
}

fn specifier(platform: Platform, index: usize, group: &NodeGroup) -> Result<Specifier<'_>, String> {
    let fault = |field: &str, problem: String| Err(format!("{}{field}: {problem}", place(index)));
    match (group.pool_name.as_deref(), &group.machine_config_pool_selector) {
        (None, None) => fault(
            "",
            format!("node group {index} missing any pool specifier; set poolName or machineConfigPoolSelector"),
        ),
        (Some(name), Some(_)) => fault(
            "",
            format!(
                "node group {index} must have only a single specifier set: poolName {name:?} or machineConfigPoolSelector"
            ),
        ),
        (Some(""), None) => fault(".poolName", format!("pool name for pool #{index} cannot be empty")),
        // Elsewhere than on OpenShift nothing is looked up, and the name goes straight into a node selector.
        (Some(name), None)
            if !selector::is_object_name(name) || (platform != Platform::OpenShift && name.len() > 63) =>
        {
            fault(
                ".poolName",
                format!("{name:?} is not a valid pool name: use up to 63 lower-case letters, digits, '-' and '.'"),
            )
        }
        (Some(name), None) => Ok(Specifier::Name(name)),
        (None, Some(_)) if platform != Platform::OpenShift => fault(
            ".machineConfigPoolSelector",
            format!("node group {index} specifies MachineConfigPoolSelector on {platform} platform; use poolName"),
        ),
        (None, Some(labels)) => selector::parse(labels)
            .map(Specifier::Selector)
            .map_err(|error| format!("{}.machineConfigPoolSelector.{error}", place(index))),
    }
}

/// Fails every group that shares a pool with another. If the first won, reordering the spec could reboot the pool.
fn settle_conflicts(groups: &[NodeGroup], all: &mut [Resolved]) {
    let claimed = |resolved: &Resolved| match resolved {
        Ok(pools) => pools.clone(),
        Err(unresolved) => vec![unresolved.name.clone()],
    };
    let mut claims = HashMap::<String, Vec<usize>>::new();
    for (index, resolved) in all.iter().enumerate() {
        claimed(resolved).into_iter().for_each(|pool| claims.entry(pool).or_default().push(index));
    }
    claims.retain(|_, claimants| claimants.len() > 1);
    if claims.is_empty() {
        return;
    }
    for (index, resolved) in all.iter_mut().enumerate() {
        let rival = |pool: String| Some((*claims.get(&pool)?.iter().find(|other| **other != index)?, pool));
        let Some((rival, pool)) = claimed(resolved).into_iter().find_map(rival) else { continue };
        let (own, other) = (&groups[index], &groups[rival]);
        let same_selector = own.machine_config_pool_selector == other.machine_config_pool_selector;
        let (field, problem) = match own.machine_config_pool_selector.as_ref().map(selector::parse) {
            None if same_selector => (".poolName", format!("the pool name {pool:?} has duplicates")),
            Some(Ok(selector)) if same_selector => {
                (".machineConfigPoolSelector", format!("the selector {:?} has duplicates", selector.to_string()))
            }
            _ => ("", format!("the MachineConfigPool {pool:?} selected by at least two node groups")),
        };
        let problem = format!("{}{field}: {problem}; see {}", place(index), place(rival));
        *resolved = Err(Unresolved { name: place(index), problem, pools: resolved.as_ref().ok().cloned() });
    }
}
