//! What a node has published in its NodeResourceTopology.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize, Serializer, de::IgnoredAny};
use serde_json::Value;

use super::resource::{Amounts, Resource};

pub(crate) const SINGLE_ZONE: &str = "single-numa-node";
/// The words of `topologyPolicies`, which older exporters write in place of attributes.
const POLICIES: [(&str, &str); 4] =
    [("SingleNUMANode", SINGLE_ZONE), ("Restricted", "restricted"), ("BestEffort", "best-effort"), ("None", "none")];
const SCOPES: [(&str, &str); 2] = [("PodLevel", "pod"), ("ContainerLevel", "container")];

/// The topology manager's settings, with the kubelet's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Policy {
    pub(crate) policy: String,
    pub(crate) scope: String,
}

impl Policy {
    pub(crate) fn new(policy: Option<&str>, scope: Option<&str>) -> Self {
        let or = |text: Option<&str>, default: &str| text.filter(|text| !text.is_empty()).unwrap_or(default).to_owned();
        Self { policy: or(policy, "none"), scope: or(scope, "container") }
    }

    /// Under the policy `none`, the scope has no effect.
    pub(crate) fn acts_like(&self, other: &Self) -> bool {
        self.policy == other.policy && (self.scope == other.scope || self.policy == "none")
    }

    pub(crate) fn is_per_pod(&self) -> bool {
        self.scope == "pod"
    }
}

impl std::fmt::Display for Policy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.policy, self.scope)
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Topology {
    /// In the order of their numbers.
    #[serde(serialize_with = "names")]
    pub(crate) zones: Vec<Zone>,
    #[serde(flatten)]
    pub(crate) policy: Policy,
    /// The API server stores nothing for a write that changes nothing, so this may be long before the last one.
    pub(crate) last_change: Option<Time>,
    /// A hash of the names of the pods that the exporter saw.
    #[serde(skip)]
    pub(crate) fingerprint: Option<String>,
    /// Whether that covers only the pods with exclusive resources.
    #[serde(skip)]
    pub(crate) only_exclusive: bool,
}

fn names<S: Serializer>(zones: &[Zone], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(zones.iter().map(Zone::name))
}

#[derive(Clone, Debug)]
pub(crate) struct Zone {
    pub(crate) id: u32,
    pub(crate) resources: BTreeMap<Resource, Stock>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stock {
    pub(crate) capacity: i64,
    pub(crate) allocatable: i64,
    pub(crate) available: i64,
}

pub(crate) fn zone_name(id: u32) -> String {
    format!("node-{id}")
}

impl Zone {
    pub(crate) fn name(&self) -> String {
        zone_name(self.id)
    }

    pub(crate) fn stock(&self, resource: &Resource) -> Stock {
        self.resources.get(resource).copied().unwrap_or_default()
    }

    pub(crate) fn take(&mut self, need: &Amounts) {
        for (resource, stock) in &mut self.resources {
            stock.available = stock.available.saturating_sub(need.of(resource)).max(0);
        }
    }
}

impl Topology {
    pub(crate) fn lists(&self, resource: &Resource) -> bool {
        self.zones.iter().any(|zone| zone.resources.contains_key(resource))
    }

    /// A kubelet tells the exporter only of the resources that it pins.
    pub(crate) fn offers(&self, resource: &Resource) -> bool {
        self.zones.iter().any(|zone| zone.stock(resource).allocatable > 0)
    }
}

/// A NodeResourceTopology, as far as it is read.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Published {
    metadata: Metadata,
    zones: Vec<PublishedZone>,
    attributes: Vec<Attribute>,
    topology_policies: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    annotations: BTreeMap<String, String>,
    creation_timestamp: Option<Time>,
    managed_fields: Vec<Writer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Writer {
    time: Option<Time>,
    fields_v1: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attribute {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PublishedZone {
    name: String,
    r#type: String,
    resources: Vec<PublishedStock>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PublishedStock {
    name: String,
    capacity: Value,
    allocatable: Value,
    available: Value,
}

impl PublishedZone {
    /// The scheduler passes over all but NUMA nodes.
    fn numa(self) -> Option<Zone> {
        let id = self.name.strip_prefix("node-").filter(|_| self.r#type == "Node")?.parse().ok()?;
        let stock = |it: PublishedStock| {
            let resource = Resource::from(it.name);
            let [capacity, allocatable, available] =
                [it.capacity, it.allocatable, it.available].map(|quantity| resource.amount(&quantity).unwrap_or(0));
            (resource, Stock { capacity, allocatable, available })
        };
        Some(Zone { id, resources: self.resources.into_iter().map(stock).collect() })
    }
}

impl Published {
    /// With its node's name.
    pub(crate) fn topology(self) -> (String, Topology) {
        let Metadata { name, mut annotations, creation_timestamp, managed_fields } = self.metadata;
        let attribute = |name: &str| self.attributes.iter().rfind(|it| it.name == name).map(|it| it.value.as_str());
        let word = self.topology_policies.first().map_or("", String::as_str);
        let in_word =
            |table: &[(&str, &'static str)]| table.iter().find(|(part, _)| word.contains(part)).map(|it| it.1);
        let policy = attribute("topologyManagerPolicy").or(in_word(&POLICIES));
        // A label that someone else adds is no news of the node.
        let writers = managed_fields.into_iter().filter(|writer| writer.fields_v1.contains_key("f:zones"));
        let mut zones: Vec<_> = self.zones.into_iter().filter_map(PublishedZone::numa).collect();
        zones.sort_by_key(|zone| zone.id);
        let fingerprint = attribute("nodeTopologyPodsFingerprint").map(String::from);
        let method = attribute("nodeTopologyPodsFingerprintMethod");
        let topology = Topology {
            zones,
            policy: Policy::new(policy, attribute("topologyManagerScope").or(in_word(&SCOPES))),
            last_change: writers.filter_map(|writer| writer.time).max().or(creation_timestamp),
            only_exclusive: fingerprint.is_some() && method == Some("with-exclusive-resources"),
            fingerprint: fingerprint.or(annotations.remove("topology.node.k8s.io/fingerprint")),
        };
        (name, topology)
    }
}
