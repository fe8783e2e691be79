//! All that the admin has written into the resource, and what that permits.

use std::{collections::BTreeMap, time::Duration};

use coppice_sandbox::Objects;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::pools::{Pool, ROLE_LABEL};

/// All but the last are valid, and written as Go prints them.
pub(crate) const PERIODS: [&str; 4] = ["10s", "20s", "1m0s", "1d"];

pub(crate) const SOAK: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Group {
    pub(crate) custom: bool,
    pub(crate) period: usize,
    pub(crate) by_selector: bool,
    pub(crate) suspend: bool,
    /// It has a log level of its own.
    pub(crate) canary: bool,
    /// Its exporters tolerate every taint.
    pub(crate) tolerant: bool,
}

impl Group {
    /// Whether the operator may write for it.
    pub(crate) fn is_active(self) -> bool {
        self.period + 1 < PERIODS.len() && !self.suspend
    }
}

/// `spec.rollout`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Rollout {
    pub(crate) max_pools: Option<usize>,
    pub(crate) manual: bool,
    pub(crate) first: Option<Pool>,
    /// When it opens and closes, in minutes after midnight, which is when a history starts.
    pub(crate) window: Option<(i64, i64)>,
    pub(crate) freeze: Option<(i64, i64)>,
    pub(crate) soak: bool,
    pub(crate) all_changes: bool,
    pub(crate) stage: bool,
    pub(crate) max_groups: Option<usize>,
}

/// The minute of the day at that moment.
fn minute(at: Instant) -> i64 {
    (coppice_clock::now() - at.elapsed()).as_second() / 60 % (24 * 60)
}

impl Rollout {
    pub(crate) fn has_a_say(self) -> bool {
        self.max_pools.is_some() || self.manual || self.window.or(self.freeze).is_some() || self.all_changes
    }

    /// Whether a window has been open at some time since then.
    pub(crate) fn has_window_since(self, then: Instant) -> bool {
        self.window.is_none_or(|(opens, closes)| opens <= minute(Instant::now()) && minute(then) < closes)
    }

    /// Whether a turn could start at some time since then.
    pub(crate) fn allows_start(self, then: Instant) -> bool {
        let is_frozen = self.freeze.is_some_and(|(from, until)| from <= minute(then) && minute(Instant::now()) < until);
        self.has_window_since(then) && !is_frozen
    }

    fn spec(self) -> Value {
        let time = |minute: i64| format!("{:02}:{:02}", minute / 60, minute % 60);
        let today = |minute| format!("{:.10}T{}:00Z", coppice_clock::now().to_string(), time(minute));
        json!({
            "governs": self.all_changes.then_some("AllChanges"),
            "soak": self.soak.then(|| format!("{}s", SOAK.as_secs())),
            "freezes": self.freeze.map(|(from, until)| [json!({"from": today(from), "until": today(until)})]),
            "maxRebootingPools": self.max_pools,
            "approval": self.manual.then_some("Manual"),
            "order": self.first.map(|pool| [pool.name()]),
            "windows": self.window.map(|(opens, closes)| [json!({"start": time(opens), "end": time(closes)})]),
            "whilePaused": self.stage.then_some("Stage"),
            "maxUpdatingGroups": self.max_groups,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Asked {
    /// The group under `B` selects the team, which is those of `B` and `C` that have its label.
    pub(crate) groups: BTreeMap<Pool, Group>,
    pub(crate) reversed: bool,
    pub(crate) paused: bool,
    pub(crate) rollout: Option<Rollout>,
}

impl Asked {
    /// The whole resource, as a merge patch.
    pub(crate) fn resource(&self) -> Value {
        let group = |(&pool, asked): (&Pool, &Group)| {
            let name = pool.name();
            let mut group = json!({"poolName": name, "config": {"infoRefreshPeriod": PERIODS[asked.period]}});
            if asked.custom {
                group["annotations"] = json!({"config.node.openshift-kni.io/selinux-policy": "custom"});
            }
            if pool == Pool::B || asked.by_selector {
                group.as_object_mut().unwrap().remove("poolName");
                let labels = if pool == Pool::B { json!({"team": "yes"}) } else { json!({ROLE_LABEL: name}) };
                group["machineConfigPoolSelector"] = json!({"matchLabels": labels});
            }
            if asked.suspend {
                group["suspend"] = true.into();
            }
            if asked.canary {
                group["exporter"] = json!({"logLevel": "Debug"});
            }
            if asked.tolerant {
                group["config"]["tolerations"] = json!([{"operator": "Exists"}]);
            }
            group
        };
        let mut groups: Vec<_> = self.groups.iter().map(group).collect();
        if self.reversed {
            groups.reverse();
        }
        let annotations = json!({
            "config.node.openshift-kni.io/multiple-pools-per-tree": "enabled",
            "config.numa-operator.openshift.io/pause-reconciliation": if self.paused { "enabled" } else { "disabled" },
        });
        let spec = json!({"nodeGroups": groups, "rollout": self.rollout.map(Rollout::spec)});
        json!({"metadata": {"annotations": annotations}, "spec": spec})
    }

    /// Without `spec.rollout`, rules that hold nothing back.
    pub(crate) fn rules(&self) -> Rollout {
        self.rollout.unwrap_or_default()
    }

    pub(crate) fn group_of(&self, pool: Pool, objects: &Objects) -> Option<Group> {
        let is_member = pool < Pool::B || pool.object(objects)["metadata"]["labels"]["team"] == "yes";
        self.groups.get(&pool.min(Pool::B)).copied().filter(|_| is_member)
    }

    /// Whether the operator is to keep a pool paused between its turns.
    pub(crate) fn holds(&self, pool: Pool, objects: &Objects) -> bool {
        self.rules().all_changes && self.group_of(pool, objects).is_some() && !pool.object(objects).is_null()
    }

    /// Whether a pool is to have the operator's MachineConfig: its group asks for it, or a node under it needs it.
    pub(crate) fn wants_policy(&self, pool: Pool, objects: &Objects) -> bool {
        let inheritor = (pool == Pool::Worker && !self.groups.contains_key(&Pool::Cnf)).then_some(Pool::Cnf);
        let mut nodes = inheritor.into_iter().chain([pool]).flat_map(|pool| pool.nodes(objects));
        self.group_of(pool, objects).is_some_and(|group| group.custom || nodes.any(|node| node.is_old(objects)))
    }

    /// Whether the operator may now write (`present`) or delete a pool's MachineConfig, given its turn.
    pub(crate) fn permits(&self, pool: Pool, present: bool, objects: &Objects) -> bool {
        let is_held = pool.is_paused_by_other(objects) && !self.rules().stage;
        !self.paused
            && self.wants_policy(pool, objects) == present
            && match self.group_of(pool, objects) {
                Some(group) => group.is_active() && !is_held,
                None => self.rollout.is_none() || !is_held,
            }
    }
}
