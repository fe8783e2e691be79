//! Which pools count against the budget, by their nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coppice_sandbox::{Change, Objects};
use serde_json::Value;
use tokio::time::Instant;

use crate::site::{
    asked::Asked,
    is_record, pods,
    pools::{CONFIGS, CRASHES, CURRENT, DESIRED, Node, Pool, policy_part, text},
};

/// As the manual has it, a pool that is deleted in its turn keeps the slot for this long.
const ABSENCE: Duration = Duration::from_secs(5 * 60);

/// The pools that the operator has sent to reboot under a budget, until that change has proved itself.
#[derive(Clone, Default)]
pub(super) struct Turns(BTreeMap<Pool, Turn>);

#[derive(Clone)]
struct Turn {
    /// Whether the MachineConfig was the pool's own.
    is_own: bool,
    /// When the pool was first missed. The operator may never see that it was back in between.
    absent_since: Option<Instant>,
}

impl Turns {
    pub(super) fn begin(&mut self, pool: Pool, is_own: bool) {
        self.0.insert(pool, Turn { is_own, absent_since: None });
    }

    pub(super) fn update(&mut self, change: &Change, asked: &Asked) {
        // Only the record tells a pool that was paused or deleted in its turn from any other, so this ends with it.
        let loses_record = change.writer().is_none() && change.after().is_null() && is_record(change.before());
        if loses_record || asked.rules().max_pools.is_none() {
            self.0.clear();
        }
        let objects = change.objects();
        self.0.retain(|&pool, Turn { is_own, absent_since }| {
            let (group, exists) = (asked.group_of(pool, objects), !pool.object(objects).is_null());
            *absent_since = absent_since.or((!exists).then(|| change.at()));
            let wanted = pool.render(&Vec::from_iter(objects.list(CONFIGS))).name;
            let is_behind =
                pool.nodes(objects).any(|node| policy_part(node.annotation(CURRENT)) != policy_part(&wanted));
            let is_broken =
                || pool.nodes(objects).all(|it| it.has(CRASHES) && !pods::is_ready(pods::pod_on(it, objects)));
            // What the operator has paused before any node was sent is staged, and takes a turn of its own to resume.
            let is_untouched =
                |node: Node<'_>| !node.is_on_its_way() && policy_part(node.annotation(CURRENT)) != policy_part(&wanted);
            match is_behind {
                true if pool.is_held(objects) && pool.nodes(objects).all(is_untouched) => false,
                true => exists || group.is_some(),
                false => *is_own && exists && group.is_some_and(|group| group.is_active()) && is_broken(),
            }
        });
    }

    /// The pools that have a slot, if these are the MachineConfigs.
    pub(super) fn counted(&self, objects: &Objects, configs: &[&Value], asked: &Asked) -> BTreeSet<Pool> {
        let counts = |pool: &Pool| {
            let (object, wanted) = (pool.object(objects), pool.render(configs).name);
            let mut targets = vec![wanted.as_str(), text(&object["spec"]["configuration"]["name"])];
            targets.retain(|target| !target.is_empty() && !object.is_null() && !pool.is_paused(objects));
            // A group's pool counts whatever it reboots for, and any other if it is for the operator's MachineConfigs.
            let has_group = asked.group_of(*pool, objects).is_some();
            let differs = |a: &str, b: &str| if has_group { a != b } else { policy_part(a) != policy_part(b) };
            self.0.get(pool).is_some_and(|turn| turn.absent_since.is_none_or(|since| since.elapsed() < ABSENCE))
                || pool.nodes(objects).any(|node| {
                    let mut targets = targets.iter().copied().chain([node.annotation(DESIRED)]);
                    targets.any(|target| differs(node.annotation(CURRENT), target))
                })
        };
        Pool::ALL.into_iter().filter(counts).collect()
    }
}
