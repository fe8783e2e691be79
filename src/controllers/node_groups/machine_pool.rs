//! Writes or deletes a pool's MachineConfig, which reboots its nodes.

use std::collections::BTreeMap;

use coppice_actors::{Context, Ensured, Stop};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{ResourceExt, core::SelectorExt};

use super::{
    pool_view::{PoolView, gone},
    pool_wait::{paused, suspended},
    reboot_event,
    rollout::reboot,
    state::State,
};
use crate::{
    api::{
        machine_config::{MachineConfig, MachineConfigPool, ROLE_LABEL},
        operator,
        text::excerpt,
    },
    manifests::{machine_config, one_label},
    platform::{
        pools::{self, WORKER},
        reboots::Edit,
        selector,
    },
};

pub(super) enum Kept {
    /// The MachineConfig is as it should be. These other pools inherit it, and have nodes under the DaemonSet.
    AsWanted { inheritors: Vec<MachineConfigPool> },
    /// The pool is paused, so it stays as it is.
    Held,
    /// It stays as it is until this wait ends, and the pool is judged by that. These other pools inherit it.
    Deferred { wait: Stop, inheritors: Vec<MachineConfigPool>, exists: bool },
    /// The pool can have none, or needs none and the one with its name has another controller.
    NotOurs,
}

pub(super) async fn keep_machine_config(view: &PoolView<'_>, state: &mut State, cx: &Context) -> Result<Kept, Stop> {
    let Some((pool, selector)) =
        view.machines.as_deref().and_then(|it| Some((it, it.spec.machine_config_selector.as_ref()?)))
    else {
        return Ok(Kept::NotOurs);
    };
    let name = machine_config::name(&view.pool.name);
    let before = cx.get::<MachineConfig>(&name).await?;
    if view.policy_release.is_none() && before.as_ref().is_some_and(has_other_controller) {
        return Ok(Kept::NotOurs);
    }
    let labels = match machine_config_labels(&view.pool.name, selector) {
        Err(_) if view.policy_release.is_none() => BTreeMap::new(),
        labels => labels?,
    };
    let apply = |config: &mut MachineConfig| {
        view.policy_release.inspect(|release| machine_config::apply(config, &labels, release));
    };
    let after = view.policy_release.map(|_| {
        let mut config = before.clone().unwrap_or_default();
        config.metadata.name = Some(name.clone());
        apply(&mut config);
        config
    });
    let reboots = match (&before, &after) {
        (Some(before), Some(after)) => {
            (before.spec != after.spec || before.labels() != after.labels()) && cx.would_write(&name, apply).await?
        }
        (Some(before), None) => before.metadata.deletion_timestamp.is_none(),
        (None, after) => after.is_some(),
    };
    let inheritors =
        inheritors(view, pool, after.as_ref().or(before.as_ref()).map_or(&labels, |it| it.labels()), cx).await?;
    let edit = Edit { before, after };
    let (rules, mut permission) = (&view.group.common.rules, None);
    if reboots {
        let exists = edit.before.as_ref().is_some_and(|config| config.metadata.deletion_timestamp.is_none());
        if view.group.is_suspended {
            return Ok(Kept::Deferred { wait: suspended(&view.pool.name), inheritors, exists });
        }
        if pool.spec.paused && !rules.stages() {
            return Ok(Kept::Held);
        }
        let permission = match Box::pin(reboot::ask(&rules.reboots, &view.pool.name, &edit, cx)).await? {
            Ok(granted) => permission.insert(granted),
            Err(wait) => return Ok(Kept::Deferred { wait, inheritors, exists }),
        };
        // A group that cannot get its exporters must not reboot for them.
        cx.phase("DaemonSet");
        cx.dry_run(&view.key, |set| view.apply(set)).await?;
        cx.phase("MachineConfig");
        confirm_reboot(pool, cx).await?;
        match Box::pin(permission.confirm(cx)).await {
            Err(wait) if !wait.to_step().is_failed() => return Ok(Kept::Deferred { wait, inheritors, exists }),
            confirmed => confirmed?,
        }
    }
    if reboots || (edit.before.is_some() && edit.after.is_none()) {
        state.memory.changing.extend(inheritors.iter().chain([pool]).map(ResourceExt::name_any));
    }
    let wrote = match edit.after {
        _ if view.group.is_suspended => false,
        Some(_) => cx.ensure_admitted(&name, &["labels", "files", "units"], apply).await? != Ensured::Unchanged,
        None => reboots && cx.delete::<MachineConfig>(&name).await?,
    };
    if let Some(permission) = permission.filter(|_| wrote) {
        permission.used(cx).await?;
        reboot_event::record(edit, cx).await;
    }
    Ok(Kept::AsWanted { inheritors })
}

fn has_other_controller(config: &MachineConfig) -> bool {
    config.owner_references().iter().any(|owner| owner.controller == Some(true) && !operator::is_referred_to_by(owner))
}

async fn inheritors(
    view: &PoolView<'_>,
    pool: &MachineConfigPool,
    labels: &BTreeMap<String, String>,
    cx: &Context,
) -> Result<Vec<MachineConfigPool>, Stop> {
    if view.members.are_visible(pool) || view.pool.name != WORKER {
        return Ok(view.members.other_pools.iter().filter(|other| pools::selects(other, labels)).cloned().collect());
    }
    // Without the nodes to tell, any pool that inherits from the workers is taken to have some of them.
    let mut all = pools::selecting(labels, cx).await?;
    all.retain(|other| other.name_any() != WORKER && !view.pool.outranked_by.contains(&other.name_any()));
    Ok(all)
}

/// Makes sure with live reads that the resource still asks for a reboot of this pool as it is now.
async fn confirm_reboot(cached: &MachineConfigPool, cx: &Context) -> Result<(), Stop> {
    let name = cached.name_any();
    // The pool comes first, since its labels may take it out of the group.
    let live = cx.get_live::<MachineConfigPool>(&name).await?.ok_or_else(|| gone(&name))?;
    cx.confirm().await?;
    if live.spec.paused && !cached.spec.paused {
        return Err(paused(&[name]));
    }
    let facts = |pool: &MachineConfigPool| {
        (pool.spec.machine_config_selector.clone(), pool.spec.node_selector.clone(), pool.spec.paused)
    };
    if facts(&live) == facts(cached) { Ok(()) } else { Err(Stop::wait(format!("{name} has just changed"))) }
}

/// The labels by which the pool will select its MachineConfig.
fn machine_config_labels(pool: &str, selector: &LabelSelector) -> Result<BTreeMap<String, String>, Stop> {
    let fault = |problem: String| {
        Stop::fail(format!("MachineConfigPool {pool}: spec.machineConfigSelector{}", excerpt(&problem)))
    };
    let parsed = selector::parse(selector).map_err(|error| fault(format!(".{error}")))?;
    let own = selector.match_labels.clone().filter(|labels| !labels.is_empty());
    let labels = own.unwrap_or_else(|| one_label((ROLE_LABEL, pool)));
    if parsed.selects_all() || !parsed.matches(&labels) {
        return Err(fault(format!(": {:?} would not select a MachineConfig labelled {labels:?}", parsed.to_string())));
    }
    Ok(labels)
}
