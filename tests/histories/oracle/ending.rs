//! Liveness: once the faults stop, every rollout that may finish does.

use std::{collections::BTreeMap, time::Duration};

use coppice_sandbox::{Objects, Outcome, Run};
use serde_json::{Value, json};

use super::availability::{Settings, available_for, is_rolled_out};
use crate::site::{
    Admin, KUBELET_POLICIES, RECOVERY, ROOTS, Site, pods,
    pools::{CONFIGS, CRASHES, CURRENT, Node, Pool, REFUSES, ROOT, is_live, items, text},
};

/// Lets time pass until `holds`. It fails once the whole site has come to rest without that.
pub(crate) async fn until(run: &mut Run<Site>, holds: fn(&Admin, &Objects) -> Outcome) -> Outcome {
    // Coming to rest takes long to tell, so this first looks now and then.
    for _ in 0..60 {
        if holds(&run.model.admin, &run.cluster.objects()).is_ok() {
            return Ok(());
        }
        run.wait(Duration::from_secs(10)).await?;
    }
    run.settle(RECOVERY).await?;
    let objects = run.cluster.objects();
    for tree in items(&objects.get(ROOTS, ROOT)["status"]["trees"]) {
        run.cluster.note(format_args!("the status says of {}: {} {}", tree["name"], tree["reason"], tree["message"]));
    }
    holds(&run.model.admin, &objects)
}

/// With what the admin has left paused, dead or broken, each group that nothing holds back has its exporters.
pub(crate) fn has_gone_as_far_as_it_may(admin: &Admin, objects: &Objects) -> Outcome {
    let (asked, rules) = (&admin.asked, admin.asked.rules());
    let is_troubled = |pool: Pool| {
        let is_going = |object: &Value| !object.is_null() && !is_live(object);
        pool.object(objects).is_null()
            || pool.is_paused_by_other(objects)
            || pool.nodes(objects).any(|node| node.has(REFUSES) || node.has(CRASHES))
            || asked.group_of(pool, objects).is_some_and(|group| !group.is_active())
            || is_going(objects.get(CONFIGS, &pool.config_name()))
            || is_going(objects.get("daemonsets", &pool.exporter_key()))
    };
    let is_misordered = rules.first.is_some_and(|first| first.object(objects).is_null());
    if asked.paused
        || is_misordered
        || admin.had_old_crd
        || rules.window.is_some()
        || (rules.manual && !admin.keeps_approving)
    {
        return Ok(());
    }
    // A pool in trouble holds up those that it shares nodes or a group with, and any other by keeping a slot.
    let holds_up = |other: Pool, pool: Pool| {
        let (is_kin, is_dead) = (other.cmp(&Pool::A) == pool.cmp(&Pool::A), other.nodes(objects).any(Node::is_dead));
        (is_troubled(other) && (is_kin || rules.max_pools.or(rules.max_groups).is_some()))
            || (is_dead && (is_kin || rules.max_pools.is_some()))
    };
    // A removed group's exporters stay while any other group is unresolved, and may be in the way.
    let is_left = |pool: Pool| {
        asked.group_of(pool, objects).is_none() && is_live(objects.get("daemonsets", &pool.exporter_key()))
    };
    let is_free = |&pool: &Pool| {
        let is_in_the_way =
            |other: Pool| holds_up(other, pool) || (is_left(other) && Pool::ALL.into_iter().any(is_troubled));
        asked.group_of(pool, objects).is_some() && !Pool::ALL.into_iter().any(is_in_the_way)
    };
    Pool::ALL
        .into_iter()
        .filter(is_free)
        .try_for_each(|pool| is_as_asked(pool, admin, objects))
        .map_err(|problem| format!("a rollout stalls that nothing holds back: {problem}").into())
}

/// With nothing left to hold it back, the operator brings the cluster to what was asked, whatever came before.
pub(crate) async fn converges(run: &mut Run<Site>) -> Outcome {
    // Lifting a pause makes no new generation, so until the operator has seen it, the old status would pass for its answer.
    run.wait(Duration::from_secs(10)).await?;
    until(run, has_converged).await?;
    // What it would make afresh must be what it has made over time.
    let made = children(&run.cluster.objects());
    run.cluster.note("the exporters' DaemonSets and ConfigMaps are deleted");
    for (resource, key) in made.keys().filter_map(|key| key.split_once(' ')) {
        run.cluster.delete(resource, key)?;
    }
    run.settle_without_requests(RECOVERY).await?;
    until(run, has_converged).await?;
    let afresh = children(&run.cluster.objects());
    match made.keys().chain(afresh.keys()).find(|key| made.get(*key) != afresh.get(*key)) {
        Some(key) => {
            let (made, afresh) = (json!(made.get(key)), json!(afresh.get(key)));
            Err(format!("the history has left a trace: {key} has {made}, and afresh {afresh}").into())
        }
        None => Ok(()),
    }
}

fn children(objects: &Objects) -> BTreeMap<String, Value> {
    let parts =
        Pool::ALL.into_iter().flat_map(|pool| [("configmaps", "data"), ("daemonsets", "spec")].map(|it| (pool, it)));
    let child = |(pool, (resource, field)): (Pool, (&str, &str))| {
        let key = pool.exporter_key();
        Some((format!("{resource} {key}"), objects.get(resource, &key).get(field)?.clone()))
    };
    parts.filter_map(child).collect()
}

fn has_converged(admin: &Admin, objects: &Objects) -> Outcome {
    let root = objects.get(ROOTS, ROOT);
    let converged = Pool::ALL.into_iter().try_for_each(|pool| is_as_asked(pool, admin, objects)).and_then(|()| {
        require(available_for(root) == Some(&root["metadata"]["generation"]), "the resource is not Available")?;
        require(items(&root["status"]["turns"]).next().is_none(), "the status still shows a turn")
    });
    converged.map_err(|problem| format!("the cluster does not converge: {problem}").into())
}

fn is_as_asked(pool: Pool, Admin { asked, .. }: &Admin, objects: &Objects) -> Result<(), String> {
    let (config, set) = (objects.get(CONFIGS, &pool.config_name()), objects.get("daemonsets", &pool.exporter_key()));
    let (map, wants_policy) = (objects.get("configmaps", &pool.exporter_key()), asked.wants_policy(pool, objects));
    let check = || {
        require(
            config.is_null() != wants_policy,
            if wants_policy { "lacks its MachineConfig" } else { "has a MachineConfig" },
        )?;
        let wanted = pool.render(&Vec::from_iter(objects.list(CONFIGS))).name;
        require(pool.nodes(objects).all(|node| node.annotation(CURRENT) == wanted), "is not at rest")?;
        let Some(group) = asked.group_of(pool, objects) else {
            return require(set.is_null() && map.is_null(), "has exporters or their ConfigMap, and no group");
        };
        if wants_policy {
            require(pool.nodes(objects).all(|node| node.has_policy(objects)), "has nodes without the policy")?;
            require(config["metadata"]["ownerReferences"].is_null() == asked.rollout.is_some(), "has the wrong owner")?;
        }
        let (settings, pod) = (Settings::of(set), &set["spec"]["template"]["spec"]);
        require(settings.has_period_of(group) && settings.custom == wants_policy, "has exporters with other settings")?;
        require(pod["tolerations"].is_array() == group.tolerant, "has other tolerations")?;
        require(items(&pods::exporter(set)["args"]).any(|it| it == "-v=4") == group.canary, "has another log level")?;
        let kubelet = &objects.get("kubeletconfigs", pool.name())["spec"]["kubeletConfig"]["topologyManagerPolicy"];
        let policy = KUBELET_POLICIES.into_iter().find(|policy| kubelet == policy);
        require(policy.is_none_or(|it| text(&map["data"]["config.yaml"]).contains(it)), "has another kubelet policy")?;
        require(is_rolled_out(set), "has exporters that are not ready")
    };
    check().map_err(|problem| format!("{} {problem}", pool.name()))
}

fn require(holds: bool, problem: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem.into()) }
}
