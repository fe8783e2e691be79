//! What a node group needs: a snapshot in, and its writes out, each with what it waits for. It does no I/O.
//!
//! It judges the cluster as it is. A write to a MachineConfig ends the round, and the pass then observes and decides again.
//!
//! Exporters never ask for an SELinux type that one of their nodes lacks, if an order of the writes avoids it. They move
//! to the custom policy after it has arrived on all nodes, and away from it before its MachineConfig is deleted.

use std::collections::BTreeMap;

use coppice_actors::{Stop, Turn};

use super::{
    exporter_config::{self, ConfigMapWrite},
    pool_view::{PoolView, Template},
    pool_wait::{self, PoolWait, Standing, suspended},
    rollout::{counted::Unfinished, reboot::Reboot, rules::Gate},
    selinux::{self, Wanted},
    snapshot::{Config, Machines, Pending, Snapshot},
    state::{ROLLING, State},
};
use crate::{
    api::{machine_config::MachineConfig, status::Progress},
    manifests::{machine_config, security::Policy},
    platform::{hold::Hold, release::Release, rendered::loads_policy},
};

pub(super) struct Decision {
    /// In order, each with the index of its pool.
    pub(super) writes: Vec<(usize, Write)>,
    /// What the group waits for, or why it fails, before its exporters count. The writes are made all the same.
    pub(super) outcome: Result<(), Stop>,
    pub(super) unfinished: Unfinished,
}

pub(super) enum Write {
    ConfigMap(ConfigMapWrite),
    /// Keeps the owner and the annotations of a MachineConfig that is as it should be, and never touches its content.
    Adopt(Box<Content>, Box<MachineConfig>),
    /// A step of a change to a MachineConfig, which waits for its turn.
    Reboot(Box<RebootStep>),
    /// A change to a MachineConfig that keeps its approval and is not made. The group ends with the stop, if any.
    Postponed(Option<Turn>, Option<Stop>),
    /// Moves the exporters at once to the built-in policy, since their nodes are losing the custom one.
    Rescue,
    DaemonSet(Template, Restart),
    /// Takes the turn for a template that has to wait for its pool, so that the groups after this one wait too.
    Reserve(Template),
    ClearStatus,
}

/// What our MachineConfig is made from.
pub(super) struct Content {
    pub(super) labels: BTreeMap<String, String>,
    pub(super) release: &'static Release,
}

pub(super) struct RebootStep {
    pub(super) reboot: Reboot,
    pub(super) turn: Turn,
    pub(super) content: Content,
    /// The template that goes with the change. The server must accept it, or the pool would reboot for nothing.
    pub(super) template: Template,
    /// Set if this step moves the exporters off the policy that the next one deletes.
    pub(super) first: Option<ExporterMove>,
    /// The resource version of the pool that it was decided on.
    pub(super) pool_version: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ExporterMove {
    /// The rest of the template has to wait for the pool.
    PolicyAlone,
    WholeTemplate(Restart),
}

/// What a write to a DaemonSet waits for if it would restart the exporters.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Restart {
    Nothing,
    Turn,
    Pause,
    /// It waits for this.
    Held(Stop),
    /// Nothing at all is written, and the group says so if pods would start or restart.
    Suspension,
}

/// Also sets what `state` reports of the pools.
pub(super) fn decide(snapshot: &mut Snapshot<'_>, state: &mut State) -> Decision {
    let mut decision = Decision { writes: Vec::new(), outcome: Ok(()), unfinished: Unfinished::default() };
    state.take_findings();
    state.notices.extend(snapshot.group.exporter.polling_notice());
    for (view, found) in snapshot.pools.iter().zip(&mut snapshot.found) {
        let name = &view.pool.name;
        state.paused.extend(view.is_paused.then(|| name.clone()));
        state.conditions.extend(found.conditions.take().map(|conditions| (name.clone(), conditions)));
        let Some(machines) = &found.machines else { continue };
        state.notices.extend(selinux::notice(name, machines.wanted, machines.live(), machines.release));
        if !state.memory.without_policy.remove(name) && machines.wanted == Wanted::Without {
            tracing::warn!(pool = name, "the exporters run without the SELinux policy that this release needs");
        }
        state.memory.without_policy.extend((machines.wanted == Wanted::Without).then(|| name.clone()));
        for PoolWait { name, has_arrived, .. } in &machines.waits {
            if *has_arrived {
                state.memory.changing.remove(name)
            } else {
                state.memory.changing.insert(name.clone())
            };
        }
        let has_moved = view.running_policy() == Some(Policy::Custom);
        decision
            .unfinished
            .policy
            .extend((machines.policy(view) == Policy::Custom && !has_moved).then(|| name.clone()));
    }
    decision.outcome = writes(snapshot, state, &mut decision.writes);
    let edits = decision.writes.iter().filter(|(_, write)| matches!(write, Write::Reboot(_) | Write::Postponed(..)));
    decision.unfinished.edits.extend(edits.map(|(at, _)| snapshot.pools[*at].pool.name.clone()));
    decision
}

fn writes(snapshot: &mut Snapshot<'_>, state: &mut State, writes: &mut Vec<(usize, Write)>) -> Result<(), Stop> {
    let Snapshot { group, pools, found, now } = snapshot;
    let rules = &group.common.rules;

    // Before the wait: a node that reboots into new kubelet settings should start its exporter with them.
    let mut templates = Vec::with_capacity(pools.len());
    for (at, (view, found)) in pools.iter().zip(&*found).enumerate() {
        let decided = exporter_config::decide(view, found, &mut state.notices);
        let (config_hash, write) = decided.map_err(|stop| stop.reason("ConfigMapFailed"))?;
        writes.extend(write.map(|write| (at, Write::ConfigMap(write))));
        writes.extend((found.has_foreign_status && !group.is_suspended).then_some((at, Write::ClearStatus)));
        templates.push(Template {
            policy: found.machines.as_ref().map_or(Policy::BuiltIn, |it| it.policy(view)),
            config_hash,
        });
    }

    let (mut held, mut has_pending) = (Vec::new(), false);
    for (at, (view, found)) in pools.iter().zip(&mut *found).enumerate() {
        let Some(machines) = &mut found.machines else { continue };
        let is_losing_policy = machines.is_losing_policy(view);
        match config_write(view, machines, &templates[at], *now)? {
            Some(write @ Write::Postponed(_, None)) => {
                held.push(view.pool.name.clone());
                machines.waits.clear();
                writes.push((at, write));
            }
            write => {
                has_pending |= matches!(write, Some(Write::Reboot(_) | Write::Postponed(..)));
                writes.extend(write.map(|write| (at, write)));
            }
        }
        writes.extend(is_losing_policy.then_some((at, Write::Rescue)));
    }

    let waits = || found.iter().flat_map(|found| &found.machines).flat_map(|machines| &machines.waits);
    let sum = |count: fn(&Progress) -> i32| waits().map(|wait| count(&wait.nodes)).fold(0, i32::saturating_add);
    let is_rolling = waits().any(PoolWait::is_rolling);
    state.progress = is_rolling.then(|| Progress { done: sum(|nodes| nodes.done), total: sum(|nodes| nodes.total) });
    let outcome = pool_wait::outcome(waits(), &mut held);
    state.paused.extend(held);
    state.applied = outcome.is_ok();

    for (at, ((view, found), template)) in pools.iter().zip(&*found).zip(templates).enumerate() {
        let machines = found.machines.as_deref();
        // Exporters without the custom policy would be taken for a choice not to have it.
        // Where the group asks for it, they can stand in meanwhile, but none begins to on nodes that deny it the socket.
        let does_already = view.running_policy() == Some(Policy::BuiltIn);
        let stands_in = |it: &Machines| group.asks_for_policy && (it.release.labels_kubelet_socket || does_already);
        if machines
            .is_some_and(|it| it.wanted == Wanted::Custom && template.policy == Policy::BuiltIn && !stands_in(it))
        {
            state.applied = false;
            continue;
        }
        // Between two windows some nodes have the new kubelet settings and some have not.
        let is_interrupted =
            machines.is_some_and(|it| matches!(Hold::of(&it.pool), Hold::Ours { interrupted: Some(_) }));
        if is_interrupted && view.running.as_ref().is_some_and(|it| it.config_hash != template.config_hash) {
            state.applied = false;
            continue;
        }
        // A pause or a wait for a turn may last for weeks, which is too long to go without exporters.
        // Those of a paused pool could not be moved to another policy.
        let may_stay =
            |it: &Machines| !view.is_paused || (it.wanted == Wanted::Custom) == (template.policy == Policy::Custom);
        let is_lasting = (view.is_paused || has_pending)
            && machines.is_some_and(|it| it.nodes_have(template.policy) && may_stay(it));
        let goes_first = matches!(rules.restarts, Gate::Turn(_)) && rules.order.contains(&view.pool.name);
        match view.running_policy() {
            None if outcome.is_err() && !is_lasting => {}
            Some(policy) if outcome.is_err() => {
                let reserves = goes_first && is_rolling && !group.is_suspended;
                writes.extend(reserves.then_some((at, Write::Reserve(Template { policy, ..template }))));
            }
            _ => writes.push((at, Write::DaemonSet(template, restart(view)))),
        }
    }
    outcome
}

fn restart(view: &PoolView<'_>) -> Restart {
    match &view.group.common.rules.restarts {
        _ if view.group.is_suspended => Restart::Suspension,
        _ if view.is_paused => Restart::Pause,
        Gate::Open => Restart::Nothing,
        Gate::Turn(_) => Restart::Turn,
        Gate::Closed(stop) => Restart::Held(stop.clone()),
    }
}

/// The write to a pool's MachineConfig, if it needs one. It takes the pending change out of `machines`.
fn config_write(
    view: &PoolView<'_>,
    machines: &mut Machines,
    template: &Template,
    now: k8s_openapi::jiff::Timestamp,
) -> Result<Option<Write>, Stop> {
    let (name, rules) = (&view.pool.name, &view.group.common.rules);
    let (is_wanted, is_settled) = (machines.wanted == Wanted::Custom, !machines.waits.iter().any(PoolWait::is_rolling));
    let has_arrived = machines.pool.status.configuration.lists(&machine_config::name(name));
    let (live, labels, pending) = match &mut machines.config {
        Config::NotOurs => return Ok(None),
        Config::Impossible(stop) => return Err(stop.clone()),
        Config::Ours { live, labels, pending } => (live, labels, pending.take()),
    };
    let content = Content { labels: labels.clone(), release: machines.release };
    let Pending { reboot, exporters } = match pending {
        None => {
            let kept = live.clone().filter(|_| is_wanted && !view.group.is_suspended);
            return Ok(kept.map(|live| Write::Adopt(Box::new(content), live)));
        }
        Some(Err(stop)) => return Ok(Some(Write::Postponed(None, Some(stop)))),
        Some(Ok(pending)) => *pending,
    };
    let mut turn = reboot.turn(rules, now);
    let postponed = |turn, stop| Ok(Some(Write::Postponed(Some(turn), stop)));
    if view.group.is_suspended {
        return postponed(turn, Some(suspended(name)));
    }
    if view.is_paused && !rules.stages {
        return postponed(turn, None);
    }
    let mut first = None;
    if !is_wanted && view.running_policy() == Some(Policy::Custom) {
        let is_whole = is_settled && !view.is_paused;
        first = Some(if is_whole { ExporterMove::WholeTemplate(restart(view)) } else { ExporterMove::PolicyAlone });
        turn = turn.preparatory();
    } else if let Some(exporters) = exporters.filter(|_| !is_wanted && has_arrived && reboot.degraded.is_empty()) {
        let wait =
            format!("{name} keeps the custom SELinux policy until its exporters run without it: {}", exporters.cause);
        return postponed(turn, Some(Stop::wait(wait).reason(ROLLING)));
    }
    let template = Template { policy: if is_wanted { Policy::Custom } else { Policy::BuiltIn }, ..template.clone() };
    let pool_version = machines.pool.metadata.resource_version.clone();
    Ok(Some(Write::Reboot(Box::new(RebootStep { reboot, turn, content, template, first, pool_version }))))
}

impl Machines {
    fn live(&self) -> Option<&MachineConfig> {
        if let Config::Ours { live, .. } = &self.config { live.as_deref() } else { None }
    }

    /// The policy that the exporters are to run under once the pool has settled on its MachineConfig as that is now.
    fn policy(&self, view: &PoolView<'_>) -> Policy {
        // No exporter moves to a policy that someone has damaged, nor away from it while it waits for its turn.
        let is_usable = |config| loads_policy(config) || view.running_policy() == Some(Policy::Custom);
        let is_custom = match (&self.config, self.wanted == Wanted::Custom) {
            (Config::Ours { live, pending, .. }, true) => {
                live.as_deref().is_some_and(|it| pending.is_none() || is_usable(it))
            }
            // Exporters that have left it already stay away.
            (Config::Ours { live, .. }, false) => {
                live.as_deref().is_some_and(|it| it.metadata.deletion_timestamp.is_none() && is_usable(it))
                    && view.running_policy() != Some(Policy::BuiltIn)
            }
            (_, is_wanted) => is_wanted,
        };
        // A pool that we hold may not settle for weeks, and its exporters take edits meanwhile.
        let is_held_back = self.waits.iter().any(|wait| wait.standing == Standing::Held)
            && !(self.nodes_have(Policy::Custom) || view.running_policy() == Some(Policy::Custom));
        if is_custom && !is_held_back { Policy::Custom } else { Policy::BuiltIn }
    }

    /// Whether someone else has deleted the policy that the exporters run under, and they could run without it.
    fn is_losing_policy(&self, view: &PoolView<'_>) -> bool {
        // One that is put back before it is rendered costs no restart.
        let may_return =
            self.wanted == Wanted::Custom && self.pool.spec.configuration.lists(&machine_config::name(&view.pool.name));
        (view.running_policy(), self.policy(view)) == (Some(Policy::Custom), Policy::BuiltIn)
            && self.release.labels_kubelet_socket
            && !(may_return || view.is_paused || view.group.is_suspended)
    }

    /// Whether the nodes have the SELinux type of this policy.
    fn nodes_have(&self, policy: Policy) -> bool {
        let (pool, config) = (&self.pool, machine_config::name(self.pool.metadata.name.as_deref().unwrap_or_default()));
        let runs = pool.status.configuration.lists(&config);
        match policy {
            // The status names the last configuration that all nodes had, which some leave in a rollout that is cut short.
            Policy::Custom if self.waits.iter().any(|wait| wait.lacks_policy) => false,
            Policy::Custom => {
                runs && (pool.spec.configuration.lists(&config) || pool.status.updated_machine_count == 0)
            }
            Policy::BuiltIn => !runs || self.release.labels_kubelet_socket,
        }
    }
}

#[cfg(test)]
mod tests;
