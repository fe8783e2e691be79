//! The cluster's pools, as they are and as the input leaves them.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Client, Resource, ResourceExt, core::SelectorExt};
use serde_json::{Value, json};
use thiserror_ext::AsReport;

use super::{
    error::{PlanError, decode},
    kinds::Reach,
    live,
    merge::merge,
    others::Other,
    overlay::Overlay,
};
use crate::{
    Platform,
    api::{
        is_paused,
        machine_config::MachineConfigPool,
        operator::{NUMAResourcesOperator, NodeGroup},
        rollout::Unchecked,
    },
    controllers::node_groups::rollout::rules::Rules,
    platform::{
        hold::{self, Hold},
        selector,
    },
};

pub(super) struct Pool {
    /// `None` if the input creates it.
    pub(super) old: Option<MachineConfigPool>,
    pub(super) new: MachineConfigPool,
}

#[derive(Default)]
pub(super) struct Pools {
    pub(super) all: Vec<Pool>,
    /// The name of each that does not decode, and why.
    pub(super) undecodable: Vec<(String, String)>,
    /// Those that the operator would resume in their turns. In `new` they are not paused.
    pub(super) governed: BTreeSet<String>,
    /// Those of them that it holds already, and that the input leaves so.
    pub(super) held: BTreeSet<String>,
    /// Each paused one, as it is once it is resumed.
    resumed: Vec<Value>,
}

impl Pools {
    pub(super) async fn read(client: &Client, others: &[Other]) -> Result<Self, PlanError> {
        let name = |pool: &Value| pool["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let live = live::list_as::<MachineConfigPool, Value, _>(client, "", Some).await?;
        let mut versions: BTreeMap<_, _> = live.into_iter().map(|pool| (name(&pool), (Some(pool), None))).collect();
        for other in others.iter().filter(|other| other.reach == Reach::Pool && other.after().is_some()) {
            versions.entry(name(&other.stored)).or_default().1 = Some(&other.stored);
        }
        let mut pools = Self::default();
        for (name, (live, given)) in versions {
            let old = live.as_ref().map(decode::<MachineConfigPool>).transpose().unwrap_or_else(|error| {
                pools.undecodable.push((name, error.to_report_string()));
                None
            });
            let Some(new) = given.map(decode).transpose()?.or_else(|| old.clone()) else { continue };
            if let Some(mut resumed) = given.cloned().or(live).filter(|_| new.spec.paused) {
                merge(&mut resumed, json!({"spec": {"paused": false}}));
                pools.resumed.push(resumed);
            }
            pools.all.push(Pool { old, new });
        }
        Ok(pools)
    }

    /// Takes the pools that the operator holds, or would, as ones that roll without an admin's resume.
    pub(super) fn govern(&mut self, root: &NUMAResourcesOperator) {
        let holds = root.spec.rollout.as_ref().is_some_and(|it| Rules::of(it, Platform::OpenShift, |_| true).holds);
        for Pool { new: pool, .. } in self.all.iter_mut().filter(|_| !is_paused(root)) {
            let has_pool = |group: &&NodeGroup| {
                let by_labels = group.machine_config_pool_selector.as_ref().and_then(|it| selector::parse(it).ok());
                group.pool_name == pool.metadata.name || by_labels.is_some_and(|it| it.matches(pool.labels()))
            };
            let group = root.spec.node_groups.iter().find(has_pool);
            let is_held = match Hold::of(pool) {
                Hold::Ours { .. } => true,
                Hold::Theirs => false,
                _ => holds && group.is_some() && !hold::is_required_for_upgrade(pool),
            };
            if is_held && group.is_none_or(|group| group.suspend != Some(Unchecked::Valid(true))) {
                self.held.extend(pool.spec.paused.then(|| pool.name_any()));
                pool.spec.paused = false;
                self.governed.insert(pool.name_any());
            }
        }
        self.resumed.retain(|pool| !self.governed.contains(pool["metadata"]["name"].as_str().unwrap_or_default()));
    }

    pub(super) fn any_paused(&self) -> bool {
        !self.resumed.is_empty()
    }

    pub(super) fn resume(&self, overlay: &mut Overlay) {
        self.resumed.iter().for_each(|pool| overlay.insert(&MachineConfigPool::url_path(&(), None), pool.clone()));
    }

    /// The names of those that pass a test, before the input or after it.
    pub(super) fn names(&self, test: impl Fn(&MachineConfigPool) -> bool) -> Vec<String> {
        let passing = self.all.iter().filter(|pool| pool.old.iter().chain([&pool.new]).any(&test));
        passing.map(|pool| pool.new.name_any()).collect()
    }
}
