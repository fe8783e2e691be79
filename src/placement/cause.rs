//! Why a node does not take a pod, in numbers and in words.

use super::{
    resource::{Amounts, Resource, and},
    topology::Zone,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cause {
    Selector,
    Affinity,
    Cordon,
    Taint(String),
    /// The scheduler distrusts the node's topology, over this difference.
    Distrust(String),
    /// `container` is named where each is aligned by itself, and there are several.
    Zones {
        container: Option<String>,
        shortage: Shortage,
    },
    /// `container` reuses what `init` had, and so must go on its zone, where something is short.
    Tied {
        container: String,
        init: String,
        resource: Resource,
        zone: u32,
    },
    /// The pod's zone is chosen without regard to what `container` needs of `resource`.
    Overlooked {
        container: String,
        resource: Resource,
        zone: u32,
    },
    PartOfCore {
        container: String,
        cpus: i64,
    },
    FewCores {
        container: String,
        cpus: i64,
        free: i64,
    },
    Total {
        resource: Resource,
        need: i64,
        free: i64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shortage {
    Unlisted(Resource),
    /// `zone` has the most.
    Short {
        resource: Resource,
        need: i64,
        free: i64,
        zone: u32,
        on_node: i64,
    },
    /// The zones that have enough of all in `first` are not those that have enough of `second`.
    Apart {
        first: (Vec<Resource>, Vec<u32>),
        second: (Resource, Vec<u32>),
    },
}

/// The position of the lowest zone that lists each resource of `need` and has enough of it.
pub(super) fn lowest_zone(zones: &[Zone], need: &Amounts) -> Result<usize, Shortage> {
    let suits = |zone: &Zone, (resource, need): (&Resource, &i64)| {
        zone.resources.get(resource).is_some_and(|stock| stock.available >= *need)
    };
    if let Some(found) = zones.iter().position(|zone| need.0.iter().all(|it| suits(zone, it))) {
        return Ok(found);
    }
    let (mut first, mut apart) = ((Vec::new(), zones.iter().map(|zone| zone.id).collect::<Vec<_>>()), None);
    for (resource, need) in &need.0 {
        let free = |zone: &Zone| zone.stock(resource).available;
        let listing = zones.iter().rev().filter(|zone| zone.resources.contains_key(resource));
        let best = listing.max_by_key(|zone| free(zone)).ok_or_else(|| Shortage::Unlisted(resource.clone()))?;
        if free(best) < *need {
            let on_node = zones.iter().map(free).fold(0, i64::saturating_add);
            return Err(Shortage::Short {
                resource: resource.clone(),
                need: *need,
                free: free(best),
                zone: best.id,
                on_node,
            });
        }
        let enough: Vec<_> = zones.iter().filter(|zone| suits(zone, (resource, need))).map(|zone| zone.id).collect();
        if !first.1.iter().any(|id| enough.contains(id)) {
            apart.get_or_insert_with(|| Shortage::Apart { first: first.clone(), second: (resource.clone(), enough) });
        } else if enough.len() < zones.len() {
            first.0.push(resource.clone());
            first.1.retain(|id| enough.contains(id));
        }
    }
    Err(apart.unwrap_or(Shortage::Unlisted(Resource::Cpu)))
}

pub(super) fn zone_list(ids: &[u32]) -> String {
    format!("zone{} {}", if ids.len() == 1 { "" } else { "s" }, and(ids.iter().map(u32::to_string)))
}

impl Cause {
    /// For programs.
    pub(crate) fn code(&self) -> &'static str {
        match self {
            Self::Selector => "NodeSelector",
            Self::Affinity => "NodeAffinity",
            Self::Cordon => "Cordoned",
            Self::Taint(_) => "Taint",
            Self::Distrust(_) => "InvalidTopology",
            Self::Zones { shortage: Shortage::Unlisted(_), .. } => "NotOnZones",
            Self::Zones { shortage: Shortage::Short { .. }, .. } => "ZoneShort",
            Self::Zones { shortage: Shortage::Apart { .. }, .. } => "DifferentZones",
            Self::Tied { .. } => "InitContainerZone",
            Self::Overlooked { .. } => "InitContainerHugePages",
            Self::PartOfCore { .. } | Self::FewCores { .. } => "WholeCores",
            Self::Total { .. } => "NodeShort",
        }
    }

    /// The resources of which asking for less might help.
    pub(crate) fn resources(&self) -> Vec<Resource> {
        match self {
            Self::Zones { shortage: Shortage::Short { resource, .. }, .. }
            | Self::Tied { resource, .. }
            | Self::Overlooked { resource, .. }
            | Self::Total { resource, .. } => vec![resource.clone()],
            Self::Zones { shortage: Shortage::Apart { first, second }, .. } => {
                first.0.iter().chain([&second.0]).cloned().collect()
            }
            Self::PartOfCore { .. } | Self::FewCores { .. } => vec![Resource::Cpu],
            _ => Vec::new(),
        }
    }

    /// What is needed and what is free, if one resource is short.
    pub(crate) fn amounts(&self) -> Option<(&Resource, i64, i64)> {
        match self {
            Self::Zones { shortage: Shortage::Short { resource, need, free, .. }, .. }
            | Self::Total { resource, need, free } => Some((resource, *need, *free)),
            _ => None,
        }
    }

    /// Nodes for which this is equal are shown together.
    pub(crate) fn group(&self) -> (&'static str, Vec<Resource>, String) {
        let detail = match self {
            Self::Taint(text) | Self::Zones { container: Some(text), .. } => text,
            Self::Zones { shortage: Shortage::Unlisted(resource), .. } => resource.name(),
            _ => "",
        };
        (self.code(), self.resources(), detail.into())
    }

    /// It follows a count of nodes, of which `node` comes nearest to taking the pod.
    pub(crate) fn text(&self, node: &str, is_one: bool) -> String {
        let (does, is, has) = if is_one { ("does", "is", "has") } else { ("do", "are", "have") };
        let cpus = |amount: &i64| Resource::Cpu.phrase(*amount);
        match self {
            Self::Selector => format!("{does} not match the node selector"),
            Self::Affinity => format!("{does} not match the required node affinity"),
            Self::Cordon => format!("{is} cordoned"),
            Self::Taint(taint) => format!("{has} the taint {taint}, which the pod does not tolerate"),
            Self::Distrust(difference) => format!("{has} invalid node topology data: on {node}, {difference}"),
            Self::Zones { container: None, shortage } => shortage.text(node),
            Self::Zones { container: Some(name), shortage } => format!("for container {name}, {}", shortage.text(node)),
            Self::Tied { container, init, resource, zone } => format!(
                "container {container} reuses the {} of init container {init}, which ties it to {node} zone {zone}, \
                 where it has no room",
                resource.noun()
            ),
            Self::Overlooked { container, resource, zone } => format!(
                "the kubelet overlooks the {} that only init containers ask for, and picks {node} zone {zone}, where \
                 container {container} has no room",
                resource.noun()
            ),
            Self::PartOfCore { container, cpus: asked } => format!(
                "{node} gives out only whole cores of 2 CPUs (full-pcpus-only), and container {container} asks for {}",
                cpus(asked)
            ),
            Self::FewCores { container, cpus: asked, free } => format!(
                "{node} gives out only whole cores (full-pcpus-only): container {container} asks for {}, and the \
                 containers before it leave {}",
                cpus(asked),
                Resource::Cpu.number(*free)
            ),
            Self::Total { resource, .. } if *resource == Resource::pods() => format!("{has} no room for another pod"),
            Self::Total { resource, need, free } => format!(
                "the whole node is short of {}: the pod requests {}, and at most {} free, on {node}",
                resource.noun(),
                resource.number(*need),
                are(resource, *free)
            ),
        }
    }
}

/// Such as `11 are` or `2Gi is`.
fn are(resource: &Resource, amount: i64) -> String {
    let number = resource.number(amount);
    format!("{number} {}", if resource.is_bytes() || number == "1" { "is" } else { "are" })
}

impl Shortage {
    fn text(&self, node: &str) -> String {
        match self {
            Self::Unlisted(Resource::HugePages(name)) => format!("{node} has no {name} on any zone"),
            Self::Unlisted(resource) => {
                let setting =
                    if *resource == Resource::Cpu { "cpuManagerPolicy: static" } else { "memoryManagerPolicy: Static" };
                format!("{node} publishes no {} on any zone, for which its kubelet needs {setting}", resource.noun())
            }
            Self::Short { resource, free, zone, on_node, .. } => format!(
                "no zone has enough {}: at most {} free, on {node} zone {zone} ({} on the whole node)",
                resource.noun(),
                are(resource, *free),
                resource.number(*on_node)
            ),
            Self::Apart { first, second } => format!(
                "{node} has the {} on {}, and {} only on {}",
                and(first.0.iter().map(|it| it.noun().into())),
                zone_list(&first.1),
                second.0.noun(),
                zone_list(&second.1)
            ),
        }
    }
}
