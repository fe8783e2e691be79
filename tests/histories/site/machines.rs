//! The Machine Config Operator: its render controller, its node controller and each node's daemon.
//!
//! `coppice_operator::simulated` has the same for the demo. This one does not run on the runtime that is under test.

use std::time::Duration;

use coppice_sandbox::{Objects, Outcome, SimulatedCluster};
use serde_json::{Value, json};

use super::{pools::*, queue::Queue};

/// The configuration that a node is booting into, which a later `desiredConfig` no longer changes.
const BOOTING: &str = "site.test/booting";
/// How long each of the two controllers waits after a change.
const DELAY: Duration = Duration::from_secs(5);
const REBOOT: Duration = Duration::from_secs(10);

/// Makes the cluster run this release, with every pool at rest.
pub(super) fn install(cluster: &SimulatedCluster, release: &str) -> Outcome {
    publish(cluster, release)?;
    for pool in Pool::ALL {
        cluster.put(POOLS, pool.name(), pool.manifest())?;
        let objects = cluster.objects();
        let rendered = pool.render(&Vec::from_iter(objects.list(CONFIGS)));
        retarget(cluster, pool, &rendered)?;
        let labels: Value = pool.roles().iter().map(|role| (format!("node-role.kubernetes.io/{role}"), "")).collect();
        let annotations = json!({CURRENT: rendered.name, DESIRED: rendered.name, STATE: "Done"});
        let node = json!({"metadata": {"labels": labels, "annotations": annotations}, "status": readiness("True")});
        pool.node_names().iter().try_for_each(|name| cluster.put("nodes", name, node.clone()))?;
        cluster.put_status(POOLS, pool.name(), status(pool, &cluster.objects()))?;
    }
    Ok(())
}

/// All of an upgrade that comes before the nodes.
pub(super) fn publish(cluster: &SimulatedCluster, release: &str) -> Outcome {
    for operator in ["openshift-apiserver", "machine-config"] {
        cluster.put("clusteroperators", operator, json!({"spec": {}}))?;
        let versions = json!({"versions": [{"name": "operator", "version": release}]});
        cluster.put_status("clusteroperators", operator, versions)?;
    }
    for pool in Pool::ALL.into_iter().filter(|pool| *pool != Pool::Cnf) {
        let mut config = file(pool, OTHERS_FILES[0], release);
        config["metadata"]["annotations"] = json!({RELEASE_VERSION: release});
        cluster.put(CONFIGS, &format!("00-{}", pool.name()), config)?;
    }
    Ok(())
}

/// A MachineConfig with one file.
pub(super) fn file(pool: Pool, path: &str, content: &str) -> Value {
    let files = [json!({"path": path, "contents": {"source": format!("data:,{content}")}})];
    json!({"metadata": {"labels": {ROLE_LABEL: pool.name()}}, "spec": {"config": {"storage": {"files": files}}}})
}

pub(super) fn readiness(status: &str) -> Value {
    json!({"conditions": [{"type": "Ready", "status": status}]})
}

/// One pass of all three. Every delay is divided by `speed`.
pub(super) fn pass(cluster: &SimulatedCluster, queue: &mut Queue, speed: u32) -> Outcome {
    let objects = &cluster.objects();
    let configs = Vec::from_iter(objects.list(CONFIGS).filter(|config| config["metadata"]["labels"].is_object()));
    for pool in Pool::ALL {
        for node in pool.nodes(objects).filter(|node| !node.is_dead()) {
            run_daemon(cluster, node, queue, speed)?;
        }
        let (object, rendered) = (pool.object(objects), pool.render(&configs));
        if object.is_null() {
            continue;
        }
        let target = &object["spec"]["configuration"];
        if target.is_object() {
            let (status, picked) = (status(pool, objects), pick(pool, objects));
            if (status != object["status"] || picked.is_some()) && queue.is_due("nodes", pool.name(), DELAY / speed) {
                cluster.put_status(POOLS, pool.name(), status)?;
                let send = json!({"metadata": {"annotations": {DESIRED: target["name"]}}});
                picked.map_or(Ok(()), |node| cluster.put("nodes", node.name(), send))?;
            }
        }
        if *target != rendered.target() && queue.is_due("render", pool.name(), DELAY / speed) {
            retarget(cluster, pool, &rendered)?;
        }
    }
    Ok(())
}

fn retarget(cluster: &SimulatedCluster, pool: Pool, rendered: &Rendered<'_>) -> Outcome {
    cluster.put(CONFIGS, &rendered.name, rendered.machine_config())?;
    cluster.put(POOLS, pool.name(), json!({"spec": {"configuration": rendered.target()}}))
}

fn is_healthy(node: Node<'_>) -> bool {
    !node.is_dead() && !node.is_rebooting()
}

fn is_done(node: Node<'_>) -> bool {
    !node.is_on_its_way() && node.annotation(STATE) == "Done"
}

fn is_failing(node: Node<'_>) -> bool {
    node.is_on_its_way() && node.is_degraded()
}

fn is_unavailable(node: Node<'_>) -> bool {
    !is_healthy(node) || !(is_done(node) || is_failing(node))
}

/// The node that is sent to the target next. A pool updates one at a time.
fn pick(pool: Pool, objects: &Objects) -> Option<Node<'_>> {
    let target = text(&pool.object(objects)["spec"]["configuration"]["name"]);
    let blocks = |node| is_unavailable(node) || (is_failing(node) && node.annotation(DESIRED) == target);
    let may_pick = !pool.is_paused(objects) && !pool.nodes(objects).any(blocks);
    pool.nodes(objects).find(|node| may_pick && node.annotation(DESIRED) != target)
}

fn status(pool: Pool, objects: &Objects) -> Value {
    let (object, total) = (pool.object(objects), pool.node_names().len());
    let target = &object["spec"]["configuration"];
    let count = |holds: &dyn Fn(Node<'_>) -> bool| pool.nodes(objects).filter(|node| holds(*node)).count();
    let is_updated = |node: Node<'_>| is_done(node) && node.annotation(DESIRED) == target["name"];
    let (ready, degraded) = (count(&|node| is_updated(node) && is_healthy(node)), count(&|node| node.is_degraded()));
    let conditions = [
        ("Updated", ready == total),
        ("Updating", ready < total && !pool.is_paused(objects)),
        ("NodeDegraded", degraded > 0),
        ("Degraded", degraded > 0),
    ];
    let mut status = json!({
        "observedGeneration": object["metadata"]["generation"],
        "machineCount": total,
        "updatedMachineCount": count(&is_updated),
        "readyMachineCount": ready,
        "unavailableMachineCount": count(&is_unavailable),
        "degradedMachineCount": degraded,
        "conditions": conditions.map(|(type_, holds)| json!({"type": type_, "status": if holds { "True" } else { "False" }})),
    });
    if let Some(reached) = if ready == total { Some(target) } else { object["status"].get("configuration") } {
        status["configuration"] = reached.clone();
    }
    status
}

fn run_daemon(cluster: &SimulatedCluster, node: Node<'_>, queue: &mut Queue, speed: u32) -> Outcome {
    let (name, state) = (node.name(), node.annotation(STATE));
    let annotate = |annotations: Value, cordoned: bool| {
        let spec = json!({"unschedulable": cordoned.then_some(true)});
        cluster.put("nodes", name, json!({"metadata": {"annotations": annotations}, "spec": spec}))
    };
    if node.has(BOOTING) {
        if queue.is_due("boot", name, REBOOT / speed) {
            cluster.note(format_args!("  node {name} is back"));
            annotate(json!({CURRENT: node.annotation(BOOTING), BOOTING: null, STATE: "Done"}), false)?;
        }
    } else if !node.is_on_its_way() {
        if state != "Done" {
            annotate(json!({STATE: "Done"}), false)?;
        }
    } else if node.has(REFUSES) {
        if state != "Degraded" {
            cluster.note(format_args!("  node {name} refuses its configuration"));
            annotate(json!({STATE: "Degraded"}), false)?;
        }
    } else {
        cluster.note(format_args!("  node {name} reboots"));
        annotate(json!({BOOTING: node.annotation(DESIRED), STATE: "Working"}), true)?;
    }
    Ok(())
}
