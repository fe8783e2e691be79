//! The kubelet's admission: its topology, CPU, memory and device managers, in `pkg/kubelet/cm` of Kubernetes.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    cause::{Cause, Shortage, lowest_zone},
    cluster::Node,
    kubelet::Kubelet,
    pod::{Container, Spec},
    resource::{Amounts, CPU, Resource},
    topology::{SINGLE_ZONE, Zone},
};

#[derive(Debug, PartialEq)]
pub(super) enum Admission {
    /// With the zones on which the pod keeps something. There are none if the kubelet does not insist on alignment.
    Admitted(Vec<u32>),
    Refused(Cause),
    /// Refused by the memory manager, after the topology manager has let it pass.
    OutOfMemory(Cause),
    /// With what keeps the answer from being known.
    Unknown(&'static str),
}

/// What a container gets first where an init container has left some to reuse. That depends on the CPUs' numbers and
/// cores, which are not published. Usually it is the same ones again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Picks {
    Reusable,
    Free,
}

/// What the kubelet gives a container for itself.
fn pinned(pod: &Spec, container: &Container, node: &Node) -> Amounts {
    let is_guaranteed = pod.is_guaranteed() && pod.resources.requests.0.is_empty();
    container.resources.requests.only(|resource, amount| {
        let is_whole = *resource != Resource::Cpu || amount % CPU == 0;
        node.pins(resource) && is_whole && (is_guaranteed || !resource.needs_guarantee())
    })
}

pub(super) fn admit(pod: &Spec, node: &Node, picks: Picks) -> Admission {
    let needs: Vec<_> = pod.in_order().map(|(it, lasts)| (it, lasts, pinned(pod, it, node))).collect();
    let zones = node.topology.as_ref().map_or(&[][..], |topology| &topology.zones);
    let is_forbidden = matches!(node.kubelet, Kubelet::Forbidden);
    if is_forbidden && zones.is_empty() && (pod.is_guaranteed() || !pod.devices().is_empty()) {
        return Admission::Unknown("neither its zones nor its kubelet's settings are known");
    }
    let policy = node.policy().filter(|it| [SINGLE_ZONE, "restricted"].contains(&it.policy.as_str()));
    let peak = pod.peak(|container| pinned(pod, container, node));
    if policy.is_some() && peak.iter().any(|(resource, _)| !zones.iter().any(|it| it.resources.contains_key(resource)))
    {
        return Admission::Unknown("its kubelet aligns pods, and what its zones have free is not known");
    }

    let mut state = State { zones: zones.to_vec(), reusable: BTreeMap::new(), touched: BTreeSet::new(), picks };
    let refuse = |how: fn(Cause) -> Admission, container: Option<&Container>, shortage: Shortage| match &shortage {
        // Under this policy, what no zone could ever hold may be spread over several.
        Shortage::Short { resource, need, .. }
            if policy.is_some_and(|it| it.policy != SINGLE_ZONE)
                && zones.iter().all(|it| size(it, resource) < *need) =>
        {
            Admission::Unknown("its policy is restricted, and a pod that spans zones is not modelled")
        }
        _ => how(Cause::Zones { container: container.map(|it| it.name.clone()), shortage }),
    };
    let (is_per_pod, mut pod_zone) = (policy.is_some_and(|it| it.is_per_pod()), None);
    // For a pod's hint the memory manager overlooks a size of huge pages that only init containers ask for.
    let is_heeded = |it: &Resource| pod.containers.iter().any(|container| container.resources.requests.of(it) > 0);
    if let Some(hinted) = state.hinted(&peak.only(|it, _| !it.is_bytes() || is_heeded(it))).filter(|_| is_per_pod) {
        match lowest_zone(zones, &hinted) {
            Ok(zone) => pod_zone = Some(zone),
            Err(short) => return refuse(Admission::Refused, None, lowest_zone(zones, &peak).err().unwrap_or(short)),
        }
    }
    let mut kept = BTreeSet::new();
    for (container, lasts, need) in needs.iter().filter(|(.., need)| !need.0.is_empty()) {
        let own = lowest_zone(&state.zones, need);
        let named = Some(*container).filter(|_| needs.len() > 1 && !is_per_pod);
        let zone = match (policy, pod_zone, state.hinted(need).filter(|_| !is_per_pod)) {
            (None, ..) => None,
            (_, Some(zone), _) => Some(zone),
            // With no hint the memory manager chooses for each container, under either scope.
            (.., None) => Some(*own.as_ref().unwrap_or(&0)),
            (.., Some(hinted)) => match (lowest_zone(&state.zones, &hinted), state.tied(container, &hinted)) {
                (Ok(zone), None) | (Ok(_), Some(Ok(zone))) => Some(zone),
                (Ok(_), Some(Err(cause))) => return Admission::Refused(cause),
                (Err(short), _) => return refuse(Admission::Refused, named, own.err().unwrap_or(short)),
            },
        };
        let (cpus, name) = (need.of(&Resource::Cpu), container.name.clone());
        if cpus % node.cpu_step() != 0 {
            return Admission::Refused(Cause::PartOfCore { container: name, cpus });
        }
        let Some(zone) = zone else { continue };
        // This check of the kubelet's leaves out the CPUs that the container could reuse.
        let free = state.unused_cpus();
        if cpus > free && node.kubelet.settings().is_some_and(|it| it.full_pcpus_only) {
            return Admission::Refused(Cause::FewCores { container: name, cpus, free });
        }
        let is_short =
            |(it, amount): &(&Resource, i64)| it.is_bytes() && state.zones[zone].stock(it).available < *amount;
        if let Some((resource, _)) = need.iter().find(is_short) {
            return match if is_per_pod { lowest_zone(zones, &peak) } else { own } {
                Err(short) => refuse(Admission::OutOfMemory, named, short),
                Ok(_) => Admission::OutOfMemory(Cause::Overlooked {
                    container: name,
                    resource: resource.clone(),
                    zone: zones[zone].id,
                }),
            };
        }
        state.give(zone, container, *lasts, need);
        kept.extend(lasts.then_some(zones[zone].id));
    }
    if is_forbidden && needs.iter().any(|(.., need)| need.of(&Resource::Cpu) % (2 * CPU) != 0) {
        return Admission::Unknown("its kubelet may refuse an odd number of CPUs, and its settings cannot be read");
    }
    Admission::Admitted(kept.into_iter().collect())
}

/// What the kubelet takes for a zone's size when it works out how many zones a request needs.
fn size(zone: &Zone, resource: &Resource) -> i64 {
    if resource.is_bytes() { zone.stock(resource).allocatable } else { zone.stock(resource).capacity }
}

/// A node while a pod's containers get their resources.
struct State<'a> {
    /// What init containers have left to reuse counts as available.
    zones: Vec<Zone>,
    /// The CPUs and devices of init containers that no later one has taken over. Memory ties a container to no zone.
    reusable: BTreeMap<&'a Resource, Reusable<'a>>,
    /// The zones on which a container has got memory.
    touched: BTreeSet<usize>,
    picks: Picks,
}

struct Reusable<'a> {
    zone: usize,
    amount: i64,
    init: &'a str,
}

impl<'a> State<'a> {
    /// What the topology manager chooses a zone by, if anything. The memory manager gives it no hint where it finds no
    /// place at all: neither one zone, nor several of which no pod has any memory yet.
    fn hinted(&self, need: &Amounts) -> Option<Amounts> {
        let memory = need.only(|it, _| it.is_bytes());
        let is_unused = |(at, zone): &(usize, &Zone)| {
            !self.touched.contains(at)
                && zone.resources.iter().all(|(it, stock)| !it.is_bytes() || stock.available == stock.allocatable)
        };
        let together = |resource| {
            let unused = self.zones.iter().enumerate().filter(is_unused);
            unused.map(|(_, zone)| zone.stock(resource).available).fold(0, i64::saturating_add)
        };
        let has_place =
            lowest_zone(&self.zones, &memory).is_ok() || memory.iter().all(|(it, amount)| together(it) >= amount);
        Some(need.only(|it, _| has_place || !it.is_bytes())).filter(|hinted| !hinted.0.is_empty())
    }

    /// The zone that a container must go on, if there is something for it to reuse.
    fn tied(&self, container: &Container, need: &Amounts) -> Option<Result<usize, Cause>> {
        let ties: Vec<_> = need.iter().filter_map(|(it, _)| self.reusable.get_key_value(it)).collect();
        let (resource, &Reusable { zone, init, .. }) = *ties.first()?;
        if ties.iter().all(|(_, it)| it.zone == zone) && lowest_zone(&self.zones[zone..=zone], need).is_ok() {
            return Some(Ok(zone));
        }
        let (container, resource) = (container.name.clone(), (*resource).clone());
        Some(Err(Cause::Tied { container, init: init.into(), resource, zone: self.zones[zone].id }))
    }

    fn unused_cpus(&self) -> i64 {
        let available = self.zones.iter().map(|zone| zone.stock(&Resource::Cpu).available).fold(0, i64::saturating_add);
        available - self.reusable.get(&Resource::Cpu).map_or(0, |it| it.amount)
    }

    fn give(&mut self, zone: usize, container: &'a Container, lasts: bool, need: &'a Amounts) {
        for (resource, amount) in need.iter().filter(|(resource, _)| !resource.is_bytes()) {
            let left = self.reusable.entry(resource).or_insert(Reusable { zone, amount: 0, init: &container.name });
            let free = self.zones[zone].stock(resource).available - left.amount;
            let picks_free = self.picks == Picks::Free && *resource == Resource::Cpu;
            let reused = if picks_free { (amount - free).max(0) } else { amount.min(left.amount) };
            left.amount += if lasts { -reused } else { amount - reused };
        }
        self.reusable.retain(|_, left| left.amount > 0);
        self.touched.extend(need.iter().any(|(it, _)| it.is_bytes()).then_some(zone));
        if lasts {
            self.zones[zone].take(need);
        }
    }
}
