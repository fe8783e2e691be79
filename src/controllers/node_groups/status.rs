//! The NUMAResourcesOperator's status, as a pure function of its trees' reports.

use std::collections::HashMap;

use coppice_actors::{Step, Summary, TreeSummary};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::{
    INVALID_GROUPS, Operator, Tree,
    kubelet::ConfigFile,
    pool_wait::{NODE_DEGRADED, RENDER_DEGRADED, UPDATING},
    state::{PAUSED, ROLLING},
    tree::Group,
};
use crate::{
    Platform, Settings,
    api::{
        conditions::{self, INTERNAL_ERROR, Verdict},
        status::{GroupSummary, NamespacedName, OperatorStatus, PoolSummary, RelatedObject, TreeState, TreeStatus},
    },
    manifests::exporter_name,
};

/// Failures that keep their reason in the Degraded condition. Any other is an `InternalError`.
const DEGRADED_REASONS: [&str; 5] =
    [INVALID_GROUPS, "IncorrectNUMAResourcesOperatorResourceName", "CustomUserImage", NODE_DEGRADED, RENDER_DEGRADED];
/// The condition that tells that the lists were left out.
const TRUNCATED: &str = "StatusTruncated";

type Report<'a> = TreeSummary<'a, Operator>;

pub(super) fn status(settings: &Settings, summary: &Summary<'_, Operator>) -> OperatorStatus {
    let blank = OperatorStatus::default();
    let stored = summary.stored.unwrap_or(&blank);
    let verdict = verdict(summary);
    let mut conditions = conditions::base(summary, &stored.conditions, &verdict);
    conditions.push(paused_condition(summary, &stored.conditions));
    conditions.extend(conditions::kstatus(summary, &stored.conditions, &verdict));
    let Some(Tree::Shared(shared)) = summary.shared.as_ref().map(|shared| shared.tree) else {
        // The plan failed and touched nothing, so the lists still tell what is deployed.
        conditions.extend(stored.conditions.iter().find(|condition| condition.type_ == TRUNCATED).cloned());
        let observed_generation =
            conditions::observed_generation(summary, stored.observed_generation, conditions != stored.conditions);
        let lists = if summary.brief { blank.clone() } else { stored.clone() };
        return OperatorStatus { observed_generation, conditions, ..lists };
    };

    let mut status =
        OperatorStatus { conditions, related_objects: related_kinds(settings), ..OperatorStatus::default() };
    status.observed_generation = summary.root.metadata.generation.filter(|_| shared.stores_trees);
    if summary.brief {
        let message = format!("the lists of {} node groups are too large to store", summary.trees.len());
        status.conditions.push(summary.condition(&stored.conditions, TRUNCATED, true, TRUNCATED, &message));
        return status;
    }
    if shared.stores_trees {
        let before: HashMap<_, _> = stored.trees.iter().map(|tree| (tree.name.as_str(), tree)).collect();
        let tree = |report: &Report<'_>| tree_status(report, before.get(report.name).copied(), Time(summary.now));
        status.trees = summary.trees.iter().map(tree).collect();
    }
    summary.trees.iter().for_each(|report| list_pools(settings, report, &mut status));
    status
}

fn verdict(summary: &Summary<'_, Operator>) -> Verdict {
    let groups = || summary.trees.iter().filter_map(group);
    let message = |detail: &str| {
        let counts = counts(&summary.trees);
        [counts.as_str(), detail].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
    };
    match summary.step {
        Step::Done => match groups().filter_map(|group| group.objection.as_deref()).collect::<Vec<_>>() {
            objections if objections.is_empty() => Verdict::Available { message: String::new() },
            objections => Verdict::Degraded { reason: INVALID_GROUPS.into(), message: objections.join("\n") },
        },
        Step::Failed { reason, .. } if reason == INVALID_GROUPS && !summary.trees.is_empty() => {
            // All offenders at once, so that they can be mended in one edit.
            let steps = summary.trees.iter().map(|report| report.step);
            let problems: Vec<_> = steps.filter(|step| step.reason() == INVALID_GROUPS).map(Step::message).collect();
            Verdict::Degraded { reason: INVALID_GROUPS.into(), message: message(&problems.join("\n")) }
        }
        Step::Failed { reason, message: detail, .. } => {
            let reason = DEGRADED_REASONS.into_iter().find(|known| known == reason).unwrap_or(INTERNAL_ERROR);
            Verdict::Degraded { reason: reason.into(), message: message(detail) }
        }
        // Paused pools have a condition of their own, so the detail goes to a tree that is moving. Pods come first,
        // since they are the nearer end.
        Step::Ongoing { .. } => {
            let first = |reason| summary.trees.iter().map(|report| report.step).find(|step| step.reason() == reason);
            let (reason, detail) = first(ROLLING)
                .or_else(|| first(UPDATING))
                .map_or(("Progressing", ""), |step| (step.reason(), step.message()));
            Verdict::Progressing { reason: reason.into(), message: message(detail) }
        }
    }
}

fn group<'a>(report: &Report<'a>) -> Option<&'a Group> {
    match report.tree {
        Tree::Group(group) => Some(group),
        _ => None,
    }
}

fn state(step: &Step) -> TreeState {
    match step {
        Step::Done => TreeState::Completed,
        Step::Ongoing { .. } => TreeState::Updating,
        Step::Failed { .. } => TreeState::Failed,
    }
}

/// Such as `1/3 completed, 2/3 updating`.
fn counts(reports: &[Report<'_>]) -> String {
    let words = [(TreeState::Completed, "completed"), (TreeState::Updating, "updating"), (TreeState::Failed, "failed")];
    let part = |(wanted, word)| {
        let count = reports.iter().filter(|report| state(report.step) == wanted).count();
        (count > 0).then(|| format!("{count}/{} {word}", reports.len()))
    };
    words.into_iter().filter_map(part).collect::<Vec<_>>().join(", ")
}

fn paused_condition(summary: &Summary<'_, Operator>, stored: &[Condition]) -> Condition {
    let trees_run = summary.shared.as_ref().is_some_and(|shared| shared.step.is_done());
    let groups = summary.trees.iter().filter(|report| group(report).is_some());
    let mut pools: Vec<_> = groups.flat_map(|report| &report.state.paused).map(String::as_str).collect();
    pools.sort_unstable();
    if !pools.is_empty() {
        summary.condition(stored, PAUSED, true, PAUSED, &format!("detected paused MCPs: {}", pools.join(", ")))
    } else if trees_run {
        summary.condition(stored, PAUSED, false, PAUSED, "")
    } else {
        summary.unjudged_condition(stored, PAUSED)
    }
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
        _ if step.is_done() => group(report).map(notice).unwrap_or_default(),
        _ => step.message().to_owned(),
    };
    let unchanged = before.filter(|before| before.state == state && before.reason == reason);
    let last_transition_time = unchanged.map_or(now, |before| before.last_transition_time.clone());
    TreeStatus {
        name: report.name.into(),
        state,
        reason: reason.into(),
        message,
        progress,
        nodes: None,
        last_transition_time,
    }
}

/// What an admin should know about a group that is done.
fn notice(group: &Group) -> String {
    let ignoring = group.pools.iter().find(|pool| pool.config == ConfigFile::Absent { ignores_excludes: true });
    let ignored =
        ignoring.map(|pool| format!("podExcludes has no effect on {}, which has no KubeletConfig", pool.name));
    group.objection.clone().or(ignored).unwrap_or_default()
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
