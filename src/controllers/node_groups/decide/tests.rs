//! A group of one pool, in every state that a few words can describe.

use std::{collections::BTreeSet, sync::Arc};

use coppice_actors::Key;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::{
    Platform,
    api::{
        machine_config::{MachineConfigPool, ROLE_LABEL},
        status::{ExporterImage, ImageSource},
    },
    controllers::node_groups::{
        group::{Common, Group, Pool},
        kubelet::Selected,
        members::Members,
        rollout::{reboot::Setting, rules::Rules},
        snapshot::Found,
        unsettled::Unsettled,
    },
    manifests::{
        daemon_set::{Exporter, ExporterDefaults},
        one_label,
        running::Running,
    },
    platform::reboots::Edit,
};

/// The group asks for the policy, its MachineConfig exists, the nodes have that, and the exporters run under it. There is
/// no DaemonSet, the exporters are not ready, the pool is rolling, paused by another or by us, and the group is suspended.
const WORDS: [&str; 10] =
    ["asks", "config", "nodes", "custom", "new", "unready", "rolling", "paused", "held", "suspended"];

fn group(has: impl Fn(&str) -> bool) -> Group {
    let (release, platform) = (Release::LATEST, Platform::OpenShift);
    let defaults = ExporterDefaults {
        platform,
        image: "image".into(),
        interface: release.exporter,
        pull_secrets: Vec::new(),
        kubelet_config_file: String::new(),
        verbosity: 0,
        tls: Default::default(),
    };
    let rules = Rules::of(&serde_json::from_value(json!({"maxRebootingPools": 1})).unwrap(), platform, |_| true);
    let base_image = ExporterImage { image: "image".into(), source: ImageSource::Flag };
    let (outranked_by, relatives) = Default::default();
    Group {
        pools: vec![Pool { name: "a".into(), kubelet: Selected::No, outranked_by, relatives }],
        exporter: Exporter::new(Arc::new(defaults), Policy::BuiltIn, &Default::default()).unwrap(),
        asks_for_policy: has("asks"),
        common: Arc::new(Common {
            release,
            base_image,
            excludes: Vec::new(),
            has_tls_profile: false,
            rules: rules.into(),
        }),
        is_suspended: has("suspended"),
        objection: None,
    }
}

fn machines(has: impl Fn(&str) -> bool, rules: &Rules) -> Machines {
    let (name, labels, release) = (machine_config::name("a"), one_label((ROLE_LABEL, "a")), Release::LATEST);
    let listing = |word| json!({"configuration": {"source": Vec::from_iter(has(word).then(|| json!({"name": name})))}});
    let mut pool = json!({"metadata": {"name": "a"}, "spec": listing("config"), "status": listing("nodes")});
    pool["spec"]["machineConfigSelector"] = json!({"matchLabels": labels});
    let pool: MachineConfigPool = serde_json::from_value(pool).unwrap();
    let mut config = MachineConfig::default();
    config.metadata.name = Some(name);
    machine_config::apply(&mut config, &labels, release);
    let [before, after] = ["config", "asks"].map(|word| has(word).then(|| config.clone()));
    let (live, alike) = (before.clone().map(Box::new), BTreeSet::new());
    let setting = Setting { merge: release.merge, pools: std::slice::from_ref(&pool), configs: &[], alike: &alike };
    let exporters = has("unready").then(|| Unsettled { cause: "crash".into(), has_fault: true, is_stalled: false });
    let pending = Pending { reboot: Reboot::new("a", Edit { before, after }, &setting, rules), exporters };
    let has_arrived = has("config") == has("nodes");
    let standing = match () {
        () if has("rolling") => Standing::Updating("a is updating".into()),
        () if has_arrived => Standing::Settled,
        () if has("paused") => Standing::Paused,
        () if has("held") => Standing::Held,
        () => Standing::Updating("a is updating".into()),
    };
    Machines {
        wanted: if has("asks") { Wanted::Custom } else { Wanted::BuiltIn },
        config: Config::Ours { live, labels, pending: (has("config") != has("asks")).then(|| Ok(Box::new(pending))) },
        waits: vec![PoolWait {
            name: "a".into(),
            has_arrived,
            lacks_policy: false,
            nodes: Progress { done: 0, total: 1 },
            standing,
        }],
        pool,
        release,
    }
}

/// The writes, and then the reason of the outcome.
fn decided(state: &str) -> String {
    let has = |word: &str| state.split(' ').any(|it| it == word);
    let (group, policy) = (group(has), if has("custom") { Policy::Custom } else { Policy::BuiltIn });
    let view = PoolView {
        group: &group,
        pool: &group.pools[0],
        key: Key::from("a"),
        is_paused: has("paused"),
        running: (!has("new")).then(|| Running { policy, ..Running::of(&Default::default()) }),
        members: Members {
            nodes: Ok(Vec::new()),
            left_out: Default::default(),
            other_pools: Vec::new(),
            contested: Vec::new(),
        },
        node_selector: Default::default(),
    };
    let found = Found { machines: Some(Box::new(machines(has, &group.common.rules))), ..Found::default() };
    let mut snapshot = Snapshot { group: &group, pools: vec![view], found: vec![found], now: Timestamp::UNIX_EPOCH };
    let Decision { writes, outcome, .. } = decide(&mut snapshot, &mut State::default());
    let word = |(_, write): (usize, Write)| match write {
        Write::Reboot(step) => step.first.map_or(step.reboot.edit.verb().into(), |first| format!("{first:?}")),
        Write::DaemonSet(Template { policy, .. }, Restart::Nothing) => format!("{policy:?}"),
        Write::DaemonSet(Template { policy, .. }, restart) => format!("{policy:?}({restart:?})"),
        Write::Adopt(..) => "adopt".into(),
        Write::Postponed(..) => "postpone".into(),
        Write::Rescue => "rescue".into(),
        Write::ConfigMap(_) | Write::Reserve(_) | Write::ClearStatus => "other".into(),
    };
    let reason = outcome.err().map(|stop| stop.to_step().reason().replace("MachineConfigPool", ""));
    Vec::from_iter(writes.into_iter().map(word).chain(reason)).join(" ")
}

#[test]
fn each_state_gets_its_writes_in_order() {
    for (state, expected) in [
        ("new", "BuiltIn"),
        ("asks", "create BuiltIn"),
        ("asks config", "adopt IsUpdating"),
        ("asks config new", "adopt IsUpdating"),
        ("asks config nodes", "adopt Custom"),
        ("asks config held", "adopt BuiltIn"),
        ("asks paused", "postpone Paused"),
        ("asks suspended", "postpone BuiltIn(Suspension)"),
        ("config nodes custom", "WholeTemplate(Nothing) Custom"),
        ("config nodes custom rolling", "PolicyAlone IsUpdating"),
        ("config nodes unready", "postpone BuiltIn"),
        ("config nodes", "delete BuiltIn"),
        ("nodes custom", "rescue IsUpdating"),
        ("asks nodes custom", "create rescue IsUpdating"),
    ] {
        assert_eq!(decided(state), expected, "{state}");
    }
}

#[test]
fn no_state_takes_the_policy_from_under_an_exporter_or_writes_past_a_pause() {
    for bits in 0..1 << WORDS.len() {
        let words: Vec<_> =
            WORDS.into_iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1).map(|it| it.1).collect();
        let (has, writes) = (|word| words.contains(&word), decided(&words.join(" ")));
        let makes = |any: &[&str]| writes.split(' ').any(|write| any.contains(&write));
        let runs_custom = has("custom") && !has("new");
        assert!(!(runs_custom && makes(&["delete"])), "{words:?}: {writes}");
        assert!(!makes(&["Custom"]) || has("nodes") || runs_custom, "{words:?}: {writes}");
        let disrupts = makes(&["create", "delete", "rescue", "PolicyAlone", "Custom", "BuiltIn"]);
        assert!(!(disrupts && (has("paused") || has("suspended"))), "{words:?}: {writes}");
    }
}
