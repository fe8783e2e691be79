//! All that an admin has said, and what that permits. This model shares no code with the operator.

use serde_json::{Value, json};

use crate::stage::{ROLE_LABEL, custom, plain, with_period};

/// `a` and `b` each have a group to themselves. `c` and `d` share the third while they are labelled as its team.
pub(super) const POOLS: [&str; 4] = ["a", "b", "c", "d"];
pub(super) const GROUPS: usize = 3;
const TEAM: usize = 2;
/// All but the last are valid, and written as Go prints them.
pub(super) const PERIODS: [&str; 4] = ["10s", "20s", "1m0s", "1d"];
pub(super) const KUBELET_POLICIES: [&str; 2] = ["single-numa-node", "restricted"];
/// The minute of the day at which a run with windows starts.
pub(super) const START: i64 = 23 * 60 + 58;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Group {
    pub(super) custom: bool,
    pub(super) period: usize,
    pub(super) by_selector: bool,
    pub(super) suspend: bool,
    /// It has a log level of its own.
    pub(super) canary: bool,
}

/// `spec.rollout`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Rollout {
    pub(super) max_pools: Option<usize>,
    pub(super) manual: bool,
    pub(super) first: Option<usize>,
    pub(super) window: Option<Window>,
    pub(super) stage: bool,
    pub(super) max_groups: Option<usize>,
}

/// In minutes from the start of a run, which is at [`START`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Window {
    pub(super) opens: i64,
    pub(super) closes: i64,
}

impl Rollout {
    fn spec(self) -> Value {
        let time = |minute: i64| format!("{:02}:{:02}", (START + minute) / 60 % 24, (START + minute) % 60);
        json!({
            "maxRebootingPools": self.max_pools,
            "approval": self.manual.then_some("Manual"),
            "order": self.first.map(|pool| [POOLS[pool]]),
            "windows": self.window.map(|window| [json!({"start": time(window.opens), "end": time(window.closes)})]),
            "whilePaused": self.stage.then_some("Stage"),
            "maxUpdatingGroups": self.max_groups,
        })
    }
}

impl Group {
    fn is_valid(self) -> bool {
        self.period + 1 < PERIODS.len()
    }
}

/// One thing that an admin does. Pools and groups go by their index.
#[derive(Clone, Copy, Debug)]
pub(super) enum Edit {
    Group(usize, Option<Group>),
    Reverse,
    PauseResource(bool),
    PausePool(usize, bool),
    Team(usize, bool),
    Kubelet(usize, Option<usize>),
    Rollout(Option<Rollout>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Inputs {
    pub(super) groups: [Option<Group>; GROUPS],
    reversed: bool,
    pub(super) resource_paused: bool,
    pub(super) paused: [bool; POOLS.len()],
    pub(super) in_team: [bool; POOLS.len()],
    pub(super) kubelet: [Option<usize>; POOLS.len()],
    pub(super) rollout: Option<Rollout>,
}

impl Inputs {
    pub(super) fn edit(&mut self, edit: Edit) {
        match edit {
            Edit::Group(index, group) => self.groups[index] = group,
            Edit::Reverse => self.reversed = !self.reversed,
            Edit::PauseResource(paused) => self.resource_paused = paused,
            Edit::PausePool(pool, paused) => self.paused[pool] = paused,
            Edit::Team(pool, member) => self.in_team[pool] = member,
            Edit::Kubelet(pool, policy) => self.kubelet[pool] = policy,
            Edit::Rollout(rollout) => self.rollout = rollout,
        }
    }

    /// The whole resource, as a merge patch.
    pub(super) fn resource(&self) -> Value {
        let group = |(index, group): (usize, &Option<Group>)| {
            let Group { custom: is_custom, period, by_selector, suspend, canary } = (*group)?;
            let pool = POOLS[index];
            let mut group = with_period(if is_custom { custom(pool) } else { plain(pool) }, PERIODS[period]);
            if index == TEAM || by_selector {
                group.as_object_mut().unwrap().remove("poolName");
                let labels = if index == TEAM { json!({"team": "yes"}) } else { json!({ROLE_LABEL: pool}) };
                group["machineConfigPoolSelector"] = json!({"matchLabels": labels});
            }
            if suspend {
                group["suspend"] = true.into();
            }
            if canary {
                group["exporter"] = json!({"logLevel": "Debug"});
            }
            Some(group)
        };
        let mut groups: Vec<_> = self.groups.iter().enumerate().filter_map(group).collect();
        if self.reversed {
            groups.reverse();
        }
        let annotations = json!({
            "config.node.openshift-kni.io/multiple-pools-per-tree": "enabled",
            "config.numa-operator.openshift.io/pause-reconciliation": if self.resource_paused { "enabled" } else { "disabled" },
        });
        let spec = json!({"nodeGroups": groups, "rollout": self.rollout.map(Rollout::spec)});
        json!({"metadata": {"annotations": annotations}, "spec": spec})
    }

    /// The edits after which the resource can be Available.
    pub(super) fn mending(&self) -> Vec<Edit> {
        let mut edits: Vec<_> = self.resource_paused.then_some(Edit::PauseResource(false)).into_iter().collect();
        edits.extend((0..POOLS.len()).filter(|pool| self.paused[*pool]).map(|pool| Edit::PausePool(pool, false)));
        for (index, group) in self.groups.iter().enumerate() {
            let stuck = group.filter(|group| !group.is_valid() || group.suspend);
            edits.extend(stuck.map(|group| Edit::Group(index, Some(Group { period: 0, suspend: false, ..group }))));
        }
        let brief = self.rollout.filter(|rollout| rollout.window.is_some_and(|window| window.closes < 60));
        edits.extend(brief.map(|rollout| Edit::Rollout(Some(Rollout { window: None, ..rollout }))));
        let team_is_empty = self.groups[TEAM].is_some() && !self.in_team.contains(&true);
        edits.extend(team_is_empty.then_some(Edit::Team(TEAM, true)));
        edits
    }

    /// The pools that a group can have.
    pub(super) fn candidates(group: usize) -> std::ops::Range<usize> {
        group..if group == TEAM { POOLS.len() } else { group + 1 }
    }

    pub(super) fn group_of(&self, pool: usize) -> Option<Group> {
        self.groups[pool.min(TEAM)].filter(|_| pool < TEAM || self.in_team[pool])
    }

    /// Whether the operator may now create (`present`) or delete a pool's MachineConfig.
    pub(super) fn permits_machine_config(&self, pool: usize, present: bool) -> bool {
        let is_held = self.paused[pool] && !self.rollout.is_some_and(|rollout| rollout.stage);
        !self.resource_paused
            && match self.group_of(pool) {
                Some(group) => group.is_valid() && !group.suspend && group.custom == present && !is_held,
                None => !present && (self.rollout.is_none() || !is_held),
            }
    }

    pub(super) fn permits_deleting_daemon_set(&self, pool: usize) -> bool {
        !self.resource_paused && self.group_of(pool).is_none()
    }
}
