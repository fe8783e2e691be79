//! Which pools reboot for the input and the operator's writes: now, later, or perhaps.

use std::{
    collections::{BTreeMap, HashSet},
    rc::Rc,
};

use kube::{Client, ResourceExt};
use serde::Serialize;

use super::{
    change::Change,
    error::{PlanError, decode},
    kinds::Reach,
    live::{self, ReadError},
    others::Other,
    pools::{Pool, Pools},
    unknown::Unknown,
};
use crate::{
    Settings,
    api::machine_config::MachineConfig,
    manifests::machine_config,
    platform::{
        pool_state::is_degraded,
        reboots::{self, Edit, Transition},
        release::{Merge, Release},
    },
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Reboot {
    pub(super) pool: String,
    pub(super) nodes: u32,
    /// Whether the pool is. The reboot then waits until it is resumed.
    pub(super) paused: bool,
    /// The causes.
    pub(super) machine_configs: Vec<String>,
}

#[derive(Default)]
pub(super) struct Reboots {
    /// For what is written now, in paused pools too.
    pub(super) written: Vec<Reboot>,
    /// Once the pools and the resource are resumed.
    pub(super) later: Vec<Reboot>,
    pub(super) unknown: Vec<Unknown>,
    /// The pools that get another target.
    pub(super) retargeted: HashSet<String>,
}

/// The MachineConfigs that some writes touch, by name. `None` stands for absent.
type Versions = BTreeMap<String, Option<Rc<MachineConfig>>>;

/// The cluster's MachineConfigs, and the input's edits to them.
pub(super) struct Configs<'a> {
    pools: &'a Pools,
    live: Vec<MachineConfig>,
    given: Versions,
    merge: Merge,
}

impl<'a> Configs<'a> {
    /// Reads them, unless neither the input, nor any of `writes`, nor a pause can make them matter.
    pub(super) async fn read(
        client: &Client,
        settings: &Settings,
        pools: &'a Pools,
        others: &[Other],
        mut writes: impl Iterator<Item = &Change>,
    ) -> Result<Self, PlanError> {
        let given = others.iter().filter(|other| other.reach == Reach::MachineConfig && other.live.is_ok());
        let mut configs = Self { pools, live: Vec::new(), given: Versions::new(), merge: Release::OLDEST.merge };
        for other in given {
            let after = other.after().map(decode::<MachineConfig>).transpose()?;
            configs.given.insert(other.name.clone(), after.map(Rc::new));
        }
        let paused = pools.all.iter().flat_map(|pool| &pool.old).filter(|pool| pool.spec.paused || is_degraded(pool));
        let rendered: HashSet<_> =
            paused.flat_map(|pool| [&pool.status.configuration.name, &pool.spec.configuration.name]).collect();
        let is_edited = others.iter().any(|other| matches!(other.reach, Reach::MachineConfig | Reach::Pool));
        if is_edited || !rendered.is_empty() || writes.any(is_machine_config) {
            let is_used = |name: String| !name.starts_with("rendered-") || rendered.contains(&name);
            let keep =
                |config: MachineConfig| (is_used(config.name_any()) || !config.labels().is_empty()).then_some(config);
            configs.live = live::list_as::<MachineConfig, _, _>(client, "", keep).await?;
            // The oldest release's merge stands in for an unknown one's, since it reboots for the most.
            configs.merge = match live::release(client, settings).await {
                Ok(Some(release)) => release.merge,
                Ok(None) | Err(ReadError::Forbidden(..)) => configs.merge,
                Err(error) => return Err(error.into()),
            };
        }
        Ok(configs)
    }

    /// The reboots for the operator's writes `now`, and for those that it would make if nothing were paused.
    pub(super) fn reboots(&self, now: &[Change], resumed: Option<&[Change]>) -> Result<Reboots, PlanError> {
        let is_held = resumed.is_some();
        let (now, resumed) = (self.after(now)?, self.after(resumed.unwrap_or_default())?);
        let live: BTreeMap<_, _> = self.live.iter().map(|config| (config.name_any(), config)).collect();
        let edits = |from: &Versions, to: &Versions| -> Vec<Edit> {
            let names: HashSet<_> = from.keys().chain(to.keys()).collect();
            let edit = |name| {
                let [before, after] =
                    [from, to].map(|of| of.get(name).map_or(live.get(name).copied(), Option::as_deref));
                Edit { before: before.cloned(), after: after.cloned() }
            };
            names.into_iter().map(edit).collect()
        };
        let none = Versions::new();
        let steps = [(&none, &now, true), (&now, &resumed, is_held), (&none, &resumed, is_held)];
        let edits = steps.map(|(from, to, matters)| if matters { edits(from, to) } else { Vec::new() });
        let [first, second, both] = edits.each_ref().map(|edits| Transition::new(self.merge, &self.live, edits));
        let both = if is_held { &both } else { &first };

        let mut found = Reboots::default();
        for Pool { old, new } in &self.pools.all {
            let Some(old) = old else { continue };
            let written = first.reboot(old, new);
            found.retargeted.extend(written.as_ref().map(|it| it.pool.clone()));
            if new.spec.paused {
                // Another's change that waits in the pool is no effect of ours.
                let is_ours = |it: &reboots::PoolReboot| {
                    it.machine_configs.iter().any(|it| it.starts_with(&machine_config::name("")))
                };
                let later = found.sure([both.reboot(old, new), both.backlog(old, new).filter(is_ours)]);
                found.later.extend(later);
                found.written.extend(written.filter(|it| it.certain).map(Reboot::from));
            } else {
                let [now, later] =
                    [[written, first.backlog(old, new)], [second.reboot(new, new), None]].map(|it| found.sure(it));
                found.written.extend(now);
                found.later.extend(later);
            }
        }
        if edits.iter().any(|edits| !edits.is_empty()) {
            let unknown =
                |(pool, cause): &(String, String)| Unknown { pools: vec![pool.clone()], cause: cause.clone() };
            found.unknown.extend(self.pools.undecodable.iter().map(unknown));
        }
        Ok(found)
    }

    /// The MachineConfigs once the input is applied and before the operator writes, by name.
    pub(super) fn applied(&self) -> (Merge, BTreeMap<String, MachineConfig>) {
        let mut all: BTreeMap<_, _> = self.live.iter().map(|config| (config.name_any(), config.clone())).collect();
        for (name, config) in &self.given {
            all.remove(name);
            all.extend(config.as_deref().map(|config| (name.clone(), config.clone())));
        }
        (self.merge, all)
    }

    fn after(&self, writes: &[Change]) -> Result<Versions, PlanError> {
        let mut versions = self.given.clone();
        for write in writes.iter().filter(|write| is_machine_config(write)) {
            versions.insert(write.name.clone(), write.after.as_ref().map(decode).transpose()?.map(Rc::new));
        }
        Ok(versions)
    }
}

pub(super) fn is_machine_config(change: &Change) -> bool {
    change.kind == "MachineConfig"
}

impl Reboots {
    /// The first of one pool's reboots that is certain. If there are only others, it notes one as unknown.
    fn sure(&mut self, candidates: [Option<reboots::PoolReboot>; 2]) -> Option<Reboot> {
        let reboot = candidates.into_iter().flatten().min_by_key(|reboot| !reboot.certain)?;
        if reboot.certain {
            return Some(reboot.into());
        }
        let cause = format!("MachineConfig {}: running nodes may take that change", reboot.machine_configs.join(", "));
        self.unknown.push(Unknown { pools: vec![reboot.pool], cause });
        None
    }
}

impl From<reboots::PoolReboot> for Reboot {
    fn from(reboots::PoolReboot { pool, nodes, paused, machine_configs, .. }: reboots::PoolReboot) -> Self {
        Self { pool, nodes, paused, machine_configs }
    }
}
