//! Keeps a pool's ConfigMap, which tells its exporters the topology manager settings that their nodes run.

use coppice_actors::{Context, Error, Key, Reader, Stop};
use k8s_openapi::api::core::v1::ConfigMap;

use super::{
    kubelet::{Selected, topology_manager},
    pool_view::PoolView,
    state::State,
};
use crate::{
    Platform,
    api::machine_config::{MachineConfig, MachineConfigPool},
    go_compat::hash,
    manifests::config_map::{self, TopologyManager},
    platform::rendered::{self, KUBELET_PATH},
};

enum Wanted {
    Settings(TopologyManager),
    /// There is none. The Go operator has none either, and making one for `podExcludes` alone would restart the
    /// pool's exporters at takeover.
    Absent,
    /// None is known to be called for, but a KubeletConfig could not be read, so whatever is there stays.
    Unknown,
}

/// Brings the ConfigMap in line, and returns the hash that the pod template should have.
pub(super) async fn keep(
    view: &PoolView<'_>,
    platform: Platform,
    state: &mut State,
    cx: &Context,
) -> Result<String, Stop> {
    let (pool, excludes) = (&view.pool.name, &view.group.common.excludes);
    let live = cx.get::<ConfigMap>(&view.key).await?;
    // A pod that restarted would read the new file, so a paused pool's waits together with its template.
    let has_hash = |hash: &str| view.running.as_ref().is_none_or(|it| it.config_hash == hash);
    let may_write = |hash: &str| !view.group.is_suspended && (!view.is_paused() || has_hash(hash));
    let wanted = wanted(view, platform, live.is_some(), cx).await?;
    if matches!(wanted, Wanted::Absent) && !excludes.is_empty() {
        state.notices.push(format!("podExcludes has no effect on {pool}, which has no KubeletConfig"));
    }
    match wanted {
        Wanted::Settings(manager) => {
            let file = config_map::file(&manager, excludes);
            let apply = |config: &mut ConfigMap| config_map::apply(config, pool, &file);
            let mut written = ConfigMap::default();
            apply(&mut written);
            let hash = hash::of(&written);
            if may_write(&hash) {
                cx.ensure_admitted(&view.key, &["data"], apply).await?;
            }
            Ok(hash)
        }
        Wanted::Absent if live.as_ref().is_some_and(config_map::is_generated) => {
            if may_write("") {
                delete(&view.key, live.as_ref().is_some_and(config_map::is_inherited), cx).await?;
            }
            Ok(String::new())
        }
        // One that an admin made by hand is theirs, and is hashed all the same.
        Wanted::Absent | Wanted::Unknown => Ok(live.as_ref().map(hash::of).unwrap_or_default()),
    }
}

/// Deletes a generated ConfigMap. One that the Go operator gave to a KubeletConfig has to be taken over first.
pub(super) async fn delete(key: &Key, is_inherited: bool, cx: &Context) -> Result<(), Error> {
    if is_inherited {
        cx.ensure(key, config_map::disown).await?;
    }
    // A preview does not see its own writes, so to it the KubeletConfig would still be in control.
    if !(is_inherited && cx.is_preview()) {
        cx.delete::<ConfigMap>(key).await?;
    }
    Ok(())
}

async fn wanted(view: &PoolView<'_>, platform: Platform, exists: bool, cx: &Reader) -> Result<Wanted, Stop> {
    let has_excludes = !view.group.common.excludes.is_empty();
    let on_nodes = match &view.machines {
        Some(pool) => rendered_settings(pool, cx).await?,
        None => None,
    };
    Ok(match (on_nodes, &view.pool.kubelet) {
        (Some(manager), _) if manager.sets_a_key() => Wanted::Settings(manager),
        // It has yet to be rendered. An empty file in the meantime would restart the exporters twice.
        (Some(_), Selected::By(Ok(coming))) if coming.sets_a_key() && !exists && !has_excludes => Wanted::Absent,
        (Some(manager), Selected::By(_)) => Wanted::Settings(manager),
        (Some(manager), Selected::Unknown) if exists => Wanted::Settings(manager),
        (None, Selected::By(manager)) => Wanted::Settings(manager.clone().map_err(Stop::fail)?),
        (_, Selected::Unknown) => Wanted::Unknown,
        // There the exporter reads the kubelet's own file for the rest.
        (_, Selected::No) if platform == Platform::Kubernetes && has_excludes => Wanted::Settings(Default::default()),
        (_, Selected::No) => Wanted::Absent,
    })
}

/// The settings in the kubelet's file as the pool has rendered it, if it has such a file.
///
/// They are those of the target, so that each node's exporter has them when the node is back from its reboot.
async fn rendered_settings(pool: &MachineConfigPool, cx: &Reader) -> Result<Option<TopologyManager>, Stop> {
    let status = &pool.status;
    let has_begun = status.observed_generation == pool.metadata.generation && status.updated_machine_count > 0;
    let (target, running) = (&pool.spec.configuration.name, &status.configuration.name);
    // The second stands in while the pool's watch is ahead of the MachineConfigs'.
    let names = if pool.spec.paused && !has_begun { [running, target] } else { [target, running] };
    for name in names.into_iter().filter(|name| !name.is_empty()) {
        let Some(config) = cx.get::<MachineConfig>(name).await? else { continue };
        let origin = format!("MachineConfig {name}: {KUBELET_PATH}");
        let file = rendered::kubelet_file(&config).map_err(|error| Stop::fail(format!("{origin}: {error}")))?;
        return file.map(|file| topology_manager(&origin, &file).map_err(Stop::fail)).transpose();
    }
    Ok(None)
}
