//! Compares the pods that a node's exporter saw with those that the scheduler counts. Until they are the same, the
//! scheduler's cache does not take up the node's topology again.

use twox_hash::XxHash64;

use super::{
    cluster::{Cluster, Mismatch, Node, Part, Resident},
    pod::{Name, Phase},
    scheduler::Scheduler,
};
use crate::api::{scheduler::Informer, text::some};

pub(crate) fn of<'a>(pods: impl IntoIterator<Item = &'a Name>) -> String {
    let hash = |pod: &Name| XxHash64::oneshot(XxHash64::oneshot(0, pod.namespace.as_bytes()), pod.name.as_bytes());
    let mut hashes: Vec<_> = pods.into_iter().map(hash).collect();
    hashes.sort_unstable();
    let bytes: Vec<_> = hashes.into_iter().flat_map(u64::to_le_bytes).collect();
    format!("pfp0v001{:016x}", XxHash64::oneshot(0, &bytes))
}

impl Cluster {
    /// Gives each node its mismatch, if the pods are known.
    pub(crate) fn with_fingerprints_compared(mut self) -> Self {
        if self.knows(Part::Pods) {
            self.nodes.iter_mut().for_each(|node| node.mismatch = compare(node, &self.scheduler));
        }
        self
    }
}

fn compare(node: &Node, scheduler: &Scheduler) -> Option<Mismatch> {
    let topology = node.topology.as_ref().filter(|_| scheduler.caches)?;
    let published = topology.fingerprint.as_ref()?;
    let is_exclusive = |pod: &Resident| {
        pod.is_guaranteed || pod.devices.iter().any(|(device, lasts)| *lasts && topology.lists(device))
    };
    let covered = || node.load.pods.iter().filter(|pod| is_exclusive(pod) || !topology.only_exclusive);
    let saw =
        |is_in: &dyn Fn(&Resident) -> bool| of(covered().filter(|pod| is_in(pod)).map(|it| &it.name)) == *published;
    let listed = |is_in: &dyn Fn(&Resident) -> bool| {
        some(&covered().filter(|pod| is_in(pod)).map(|pod| &pod.name).collect::<Vec<_>>(), ", ")
    };
    let (runs, has_started) = (|it: &Resident| it.phase == Phase::Running, |it: &Resident| it.phase != Phase::Pending);
    let is_dedicated = scheduler.informer != Some(Informer::Shared);
    let counts = |pod: &Resident| if is_dedicated { has_started(pod) } else { runs(pod) };
    if saw(&counts) || (scheduler.informer.is_none() && saw(&runs)) {
        // Later schedulers leave these out, as the exporter does. Nothing tells which one an image has.
        let disputed = node.load.pods.iter().filter(|pod| counts(pod) && !is_exclusive(pod) && !pod.devices.is_empty());
        let disputed: Vec<_> = disputed.map(|pod| &pod.name).collect();
        return (topology.only_exclusive && !disputed.is_empty()).then(|| Mismatch {
            difference: format!(
                "a scheduler of OpenShift 4.22 or before also counts the pods whose extended resources are on no zone: {}",
                some(&disputed, ", ")
            ),
            fix: "With such a scheduler, set the group's podsFingerprinting: Enabled.",
            may_be_harmless: true,
            closes_node: false,
        });
    }

    let is_passing = saw(&|pod| counts(pod) || !has_started(pod));
    let left_out = || covered().find(|one| saw(&|pod| counts(pod) && !std::ptr::eq(pod, *one)));
    let ended = listed(&|pod| pod.phase.has_ended());
    let (difference, fix) = if is_passing {
        let starting = listed(&|pod| !has_started(pod));
        (
            format!("only the exporter counts the pods that are starting: {starting}"),
            "Wait until they run, or delete them.",
        )
    } else if saw(&runs) {
        let fix = "Set schedulerInformer: Shared in the NUMAResourcesScheduler, or delete the finished pods.";
        (format!("only the scheduler counts the finished pods: {ended}"), fix)
    } else if saw(&has_started) {
        let fix = "Set schedulerInformer: Dedicated in the NUMAResourcesScheduler, or delete the finished pods.";
        (format!("only the exporter counts the finished pods: {ended}"), fix)
    } else if let Some(pod) = left_out() {
        let fix = "Unless that pod has just started, see that podExcludes does not name it, and that the kubelet pins \
                   something for it. Otherwise set the group's podsFingerprinting: Enabled.";
        (format!("only the scheduler counts {}", pod.name), fix)
    } else {
        let ours = Some(listed(&counts)).filter(|names| !names.is_empty()).unwrap_or("none".into());
        let fix = "Unless a pod has just started or ended there, check podExcludes and the exporter's log.";
        (
            format!("the exporter's fingerprint {published} is not that of the pods that the scheduler counts: {ours}"),
            fix,
        )
    };
    let is_foreign = |pod: &Resident| pod.scheduler != scheduler.name && (is_exclusive(pod) || scheduler.is_aggressive);
    let closes_node = node.load.pods.iter().any(|pod| is_foreign(pod) && (is_dedicated || !pod.phase.has_ended()));
    Some(Mismatch { difference, fix, may_be_harmless: is_passing, closes_node })
}
