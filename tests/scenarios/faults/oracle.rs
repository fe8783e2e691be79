//! What must be true of a run, whatever went wrong during it.

use std::{collections::BTreeMap, time::Duration};

use coppice_sandbox::{Request, Verb};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::{
    inputs::{Edit, GROUPS, Group, Inputs, PERIODS, POOLS},
    reboots,
    replica::Replica,
    run::Run,
};
use crate::{
    kinds::*,
    others::webhooks::mirror,
    stage::{exporter, machine_config},
    world::{ROOT, World},
};

pub(super) type Snapshot = BTreeMap<String, Value>;

/// Judges a run whose faults have stopped and whose inputs can be Available. `expected` is from [`fault_free`].
pub(super) async fn judge(run: &mut Run, expected: &Snapshot) -> Result<(), String> {
    run.converge().await?;
    no_uncalled_for_write(run)?;
    reboots::judge(run)?;
    no_unsupported_availability(run)?;
    no_overlapping_writers(run)?;
    no_fight_at_full_speed(run)?;
    if let Some(difference) = difference("", &json!(snapshot(&run.world).await), &json!(expected)) {
        return Err(format!("it differs from a fault-free run: {difference}"));
    }
    silence(run).await
}

/// The first place below `path` where two values differ.
pub(super) fn difference(path: &str, found: &Value, expected: &Value) -> Option<String> {
    let inside = |(a, b): (&Map<_, _>, &Map<_, _>)| {
        a.keys().chain(b.keys()).find_map(|key| difference(&format!("{path}/{key}"), &found[key], &expected[key]))
    };
    let deeper = found.as_object().zip(expected.as_object()).and_then(inside);
    deeper.or_else(|| (found != expected).then(|| format!("{path} is {found}, not {expected}")))
}

/// The cluster that a run without faults, and without any history, makes of `inputs`.
pub(super) async fn fault_free(inputs: Inputs, webhooks: bool) -> Snapshot {
    let mut run = Run::new(1).await;
    if webhooks {
        run.add_webhooks().await;
    }
    for pool in 0..POOLS.len() {
        run.edit(Edit::Team(pool, inputs.in_team[pool])).await;
        run.edit(Edit::Kubelet(pool, inputs.kubelet[pool])).await;
    }
    run.world.patch(OPERATOR, ROOT, inputs.resource()).await;
    run.start(0);
    run.converge().await.unwrap();
    snapshot(&run.world).await
}

/// Everything that the operator owns, and its status, less what depends on when and how often it was written.
pub(super) async fn snapshot(world: &World) -> Snapshot {
    fn strip(value: &mut Value) {
        const HISTORY: [&str; 12] = [
            "coppice.dev/admitted",
            "uid",
            "resourceVersion",
            "generation",
            "observedGeneration",
            "creationTimestamp",
            "lastTransitionTime",
            "managedFields",
            "clusterIP",
            "clusterIPs",
            "deprecated.daemonset.template.generation",
            "deployment.kubernetes.io/revision",
        ];
        match value {
            Value::Object(fields) => {
                fields.retain(|key, _| !HISTORY.contains(&key.as_str()));
                fields.values_mut().for_each(strip);
            }
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    let workloads = [DAEMON_SET, DEPLOYMENT, CONFIG_MAP, MACHINE_CONFIG];
    let shared =
        [SCC, SERVICE, SERVICE_ACCOUNT, NETWORK_POLICY, ROLE, ROLE_BINDING, CLUSTER_ROLE, CLUSTER_ROLE_BINDING];
    let mut objects = Snapshot::from([("status".to_owned(), world.status().await)]);
    for kind in workloads.into_iter().chain(shared) {
        let is_child = |object: &Value| {
            let metadata = &object["metadata"];
            metadata["ownerReferences"].is_array() || metadata["annotations"]["coppice.dev/root"].is_string()
        };
        for mut object in world.list(kind).await.into_iter().filter(is_child) {
            object.as_object_mut().unwrap().remove("status");
            objects.insert(format!("{} {}", kind.name, object["metadata"]["name"].as_str().unwrap()), object);
        }
    }
    // A rollout record that was deleted is made again only when it has something to hold.
    objects.retain(|_, object| object["data"]["rollout.json"].as_str().is_none_or(|record| record.contains(":[{")));
    objects.values_mut().for_each(strip);
    objects
}

fn succeeded(request: &Request) -> bool {
    request.code.is_some_and(|code| code < 300) && !request.is_dry_run()
}

fn landed(replica: &Replica) -> impl Iterator<Item = Request> {
    replica.delivered.writes().into_iter().filter(succeeded)
}

/// Each write to a MachineConfig and each deletion of a DaemonSet was permitted by the inputs when it landed.
fn no_uncalled_for_write(run: &Run) -> Result<(), String> {
    for write in run.replicas.iter().flat_map(landed) {
        let pool_named = |name: fn(&str) -> String| POOLS.iter().position(|pool| write.name == Some(name(pool)));
        let permits = |inputs: &Inputs| match (write.resource.as_str(), write.verb) {
            ("machineconfigs", verb @ (Verb::Create | Verb::Delete)) => {
                pool_named(machine_config).is_some_and(|pool| inputs.permits_machine_config(pool, verb == Verb::Create))
            }
            ("machineconfigs", _) => {
                let owners = write.body.as_ref().unwrap()["metadata"].get("ownerReferences");
                // With an owner it would go with the resource, which must not happen under a rollout.
                let may_move = |owners: &Value| owners.is_null() || inputs.rollout.is_none();
                owners.map_or(!run.webhooks.is_empty(), may_move) && changes_no_content(&write)
            }
            ("daemonsets", Verb::Delete) => {
                pool_named(exporter).is_some_and(|pool| inputs.permits_deleting_daemon_set(pool))
            }
            _ => true,
        };
        if !run.in_force(run.sent_since(write.at), write.at).any(permits) {
            return Err(format!("at {}, nothing called for: {write}", run.moment(write.at)));
        }
    }
    Ok(())
}

/// Whether a patch of a MachineConfig has nothing but annotations, its owner and what the webhook will undo.
fn changes_no_content(write: &Request) -> bool {
    let patch = write.body.as_ref().unwrap();
    let undone = json!({"config": {"ignition": {"version": "3.2.0"}}});
    patch["metadata"]["labels"].is_null() && (patch["spec"].is_null() || patch["spec"] == undone)
}

/// Available for a generation was sent only after each of its groups' pods had been ready with that generation's
/// settings, and with no change of the sender's own to the DaemonSet in between.
fn no_unsupported_availability(run: &Run) -> Result<(), String> {
    for replica in &run.replicas {
        let sent: Vec<_> = replica.faults.writes().into_iter().filter(succeeded).collect();
        for write in sent.iter().filter(|write| write.resource == OPERATOR.plural) {
            let available = &write.body.as_ref().unwrap()["status"]["conditions"][0];
            let Some(generation) = available["observedGeneration"].as_i64().filter(|_| available["status"] == "True")
            else {
                continue;
            };
            let started =
                *replica.starts.iter().chain(&run.restores).filter(|start| **start <= write.at).max().unwrap();
            let was_ready = |pool: usize, group: Group| {
                let own = sent
                    .iter()
                    .filter(|other| other.resource == DAEMON_SET.plural && other.name == Some(exporter(POOLS[pool])));
                let own: Vec<_> = own.filter(|other| started < other.at && other.at < write.at).collect();
                run.readiness.iter().any(|ready| {
                    let container = &ready.template["spec"]["containers"][0];
                    ready.pool == pool
                        && ready.at <= write.at
                        && own.iter().all(|other| other.at <= ready.at || repeats(run, other, &ready.template))
                        && container["args"][0] == format!("--sleep-interval={}", PERIODS[group.period])
                        && (container["securityContext"]["seLinuxOptions"]["type"] == "rte.process") == group.custom
                })
            };
            let stored = run.generations.iter().rfind(|(at, stored, _)| *at <= write.at && *stored == generation);
            let groups = stored.unwrap().2.groups;
            let unready = |index: &usize| {
                groups[*index].is_some_and(|group| !Inputs::candidates(*index).any(|pool| was_ready(pool, group)))
            };
            if let Some(index) = (0..GROUPS).find(unready) {
                return Err(format!(
                    "at {}, generation {generation} was Available before group {index} was ready",
                    run.moment(write.at)
                ));
            }
        }
    }
    Ok(())
}

/// Whether a write is a patch of a pod template that has its content already, as a stale cache can cause.
fn repeats(run: &Run, write: &Request, template: &Value) -> bool {
    fn has(value: &Value, patch: &Value) -> bool {
        patch.as_object().map_or(value == patch, |fields| fields.iter().all(|(key, patch)| has(&value[key], patch)))
    }
    let mut patch = write.body.clone().unwrap_or_default();
    if !run.webhooks.is_empty() {
        mirror(&mut patch);
    }
    let patch = &patch["spec"]["template"];
    write.verb == Verb::Patch && (patch.is_null() || has(template, patch))
}

/// Each write came from the replica that held the lease.
fn no_overlapping_writers(run: &Run) -> Result<(), String> {
    let [first, second] = &run.replicas[..] else { return Ok(()) };
    let is_lease = |write: &Request| write.resource == "leases";
    let claims = |replica| {
        let holds = |write: &Request| write.body.as_ref().unwrap()["spec"]["holderIdentity"] != "";
        landed(replica).filter(is_lease).map(|write| (write.at, holds(&write))).collect::<Vec<_>>()
    };
    for (writer, other) in [(first, second), (second, first)] {
        let (own, others) = (claims(writer), claims(other));
        for write in landed(writer).filter(|write| !is_lease(write)) {
            let claimed = own.iter().rfind(|(at, holds)| *holds && *at <= write.at).map(|(at, _)| *at);
            let lost = |claimed: Instant| {
                let released = own.iter().any(|(at, holds)| !holds && claimed < *at && *at < write.at);
                released || others.iter().any(|(at, _)| claimed < *at && *at < write.at)
            };
            if claimed.is_none_or(lost) {
                return Err(format!("at {}, {} wrote without the lease: {write}", run.moment(write.at), writer.name));
            }
        }
    }
    Ok(())
}

/// Between one edit, restart or restore and the next, no object was written more than a few times in a few seconds.
fn no_fight_at_full_speed(run: &Run) -> Result<(), String> {
    for replica in &run.replicas {
        let causes: Vec<_> =
            run.timeline.iter().map(|(at, _)| at).chain(&replica.starts).chain(&run.supervisor_panics).collect();
        let mut times = BTreeMap::<_, Vec<_>>::new();
        for write in landed(replica).filter(|write| write.subresource.is_none() && write.resource != "leases") {
            let times = times.entry((write.resource.clone(), write.name.clone())).or_default();
            times.push(write.at);
            // The rollout record changes three times for each turn of each pool. Under a webhook a create and each of the
            // free restorations take two writes, since the alteration is noted.
            let most = if write.name.as_ref().is_some_and(|name| name.starts_with("rollout-")) { 48 } else { 16 };
            let since =
                times.len().checked_sub(most).map(|at| times[at]).filter(|at| write.at - *at < Duration::from_secs(3));
            if since.is_some_and(|since| !causes.iter().any(|cause| (since..=write.at).contains(*cause))) {
                return Err(format!("at {}, it fought at full speed: {write}", run.moment(write.at)));
            }
        }
    }
    Ok(())
}

async fn silence(run: &Run) -> Result<(), String> {
    run.replicas.iter().for_each(|replica| replica.faults.clear());
    sleep(Duration::from_secs(100)).await;
    let mut sent = run.replicas.iter().flat_map(|replica| replica.faults.requests());
    sent.find(|request| request.resource != "leases")
        .map_or(Ok(()), |request| Err(format!("it is not silent: {request}")))
}
