//! What would make a pod fit. Each suggestion is tried on the model first.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{
    cause::Cause,
    cluster::Cluster,
    fit::{Fit, Route},
    resource::Resource,
    subject::Subject,
};

/// A smaller pod is tried on this many nodes, of those that have most of the resource free on one zone.
const TRIED: usize = 100;

pub(super) fn to_fit(subject: &Subject, route: Route, fits: &[Fit<'_>], cluster: &Cluster) -> Vec<String> {
    let mut near: Vec<_> =
        fits.iter().filter(|fit| fit.reasons.iter().all(|it| !it.1.resources().is_empty())).collect();
    let short: BTreeSet<_> =
        near.iter().flat_map(|fit| &fit.reasons).flat_map(|(_, cause)| cause.resources()).collect();
    let mut advice = Vec::new();
    for resource in &short {
        near.sort_by_cached_key(|Fit { node, .. }| {
            let zones = node.topology.iter().flat_map(|it| &it.zones);
            Reverse(zones.map(|zone| zone.stock(resource).available).max().unwrap_or(i64::MAX).min(node.free(resource)))
        });
        let taker = |smaller: &Subject| {
            let mut nodes = near.iter().take(TRIED).map(|fit| fit.node);
            nodes.find(|node| Fit::new(smaller, route, node, cluster).fits() == Some(true)).map(|node| node.name())
        };
        advice.extend(with_less(subject, resource, taker));
    }
    let mut told = BTreeSet::new();
    for fit in fits.iter().filter(|fit| fit.unknown.is_none()) {
        let [(_, cause)] = &fit.reasons[..] else { continue };
        let condition = match cause {
            Cause::Selector if subject.may_be_aligned_on(fit) => "if that matched the node selector".into(),
            Cause::Affinity if subject.may_be_aligned_on(fit) => "if that matched the node affinity".into(),
            Cause::Cordon => "once that is uncordoned".into(),
            Cause::Taint(taint) if subject.may_be_aligned_on(fit) => format!("if it tolerated {taint}"),
            Cause::Distrust(_) => {
                let fix = fit.node.mismatch.as_ref().map_or("Enable the group's podsFingerprinting.", |it| it.fix);
                format!("once the scheduler trusts its topology. {}", fix.trim_end_matches('.'))
            }
            _ => continue,
        };
        if told.insert(cause.code()) {
            advice.push(format!("It would fit {} {condition}.", fit.node.name()));
        }
    }
    advice
}

impl Subject {
    /// A node that would take the pod only because it aligns nothing is no advice for one that wants alignment.
    fn may_be_aligned_on(&self, fit: &Fit<'_>) -> bool {
        self.pod.spec.unalignable().is_some() || fit.zones.as_ref().is_some_and(|zones| !zones.is_empty())
    }
}

/// Lowers the largest request for a resource as little as it takes for `taker` to find a node.
fn with_less<'a>(
    subject: &Subject,
    resource: &Resource,
    taker: impl Fn(&Subject) -> Option<&'a str>,
) -> Option<String> {
    let requests = subject.pod.spec.in_order().map(|(it, _)| (it.resources.requests.of(resource), &it.name));
    let (position, (asked, container)) = requests.enumerate().max_by_key(|(_, (asked, _))| *asked)?;
    let with = |amount: i64| {
        let mut smaller = subject.clone();
        let spec = &mut smaller.pod.spec;
        let resources = &mut spec.init_containers.iter_mut().chain(&mut spec.containers).nth(position)?.resources;
        resources.requests.0.insert(resource.clone(), amount);
        resources.limits.0.entry(resource.clone()).and_modify(|limit| *limit -= asked - amount);
        Some((amount, taker(&smaller)?))
    };
    let largest = |step: i64| {
        let (mut found, mut low, mut high) = (None, 1, (asked - 1) / step);
        while low <= high {
            let middle = low + (high - low) / 2;
            match with(middle * step) {
                Some(fitting) => (found, low) = (Some(fitting), middle + 1),
                None => high = middle - 1,
            }
        }
        found
    };
    // Some nodes take only an even number of CPUs.
    let (amount, node) = largest(resource.step()).max(largest(resource.step().saturating_mul(2)))?;
    let whose =
        if subject.pod.spec.in_order().count() > 1 { format!(" for container {container}") } else { String::new() };
    Some(format!("It would fit {node} with {}{whose}.", resource.phrase(amount)))
}
