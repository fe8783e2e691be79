//! The NUMAResourcesOperator's conditions, as a pure function of its trees' reports.

use coppice_actors::{Step, Stop, Summary, TreeSummary};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::{
    CUSTOM_IMAGE, INVALID_GROUPS, Operator, Tree,
    group::Group,
    rollout::{self, FOR_APPROVAL, FOR_TURN, FOR_WINDOW},
    state::{
        BUILD_DEGRADED, EXPORTER_FAILED, NO_EXPORTER, NODE_DEGRADED, Nodes, PAUSED, RENDER_BLOCKED, RENDER_DEGRADED,
        ROLLING, SUSPENDED, UPDATING,
    },
};
use crate::{
    api::{
        conditions::{self, Verdict},
        status::TreeState,
        text::some,
    },
    platform::cluster::UNSUPPORTED,
};

/// Failures that keep their reason in the Degraded condition. Any other is an `InternalError`.
const DEGRADED_REASONS: [&str; 15] = [
    UNSUPPORTED,
    "StatusUndecodable",
    INVALID_GROUPS,
    "IncorrectNUMAResourcesOperatorResourceName",
    CUSTOM_IMAGE,
    rollout::INVALID,
    rollout::PRUNED,
    rollout::FORBIDDEN,
    "RolloutRecordFailed",
    NODE_DEGRADED,
    RENDER_DEGRADED,
    RENDER_BLOCKED,
    BUILD_DEGRADED,
    EXPORTER_FAILED,
    NO_EXPORTER,
];
const COVERED: &str = "NodesCovered";

pub(super) type Report<'a> = TreeSummary<'a, Operator>;

pub(super) fn conditions(summary: &Summary<'_, Operator>, stored: &[Condition]) -> Vec<Condition> {
    let verdict = verdict(summary);
    let mut all = conditions::base(summary, stored, &verdict);
    all.extend([paused_condition(summary, stored), covered_condition(summary, stored)]);
    all.extend(conditions::kstatus(summary, stored, &verdict));
    all
}

pub(super) fn group<'a>(report: &Report<'a>) -> Option<&'a Group> {
    match report.tree {
        Tree::Group(group) => Some(group),
        _ => None,
    }
}

pub(super) fn state(step: &Step) -> TreeState {
    match step {
        Step::Done => TreeState::Completed,
        Step::Ongoing { .. } => TreeState::Updating,
        Step::Failed { .. } => TreeState::Failed,
    }
}

fn verdict(summary: &Summary<'_, Operator>) -> Verdict {
    let groups = || summary.trees.iter().filter_map(group);
    let message = |detail: &str| {
        let counts = counts(&summary.trees);
        [counts.as_str(), detail].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
    };
    let fault = match summary.shared.as_ref().map(|shared| shared.tree) {
        Some(Tree::Shared(shared)) if !summary.step.is_failed() => shared.rules.fault().map(Stop::to_step),
        _ => None,
    };
    match fault.as_ref().unwrap_or(summary.step) {
        Step::Done => match groups().filter_map(|group| group.objection.as_deref()).collect::<Vec<_>>() {
            objections if objections.is_empty() => Verdict::Available { message: String::new() },
            objections => Verdict::Degraded { reason: INVALID_GROUPS.into(), message: objections.join("\n") },
        },
        Step::Failed { reason, .. } if reason == INVALID_GROUPS && !summary.trees.is_empty() => {
            // All offenders at once, so that they can be fixed in one edit.
            let steps = summary.trees.iter().map(|report| report.step);
            let problems: Vec<_> = steps.filter(|step| step.reason() == INVALID_GROUPS).map(Step::message).collect();
            Verdict::Degraded { reason: INVALID_GROUPS.into(), message: message(&problems.join("\n")) }
        }
        Step::Failed { reason, message: detail, .. } => Verdict::Degraded {
            reason: conditions::degraded_reason(reason, &DEGRADED_REASONS),
            message: message(detail),
        },
        // Paused pools have a condition of their own, so the detail goes to a tree that is moving. Pods come first,
        // since they are the nearer end.
        Step::Ongoing { .. } => {
            let steps = || summary.trees.iter().map(|report| report.step).chain([summary.root_step]);
            // The advice to approve a pool follows the rollout's order.
            let rules = summary.shared.as_ref().map(|shared| shared.tree.rules());
            let next = rules.and_then(|rules| rollout::status::unapproved(&summary.turns, rules).first().copied());
            let unapproved = next.and_then(|turn| summary.trees.iter().find(|report| report.name == turn.tree));
            let steps = || unapproved.map(|report| report.step).into_iter().chain(steps());
            let first = |reason| steps().find(|step| step.reason() == reason);
            // A removed group has no tree to say that its pool is paused.
            let removed = Some(summary.root_step).filter(|step| step.reason() == PAUSED);
            let reasons = [ROLLING, UPDATING, NO_EXPORTER, FOR_APPROVAL, FOR_WINDOW, FOR_TURN, SUSPENDED];
            let (reason, detail) = (reasons.into_iter().find_map(first).or(removed))
                .map_or(("Progressing", ""), |step| (step.reason(), step.message()));
            Verdict::Progressing { reason: reason.into(), message: message(detail) }
        }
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
    pools.dedup();
    if !pools.is_empty() {
        summary.condition(stored, PAUSED, true, PAUSED, &format!("detected paused MCPs: {}", pools.join(", ")))
    } else if trees_run {
        summary.condition(stored, PAUSED, false, PAUSED, "")
    } else {
        summary.unjudged_condition(stored, PAUSED)
    }
}

fn covered_condition(summary: &Summary<'_, Operator>, stored: &[Condition]) -> Condition {
    let (mut gaps, mut unknown, mut covered, mut total) = (Vec::new(), None, 0, 0);
    let mut is_pending = summary.shared.is_none();
    for report in &summary.trees {
        match group(report).map(|_| &report.state.nodes) {
            Some(Nodes::Counted(count, own)) => {
                gaps.extend(own);
                (covered, total) = (covered + i64::from(count.covered), total + i64::from(count.total));
            }
            Some(Nodes::Unknown(cause)) => unknown = unknown.or_else(|| Some(cause.clone())),
            Some(Nodes::NotCounted) if !report.reported => is_pending = true,
            _ => unknown = unknown.or_else(|| Some(format!("the nodes of {} cannot be told", report.name))),
        }
    }
    gaps.sort_by_key(|gap| gap.cause);
    if let Some(first) = gaps.first() {
        let causes = some(&gaps.iter().map(|gap| &gap.message).collect::<Vec<_>>(), "; ");
        let message = format!("{covered}/{total} nodes have an exporter; {causes}");
        return summary.condition(stored, COVERED, false, first.cause.reason(), &message);
    }
    match unknown {
        _ if is_pending => summary.unjudged_condition(stored, COVERED),
        Some(cause) => {
            let fresh = summary.condition(&[], COVERED, false, "NodesUnknown", &cause);
            let unchanged = stored.iter().find(|old| old.type_ == COVERED && old.status == "Unknown");
            let last_transition_time = unchanged.unwrap_or(&fresh).last_transition_time.clone();
            Condition { status: "Unknown".into(), last_transition_time, ..fresh }
        }
        None => summary.condition(stored, COVERED, true, COVERED, ""),
    }
}
