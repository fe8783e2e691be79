//! The nodes that a pool's DaemonSet is for, and the other pools that have a say in them.
//!
//! A node may match several pools, and the Machine Config Operator puts it in one. Most custom pools' nodes match
//! `worker` too.

use std::collections::{BTreeMap, BTreeSet};

use coppice_actors::{Error, Reader, Stop};
use indexmap::IndexMap;
use k8s_openapi::api::core::v1::Toleration;
use kube::{
    ResourceExt,
    core::{Expression, Selector, SelectorExt},
};

use super::group::Pool;
use crate::{
    api::{machine_config::MachineConfigPool, text::excerpt},
    manifests::left_out::LeftOut,
    platform::{
        nodes::{self, NodeFacts},
        pools::{self, MASTER, WORKER},
        taints::forbids,
    },
};

/// The label of a Windows node, which is in no pool and can run no exporter.
const WINDOWS: (&str, &str) = ("kubernetes.io/os", "windows");
/// Stands for those nodes among the pools that a DaemonSet leaves out. No pool can have this name.
const WINDOWS_NODES: &str = "os=windows";

pub(super) struct Members {
    /// The nodes, or why they are unknown.
    pub(super) nodes: Result<Vec<NodeFacts>, String>,
    /// The nodes that go to another group, or run Windows.
    pub(super) left_out: LeftOut,
    /// The pools that no group names, and that configure some of the nodes.
    pub(super) other_pools: Vec<MachineConfigPool>,
    /// The nodes that two custom pools match, so that neither configures them.
    pub(super) contested: Vec<String>,
}

impl Members {
    /// Outside OpenShift a pool is one value of one label, so none overlap.
    pub(super) async fn by_label(
        selector: &Selector,
        tolerations: &[Toleration],
        recorded: &[String],
        cx: &Reader,
    ) -> Result<Self, Stop> {
        let (members, windows) = Self::matching(selector, tolerations, recorded, cx).await;
        Ok(Self { left_out: left_out(selector, [], windows.as_ref())?, ..members })
    }

    /// `recorded` names the pools that the DaemonSet leaves out already.
    pub(super) async fn of_pool(
        pool: &Pool,
        selector: &Selector,
        tolerations: &[Toleration],
        recorded: &[String],
        cx: &Reader,
    ) -> Result<Self, Stop> {
        let (mut members, windows) = Self::matching(selector, tolerations, recorded, cx).await;
        let mut unknown = Vec::new();
        let nodes = members.nodes.as_mut().unwrap_or(&mut unknown);

        let mut winners: BTreeSet<_> =
            recorded.iter().filter(|name| pool.outranked_by.contains(*name)).cloned().collect();
        let mut rivals = read_rivals(&pool.name, nodes, &winners, cx).await?;
        let index = ByLabelKey::new(&rivals);
        let mut others = BTreeSet::new();
        nodes.retain(|node| {
            let mut matching = index.matching(node);
            let won: Vec<_> = matching.iter().filter(|name| pool.outranked_by.contains(**name)).collect();
            if !won.is_empty() {
                winners.extend(won.into_iter().map(|name| (*name).to_owned()));
                return false;
            }
            matching.push(&pool.name);
            match pools::owner(&matching) {
                Some(owner) => others.extend((owner != pool.name).then(|| owner.to_owned())),
                None => {
                    matching.retain(|name| *name != WORKER);
                    matching.sort_unstable();
                    members.contested.push(format!("{} ({})", node.name, excerpt(&matching.join(", "))));
                }
            }
            true
        });
        let winners = winners.iter().filter_map(|name| Some((name.as_str(), &rivals.get(name)?.1)));
        members.left_out = left_out(selector, winners, windows.as_ref())?;
        members.other_pools = others.iter().filter_map(|name| Some(rivals.remove(name)?.0)).collect();
        Ok(members)
    }

    /// Whether the nodes of this pool can be seen.
    pub(super) fn are_visible(&self, pool: &MachineConfigPool) -> bool {
        self.nodes.as_ref().is_ok_and(|nodes| !nodes.is_empty() || pool.status.machine_count == 0)
    }

    /// The nodes that match, and the selector of Windows nodes if the DaemonSet has to avoid those.
    async fn matching(
        selector: &Selector,
        tolerations: &[Toleration],
        recorded: &[String],
        cx: &Reader,
    ) -> (Self, Option<Selector>) {
        let mut nodes = nodes::list(selector, cx).await.map_err(|error| excerpt(&error.to_string()));
        let windows = Selector::from_iter([WINDOWS]);
        let others: Vec<_> =
            nodes.iter_mut().flat_map(|nodes| nodes.extract_if(.., |node| windows.matches(&node.labels))).collect();
        // Their taint usually keeps exporters away, and then the template need not change.
        let would_get_pod = |node: &NodeFacts| !node.taints.iter().any(|taint| forbids(taint, tolerations));
        let must_avoid = others.iter().any(would_get_pod) || recorded.iter().any(|name| name == WINDOWS_NODES);
        let members = Self { nodes, left_out: LeftOut::default(), other_pools: Vec::new(), contested: Vec::new() };
        (members, must_avoid.then_some(windows))
    }
}

fn left_out<'a>(
    own: &Selector,
    winners: impl IntoIterator<Item = (&'a str, &'a Selector)>,
    windows: Option<&'a Selector>,
) -> Result<LeftOut, Stop> {
    let all = winners.into_iter().chain(windows.map(|nodes| (WINDOWS_NODES, nodes)));
    LeftOut::new(own, all).map_err(|error| Stop::fail(error.to_string()))
}

type Rivals = BTreeMap<String, (MachineConfigPool, Selector)>;

/// The pools that might take one of `nodes` from `own`, and the `recorded` ones.
async fn read_rivals(
    own: &str,
    nodes: &[NodeFacts],
    recorded: &BTreeSet<String>,
    cx: &Reader,
) -> Result<Rivals, Error> {
    let near = if own == MASTER { Vec::new() } else { pools::near(nodes, cx).await? };
    let names: BTreeSet<_> = near.iter().map(|key| key.name()).chain(recorded.iter().map(String::as_str)).collect();
    let mut rivals = Rivals::new();
    // The worker pool wins no node, and reading it would bring a pass at each change of its status.
    for name in names.into_iter().filter(|name| ![own, WORKER].contains(name)) {
        if let Some(pool) = cx.get::<MachineConfigPool>(name).await?
            && let Some(selector) = pools::node_selector(&pool)
        {
            rivals.insert(pool.name_any(), (pool, selector));
        }
    }
    Ok(rivals)
}

/// Pools by a label key that their nodes must have, so that each node is tried against few.
struct ByLabelKey<'a>(IndexMap<Option<String>, Vec<(&'a str, &'a Selector)>>);

impl<'a> ByLabelKey<'a> {
    fn new(rivals: &'a Rivals) -> Self {
        let mut index = IndexMap::<_, Vec<_>>::new();
        for (name, (_, selector)) in rivals {
            let key = selector.clone().into_iter().find_map(|expression| match expression {
                Expression::Equal(key, _) | Expression::In(key, _) | Expression::Exists(key) => Some(key),
                _ => None,
            });
            index.entry(key).or_default().push((name.as_str(), selector));
        }
        Self(index)
    }

    fn matching(&self, node: &NodeFacts) -> Vec<&'a str> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let keys = node.labels.keys().cloned().map(Some).chain([None]);
        let candidates = keys.filter_map(|key| self.0.get(&key)).flatten();
        candidates.filter(|(_, selector)| selector.matches(&node.labels)).map(|(name, _)| *name).collect()
    }
}
