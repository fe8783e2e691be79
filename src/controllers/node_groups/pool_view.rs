//! One pool as a pass finds it, with all that its DaemonSet is made from.

use std::sync::Arc;

use coppice_actors::{Key, Reader, Stop};
use k8s_openapi::{api::apps::v1::DaemonSet, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{ResourceExt, core::Selector};

use super::{
    group::{Group, Pool},
    kubelet::NODE_POOL_LABEL,
    members::Members,
    selinux,
    state::State,
};
use crate::{
    Platform, Settings,
    api::{daemon_set::DaemonSetView, machine_config::MachineConfigPool},
    manifests::{
        daemon_set::{Exporter, ExporterDefaults},
        exporter_name, image_record, one_label,
        running::Running,
        security::Policy,
    },
    platform::{release::Release, selector},
};

pub(super) struct PoolView<'a> {
    pub(super) group: &'a Group,
    pub(super) pool: &'a Pool,
    /// That of its DaemonSet, and of its ConfigMap.
    pub(super) key: Key,
    /// Set on OpenShift, until the pass has waited for the pool.
    pub(super) machines: Option<Box<MachineConfigPool>>,
    is_paused: bool,
    /// What its DaemonSet has, if there is one.
    pub(super) running: Option<Running>,
    pub(super) members: Members,
    /// The release to install the custom SELinux policy for, if the pool gets that.
    pub(super) policy_release: Option<&'static Release>,
    /// What its exporters run under: the policy above, or while that waits for its reboot the one that the nodes have.
    pub(super) policy: Policy,
    /// Its nodes have no policy that exporters can run under, until a reboot that waits.
    pub(super) lacks_policy: bool,
    /// The hash of its ConfigMap, once that is decided.
    pub(super) config_hash: String,
    node_selector: LabelSelector,
}

impl<'a> PoolView<'a> {
    pub(super) async fn read(
        group: &'a Group,
        pool: &'a Pool,
        settings: &Settings,
        state: &mut State,
        cx: &Reader,
    ) -> Result<Self, Stop> {
        let name = &pool.name;
        let key = Key::from((&settings.namespace, exporter_name(name)));
        let running = cx.get::<DaemonSetView>(&key).await?.as_ref().map(Running::of);
        let label = match settings.platform {
            Platform::HyperShift => Some(NODE_POOL_LABEL),
            Platform::Kubernetes => Some(settings.pool_label.as_str()),
            Platform::OpenShift => None,
        };
        let recorded = running.as_ref().map_or(&[][..], |running| &running.left_out);
        let tolerations = group.exporter.tolerations();
        let (machines, node_selector, members, policy_release) = if let Some(label) = label {
            let labels = LabelSelector { match_labels: Some(one_label((label, name))), match_expressions: None };
            let selector = Selector::from_iter([(label.to_owned(), name.clone())]);
            (None, labels, Members::by_label(&selector, tolerations, recorded, cx).await?, None)
        } else {
            let machines = cx.get::<MachineConfigPool>(name).await?.ok_or_else(|| gone(name))?;
            state.paused.extend(machines.spec.paused.then(|| name.clone()));
            if settings.forward_pool_conditions {
                state.conditions.insert(name.clone(), machines.status.conditions.clone());
            }
            let (labels, selector) = node_selector(&machines)?;
            let members = Members::of_pool(pool, &selector, tolerations, recorded, cx).await?;
            let release = selinux::oldest_release(pool, &machines, &members, settings, cx).await?;
            let policy = running.as_ref().map(|running| running.policy);
            let gets_policy = selinux::gets_policy(group, &machines, release, policy, state, cx).await?;
            (Some(Box::new(machines)), labels, members, gets_policy.then_some(release))
        };
        Ok(Self {
            group,
            pool,
            key,
            is_paused: machines.as_ref().is_some_and(|machines| machines.spec.paused),
            machines,
            running,
            members,
            policy_release,
            policy: if policy_release.is_some() { Policy::Custom } else { Policy::BuiltIn },
            lacks_policy: false,
            config_hash: String::new(),
            node_selector,
        })
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Has the exporters stay with the MachineConfig that the pool has, or lacks.
    pub(super) fn keep_policy(&mut self, has_config: bool) {
        self.policy = if has_config { Policy::Custom } else { Policy::BuiltIn };
        // Exporters without the custom policy would be taken for a choice not to have it.
        self.lacks_policy = !has_config && self.policy_release.is_some() && !self.group.asks_for_policy;
    }

    /// Makes `set` this pool's DaemonSet.
    pub(super) fn apply(&self, set: &mut DaemonSet) {
        self.exporter().apply(set, &self.pool.name, &self.node_selector, &self.config_hash);
        self.members.left_out.apply(set);
        image_record::write(&mut set.metadata, &self.group.common.base_image);
    }

    fn exporter(&self) -> Exporter {
        let mut exporter = self.group.exporter.clone();
        exporter.policy = self.policy;
        let kept = self.running.as_ref().and_then(|running| running.tls.as_ref());
        if let Some(tls) = kept.filter(|_| !self.group.common.has_tls_profile) {
            exporter.defaults = Arc::new(ExporterDefaults { tls: tls.clone(), ..(*exporter.defaults).clone() });
        }
        exporter
    }
}

pub(super) fn gone(pool: &str) -> Stop {
    Stop::wait(format!("MachineConfigPool {pool} is gone"))
}

fn node_selector(pool: &MachineConfigPool) -> Result<(LabelSelector, Selector), Stop> {
    let fault = |problem| Stop::fail(format!("MachineConfigPool {}: spec.nodeSelector{problem}", pool.name_any()));
    let labels = pool.spec.node_selector.clone().unwrap_or_default();
    match selector::parse(&labels) {
        Err(error) => Err(fault(format!(".{error}"))),
        // Such a pool has no nodes, whereas such a DaemonSet would run on all of them.
        Ok(selector) if selector.selects_all() => Err(fault(": it is empty or not set".to_owned())),
        Ok(selector) => Ok((labels, selector)),
    }
}
