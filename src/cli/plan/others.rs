//! The input's objects of other projects' kinds that can reboot nodes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    apply::{self, Applier},
    change::Change,
    error::PlanError,
    live::{self, ReadError},
};
use crate::platform::selector::is_object_name;

const MACHINES: &str = "machineconfiguration.openshift.io";
const CONFIG: &str = "config.openshift.io";

/// What a change to an object of a kind can reboot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    /// The pools that select it.
    MachineConfig,
    /// Its own nodes, and those that join or leave it.
    Pool,
    /// The pools that it selects, for which the Machine Config Operator makes a MachineConfig of it.
    SelectedPools,
    /// The pool of its nodes.
    Profile,
    /// The pools that select a MachineConfig with its `machineConfigLabels`.
    Tuned,
    /// Itself, if its labels move it to another pool.
    Node,
    AnyNode,
}

struct Kind {
    group: &'static str,
    name: &'static str,
    plural: &'static str,
    is_namespaced: bool,
    reach: Reach,
}

const fn global(group: &'static str, name: &'static str, plural: &'static str, reach: Reach) -> Kind {
    Kind { group, name, plural, is_namespaced: false, reach }
}

const fn namespaced(group: &'static str, name: &'static str, plural: &'static str, reach: Reach) -> Kind {
    Kind { group, name, plural, is_namespaced: true, reach }
}

static KINDS: [Kind; 20] = [
    global(MACHINES, "MachineConfig", "machineconfigs", Reach::MachineConfig),
    global(MACHINES, "MachineConfigPool", "machineconfigpools", Reach::Pool),
    global(MACHINES, "KubeletConfig", "kubeletconfigs", Reach::SelectedPools),
    global(MACHINES, "ContainerRuntimeConfig", "containerruntimeconfigs", Reach::SelectedPools),
    global(MACHINES, "MachineOSConfig", "machineosconfigs", Reach::AnyNode),
    global("performance.openshift.io", "PerformanceProfile", "performanceprofiles", Reach::Profile),
    namespaced("tuned.openshift.io", "Tuned", "tuneds", Reach::Tuned),
    global("", "Node", "nodes", Reach::Node),
    global(CONFIG, "APIServer", "apiservers", Reach::AnyNode),
    global(CONFIG, "ClusterVersion", "clusterversions", Reach::AnyNode),
    global(CONFIG, "FeatureGate", "featuregates", Reach::AnyNode),
    global(CONFIG, "Image", "images", Reach::AnyNode),
    global(CONFIG, "ImageDigestMirrorSet", "imagedigestmirrorsets", Reach::AnyNode),
    global(CONFIG, "ImageTagMirrorSet", "imagetagmirrorsets", Reach::AnyNode),
    global(CONFIG, "Node", "nodes", Reach::AnyNode),
    global(CONFIG, "Proxy", "proxies", Reach::AnyNode),
    global("operator.openshift.io", "ImageContentSourcePolicy", "imagecontentsourcepolicies", Reach::AnyNode),
    namespaced("sriovnetwork.openshift.io", "SriovNetworkNodePolicy", "sriovnetworknodepolicies", Reach::AnyNode),
    namespaced("sriovnetwork.openshift.io", "SriovNetworkPoolConfig", "sriovnetworkpoolconfigs", Reach::AnyNode),
    namespaced("hypershift.openshift.io", "NodePool", "nodepools", Reach::AnyNode),
];

/// An object's kind and version, if it is one of those.
fn kind_of(object: &Value) -> Option<(&'static Kind, &str)> {
    let api_version = object["apiVersion"].as_str()?;
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let kind = KINDS.iter().find(|kind| kind.group == group && object["kind"] == kind.name)?;
    is_object_name(version).then_some((kind, version))
}

pub(super) fn can_reboot(object: &Value) -> bool {
    kind_of(object).is_some()
}

/// One that differs from the cluster's, or may.
pub(super) struct Other {
    pub(super) reach: Reach,
    /// Its kind and name.
    pub(super) title: String,
    pub(super) collection: String,
    pub(super) live: Result<Option<Value>, ReadError>,
    pub(super) stored: Value,
    /// Whether another of its appliers would store another spec.
    pub(super) is_ambiguous: bool,
}

impl Other {
    /// Applies those of `objects` that [`can_reboot`].
    pub(super) async fn all(applier: &mut Applier<'_>, objects: Vec<Value>) -> Result<Vec<Self>, PlanError> {
        let mut versions = BTreeMap::<_, (&Kind, Vec<_>)>::new();
        for object in objects {
            let Some((kind, version)) = kind_of(&object) else { continue };
            let name = |field, default| {
                let value = &object["metadata"][field];
                let name = if value.is_null() { default } else { value.as_str().filter(|name| is_object_name(name)) };
                name.ok_or_else(|| PlanError::Unnamed { kind: kind.name, field, value: value.clone() })
            };
            let mut path = if kind.group.is_empty() { "/api".into() } else { format!("/apis/{}", kind.group) };
            path += &format!("/{version}");
            if kind.is_namespaced {
                path += &format!("/namespaces/{}", name("namespace", Some(applier.client.default_namespace()))?);
            }
            let key = (format!("{path}/{}", kind.plural), name("name", None)?.to_owned());
            versions.entry(key).or_insert((kind, Vec::new())).1.push(object);
        }

        let mut others = Vec::new();
        for ((collection, name), (kind, versions)) in versions {
            let Some((given, earlier)) = versions.split_last() else { continue };
            let live = match live::get_in(applier.client, &collection, kind.name, &name).await {
                Err(error) if !matches!(error, ReadError::Forbidden(..)) => return Err(error.into()),
                live => live,
            };
            let (stored, is_ambiguous) = match &live {
                Ok(live) => {
                    let applied = applier.apply(&collection, live.as_ref(), earlier, given).await?;
                    let is_ambiguous = applied.alternatives.iter().any(|(_, it)| it["spec"] != applied.stored["spec"]);
                    (applied.stored, is_ambiguous)
                }
                Err(_) => (given.clone(), false),
            };
            let title = format!("{} {name}", kind.name);
            let other = Self { reach: kind.reach, title, collection, live, stored, is_ambiguous };
            if other.live.is_err() || other.is_ambiguous || other.change().is_some() {
                others.push(other);
            }
        }
        Ok(others)
    }

    pub(super) fn before(&self) -> Option<&Value> {
        self.live.as_ref().ok()?.as_ref()
    }

    pub(super) fn change(&self) -> Option<Change> {
        let before = self.live.as_ref().ok()?.clone();
        let change = Change::of_resource(before.map(apply::intent), apply::intent(self.stored.clone()))?;
        Some(Change { namespace: self.stored["metadata"]["namespace"].as_str().map(Into::into), ..change })
    }
}
