//! Finds each node group's pools. A fault names the group, the field and the value, and affects no other group.

use std::sync::Arc;

use coppice_actors::{Reader, Stop};
use indexmap::{IndexMap, IndexSet};
use kube::core::Selector;

use crate::{
    Platform,
    api::{machine_config::MachineConfigPool, operator::NodeGroup, text::excerpt},
    platform::selector,
};

/// A group's pools, in order of their names, or why it has none of its own.
pub(super) type Resolved = Result<Pools, Unresolved>;
/// Groups that select the same pools share one list, so that a thousand of them cost no more than two.
pub(super) type Pools = Arc<[String]>;

#[derive(Debug, PartialEq)]
pub(super) struct Unresolved {
    /// What to call its tree.
    pub(super) name: String,
    pub(super) problem: String,
    /// If its pools are known and only contested, those of them that no earlier group has.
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
        Ok::<Pools, Stop>(keys.iter().map(|key| key.name().to_owned()).collect())
    };
    let existing: Option<IndexSet<_>> = match platform {
        Platform::OpenShift => Some(pools_matching(&Selector::default()).await?.iter().cloned().collect()),
        _ => None,
    };
    let (mut by_selector, mut lists) = (IndexMap::<String, Pools>::new(), IndexSet::<Pools>::new());
    let mut all = Vec::with_capacity(groups.len());
    for (index, group) in groups.iter().enumerate() {
        let fault = |problem| Unresolved { name: place(index), problem, pools: None };
        let missing = |field, value: String| {
            let value = excerpt(&value);
            format!("{}.{field}: failed to find MachineConfigPool for the node group {value:?}", place(index))
        };
        all.push(match specifier(platform, index, group) {
            Err(problem) => Err(fault(problem)),
            Ok(Specifier::Name(name)) if existing.as_ref().is_some_and(|pools| !pools.contains(name)) => {
                Err(Unresolved { name: name.to_owned(), ..fault(missing("poolName", name.to_owned())) })
            }
            Ok(Specifier::Name(name)) => Ok([name.to_owned()].into()),
            Ok(Specifier::Selector(selector)) => {
                let text = selector.to_string();
                if !by_selector.contains_key(&text) {
                    let pools = pools_matching(&selector).await?;
                    let pools = lists.get(&pools).cloned().unwrap_or(pools);
                    lists.insert(pools.clone());
                    by_selector.insert(text.clone(), pools);
                }
                let pools = by_selector.get(&text).filter(|pools| !pools.is_empty()).cloned();
                pools.ok_or_else(|| fault(missing("machineConfigPoolSelector", text)))
            }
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
        // There nothing is looked up, and the name goes straight into a node selector.
        (Some(name), None) if platform == Platform::Kubernetes && !selector::is_label_value(name) => {
            let rule = "use up to 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit";
            fault(".poolName", format!("{:?} is not a valid pool name: {rule}", excerpt(name)))
        }
        (Some(name), None)
            if platform != Platform::Kubernetes
                && (!selector::is_object_name(name) || (platform == Platform::HyperShift && name.len() > 63)) =>
        {
            let rule = "use up to 63 lower-case letters, digits, '-' and '.'";
            fault(".poolName", format!("{:?} is not a valid pool name: {rule}", excerpt(name)))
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
    let claimed: Vec<Pools> = (all.iter())
        .map(|resolved| resolved.as_ref().map_or_else(|unresolved| [unresolved.name.clone()].into(), Clone::clone))
        .collect();
    // The first two groups of each pool are enough to give every one of them a rival.
    let (mut claims, mut uses) = (IndexMap::<&str, Vec<usize>>::new(), IndexMap::<_, usize>::new());
    for (index, pools) in claimed.iter().enumerate() {
        let uses = uses.entry(Arc::as_ptr(pools)).or_default();
        *uses += 1;
        for pool in pools.iter().take_while(|_| *uses <= 2) {
            let claimants = claims.entry(pool).or_default();
            claimants.extend((claimants.len() < 2).then_some(index));
        }
    }
    let mut listed = IndexSet::new();
    for (index, (resolved, pools)) in all.iter_mut().zip(&claimed).enumerate() {
        let rival = |pool: &String| claims.get(pool.as_str())?.iter().copied().find(|other| *other != index);
        let Some((rival, pool)) = pools.iter().find_map(|pool| Some((rival(pool)?, pool))) else { continue };
        let (own, other) = (&groups[index], &groups[rival]);
        let same_selector = own.machine_config_pool_selector == other.machine_config_pool_selector;
        let (field, problem) = match own.machine_config_pool_selector.as_ref().map(selector::parse) {
            None if same_selector => (".poolName", format!("the pool name {pool:?} has duplicates")),
            Some(Ok(selector)) if same_selector => (
                ".machineConfigPoolSelector",
                format!("the selector {:?} has duplicates", excerpt(&selector.to_string())),
            ),
            _ => ("", format!("the MachineConfigPool {pool:?} selected by at least two node groups")),
        };
        let problem = format!("{}{field}: {problem}; see {}", place(index), place(rival));
        let unlisted = if listed.insert(Arc::as_ptr(pools)) { &pools[..] } else { &[] };
        let first =
            unlisted.iter().filter(|pool| claims.get(pool.as_str()).is_some_and(|all| all.first() == Some(&index)));
        let pools = resolved.is_ok().then(|| first.cloned().collect());
        *resolved = Err(Unresolved { name: place(index), problem, pools });
    }
}
