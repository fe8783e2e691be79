//! The NUMAResourcesOperator controller: one tree for each node group.
//!
//! A group's pass is [`observe`], [`decide`] and [`act`].

mod act;
mod arrival;
mod coverage;
mod decide;
mod exporter_config;
mod exporters;
mod group;
pub(crate) mod image;
mod interfaces;
mod kubelet;
mod members;
mod observe;
mod plan;
mod pods;
mod pool_view;
mod pool_wait;
#[cfg(feature = "cli")]
pub(crate) mod preview;
mod prune;
mod rejected;
mod resolve;
pub(crate) mod rollout;
mod selinux;
mod shared;
mod snapshot;
mod state;
mod status;
mod status_conditions;
mod unsettled;

use std::sync::Arc;

use coppice_actors::{Claim, Context, Controller, Plan, Reader, Stop, Summary, Watch};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::ConfigMap};

use self::{
    act::Rounds,
    group::Group,
    observe::Pass,
    prune::Pruning,
    rollout::{
        counted::{Unfinished, end_turns},
        govern::Leave,
        recent::Recent,
        rules::Rules,
        send::Sender,
    },
    shared::Shared,
    state::State,
};
use crate::{
    Platform,
    api::{
        crd::{self, installed},
        machine_config::MachineConfig,
        operator::NUMAResourcesOperator,
        status::OperatorStatus,
    },
    platform::{cluster::Cluster, nodes, pools, release::Release, rendered},
};

/// The reason for any fault in the node groups.
const INVALID_GROUPS: &str = "ValidationErrorUnderNodeGroups";
/// The reason for an image that the operator has been told not to accept.
const CUSTOM_IMAGE: &str = "CustomUserImage";

pub(crate) struct Operator {
    cluster: Arc<Cluster>,
    recent: Recent,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Tree {
    Shared(Shared),
    Group(Group),
    /// A node group that cannot be acted on. Nothing of its pools is touched.
    Invalid {
        problem: String,
        reason: &'static str,
        rules: Arc<Rules>,
        /// `None` if the problem is that they cannot be told. Of groups that contest a pool, only the first has it here.
        pools: Option<Vec<String>>,
    },
}

impl Tree {
    /// Under `spec.rollout` the MachineConfigs have no owner reference, so that deleting the resource reboots nothing.
    fn set_ownership(&self, cx: &Context) {
        cx.adopt(super::adoption::by_node_groups);
        if self.rules().exist {
            cx.outlive_root::<MachineConfig>();
        }
    }

    fn rules(&self) -> &Rules {
        match self {
            Self::Shared(shared) => &shared.rules,
            Self::Group(group) => &group.common.rules,
            Self::Invalid { rules, .. } => rules,
        }
    }

    fn pools(&self) -> Vec<&str> {
        match self {
            Self::Shared(_) => Vec::new(),
            Self::Group(group) => group.pools.iter().map(|pool| pool.name.as_str()).collect(),
            Self::Invalid { pools, .. } => pools.iter().flatten().map(String::as_str).collect(),
        }
    }
}

impl Operator {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, recent: Recent::default() }
    }

    /// Pauses and resumes a group's pools. With `found`, which the pass has made of them, they may also ask for turns.
    async fn govern(&self, tree: &Tree, found: Option<&Unfinished>, cx: &Context) -> Result<(), Stop> {
        let (namespace, mut outcomes) = (&self.cluster.settings.namespace, Vec::new());
        let sender = Sender { rules: tree.rules(), release: Release::LATEST, namespace, recent: &self.recent };
        for pool in tree.pools() {
            let leave = match (tree, found) {
                (Tree::Group(group), Some(_)) if group.is_suspended => Leave::Suspended,
                (Tree::Group(_), Some(found)) if found.edits.contains(pool) => Leave::Edit,
                (Tree::Group(_), Some(_)) => Leave::Resume,
                _ => Leave::Pause,
            };
            outcomes.push(sender.govern(pool, leave, cx).await);
        }
        worst(outcomes)
    }
}

/// The first failure, or else the first wait.
fn worst(outcomes: impl IntoIterator<Item = Result<(), Stop>>) -> Result<(), Stop> {
    outcomes.into_iter().filter_map(Result::err).min_by_key(|stop| !stop.to_step().is_failed()).map_or(Ok(()), Err)
}

impl Controller for Operator {
    type Root = NUMAResourcesOperator;
    type Tree = Tree;
    type State = State;
    type Status = OperatorStatus;

    async fn plan(&self, root: &NUMAResourcesOperator, cx: &Reader) -> Result<Plan<Tree>, Stop> {
        plan::plan(&self.cluster, &self.recent, root, |governance| governance, cx).await
    }

    async fn reconcile(&self, tree: &Tree, state: &mut State, cx: &Context) -> Result<(), Stop> {
        // At a start every group's pass waits for the server at once, so what a group seldom or never runs is boxed.
        let (settings, recent, mut rounds) = (&self.cluster.settings, &self.recent, Rounds::default());
        tree.set_ownership(cx);
        let governs = settings.platform == Platform::OpenShift && !tree.rules().reboots.is_open();
        // A pause comes before all else, so that no other fault or wait can delay it.
        let paused = if governs && tree.rules().holds { Box::pin(self.govern(tree, None, cx)).await } else { Ok(()) };
        let mut outcome = match tree {
            Tree::Shared(shared) => {
                // Here, since a paused pool or a removed group may keep its MachineConfig for long with no write.
                if settings.platform == Platform::OpenShift {
                    Box::pin(cx.update_owner_references::<MachineConfig>()).await?;
                }
                return Box::pin(shared.reconcile(settings, state, cx)).await;
            }
            Tree::Group(group) => {
                let last = state.take_findings();
                let outcome = Pass { group, settings, recent, cx }.run(state, &mut rounds).await;
                // What the last pass found says more than half of what this one would have.
                if cx.is_superseded() {
                    *state = State { memory: std::mem::take(&mut state.memory), ..last };
                }
                outcome
            }
            Tree::Invalid { problem, reason, .. } => {
                rounds.unfinished = Some(Unfinished::default());
                Err(Stop::fail(problem).reason(*reason))
            }
        };
        if governs && !cx.is_superseded() {
            let governed = match paused {
                Ok(()) => Box::pin(self.govern(tree, rounds.unfinished.as_ref(), cx)).await,
                failed => failed,
            };
            if governed.as_ref().is_err_and(|stop| stop.to_step().reason() != state::UPDATING) {
                state.progress = None;
            }
            outcome = worst([governed, outcome]);
        }
        // A pass that could not read its pools has no evidence to end a turn on.
        if let Some(unfinished) = rounds.unfinished.filter(|_| tree.rules().exist) {
            Box::pin(end_turns(&tree.pools(), &unfinished, tree.rules(), &settings.namespace, recent, cx)).await?;
        }
        outcome
    }

    async fn prune(&self, trees: &[Arc<Tree>], cx: &Context) -> Result<(), Stop> {
        let settings = &self.cluster.settings;
        cx.adopt(super::adoption::by_node_groups);
        let mut outcomes = Vec::new();
        if let Some(pruning) = Pruning::of(trees, settings, &self.recent, cx) {
            outcomes.push(pruning.delete_strays().await);
            outcomes.extend(pruning.release_pools().await);
            outcomes.push(pruning.wait_for_reboots().await);
        }
        if let Some(rules) = trees.first().map(|tree| tree.rules()) {
            Box::pin(end_turns(&[], &Unfinished::default(), rules, &settings.namespace, &self.recent, cx)).await?;
        }
        worst(outcomes)
    }

    fn status(&self, summary: &Summary<'_, Self>) -> OperatorStatus {
        status::status(&self.cluster.settings, summary)
    }

    fn name(&self) -> String {
        "coppice/node-groups".into()
    }

    fn claim(&self, stored: Option<&OperatorStatus>) -> Claim<OperatorStatus> {
        let blank = OperatorStatus::default();
        let stored = stored.unwrap_or(&blank);
        let take = |related_objects| OperatorStatus { related_objects, ..stored.clone() };
        super::claim::claim(&self.cluster.settings.namespace, &stored.related_objects, stored.daemonsets.first(), take)
    }

    fn watches(&self) -> Vec<Watch> {
        let settings = &self.cluster.settings;
        let mut watches = vec![
            Watch::all::<DaemonSet>().within(&settings.namespace),
            Watch::all::<ConfigMap>().within(&settings.namespace),
            Watch::all::<installed::CustomResourceDefinition>().named(crd::name::<NUMAResourcesOperator>()),
        ];
        if settings.platform == Platform::OpenShift {
            watches.push(pools::watch());
            watches.extend(rejected::watches());
            watches.push(Watch::all::<MachineConfig>().trim(rendered::trim));
        }
        watches.push(nodes::watch().optional());
        watches.extend(pods::watches(&settings.namespace));
        watches.extend(kubelet::mirror_watch(settings.platform));
        watches.extend(shared::watches(settings));
        watches.extend(self.cluster.watches());
        watches
    }
}
