//! One pass over one node group: it observes, decides, and makes the writes whose wait is over.

use std::collections::{BTreeMap, BTreeSet};

use coppice_actors::{Ensured, Error, Stop, Turn};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;

use super::{
    decide::{Content, Decision, ExporterMove, RebootStep, Restart, Write, decide},
    exporters::{Exporters, clear_foreign_status},
    observe::Pass,
    pool_view::{PoolView, Template},
    pool_wait::{paused, suspended},
    rollout::{FOR_TURN, REBOOTS, RESTARTS, counted::Unfinished, reboot::Reboot},
    snapshot::Snapshot,
    state::State,
};
use crate::{
    api::machine_config::{MachineConfig, MachineConfigPool},
    manifests::{machine_config, security::Policy},
};

/// What the rounds of a pass have done so far.
#[derive(Default)]
pub(super) struct Rounds {
    /// What a change waits for, while the rest of the pass goes on without it.
    deferred: Option<Box<Stop>>,
    /// The pools whose template a pause holds back.
    paused: Vec<String>,
    /// The pool whose write has had its dry run and its fresh view.
    prepared: Option<usize>,
    /// The pools that were prepared and then had to wait, and for what. Two such would take turns to prepare for ever.
    waiting: BTreeMap<usize, Option<Box<Stop>>>,
    /// The pools that have had their write. A second one is left to the next pass, so that a fight cannot loop here.
    written: BTreeSet<usize>,
    /// Set once the pools have been read.
    pub(super) unfinished: Option<Unfinished>,
}

#[derive(PartialEq)]
pub(super) enum Round {
    /// The cluster or our view of it has changed, so the rest of the decision is void.
    Again,
    Last,
}

impl Rounds {
    fn defer(&mut self, stop: Stop) {
        self.deferred.get_or_insert(Box::new(stop));
    }

    fn keep_restart(&mut self, keeps: bool) {
        self.unfinished.iter_mut().for_each(|unfinished| unfinished.template |= keeps);
    }

    /// How the pass ends if the group itself ends with `outcome`.
    pub(super) fn outcome(&mut self, outcome: Result<(), Stop>, state: &mut State) -> Result<(), Stop> {
        let outcome = outcome.and(if self.paused.is_empty() { Ok(()) } else { Err(paused(&self.paused)) });
        match (outcome, self.deferred.take()) {
            (Err(stop), _) if stop.to_step().is_failed() => Err(stop),
            (_, Some(wait)) => {
                state.progress = None;
                Err(*wait)
            }
            (outcome, None) => outcome,
        }
    }
}

impl Pass<'_> {
    pub(super) async fn run(&self, state: &mut State, rounds: &mut Rounds) -> Result<(), Stop> {
        let (pools, outcome) = loop {
            self.cx.phase("MachineConfigPool");
            let mut snapshot = self.observe(&state.memory).await?;
            let Decision { writes, outcome, unfinished } = decide(&mut snapshot, state);
            let Snapshot { pools, found, .. } = snapshot;
            drop(found);
            (rounds.deferred, rounds.unfinished) = (None, Some(unfinished));
            match self.act(&pools, writes, state, rounds).await {
                Ok(Round::Again) => {}
                acted => break (pools, acted.and(outcome)),
            }
        };
        // The nodes are counted however far the group has come.
        let exporters = Box::pin(Exporters::read(&pools, self.cx)).await?;
        state.nodes = exporters.nodes();
        let outcome = match outcome {
            Ok(()) if rounds.paused.is_empty() => exporters.wait(state, self.cx),
            outcome => {
                state.memory.deadlines.clear();
                outcome
            }
        };
        state.memory.has_run = true;
        rounds.outcome(outcome, state)
    }

    pub(super) async fn act(
        &self,
        pools: &[PoolView<'_>],
        writes: Vec<(usize, Write)>,
        state: &mut State,
        rounds: &mut Rounds,
    ) -> Result<Round, Stop> {
        let (cx, is_applied) = (self.cx, std::mem::take(&mut state.applied));
        let (mut are_current, mut phase) = (true, "ConfigMap");
        cx.phase(phase);
        for (at, write) in writes {
            let view = &pools[at];
            let next = match write {
                Write::ConfigMap(_) => "ConfigMap",
                Write::Adopt(..) | Write::Reboot(_) | Write::Postponed(..) => "MachineConfig",
                _ => "DaemonSet",
            };
            if std::mem::replace(&mut phase, next) != next {
                cx.phase(next);
            }
            match write {
                Write::ConfigMap(write) => Box::pin(write.send(view, cx)).await?,
                Write::Adopt(content, live) => Box::pin(self.adopt(&content, &live)).await?,
                Write::Reboot(step) => {
                    if let Some(wait) = rounds.waiting.get(&at) {
                        rounds.deferred = rounds.deferred.take().or(wait.clone());
                        continue;
                    }
                    let was_prepared = rounds.prepared == Some(at);
                    if Box::pin(self.reboot(at, view, &step, state, rounds)).await? == Round::Again {
                        return Ok(Round::Again);
                    }
                    rounds.waiting.extend(was_prepared.then(|| (at, rounds.deferred.clone())));
                }
                Write::Postponed(turn, stop) => {
                    if let Some(turn) = turn {
                        Box::pin(self.sender().postpone(&turn, cx)).await;
                    }
                    stop.into_iter().for_each(|stop| rounds.defer(stop));
                }
                Write::Rescue => Box::pin(self.set_policy(view, Policy::BuiltIn)).await?,
                Write::DaemonSet(template, restart) => {
                    are_current &= self.daemon_set(view, &template, &restart, rounds).await?
                }
                Write::Reserve(template) => {
                    if Box::pin(self.would_restart(view, &template)).await? {
                        rounds.keep_restart(Box::pin(cx.take_turn(&Turn::default().of(RESTARTS))).await.is_ok());
                    }
                }
                Write::ClearStatus => drop(Box::pin(cx.update_guarded(&view.key, clear_foreign_status)).await?),
            }
        }
        state.applied = is_applied && are_current;
        Ok(Round::Last)
    }

    /// Queues, prepares all that is slow, has the pass look again, takes the turn, and writes.
    async fn reboot(
        &self,
        at: usize,
        view: &PoolView<'_>,
        RebootStep { reboot, turn, content, template, first, pool_version }: &RebootStep,
        state: &mut State,
        rounds: &mut Rounds,
    ) -> Result<Round, Stop> {
        let (cx, sender, name) = (self.cx, self.sender(), &view.pool.name);
        if rounds.written.contains(&at) {
            cx.wake_after(std::time::Duration::from_secs(1));
            rounds.defer(Stop::wait(format!("the MachineConfig of {name} has just changed")));
            return Ok(Round::Last);
        }
        let is_prepared = rounds.prepared.take_if(|pool| *pool == at).is_some();
        if let Err(wait) = sender.ask(reboot, turn, is_prepared, cx).await {
            rounds.defer(wait);
            return Ok(Round::Last);
        }
        if !is_prepared {
            cx.phase("DaemonSet");
            sender
                .sent(reboot, turn, cx.dry_run(&view.key, |set| view.apply(template, set)).await.map(|()| false), cx)
                .await?;
            cx.phase("MachineConfig");
            sender.catch_up(name, cx).await?;
            let version = cx.get::<MachineConfigPool>(name).await?.and_then(|pool| pool.metadata.resource_version);
            // Without rules nothing but the pool itself has a say.
            if !sender.rules.reboots.is_open() || version != *pool_version {
                rounds.prepared = Some(at);
                return Ok(Round::Again);
            }
        }
        match first {
            Some(ExporterMove::PolicyAlone) => self.set_policy(view, template.policy).await?,
            Some(ExporterMove::WholeTemplate(restart)) => {
                cx.phase("DaemonSet");
                let has_turn = !(sender.rules.reboots.is_open() || reboot.is_staged);
                if !self.daemon_set(view, template, restart, rounds).await? && !has_turn {
                    return Ok(Round::Last);
                }
            }
            None => {
                sender.sent(reboot, turn, self.write_config(reboot, content).await, cx).await?;
                state
                    .memory
                    .changing
                    .extend(reboot.effects.iter().map(|effect| effect.pool.clone()).chain([name.clone()]));
            }
        }
        rounds.written.insert(at);
        Ok(Round::Again)
    }

    /// Tells whether it wrote.
    pub(super) async fn write_config(&self, reboot: &Reboot, content: &Content) -> Result<bool, Error> {
        let name = machine_config::name(&reboot.pool);
        if reboot.edit.after.is_none() {
            return self.cx.delete::<MachineConfig>(&name).await;
        }
        // The turn is for a change, so one that has been deleted meanwhile is not made again under it.
        let existed = reboot.edit.before.is_some();
        Ok(self.ensure_config(&name, content, |config| !existed || config.metadata.uid.is_some()).await?
            != Ensured::Unchanged)
    }

    async fn adopt(&self, content: &Content, live: &MachineConfig) -> Result<(), Error> {
        let is_as_seen = |config: &MachineConfig| config.spec == live.spec && config.labels() == live.labels();
        self.ensure_config(&live.name_any(), content, is_as_seen).await.map(drop)
    }

    /// Writes nothing to a MachineConfig that `is_expected` does not accept. Such a one wakes the group.
    async fn ensure_config(
        &self,
        name: &str,
        Content { labels, release }: &Content,
        is_expected: impl Fn(&MachineConfig) -> bool,
    ) -> Result<Ensured, Error> {
        let change = |config: &mut MachineConfig| {
            is_expected(config).then(|| machine_config::apply(config, labels, release)).ok_or(None)
        };
        let written =
            self.cx.try_ensure_admitted::<_, Option<Error>>(name, &["labels", "files", "units"], change).await;
        written.or_else(|error| error.map_or(Ok(Ensured::Unchanged), Err))
    }

    /// Tells whether the DaemonSet has the template afterwards.
    async fn daemon_set(
        &self,
        view: &PoolView<'_>,
        template: &Template,
        restart: &Restart,
        rounds: &mut Rounds,
    ) -> Result<bool, Stop> {
        if *restart != Restart::Nothing && !Box::pin(self.may_write(view, template, restart, rounds)).await? {
            return Ok(false);
        }
        if *restart != Restart::Suspension {
            let required = ["tolerations", "nodeSelector", "affinity", "args"];
            let written = self.cx.ensure_admitted(&view.key, &required, |set| view.apply(template, set)).await;
            // A template that fails keeps its turn, so that it goes no further.
            rounds.keep_restart(written.is_err());
            written?;
        }
        Ok(true)
    }

    async fn may_write(
        &self,
        view: &PoolView<'_>,
        template: &Template,
        restart: &Restart,
        rounds: &mut Rounds,
    ) -> Result<bool, Stop> {
        let (cx, name) = (self.cx, &view.pool.name);
        let wait = match restart {
            Restart::Suspension if view.running.is_none() => suspended(name),
            _ if !self.would_restart(view, template).await? => return Ok(true),
            Restart::Nothing => return Ok(true),
            Restart::Suspension => suspended(name),
            Restart::Pause => {
                rounds.paused.push(name.clone());
                return Ok(false);
            }
            Restart::Held(stop) => stop.clone(),
            Restart::Turn => match cx.take_turn(&Turn::default().of(RESTARTS)).await {
                Ok(()) => {
                    cx.event("TurnTaken", &format!("{name} has its turn to restart its exporters")).await;
                    return Ok(true);
                }
                Err(wait) if wait.to_step().reason() == FOR_TURN => {
                    Stop::wait(format!("{name} waits for its turn to restart its exporters")).reason(FOR_TURN)
                }
                Err(stop) => stop,
            },
        };
        // A new policy is part of the reboot's turn. Waiting here for a second turn could deadlock the two budgets.
        let is_new_policy = view.running_policy() != Some(template.policy) && *restart != Restart::Suspension;
        if is_new_policy && cx.held_turns(REBOOTS).await.iter().any(|held| held.name == *name) {
            self.set_policy(view, template.policy).await?;
            if !self.would_restart(view, template).await? {
                return Ok(true);
            }
        }
        rounds.defer(wait);
        Ok(false)
    }

    async fn set_policy(&self, view: &PoolView<'_>, policy: Policy) -> Result<(), Error> {
        let change = |set: &mut DaemonSet| set.spec.is_some().then(|| view.apply_policy(policy, set)).ok_or(None);
        self.cx.try_ensure::<_, Option<Error>>(&view.key, change).await.err().flatten().map_or(Ok(()), Err)
    }

    async fn would_restart(&self, view: &PoolView<'_>, template: &Template) -> Result<bool, Error> {
        let apply = |set: &mut DaemonSet| view.apply(template, set);
        let Some(mut set) = self.cx.get::<DaemonSet>(&view.key).await? else { return Ok(false) };
        let before = set.spec.as_ref().map(|spec| spec.template.clone());
        apply(&mut set);
        // A difference that admission made is no change of ours.
        Ok(set.spec.map(|spec| spec.template) != before && self.cx.would_write(&view.key, apply).await?)
    }
}
