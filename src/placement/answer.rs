//! The answer to `coppice why`: the verdict, each node's reasons, and what would help.

use std::{cmp::Reverse, collections::BTreeMap};

use kube::core::SelectorExt;
use serde::Serialize;

use super::{
    admission::{Admission, Picks, admit},
    advice,
    cause::{Cause, Shortage, zone_list},
    cluster::{Cluster, Part},
    filter, finding,
    fit::{Fit, Judge, Route, unaligning},
    pod::{DEFAULT_SCHEDULER, Phase},
    resource::{Resource, and},
    scheduler::{State, USUAL_NAME},
    subject::Subject,
    topology::zone_name,
};
use crate::api::text::some;

/// The output of `-o json`.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Answer {
    pod: String,
    /// `None` if that depends on what is not known.
    pub(crate) fits: Option<bool>,
    pub(crate) verdict: String,
    /// Nodes with the same outcome, those nearest to taking the pod first.
    pub(crate) groups: Vec<Group>,
    pub(crate) advice: Vec<String>,
    /// What the verdict leaves out.
    pub(crate) notes: Vec<String>,
    nodes: Vec<NodeAnswer>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Group {
    pub(crate) count: usize,
    pub(crate) message: String,
}

#[derive(Debug, Serialize)]
struct NodeAnswer {
    name: String,
    fits: Option<bool>,
    /// Those on which the pod would keep resources.
    zones: Vec<String>,
    reasons: Vec<Reason>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Reason {
    reason: &'static str,
    by: Option<Judge>,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    kubelet_reason: Option<String>,
}

fn nodes(count: usize) -> String {
    format!("{count} node{}", if count == 1 { "" } else { "s" })
}

impl Answer {
    pub(crate) fn new(subject: &Subject, cluster: &Cluster) -> Self {
        let mut answer = match subject.host() {
            Some(host) => Self::placed(subject, host, Some(cluster)),
            None => Self::unplaced(subject, cluster),
        };
        let spec = &subject.pod.spec;
        if answer.fits == Some(true) && spec.unalignable().is_none() {
            answer.notes.extend(spec.sharing_cpus().iter().map(|fault| format!("Some of it shares CPUs: {fault}.")));
        }
        let used = [Part::Scheduler, Part::Topologies, Part::Pods, Part::Kubelets];
        answer.notes.extend(used.iter().filter_map(|part| cluster.unread.get(part).cloned()));
        answer
    }

    /// For a pod that has its node. Its own spec may tell why it is not aligned, without any of the cluster.
    pub(crate) fn placed(subject: &Subject, host: &str, cluster: Option<&Cluster>) -> Self {
        let (pod, node) = (&subject.pod, cluster.and_then(|it| it.node(host)).filter(|node| node.policy().is_some()));
        let own_fault = pod.spec.unalignable();
        let alignment = match (own_fault.clone().or_else(|| unaligning(node?)), node.and_then(|it| it.policy())) {
            (Some(fault), _) => format!("and is not aligned: {fault}"),
            (None, Some(policy)) => format!("and is aligned under the policy {policy}"),
            (None, None) => "and whether that node aligns pods is not known".into(),
        };
        let (name, runs) =
            (&pod.metadata.name, if pod.status.phase == Phase::Running { "runs on" } else { "is bound to" });
        let advice = own_fault.map(|_| {
            "To have it aligned, give every container CPU and memory limits that equal its requests, and whole CPUs to \
             those that need their own."
        });
        Self {
            pod: name.clone(),
            fits: Some(true),
            verdict: format!("{name} {runs} {host}, {alignment}."),
            advice: advice.into_iter().map(Into::into).collect(),
            nodes: vec![NodeAnswer { name: host.into(), fits: Some(true), zones: Vec::new(), reasons: Vec::new() }],
            ..Self::default()
        }
    }

    fn unplaced(subject: &Subject, cluster: &Cluster) -> Self {
        let (name, spec, status) = (&subject.pod.metadata.name, &subject.pod.spec, &subject.pod.status);
        // A pod that has ended is judged as its replacement would be.
        let route = match spec.scheduler() {
            _ if !spec.node_name.is_empty() && !status.phase.has_ended() => Route::Direct,
            asked if asked == cluster.scheduler.name || asked == USUAL_NAME => Route::NumaAware,
            _ => Route::Unaware,
        };
        let candidates = cluster.nodes.iter().filter(|node| route != Route::Direct || node.name() == spec.node_name);
        let fits: Vec<_> = candidates.map(|node| Fit::new(subject, route, node, cluster)).collect();
        let count = |wanted| fits.iter().filter(|fit| fit.fits() == wanted).count();
        let (taking, unknown) = (count(Some(true)), count(None));

        let mut answer = Self {
            pod: name.clone(),
            fits: if taking == 0 && unknown > 0 { None } else { Some(taking > 0) },
            groups: groups(subject, route, &fits),
            nodes: fits.iter().map(NodeAnswer::of).collect(),
            ..Self::default()
        };
        let (past, it) = match status.phase {
            _ if status.is_refused() => (
                format!("The kubelet of {} refused {name} with {}. ", spec.node_name, status.reason),
                "A new pod like it",
            ),
            phase if phase.has_ended() => (format!("{name} has ended as {phase:?}. "), "A new pod like it"),
            _ => (String::new(), name.as_str()),
        };
        let present = match answer.fits {
            Some(true) => format!("{it} fits {} of {}.{}", taking, nodes(fits.len()), alignment(subject, &fits)),
            Some(false) if fits.is_empty() && route == Route::Direct => {
                format!("{it} fits no node: its nodeName is {}, and there is no such node.", spec.node_name)
            }
            Some(false) => format!("{it} fits no node.{}", need(subject, &fits)),
            None => format!("{it} may or may not fit: the answer for {} is not known.", nodes(unknown)),
        };
        answer.verdict = past + &present;
        if taking == 0 {
            answer.advice = advice::to_fit(subject, route, &fits, cluster);
        }
        if route != Route::Direct {
            answer.judge_scheduler(subject, cluster);
        }
        answer.warn_of_traps(subject, route, &fits, cluster);
        answer.add_doubts(subject, route, &fits, cluster);
        answer
    }

    /// No node takes a pod that no scheduler looks at.
    fn judge_scheduler(&mut self, subject: &Subject, cluster: &Cluster) {
        let (asked, ours) = (subject.pod.spec.scheduler(), &cluster.scheduler);
        let is_served = subject.said.is_some() || cluster.pods.schedulers.contains(asked);
        let (fits, problem, fix) = match ours.state {
            _ if asked == DEFAULT_SCHEDULER => return,
            State::Unknown => (None, format!("Whether its scheduler {asked} runs is not known."), None),
            State::Available if asked == ours.name => return,
            State::Progressing | State::Degraded if asked == ours.name => {
                let state =
                    format!("Its scheduler {asked} is {:?}: {}.", ours.state, ours.message.trim_end_matches('.'));
                if ours.runs || ours.state == State::Progressing {
                    return self.notes.push(state);
                }
                (Some(false), format!("{state} Until that is fixed it stays Pending."), None)
            }
            _ if asked != USUAL_NAME && is_served => {
                return self
                    .notes
                    .push(format!("Its scheduler {asked} is not modelled. This is the default one's answer."));
            }
            state => {
                let fix = match state {
                    State::Absent => "Create a NUMAResourcesScheduler.".into(),
                    _ => format!("Set schedulerName: {}, which is the NUMA-aware scheduler's name here.", ours.name),
                };
                (Some(false), format!("Its scheduler {asked} is missing, so it stays Pending."), Some(fix))
            }
        };
        if self.fits != Some(false) {
            self.fits = fits;
        }
        self.verdict = format!("{} {problem}", self.verdict);
        self.advice.extend(fix);
    }

    fn warn_of_traps(&mut self, subject: &Subject, route: Route, fits: &[Fit<'_>], cluster: &Cluster) {
        let (traps, spec) = (fits.iter().filter(|fit| fit.is_trap(route)).count(), &subject.pod.spec);
        if traps > 0 && self.fits == Some(true) {
            self.verdict +=
                &format!(" Its scheduler may also send it to {} where the kubelet would fail it.", nodes(traps));
        }
        let wants_zone = traps > 0 || fits.iter().any(|fit| fit.zones.as_ref().is_some_and(|it| !it.is_empty()));
        if spec.scheduler() == DEFAULT_SCHEDULER && route == Route::Unaware && wants_zone {
            let create =
                if cluster.scheduler.state == State::Absent { ", and create a NUMAResourcesScheduler" } else { "" };
            self.advice.push(format!(
                "It goes through the default scheduler, which does not know the zones. Set schedulerName: {}{create}.",
                cluster.scheduler.name
            ));
        }
    }

    fn add_doubts(&mut self, subject: &Subject, route: Route, fits: &[Fit<'_>], cluster: &Cluster) {
        let (spec, status) = (&subject.pod.spec, &subject.pod.status);
        if let Some(said) = &subject.said {
            self.notes
                .push(format!("The {} said: {said}", if status.phase.has_ended() { "kubelet" } else { "scheduler" }));
            if self.fits == Some(true) && route == Route::NumaAware && !status.phase.has_ended() {
                self.notes.push(
                    "The scheduler may not have tried again yet. Its cache also counts a pod that it has just placed \
                     against every zone of the node, until the exporter has seen that pod."
                        .into(),
                );
            }
        }
        let repelling = cluster.pods.repelling.values().find(|(selector, _)| selector.matches(&subject.labels));
        let mut unmodelled: Vec<_> = subject.unmodelled.iter().map(|it| (*it).to_owned()).collect();
        unmodelled.extend(repelling.map(|(_, pod)| format!("the anti-affinity of other pods, such as {pod}")));
        if !unmodelled.is_empty() {
            self.notes.push(format!("Not modelled: {}.", unmodelled.join("; ")));
        }
        let mut doubt = |what: &str, of: &dyn Fn(&Fit<'_>) -> Option<String>| {
            let mut found =
                fits.iter().filter(|fit| subject.may_meet(fit.node)).filter_map(|it| Some((it.node, of(it)?)));
            if let Some((node, detail)) = found.next() {
                let more = Some(found.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
                self.notes.push(format!("{what} {}{}: {detail}.", node.name(), more.unwrap_or_default()));
            }
        };
        doubt("The zones may be out of date on", &|fit| {
            fit.node.topology.as_ref().and(finding::unrefreshed(fit.node, cluster))
        });
        doubt("The scheduler may go by older data on", &|fit| {
            let is_told = fit.reasons.iter().any(|(_, cause)| matches!(cause, Cause::Distrust(_)));
            let mismatch = fit.node.mismatch.as_ref().filter(|_| route == Route::NumaAware && filter::concerns(spec));
            mismatch.filter(|_| !is_told).map(|it| format!("the fingerprints differ, since {}", it.difference))
        });
        doubt("The kubelet may decide otherwise on", &|fit| {
            let admits = |picks| matches!(admit(spec, fit.node, picks), Admission::Admitted(_));
            let differs = !spec.init_containers.is_empty() && admits(Picks::Free) != admits(Picks::Reusable);
            differs.then(|| "that depends on which CPUs of an init container it reuses".into())
        });
    }
}

impl NodeAnswer {
    fn of(fit: &Fit<'_>) -> Self {
        let reason = |(by, cause): &(Judge, Cause)| Reason {
            reason: cause.code(),
            by: Some(*by),
            message: cause.text(fit.node.name(), true),
            kubelet_reason: (*by == Judge::Kubelet).then(|| fit.kubelet_reason(cause)),
        };
        let unknown =
            fit.unknown.map(|why| Reason { reason: "Unknown", by: None, message: why.into(), kubelet_reason: None });
        let zones = fit.zones.iter().flatten().filter(|_| fit.fits() == Some(true));
        Self {
            name: fit.node.name().into(),
            fits: fit.fits(),
            zones: zones.map(|id| zone_name(*id)).collect(),
            reasons: fit.reasons.iter().map(reason).chain(unknown).collect(),
        }
    }
}

/// For a pod that fits some node, what keeps it from being aligned there.
fn alignment(subject: &Subject, fits: &[Fit<'_>]) -> String {
    let taking = || fits.iter().filter(|fit| fit.fits() == Some(true));
    match (subject.pod.spec.unalignable(), taking().filter(|fit| unaligning(fit.node).is_some()).count()) {
        (Some(fault), _) => format!(" It would not be aligned: {fault}."),
        (None, 0) => String::new(),
        (None, count) if count == taking().count() => " It would not be aligned there.".into(),
        (None, count) => format!(" It would not be aligned on {count} of them."),
    }
}

/// For a pod that fits no node, what it needs of that which zones are short of.
fn need(subject: &Subject, fits: &[Fit<'_>]) -> String {
    let first = || fits.iter().filter_map(|fit| Some(&fit.reasons.first()?.1));
    let short = first().filter(|cause| matches!(cause, Cause::Zones { shortage: Shortage::Short { .. }, .. }));
    let mut needs: BTreeMap<(Option<&String>, Resource), i64> = BTreeMap::new();
    for cause in short {
        if let (Cause::Zones { container, .. }, Some((resource, need, _))) = (cause, cause.amounts()) {
            needs.insert((container.as_ref(), resource.clone()), need);
        }
    }
    if needs.is_empty() {
        let apart: Vec<_> = first().filter(|it| matches!(it, Cause::Zones { .. })).flat_map(Cause::resources).collect();
        let total = subject.pod.spec.total().only(|resource, _| apart.contains(resource));
        needs.extend(total.0.into_iter().map(|(resource, need)| ((None, resource), need)));
    }
    let phrases = needs.iter().map(|((container, resource), need)| {
        resource.phrase(*need) + &container.map(|name| format!(" for container {name}")).unwrap_or_default()
    });
    if needs.is_empty() { String::new() } else { format!(" It needs {} on one NUMA zone.", and(phrases)) }
}

fn groups(subject: &Subject, route: Route, fits: &[Fit<'_>]) -> Vec<Group> {
    let is_alignable = subject.pod.spec.unalignable().is_none();
    let unaligned = |fit: &Fit<'_>| unaligning(fit.node).filter(|_| is_alignable);
    let mut grouped = BTreeMap::<_, Vec<&Fit<'_>>>::new();
    for fit in fits {
        let cause = fit.reasons.first().map(|(_, cause)| cause);
        let rank = match cause {
            None if fit.unknown.is_some() => 2,
            None => u8::from(unaligned(fit).is_some()),
            Some(Cause::Selector | Cause::Affinity) => 5,
            Some(Cause::Cordon | Cause::Taint(_)) => 4,
            Some(_) => 3,
        };
        let key = (rank, cause.map(Cause::group), fit.disagreement(route), fit.unknown.filter(|_| cause.is_none()));
        grouped.entry(key).or_default().push(fit);
    }
    let mut grouped: Vec<_> = grouped.into_iter().collect();
    grouped.sort_by_key(|((rank, ..), members)| (*rank, Reverse(members.len())));
    let free = |fit: &Fit<'_>| Some(fit.reasons.first()?.1.amounts()?.2);
    let group = |members: Vec<&Fit<'_>>| {
        let (best, is_one) = (*members.iter().rev().max_by_key(|fit| free(fit))?, members.len() == 1);
        let place = |fit: &&Fit<'_>| match fit.zones.as_deref() {
            Some(zones @ [_, ..]) if fit.fits().is_some() => format!("{} {}", fit.node.name(), zone_list(zones)),
            _ => fit.node.name().into(),
        };
        let names = || some(&members.iter().map(place).collect::<Vec<_>>(), ", ");
        let takes = if is_one { "takes" } else { "take" };
        let message = match (best.reasons.first(), best.unknown, unaligned(best)) {
            (Some((_, cause)), ..) => {
                let disagreement = best.disagreement(route).map(|text| format!("; {text}"));
                cause.text(best.node.name(), is_one) + &disagreement.unwrap_or_default()
            }
            (None, Some(why), _) => format!("not known for {}: {why}", names()),
            (None, None, Some(why)) => format!("{takes} it without aligning it: {why}"),
            (None, None, None) => format!("{takes} it: {}", names()),
        };
        Some(Group { count: members.len(), message })
    };
    grouped.into_iter().filter_map(|(_, members)| group(members)).collect()
}
