//! One pass over one node group: its ConfigMaps, its MachineConfigs, the wait for its pools, and its DaemonSets.

use coppice_actors::{Context, Stop};
use k8s_openapi::{
    api::{apps::v1::DaemonSet, core::v1::ConfigMap},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{
    kubelet::{ConfigFile, NODE_POOL_LABEL},
    machine_pool::{gone, keep_machine_config, node_selector, paused, wait_for_pools},
    state::{ROLLING, State},
};
use crate::{
    Platform, PlatformVersion, Settings,
    api::{machine_config::MachineConfigPool, status::Progress},
    go_compat::hash,
    manifests::{config_map, daemon_set::Exporter, exporter_name, one_label},
};

/// A valid node group with its pools.
#[derive(Debug, PartialEq)]
pub(crate) struct Group {
    pub(super) pools: Vec<Pool>,
    pub(super) exporter: Exporter,
    /// The release to install the custom SELinux policy for, if the group has that.
    pub(super) policy_version: Option<PlatformVersion>,
    /// A fault that is tolerated: the group is deployed, and the resource is Degraded where it would be Available.
    pub(super) objection: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Pool {
    pub(super) name: String,
    pub(super) config: ConfigFile,
}

impl Group {
    pub(super) async fn reconcile(&self, settings: &Settings, state: &mut State, cx: &Context) -> Result<(), Stop> {
        *state = State { removing: std::mem::take(&mut state.removing), ..State::default() };
        let namespace = settings.namespace.as_str();

        cx.phase("MachineConfigPool");
        let mut machine_pools = Vec::new();
        let mut nodes = Vec::new();
        for Pool { name, .. } in &self.pools {
            let label = match settings.platform {
                Platform::HyperShift => NODE_POOL_LABEL,
                Platform::Kubernetes => &settings.pool_label,
                Platform::OpenShift => {
                    let pool = cx.get::<MachineConfigPool>(name).await?.ok_or_else(|| gone(name))?;
                    state.paused.extend(pool.spec.paused.then(|| name.clone()));
                    if settings.forward_pool_conditions {
                        state.conditions.insert(name.clone(), pool.status.conditions.clone());
                    }
                    machine_pools.push(pool);
                    continue;
                }
            };
            nodes.push(LabelSelector { match_labels: Some(one_label((label, name))), match_expressions: None });
        }
        if !state.paused.is_empty() {
            return Err(paused(&state.paused.join(", ")));
        }
        // Checked before any write, so that a group that cannot get its exporters does not reboot for them.
        nodes.extend(machine_pools.iter().map(node_selector).collect::<Result<Vec<_>, _>>()?);

        // Before the wait: a node that reboots into new kubelet settings should start its exporter with them.
        cx.phase("ConfigMap");
        let mut hashes = Vec::new();
        for pool in &self.pools {
            hashes.push(pool.keep_config_map(namespace, cx).await?);
        }

        cx.phase("MachineConfig");
        let mut awaited = Vec::new();
        for pool in &machine_pools {
            awaited.push(keep_machine_config(pool, self.policy_version.as_ref(), state, cx).await?);
        }
        if !cx.is_preview() {
            cx.phase("MachineConfigPool");
            wait_for_pools(&machine_pools, awaited, state, cx).await?;
        }

        cx.phase("DaemonSet");
        for ((Pool { name, .. }, nodes), hash) in self.pools.iter().zip(&nodes).zip(&hashes) {
            cx.ensure((namespace, exporter_name(name)), |set| self.exporter.apply(set, name, nodes, hash)).await?;
        }
        state.applied = true;
        if cx.is_preview() { Ok(()) } else { self.wait_for_pods(namespace, state, cx).await }
    }

    async fn wait_for_pods(&self, namespace: &str, state: &mut State, cx: &Context) -> Result<(), Stop> {
        let (mut pods, mut rolling) = (Progress::default(), None);
        for pool in &self.pools {
            let name = exporter_name(&pool.name);
            let set = cx.get::<DaemonSet>((namespace, &name)).await?.unwrap_or_default();
            let status = set.status.unwrap_or_default();
            // Until the DaemonSet controller has seen this generation, the counts are about the last one.
            let seen = status.observed_generation.is_some_and(|seen| Some(seen) >= set.metadata.generation);
            let total = status.desired_number_scheduled;
            let done = if seen { status.number_ready.min(status.updated_number_scheduled.unwrap_or(0)) } else { 0 };
            pods = Progress { done: pods.done.saturating_add(done), total: pods.total.saturating_add(total) };
            if !seen || done < total || set.metadata.deletion_timestamp.is_some() {
                rolling.get_or_insert(name);
            }
        }
        let Some(name) = rolling else { return Ok(()) };
        state.progress = Some(pods);
        Err(Stop::wait(format!("{namespace}/{name} is updating")).reason(ROLLING))
    }
}

impl Pool {
    /// Brings the ConfigMap in line, and returns its hash.
    async fn keep_config_map(&self, namespace: &str, cx: &Context) -> Result<String, Stop> {
        let key = (namespace, &exporter_name(&self.name));
        let config = match &self.config {
            ConfigFile::Invalid(problem) => return Err(Stop::fail(problem)),
            ConfigFile::Text(file) => {
                let apply = |config: &mut ConfigMap| config_map::apply(config, &self.name, file);
                cx.ensure(key, apply).await?;
                let mut written = ConfigMap::default();
                apply(&mut written);
                Some(written)
            }
            ConfigFile::Unknown => cx.get(key).await?,
            // One that an admin made by hand is theirs, and is hashed all the same.
            ConfigFile::Absent { .. } => match cx.get(key).await? {
                Some(config) if config_map::is_generated(&config) => cx.delete::<ConfigMap>(key).await.map(|_| None)?,
                config => config,
            },
        };
        Ok(config.as_ref().map(hash::of).unwrap_or_default())
    }
}
