//! The Event that tells which pools a write to a MachineConfig reboots.

use std::collections::BTreeMap;

use coppice_actors::{Context, Error};
use kube::ResourceExt;

use crate::{
    api::{machine_config::MachineConfig, text::some},
    platform::{
        pools,
        reboots::{Edit, Reboot, config_selector, reboots},
    },
};

const REASON: &str = "PoolRebootCaused";

/// Records the Event for an edit that has just been made, unless no node gets other content from it.
pub(super) async fn record(edit: Edit, cx: &Context) {
    let (verb, Some(name)) = (edit.verb(), edit.versions().next().map(ResourceExt::name_any)) else { return };
    let pool = |Reboot { pool, nodes, paused, .. }: &Reboot| {
        format!("the {nodes} nodes of {pool}{}", if *paused { " (once it is resumed)" } else { "" })
    };
    let outcome = match rebooted(edit, cx).await {
        Ok(pools) if pools.is_empty() => return,
        Ok(pools) => format!("{} will reboot", some(&pools.iter().map(pool).collect::<Vec<_>>(), ", ")),
        Err(_) => "the pools that select it may reboot".to_owned(),
    };
    cx.event(REASON, &format!("{verb}d MachineConfig {name}, so {outcome}")).await;
}

async fn rebooted(edit: Edit, cx: &Context) -> Result<Vec<Reboot>, Error> {
    let (mut selecting, mut configs) = (BTreeMap::new(), BTreeMap::new());
    for config in edit.versions() {
        selecting.extend(pools::selecting(config.labels(), cx).await?.into_iter().map(|pool| (pool.name_any(), pool)));
    }
    for pool in selecting.values() {
        let mut selected = match config_selector(pool) {
            Some(selector) => cx.list::<MachineConfig>(None, &selector).await?,
            None => Vec::new(),
        };
        if pool.spec.paused {
            selected.extend(cx.get(&pool.status.configuration.name).await?);
        }
        configs.extend(selected.into_iter().map(|config| (config.name_any(), config)));
    }
    Ok(reboots(&Vec::from_iter(selecting.into_values()), &Vec::from_iter(configs.into_values()), &[edit]))
}
