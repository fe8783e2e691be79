//! For generated clusters and edits, what a plan predicts is what the operator and the pools then do.
//!
//! `COPPICE_PLAN_CLUSTERS` sets how many clusters to try. A failure names its seed.

use std::collections::{BTreeMap, BTreeSet};

use coppice_actors::Runtime;
use coppice_operator::simulated::{self, Options, Pool};
use coppice_sandbox::scenario;
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::user::{PAUSE, Reader, column, documents, inheriting, object, paused, resource, with_role};
use crate::{
    deployment::tools::{admin, kubectl},
    kinds::{DAEMON_SET, MACHINE_CONFIG, OPERATOR, POOL},
    stage::{ROLE_LABEL, custom, plain, with_period},
    world::{NAMESPACE, ROOT, World},
};

const POOLS: [&str; 3] = ["worker", "left", "right"];
const CLUSTERS: u64 = 2;
const EDITS: usize = 4;

#[scenario(real)]
async fn what_a_plan_predicts_is_what_then_happens(mut world: World) {
    let clusters = std::env::var("COPPICE_PLAN_CLUSTERS").map_or(CLUSTERS, |count| count.parse().unwrap());
    let mut seen = BTreeSet::new();
    for seed in 0..clusters {
        let mut random = Rng::with_seed(seed);
        add_pools(&mut world, &mut random).await;
        let apply = if random.bool() { "apply --server-side --force-conflicts -f -" } else { "apply -f -" };
        for edit in 0..EDITS {
            let input = input(&mut random, edit);
            let plan = Reader(admin(&world).into()).gate(&format!("reboot -n {NAMESPACE}"), &input).await.1;
            let case = format!("seed {seed}, edit {edit}, kubectl {apply}:\n{input}");
            let (reboots, templates) = (rebooted(&world).await, templates(&world).await);
            assert_eq!(plan["unknownReboots"], json!([]), "{case}");

            kubectl(&world, apply, &input).await.ok();
            settle(&mut world, false).await;
            let (midway, early) = (rebooted(&world).await, effects(&templates, &self::templates(&world).await));
            assert_eq!(since(&reboots, &midway), predicted(&plan["reboots"], false), "now, {case}");
            let pods = |key: &str| BTreeSet::from_iter(column(&plan[key], &["effect", "name"]));
            assert!(early.is_subset(&pods("pods")), "{early:?} is not among {:?}, {case}", pods("pods"));

            if plan["held"] != json!([]) || input.contains("paused: true") {
                resume(&world).await;
                settle(&mut world, true).await;
            }
            assert_eq!(
                since(&midway, &rebooted(&world).await),
                predicted(&plan["laterReboots"], true),
                "later, {case}"
            );
            assert_eq!(
                effects(&templates, &self::templates(&world).await),
                &pods("pods") | &pods("laterPods"),
                "{case}"
            );
            seen.extend(
                ["reboots", "laterReboots", "pods", "laterPods"].into_iter().filter(|key| plan[key] != json!([])),
            );
        }
        world.cluster.reset().await.unwrap();
    }
    assert_eq!(seen.len(), 4, "the cases show only {seen:?}");
}

async fn add_pools(world: &mut World, random: &mut Rng) {
    for name in POOLS {
        for mut object in Pool::new(name, random.usize(1..=3)).max_unavailable("100%").objects() {
            if object["kind"] == POOL.name && name != "worker" && random.u8(..4) > 0 {
                object["spec"]["machineConfigSelector"] = inheriting(name);
            }
            world.cluster.apply(&object).await.unwrap();
        }
    }
    let _machines = machines(world);
    world.until(async || unsettled(world).await, None::<String>).await;
}

/// The resource, a pause or none for each pool, and perhaps someone else's MachineConfig.
fn input(random: &mut Rng, edit: usize) -> String {
    let mut groups = Vec::new();
    for pool in POOLS {
        let group = if random.bool() { custom(pool) } else { plain(pool) };
        if random.u8(..5) > 0 || (groups.is_empty() && pool == "right") {
            groups.push(with_period(group, if random.u8(..4) == 0 { "1m" } else { "10s" }));
        }
    }
    let mut objects = vec![if random.u8(..5) == 0 { paused(resource(groups)) } else { resource(groups) }];
    objects.extend(POOLS.map(|pool| object(POOL, pool, json!({"paused": random.u8(..5) == 0}))));
    if random.u8(..4) == 0 {
        let spec = json!({"kernelArguments": Value::from_iter(random.bool().then_some("nosmt"))});
        objects.push(with_role(
            object(MACHINE_CONFIG, &format!("60-edit-{edit}"), spec),
            POOLS[random.usize(..POOLS.len())],
        ));
    }
    documents(&objects)
}

async fn resume(world: &World) {
    world.patch(OPERATOR, ROOT, json!({"metadata": {"annotations": {PAUSE: null}}})).await;
    for pool in POOLS {
        world.patch(POOL, pool, json!({"spec": {"paused": false}})).await;
    }
}

/// The simulated pools, nodes and pods, which run until this is dropped.
fn machines(world: &World) -> JoinSet<()> {
    let (mut runtime, mut options) = (Runtime::new(world.admin.clone()), Options::default());
    [options.render_delay, options.work_time, options.reboot_time, options.pod_start_time] = Default::default();
    simulated::add_to(&mut runtime, options);
    JoinSet::from_iter([runtime.run(std::future::pending())])
}

/// Lets the operator write before the pools render, as the Machine Config Operator's delay does, and then both finish.
async fn settle(world: &mut World, is_resumed: bool) {
    world.start();
    let is_planned = async || {
        let root = world.get(OPERATOR, ROOT).await;
        let mut groups = root["spec"]["nodeGroups"].as_array().unwrap().iter();
        !root["metadata"]["annotations"][PAUSE].is_null()
            || groups.all(|group| world.step(group["poolName"].as_str().unwrap()).is_some())
    };
    world.until(is_planned, true).await;
    world.quiet().await;
    let _machines = machines(world);
    let is_paused = async || {
        !world.get(OPERATOR, ROOT).await["metadata"]["annotations"][PAUSE].is_null()
            || world.list(POOL).await.iter().any(|pool| pool["spec"]["paused"] == true)
    };
    world.until(async || unsettled(world).await, None::<String>).await;
    if is_resumed || !is_paused().await {
        world.until_verdict("Available").await;
    }
    world.quiet().await;
    world.until(async || unsettled(world).await, None::<String>).await;
    world.stop().await;
}

/// A pool that has yet to render what it selects or, unless it is paused, to roll that out.
async fn unsettled(world: &World) -> Option<String> {
    let configs = world.list(MACHINE_CONFIG).await;
    let is_settled = |pool: &Value| {
        let (spec, status) = (&pool["spec"], &pool["status"]);
        let inherits = !spec["machineConfigSelector"]["matchExpressions"].is_null();
        let selects = |config: &&Value| {
            let role = &config["metadata"]["labels"][ROLE_LABEL];
            *role == pool["metadata"]["name"] || (inherits && role == "worker")
        };
        let selected: BTreeSet<_> = configs.iter().filter(selects).map(|it| it["metadata"]["name"].as_str()).collect();
        let sources = spec["configuration"]["source"].as_array().into_iter().flatten();
        selected == sources.map(|source| source["name"].as_str()).collect()
            && status["observedGeneration"] == pool["metadata"]["generation"]
            && (spec["paused"] == true
                || (status["configuration"] == spec["configuration"]
                    && status["readyMachineCount"] == status["machineCount"]))
    };
    world.list(POOL).await.into_iter().find(|pool| !is_settled(pool)).map(|pool| pool.to_string())
}

/// How many reboots each pool's nodes have had in all.
async fn rebooted(world: &World) -> BTreeMap<String, u64> {
    let mut pools = BTreeMap::new();
    for (node, count) in simulated::reboots(&world.admin).await.unwrap() {
        *pools.entry(node.split_once('-').unwrap().0.into()).or_default() += u64::from(count);
    }
    pools
}

fn since(before: &BTreeMap<String, u64>, after: &BTreeMap<String, u64>) -> BTreeMap<String, u64> {
    after.iter().map(|(pool, count)| (pool.clone(), count - before[pool])).filter(|(_, more)| *more > 0).collect()
}

fn predicted(reboots: &Value, with_paused: bool) -> BTreeMap<String, u64> {
    let counted = reboots.as_array().unwrap().iter().filter(|reboot| with_paused || reboot["paused"] == false);
    counted.map(|reboot| (reboot["pool"].as_str().unwrap().into(), reboot["nodes"].as_u64().unwrap())).collect()
}

async fn templates(world: &World) -> BTreeMap<String, Value> {
    let named = |set: Value| (set["metadata"]["name"].as_str().unwrap().into(), set["spec"]["template"].clone());
    world.list(DAEMON_SET).await.into_iter().map(named).collect()
}

fn effects(before: &BTreeMap<String, Value>, after: &BTreeMap<String, Value>) -> BTreeSet<String> {
    let effect = |name: &String| match (before.get(name), after.get(name)) {
        (None, _) => Some(format!("start {name}")),
        (_, None) => Some(format!("stop {name}")),
        (old, new) => (old != new).then(|| format!("restart {name}")),
    };
    before.keys().chain(after.keys()).filter_map(effect).collect()
}
