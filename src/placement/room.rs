//! The largest pod that still fits.

use super::{
    cluster::Node,
    resource::{Amounts, Resource},
};

pub(crate) struct Room<'a> {
    pub(crate) node: &'a Node,
    pub(crate) zone: u32,
    pub(crate) amounts: Amounts,
}

/// What a Guaranteed pod could have on the zone with the most CPUs for it, given that it tolerates the node's taints.
pub(crate) fn largest<'a>(nodes: impl DoubleEndedIterator<Item = &'a Node>) -> Option<Room<'a>> {
    let is_open = |node: &&Node| {
        let is_down = node.spec.taints.iter().any(|taint| taint.key.starts_with("node.kubernetes.io/"));
        let is_distrusted = node.mismatch.as_ref().is_some_and(|it| it.closes_node);
        !node.spec.unschedulable && !is_down && !is_distrusted && node.free(&Resource::pods()) > 0
    };
    let rooms = nodes.filter(is_open).flat_map(|node| {
        node.topology.iter().flat_map(|it| &it.zones).map(move |zone| {
            let amounts = zone.resources.iter().map(|(resource, stock)| {
                let step = if *resource == Resource::Cpu { node.cpu_step() } else { resource.step() };
                (resource.clone(), stock.available.min(node.free(resource)) / step * step)
            });
            Room { node, zone: zone.id, amounts: Amounts(amounts.collect()) }
        })
    });
    let size = |room: &Room<'_>| [Resource::Cpu, Resource::Memory].map(|it| room.amounts.of(&it));
    rooms.filter(|room| !size(room).contains(&0)).rev().max_by_key(size)
}
