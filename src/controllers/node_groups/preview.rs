//! The node groups' controller as `coppice plan` runs it: the same reads and the same decision, with no wait.
//!
//! A reboot that waits for its turn, its approval or its pool is a reboot all the same, so each change to a MachineConfig
//! is taken as made and rolled out before the rest is decided.

use std::sync::Arc;

use coppice_actors::{Context, Controller, Plan, Previewable, Reader, Stop, Summary, Watch};

use super::{
    Operator, Tree,
    act::Rounds,
    decide::{Content, Decision, Write, decide},
    observe::Pass,
    plan::{self, Governance},
    prune::Pruning,
    rollout::{
        record::Upkeep,
        rules::{Gate, Rules},
    },
    snapshot::Config,
    state::State,
};
use crate::{api::operator::NUMAResourcesOperator, platform::cluster::Cluster};

pub(crate) struct Previewed {
    operator: Operator,
    /// What is wrong with `spec.rollout`. A preview has no status to tell it in.
    fault: std::sync::OnceLock<Stop>,
}

impl Previewed {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { operator: Operator::new(cluster), fault: Default::default() }
    }
}

impl Previewable for Previewed {}

impl Controller for Previewed {
    type Root = NUMAResourcesOperator;
    type Tree = Tree;
    type State = ();
    type Status = ();

    async fn plan(&self, root: &NUMAResourcesOperator, cx: &Reader) -> Result<Plan<Tree>, Stop> {
        let without_turns = |Governance { rules, .. }| {
            rules.fault().map(|fault| self.fault.set(fault.clone()));
            let rules = Rules { reboots: Gate::Open, restarts: Gate::Open, ..rules };
            // The record is that of a resource which may never be applied.
            Governance { rules, record: Upkeep::Nothing, has_budgets: false }
        };
        plan::plan(&self.operator.cluster, &self.operator.recent, root, without_turns, cx).await
    }

    async fn reconcile(&self, tree: &Tree, _: &mut (), cx: &Context) -> Result<(), Stop> {
        let (Operator { cluster, recent }, mut state) = (&self.operator, State::default());
        state.memory.has_warned = true;
        let Tree::Group(group) = tree else { return self.operator.reconcile(tree, &mut state, cx).await };
        tree.set_ownership(cx);
        let pass = Pass { group, settings: &cluster.settings, recent, cx };
        cx.phase("MachineConfigPool");
        let (mut snapshot, mut made) = (pass.observe(&state.memory).await?, Vec::new());
        for (view, machines) in snapshot
            .pools
            .iter()
            .zip(&mut snapshot.found)
            .filter_map(|(it, found)| Some((it, found.machines.as_mut()?)))
        {
            machines.waits.clear();
            let is_held = group.is_suspended || (view.is_paused && !group.common.rules.stages);
            let Config::Ours { live, labels, pending } = &mut machines.config else { continue };
            if let Some(Ok(pending)) = pending.take_if(|pending| pending.is_ok() && !is_held) {
                *live = pending.reboot.edit.after.clone().map(Box::new);
                made.push((pending.reboot, Content { labels: labels.clone(), release: machines.release }));
            }
        }
        let (Decision { mut writes, outcome, .. }, mut rounds) = (decide(&mut snapshot, &mut state), Rounds::default());
        let later = writes.split_off(
            writes.iter().take_while(|(_, write)| matches!(write, Write::ConfigMap(_) | Write::ClearStatus)).count(),
        );
        pass.act(&snapshot.pools, writes, &mut state, &mut rounds).await?;
        for (reboot, content) in &made {
            pass.write_config(reboot, content).await?;
        }
        let is_made = |at: usize| made.iter().any(|(reboot, _)| reboot.pool == group.pools[at].name);
        let later = later.into_iter().filter(|(at, write)| match write {
            Write::Adopt(..) => !is_made(*at),
            write => !matches!(write, Write::Rescue),
        });
        pass.act(&snapshot.pools, later.collect(), &mut state, &mut rounds).await?;
        rounds.outcome(outcome, &mut state)
    }

    async fn prune(&self, trees: &[Arc<Tree>], cx: &Context) -> Result<(), Stop> {
        cx.adopt(crate::controllers::adoption::by_node_groups);
        if let Some(pruning) = Pruning::of(trees, &self.operator.cluster.settings, &self.operator.recent, cx) {
            pruning.delete_strays().await?;
        }
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    fn status(&self, _: &Summary<'_, Self>) {}

    fn name(&self) -> String {
        self.operator.name()
    }

    fn watches(&self) -> Vec<Watch> {
        self.operator.watches()
    }
}
