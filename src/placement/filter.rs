//! The NUMA-aware scheduler's filter: `pkg/noderesourcetopology/filter.go` in scheduler-plugins.
//!
//! It knows less than the kubelet. It counts a part of a CPU and the pod's overhead against a zone, takes a sidecar for
//! an init container that ends, and does not know that an init container's CPUs are reused.

use super::{
    cause::{Cause, lowest_zone},
    pod::Spec,
    resource::Amounts,
    topology::{SINGLE_ZONE, Topology},
};

/// Whether the filter looks at this pod at all.
pub(super) fn concerns(pod: &Spec) -> bool {
    !pod.is_best_effort() || !pod.devices().is_empty()
}

pub(super) fn refusal(pod: &Spec, topology: &Topology) -> Option<Cause> {
    if topology.policy.policy != SINGLE_ZONE || !concerns(pod) {
        return None;
    }
    let is_guaranteed = pod.is_guaranteed();
    let on_zone = |requests: &Amounts| {
        let mut need = requests.only(|resource, _| resource.needs_guarantee() || topology.lists(resource));
        // For another pod a zone need only list these.
        need.0.iter_mut().filter(|(it, _)| it.needs_guarantee() && !is_guaranteed).for_each(|(_, amount)| *amount = 0);
        need
    };
    if topology.policy.is_per_pod() {
        let mut requests = Amounts::default();
        pod.containers.iter().for_each(|container| requests.add(&container.resources.requests));
        pod.init_containers.iter().for_each(|container| requests.raise(&container.resources.requests));
        requests.add(&pod.overhead);
        let shortage = lowest_zone(&topology.zones, &on_zone(&requests)).err()?;
        return Some(Cause::Zones { container: None, shortage });
    }
    let (mut zones, is_alone) = (topology.zones.clone(), pod.in_order().count() == 1);
    for (position, (container, _)) in pod.in_order().enumerate() {
        let need = on_zone(&container.resources.requests);
        match lowest_zone(&zones, &need) {
            Ok(_) if position < pod.init_containers.len() => {}
            Ok(zone) => zones[zone].take(&need),
            Err(_) if need.0.is_empty() => {}
            Err(shortage) => {
                return Some(Cause::Zones { container: (!is_alone).then(|| container.name.clone()), shortage });
            }
        }
    }
    None
}
