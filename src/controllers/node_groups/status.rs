//! The NUMAResourcesOperator's status, as a pure function of its trees' reports.

use coppice_actors::{Summary, TurnState};
use indexmap::{IndexMap, IndexSet};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    Operator, Tree, rollout,
    state::{GapCause, Nodes, ROLLING, UPDATING},
    status_conditions::{Report, conditions, group, state},
};
use crate::{
    Platform, Settings,
    api::{
        conditions::observed_generation,
        status::{GroupSummary, NamespacedName, OperatorStatus, PoolSummary, RelatedObject, TreeStatus},
        text::some,
    },
    manifests::exporter_name,
};

/// The condition that tells that the lists were left out.
const TRUNCATED: &str = "StatusTruncated";

pub(super) fn status(settings: &Settings, summary: &Summary<'_, Operator>) -> OperatorStatus {
    let blank = OperatorStatus::default();
    let stored = summary.stored.unwrap_or(&blank);
    let mut conditions = conditions(summary, &stored.conditions);
    let Some(Tree::Shared(shared)) = summary.shared.as_ref().map(|shared| shared.tree) else {
        // The plan failed and touched nothing, so the lists still tell what is deployed.
        conditions.extend(stored.conditions.iter().find(|condition| condition.type_ == TRUNCATED).cloned());
        let observed_generation =
            observed_generation(summary, stored.observed_generation, conditions != stored.conditions);
        let mut lists = if summary.brief { blank.clone() } else { stored.clone() };
        if lists.related_objects.is_empty() {
            // The namespace there tells which installation the resource belongs to.
            lists.related_objects = related_kinds(settings);
        }
        return OperatorStatus { observed_generation, conditions, ..lists };
    };

    let mut status =
        OperatorStatus { conditions, related_objects: related_kinds(settings), ..OperatorStatus::default() };
    status.observed_generation = summary.root.metadata.generation.filter(|_| shared.stores_details);
    status.exporter_image = shared.stores_details.then(|| shared.images.in_use.clone());
    status.turns = rollout::status::turns(&summary.turns, &shared.rules, summary.brief);
    if summary.brief {
        let message = format!("the lists of {} node groups are too large to store", summary.trees.len());
        status.conditions.push(summary.condition(&stored.conditions, TRUNCATED, true, TRUNCATED, &message));
        return status;
    }
    if shared.stores_trees {
        let before: IndexMap<_, _> = stored.trees.iter().map(|tree| (tree.name.as_str(), tree)).collect();
        let tree = |report: &Report<'_>| tree_status(report, before.get(report.name).copied(), Time(summary.now));
        status.trees = summary.trees.iter().map(tree).collect();
        let holders: IndexSet<_> =
            summary.turns.iter().filter(|it| it.state == TurnState::Held).map(|it| &it.tree).collect();
        status.trees.iter_mut().for_each(|tree| tree.has_turn = holders.contains(&tree.name));
        if !shared.stores_details {
            status.trees.iter_mut().for_each(|tree| tree.nodes = None);
        }
    }
    summary.trees.iter().for_each(|report| list_pools(settings, report, &mut status));
    status
}

/// Whether the report's state is about the tree's present value, which it is not while a changed tree's pass runs.
fn is_current(report: &Report<'_>) -> bool {
    group(report).is_some() && report.reported
}

fn tree_status(report: &Report<'_>, before: Option<&TreeStatus>, now: Time) -> TreeStatus {
    let (state, step) = (state(report.step), report.step);
    let reason = if step.is_done() { "Available" } else { step.reason() };
    let progress = report.state.progress.filter(|progress| is_current(report) && progress.total > 0);
    let message = match (reason, progress) {
        (UPDATING, Some(nodes)) => format!("{} ({}/{} nodes)", step.message(), nodes.done, nodes.total),
        (ROLLING, Some(pods)) => format!("{} ({}/{} pods)", step.message(), pods.done, pods.total),
        _ if step.is_done() => notice(report),
        _ => step.message().to_owned(),
    };
    let nodes = match &report.state.nodes {
        Nodes::Counted(count, _) if group(report).is_some() => Some(*count),
        _ => None,
    };
    let unchanged = before.filter(|before| before.state == state && before.reason == reason);
    let last_transition_time = unchanged.map_or(now, |before| before.last_transition_time.clone());
    TreeStatus {
        name: report.name.into(),
        state,
        reason: reason.into(),
        message,
        progress,
        nodes,
        has_turn: false,
        last_transition_time,
    }
}

/// What an admin should know about a group that is done.
fn notice(report: &Report<'_>) -> String {
    let objection = group(report).and_then(|group| group.objection.as_ref());
    let gaps = match &report.state.nodes {
        Nodes::Counted(_, gaps) => &gaps[..],
        _ => &[],
    };
    let gaps = gaps.iter().filter(|gap| gap.cause != GapCause::ExporterNotReady).map(|gap| &gap.message);
    let suspended = group(report).filter(|group| group.is_suspended).map(|_| "it is suspended".to_owned());
    some(&objection.into_iter().chain(&suspended).chain(gaps).chain(&report.state.notices).collect::<Vec<_>>(), "; ")
}

fn list_pools(settings: &Settings, report: &Report<'_>, status: &mut OperatorStatus) {
    let config =
        group(report).filter(|_| is_current(report) && report.state.applied).map(|group| group.exporter.config());
    for pool in report.tree.pools() {
        let set = NamespacedName { namespace: settings.namespace.clone(), name: exporter_name(pool) };
        if report.step.is_done() {
            status.related_objects.push(RelatedObject::new("apps", "daemonsets", Some(&set.namespace), &set.name));
            status.daemonsets.push(set.clone());
        }
        if let Some(config) = config.clone() {
            status.node_groups.push(GroupSummary { selector: pool.into(), daemonsets: set, config });
        }
        if settings.platform == Platform::OpenShift {
            let conditions = group(report).and(report.state.conditions.get(pool)).cloned().unwrap_or_default();
            status.machineconfigpools.push(PoolSummary { name: pool.into(), config: config.clone(), conditions });
        }
    }
}

fn related_kinds(settings: &Settings) -> Vec<RelatedObject> {
    let kind = |group, resource| RelatedObject::new(group, resource, None, "");
    let mut related = vec![RelatedObject::new("", "namespaces", None, &settings.namespace)];
    if settings.platform.has_openshift_apis() {
        related.extend(
            ["kubeletconfigs", "machineconfigs"].map(|resource| kind("machineconfiguration.openshift.io", resource)),
        );
    }
    related.push(kind("topology.node.k8s.io", "noderesourcetopologies"));
    related
}
