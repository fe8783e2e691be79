//! The simulated node daemon: one actor per Node, which takes it to its desired configuration.

use std::{collections::BTreeMap, time::Duration};

use coppice_actors::{Context, Controller, Ensured, Plan, Reader, Stop, Summary};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;
use tokio::time::Instant;

use super::{
    node_state::{CURRENT, DaemonState, NodeState, REASON, STATE},
    taints,
};
use crate::go_compat::duration::GoDuration;

/// How long this node takes to reboot, such as `1.5s`.
pub(super) const REBOOT_TIME: &str = "simulated.coppice/reboot-time";
/// `Degraded` or `Unreconcilable`.
const FAULT: &str = "simulated.coppice/fault";
const REBOOTS: &str = "simulated.coppice/reboots";
/// The configuration that a cordoned node is booting into, which a later `desiredConfig` no longer changes.
const BOOTING: &str = "simulated.coppice/booting";

/// A way for a simulated node to fail each update, for as long as it is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeFault {
    /// An operation fails after the cordon, so the node stays cordoned and cannot be rolled back.
    Degraded,
    /// The configuration is refused before the cordon, so the node stays in service and can be rolled back.
    Unreconcilable,
}

impl NodeFault {
    fn state(self) -> DaemonState {
        match self {
            Self::Degraded => DaemonState::Degraded,
            Self::Unreconcilable => DaemonState::Unreconcilable,
        }
    }
}

/// Makes a simulated node fail its updates, or with `None` lets it go on.
pub async fn set_fault(client: &Client, node: &str, fault: Option<NodeFault>) -> Result<(), kube::Error> {
    let patch = json!({"metadata": {"annotations": {FAULT: fault.map(|fault| fault.state().name())}}});
    Api::<Node>::all(client.clone()).patch(node, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}

/// How many reboots each node has finished, by its name.
pub async fn reboots(client: &Client) -> Result<BTreeMap<String, u32>, kube::Error> {
    let nodes = Api::<Node>::all(client.clone()).list(&ListParams::default()).await?;
    Ok(nodes.iter().map(|node| (node.name_any(), reboots_of(node))).collect())
}

fn reboots_of(node: &Node) -> u32 {
    node.annotations().get(REBOOTS).and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// The daemon's next write.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    /// In place of the node lifecycle controller, which a bare API server lacks.
    RemoveNotReadyTaint,
    StartWork,
    Cordon(String),
    Fail(NodeFault),
    Boot(String),
    /// The node was sent back to the configuration that it never left.
    MarkDone,
}

fn next_action(node: &Node) -> Option<Action> {
    let state = NodeState::of(node);
    let has = |fault: NodeFault| node.annotations().get(FAULT).is_some_and(|name| name == fault.state().name());
    let fail = |fault: NodeFault| (state.daemon != Some(fault.state())).then_some(Action::Fail(fault));
    match node.annotations().get(BOOTING) {
        _ if taints::is_ready_but_tainted(node) => Some(Action::RemoveNotReadyTaint),
        Some(_) if has(NodeFault::Degraded) => fail(NodeFault::Degraded),
        Some(config) => Some(Action::Boot(config.clone())),
        None if state.desired.is_empty() || state.is_done() => None,
        None if state.current == state.desired => Some(Action::MarkDone),
        // A failing state is kept while the daemon tries again.
        None if matches!(state.daemon, None | Some(DaemonState::Done)) => Some(Action::StartWork),
        None if has(NodeFault::Unreconcilable) => fail(NodeFault::Unreconcilable),
        None => Some(Action::Cordon(state.desired)),
    }
}

impl Action {
    fn apply(&self, node: &mut Node) {
        let reboots = reboots_of(node).saturating_add(1).to_string();
        let annotations = node.metadata.annotations.get_or_insert_default();
        let mut set = |key: &str, value: &str| drop(annotations.insert(key.into(), value.into()));
        match self {
            Self::RemoveNotReadyTaint => taints::remove_not_ready(node),
            Self::StartWork => set(STATE, DaemonState::Working.name()),
            Self::Cordon(config) => {
                set(BOOTING, config);
                node.spec.get_or_insert_default().unschedulable = Some(true);
            }
            Self::Fail(fault) => {
                set(STATE, fault.state().name());
                set(REASON, "simulated failure");
            }
            Self::Boot(config) => {
                set(CURRENT, config);
                set(REBOOTS, &reboots);
                annotations.remove(BOOTING);
                node.spec.get_or_insert_default().unschedulable = None;
                Self::MarkDone.apply(node);
            }
            Self::MarkDone => {
                set(STATE, DaemonState::Done.name());
                set(REASON, "");
            }
        }
    }
}

pub(super) struct Daemon {
    pub(super) work_time: Duration,
    pub(super) reboot_time: Duration,
}

impl Daemon {
    fn time_before(&self, next: &Action, node: &Node) -> Result<Duration, Stop> {
        Ok(match (next, node.annotations().get(REBOOT_TIME)) {
            (Action::Cordon(_), _) => self.work_time,
            (Action::Boot(_), None) => self.reboot_time,
            (Action::Boot(_), Some(text)) => {
                let fault = |error| Stop::fail(format!("Node {}: annotation {REBOOT_TIME}: {error}", node.name_any()));
                text.parse::<GoDuration>().map_err(fault)?.0
            }
            _ => Duration::ZERO,
        })
    }
}

impl Controller for Daemon {
    type Root = Node;
    /// The pass reads the node itself, so that its own writes do not supersede it.
    type Tree = ();
    /// The action that is being prepared, and since when.
    type State = Option<(Action, Instant)>;
    type Status = ();

    async fn plan(&self, _: &Node, _: &Reader) -> Result<Plan<()>, Stop> {
        Ok(Plan::single(()))
    }

    async fn reconcile(&self, (): &(), preparing: &mut Self::State, cx: &Context) -> Result<(), Stop> {
        while let Some(node) = cx.get::<Node>(cx.root()).await?
            && let Some(next) = next_action(&node)
        {
            let since = preparing.take().filter(|(earlier, _)| *earlier == next).map_or_else(Instant::now, |old| old.1);
            *preparing = Some((next.clone(), since));
            let left = self.time_before(&next, &node)?.saturating_sub(since.elapsed());
            if !left.is_zero() {
                return Err(Stop::wait_for(left, "updating"));
            }
            let apply = |node: &mut Node| {
                if next_action(node).as_ref() == Some(&next) {
                    next.apply(node);
                }
            };
            if cx.update(cx.root(), apply).await? == Ensured::Unchanged {
                // The node changed under the write, and that change brings the next pass.
                return Ok(());
            }
        }
        *preparing = None;
        Ok(())
    }

    fn status(&self, _: &Summary<'_, Self>) {}
}

#[cfg(test)]
mod tests {
    use super::{super::node_state::DESIRED, *};

    fn node(fault: &str) -> Node {
        let annotations = json!({CURRENT: "old", DESIRED: "new", STATE: "Done", FAULT: fault});
        serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap()
    }

    fn actions(node: &mut Node) -> Vec<Action> {
        std::iter::from_fn(|| next_action(node).inspect(|next| next.apply(node))).collect()
    }

    #[test]
    fn an_update_is_work_then_cordon_then_one_reboot() {
        let mut node = node("");
        assert_eq!(actions(&mut node), [Action::StartWork, Action::Cordon("new".into()), Action::Boot("new".into())]);
        let state = NodeState::of(&node);
        assert!(state.is_updated("new") && state.healthy);
        assert_eq!(reboots_of(&node), 1);
    }

    #[test]
    fn an_unreconcilable_node_stays_in_service_and_rolls_back_without_a_reboot() {
        let mut node = node("Unreconcilable");
        assert_eq!(actions(&mut node), [Action::StartWork, Action::Fail(NodeFault::Unreconcilable)]);
        assert!(!NodeState::of(&node).is_unavailable());
        node.annotations_mut().insert(DESIRED.into(), "old".into());
        assert_eq!(actions(&mut node), [Action::MarkDone]);
        assert_eq!(NodeState::of(&node).reason, "");
    }

    #[test]
    fn a_degraded_node_stays_cordoned_until_it_is_mended() {
        let mut node = node("Degraded");
        assert_eq!(actions(&mut node).last(), Some(&Action::Fail(NodeFault::Degraded)));
        assert!(!NodeState::of(&node).healthy);
        node.annotations_mut().remove(FAULT);
        assert_eq!(actions(&mut node), [Action::Boot("new".into())]);
    }
}
