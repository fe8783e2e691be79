//! Which pools reboot when MachineConfigs change.
//!
//! The Machine Config Operator merges all that a pool selects, and its nodes reboot only if the result differs. So a
//! pool that inherits a MachineConfig reboots for it, and one that gets the same content from another does not.

mod merge;

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use kube::{
    ResourceExt,
    core::{Expression, Selector, SelectorExt},
};

use self::merge::{Content, Part, differences, needs_reboot};
use super::{
    release::{Merge, Release},
    rendered::{POLICY_PATH, UNIT_NAME, merge_rank},
    selector,
};
use crate::api::machine_config::{MachineConfig, MachineConfigPool};

/// One write to a MachineConfig. `None` stands for absent.
#[derive(Clone, Debug)]
pub(crate) struct Edit {
    pub(crate) before: Option<MachineConfig>,
    pub(crate) after: Option<MachineConfig>,
}

impl Edit {
    pub(crate) fn versions(&self) -> impl Iterator<Item = &MachineConfig> {
        self.before.iter().chain(&self.after)
    }

    pub(crate) fn verb(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "create",
            (_, None) => "delete",
            _ => "change",
        }
    }
}

/// A pool whose nodes get other content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PoolReboot {
    pub(crate) pool: String,
    pub(crate) nodes: u32,
    /// The reboot then waits until the pool is resumed.
    pub(crate) paused: bool,
    /// The causes.
    pub(crate) machine_configs: Vec<String>,
    /// False if all that changes is of a sort that nodes may take while they run, such as SSH keys.
    pub(crate) certain: bool,
}

/// Whether a rendered MachineConfig has the policy's file and unit, in every field, as `sources` would give them.
pub(crate) fn has_policy_of(rendered: &MachineConfig, sources: &[MachineConfig]) -> bool {
    let parts = |configs: &[&MachineConfig]| {
        let mut content = Release::LATEST.merge.content(configs);
        content.retain(|(_, entry), _| [POLICY_PATH, UNIT_NAME].contains(&entry.as_str()));
        content
    };
    parts(&[rendered]) == parts(&Vec::from_iter(sources))
}

/// The MachineConfigs before and after some edits.
pub(crate) struct Transition<'a> {
    before: Configs<'a>,
    after: Configs<'a>,
    /// Both versions of each edited one.
    edited: Configs<'a>,
    merge: Merge,
}

impl<'a> Transition<'a> {
    /// `configs` must have every MachineConfig that the pools in question select, and may have any others. An edited one
    /// may be there in either version or not at all. With the rendered one that a paused pool runs, undoing what its nodes
    /// never got is known to be no reboot. All may be trimmed to the files and units that the edits have.
    pub(crate) fn new(merge: Merge, configs: &'a [MachineConfig], edits: &'a [Edit]) -> Self {
        let edited = Configs::new(edits.iter().flat_map(Edit::versions));
        let others = || configs.iter().filter(|config| !edited.by_name.contains_key(name(config)));
        Self {
            before: Configs::new(others().chain(edits.iter().flat_map(|edit| &edit.before))),
            after: Configs::new(others().chain(edits.iter().flat_map(|edit| &edit.after))),
            edited,
            merge,
        }
    }

    /// The reboot of one pool, which may itself be edited from `old` to `new`.
    pub(crate) fn reboot(&self, old: &MachineConfigPool, new: &MachineConfigPool) -> Option<PoolReboot> {
        // A pool that selects nothing fails to render, and keeps what it has.
        let (was, is) = (config_selector(old), config_selector(new)?);
        let selects_as_before = was.as_ref() == Some(&is);
        if selects_as_before && self.edited.selected(&is).is_empty() {
            return None;
        }
        let (before, after) = (was.map(|was| self.before.selected(&was)).unwrap_or_default(), self.after.selected(&is));
        let content = self.merge.content(&after);
        let mut changed = differences(&self.merge.content(&before), &content);
        self.drop_undone(old, &content, &mut changed);
        if changed.is_empty() || (after.is_empty() && !selects_as_before) {
            return None;
        }

        let mut versions = BTreeMap::<_, [Option<&MachineConfig>; 2]>::new();
        for (side, configs) in [before, after].into_iter().enumerate() {
            configs.into_iter().for_each(|config| versions.entry(name(config)).or_default()[side] = Some(config));
        }
        versions.retain(|_, [old, new]| {
            let old = old.filter(|old| new.is_none_or(|new| merge_rank(old) == merge_rank(new)));
            !differences(&self.merge.content(old.as_slice()), &self.merge.content(new.as_slice())).is_disjoint(&changed)
        });
        Some(PoolReboot {
            pool: new.name_any(),
            nodes: old.status.machine_count.try_into().unwrap_or(0),
            paused: new.spec.paused,
            machine_configs: versions.into_keys().map(Into::into).collect(),
            certain: changed.iter().any(needs_reboot),
        })
    }

    /// The reboot that a pause has held back so far, unless the edits undo its cause. It is certain only if both
    /// rendered MachineConfigs, the one that the nodes run and their target, were given whole.
    #[cfg(feature = "cli")]
    pub(crate) fn backlog(&self, old: &MachineConfigPool, new: &MachineConfigPool) -> Option<PoolReboot> {
        let (running, target) = (&old.status.configuration, &old.spec.configuration);
        let behind = old.status.machine_count.saturating_sub(old.status.updated_machine_count);
        let nodes = u32::try_from(behind).ok().filter(|nodes| old.spec.paused && *nodes > 0)?;
        let mut certain = false;
        if let [Some(from), Some(to)] = [running, target].map(|it| self.before.by_name.get(it.name.as_str()))
            && running.name != target.name
        {
            let mut changed = differences(&self.merge.content(&[from]), &self.merge.content(&[to]));
            let after = config_selector(new).map(|selector| self.after.selected(&selector)).unwrap_or_default();
            self.drop_undone(old, &self.merge.content(&after), &mut changed);
            certain = changed.iter().map(needs_reboot).max()?;
        }
        let [from, to] =
            [running, target].map(|it| it.source.iter().map(|source| &source.name).collect::<BTreeSet<_>>());
        let mut machine_configs: Vec<_> = from.symmetric_difference(&to).map(|name| (*name).clone()).collect();
        if machine_configs.is_empty() {
            machine_configs.push(target.name.clone());
        }
        Some(PoolReboot { pool: new.name_any(), nodes, paused: new.spec.paused, machine_configs, certain })
    }

    /// Leaves out the parts that return to what the nodes of a paused pool still run.
    fn drop_undone(&self, pool: &MachineConfigPool, content: &Content, changed: &mut BTreeSet<Part>) {
        let running = self.before.by_name.get(pool.status.configuration.name.as_str());
        if let Some(running) = running.filter(|_| pool.spec.paused && pool.status.updated_machine_count == 0) {
            let running = self.merge.content(&[running]);
            changed.retain(|part| running.get(part) != content.get(part));
        }
    }
}

/// MachineConfigs, indexed so that a pool's cost does not grow with the number of pools.
#[derive(Default)]
struct Configs<'a> {
    all: Vec<&'a MachineConfig>,
    by_name: IndexMap<&'a str, &'a MachineConfig>,
    by_label: IndexMap<(&'a str, &'a str), Vec<&'a MachineConfig>>,
}

impl<'a> Configs<'a> {
    fn new(all: impl Iterator<Item = &'a MachineConfig>) -> Self {
        let mut configs = Self::default();
        for config in all {
            configs.all.push(config);
            configs.by_name.insert(name(config), config);
            for (key, value) in config.labels() {
                configs.by_label.entry((key, value)).or_default().push(config);
            }
        }
        configs
    }

    fn selected(&self, selector: &Selector) -> Vec<&'a MachineConfig> {
        let labelled = |key: &str, value: &str| -> Vec<&'a MachineConfig> {
            let by_label: &IndexMap<(&str, &str), _> = &self.by_label;
            by_label.get(&(key, value)).cloned().unwrap_or_default()
        };
        let narrowed = selector.clone().into_iter().find_map(|expression| match expression {
            Expression::Equal(key, value) => Some(labelled(&key, &value)),
            Expression::In(key, values) => Some(values.iter().flat_map(|value| labelled(&key, value)).collect()),
            _ => None,
        });
        let mut candidates = narrowed.unwrap_or_else(|| self.all.clone());
        candidates.retain(|config| selector.matches(config.labels()));
        candidates
    }
}

/// What a pool selects MachineConfigs by. For the Machine Config Operator an empty selector selects nothing.
pub(crate) fn config_selector(pool: &MachineConfigPool) -> Option<Selector> {
    selector::parse(pool.spec.machine_config_selector.as_ref()?).ok().filter(|selector| !selector.selects_all())
}

fn name(config: &MachineConfig) -> &str {
    config.metadata.name.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::machine_config::ROLE_LABEL;

    fn reboots(pools: &[MachineConfigPool], configs: &[MachineConfig], edits: &[Edit]) -> Vec<PoolReboot> {
        let transition = Transition::new(Release::LATEST.merge, configs, edits);
        pools.iter().filter_map(|pool| transition.reboot(pool, pool)).collect()
    }

    fn config(name: &str, role: &str, spec: Value) -> MachineConfig {
        serde_json::from_value(json!({"metadata": {"name": name, "labels": {ROLE_LABEL: role}}, "spec": spec})).unwrap()
    }

    fn file(path: &str, text: &str) -> Value {
        json!({"config": {"storage": {"files": [{"path": path, "contents": {"source": text}}]}}})
    }

    fn policy(role: &str, text: &str) -> Option<MachineConfig> {
        Some(config(&format!("51-{role}"), role, file("/policy", text)))
    }

    fn pool(name: &str) -> MachineConfigPool {
        let roles = json!({"matchExpressions": [{"key": ROLE_LABEL, "operator": "In", "values": ["worker", name]}]});
        serde_json::from_value(json!({"metadata": {"name": name}, "spec": {"machineConfigSelector": roles}})).unwrap()
    }

    fn found(
        others: &[Option<MachineConfig>],
        before: Option<MachineConfig>,
        after: Option<MachineConfig>,
    ) -> Vec<PoolReboot> {
        let mut empty = pool("empty");
        empty.spec.machine_config_selector = Some(Default::default());
        let base = config("00-worker", "worker", file("/base", "x"));
        let configs: Vec<_> = others.iter().chain([&before]).flatten().cloned().chain([base]).collect();
        reboots(&[pool("worker"), pool("cnf"), empty], &configs, &[Edit { before, after }])
    }

    fn rebooted(
        others: &[Option<MachineConfig>],
        before: Option<MachineConfig>,
        after: Option<MachineConfig>,
    ) -> String {
        found(others, before, after).into_iter().map(|reboot| reboot.pool).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_pool_reboots_if_what_it_selects_changes() {
        assert_eq!(rebooted(&[], None, policy("worker", "a")), "worker cnf");
        assert_eq!(rebooted(&[], policy("cnf", "a"), None), "cnf");
        assert_eq!(rebooted(&[], policy("worker", "a"), policy("worker", "b")), "worker cnf");
        assert_eq!(rebooted(&[], policy("worker", "a"), policy("worker", "a")), "");
        let relabelled = config("51-worker", "cnf", file("/policy", "a"));
        assert_eq!(rebooted(&[], policy("worker", "a"), Some(relabelled)), "worker");
        assert_eq!(found(&[], None, policy("worker", "a"))[1].machine_configs, ["51-worker"]);
    }

    #[test]
    fn content_that_the_nodes_get_anyway_reboots_nothing() {
        assert_eq!(rebooted(&[policy("worker", "a")], None, policy("cnf", "a")), "");
        assert_eq!(rebooted(&[policy("worker", "a")], policy("cnf", "a"), None), "");
        assert_eq!(rebooted(&[policy("worker", "theirs")], None, policy("cnf", "a")), "cnf");
        assert_eq!(rebooted(&[policy("cnf", "other")], None, policy("worker", "a")), "worker");
        assert_eq!(rebooted(&[policy("cnf", "a")], policy("worker", "a"), None), "worker");
    }

    #[test]
    fn settings_count_unless_they_are_defaults() {
        let with = |spec| Some(config("60-cnf", "cnf", spec));
        assert_eq!(rebooted(&[], None, with(json!({"kernelArguments": ["nosmt"]}))), "cnf");
        assert_eq!(rebooted(&[], None, with(json!({"kernelType": "default", "fips": false, "osImageURL": ""}))), "");
        let extension = |role| Some(config(role, role, json!({"extensions": ["usbguard"]})));
        assert_eq!(rebooted(&[extension("worker")], None, extension("cnf")), "cnf");
    }

    #[test]
    fn what_nodes_may_take_while_they_run_is_not_certain() {
        let keys = json!({"config": {"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["k"]}]}}});
        for (spec, certain) in
            [(keys, false), (file("/etc/containers/registries.conf", "x"), false), (file("/a", "x"), true)]
        {
            assert_eq!(found(&[], None, Some(config("60-cnf", "cnf", spec)))[0].certain, certain);
        }
    }

    #[test]
    fn undoing_what_a_paused_pool_never_got_reboots_nothing() {
        let mut paused = pool("cnf");
        (paused.spec.paused, paused.status.configuration.name) = (true, "rendered".into());
        let configs = [config("00-worker", "worker", file("/base", "x")), config("rendered", "", file("/base", "x"))];
        let edits = [Edit { before: policy("worker", "a"), after: None }];
        assert_eq!(reboots(&[paused.clone()], &configs, &edits), []);
        paused.status.updated_machine_count = 1;
        assert!(reboots(&[paused], &configs, &edits)[0].paused);
    }
}
