//! Keeps a pool's ConfigMap, which tells its exporters the topology manager settings that their nodes run, and which pods
//! to leave out.

use coppice_actors::{Context, Error, Key, Reader, Stop};
use k8s_openapi::api::core::v1::ConfigMap;

use super::{
    kubelet::{Selected, topology_manager},
    pool_view::PoolView,
    state::State,
};
use crate::{
    api::{
        machine_config::{MachineConfig, MachineConfigPool},
        text::excerpt,
    },
    go_compat::hash,
    manifests::config_map::{self, Contents, FILE, MalformedFile, TopologyManager},
    platform::{
        release::{Layout, Release},
        rendered::{self, KUBELET_PATH},
    },
};

/// Brings the ConfigMap in line, and returns the hash that the pod template should have.
pub(super) async fn keep(view: &PoolView<'_>, state: &mut State, cx: &Context) -> Result<String, Stop> {
    let (pool, excludes) = (&view.pool.name, &view.group.common.excludes);
    let live = cx.get::<ConfigMap>(&view.key).await?;
    // A pod that restarted would read the new file, so a paused pool's waits together with its template.
    let has_hash = |hash: &str| view.running.as_ref().is_none_or(|it| it.config_hash == hash);
    let may_write = |hash: &str| !view.group.is_suspended && (!view.is_paused() || has_hash(hash));
    let malformed = |error: MalformedFile| Stop::fail(format!("ConfigMap {}: {FILE}: {error}", view.key));

    let settings = settings(view, live.as_ref(), cx).await?;
    let (manager, layouts) = (settings.clone().unwrap_or_default(), layouts(view));
    // The hash is that of the file for the new image alone, so that the pods restart once.
    let hashed = Contents { manager: &manager, excludes, layouts: &layouts[..1] };
    let written = Contents { layouts: &layouts, ..hashed };
    match live {
        Some(mut theirs) if !config_map::is_generated(&theirs) => {
            config_map::merge(&mut theirs, &hashed).map_err(malformed)?;
            state.notices.extend(disagreement(view, &theirs, &manager));
            let (hash, mut outcome) = (hash::of(&theirs), Ok(()));
            if may_write(&hash) {
                let merge = |config: &mut ConfigMap| outcome = config_map::merge(config, &written);
                Box::pin(cx.update_guarded(&view.key, merge)).await?;
            }
            outcome.map(|()| hash).map_err(malformed)
        }
        _ if settings.is_some() || !excludes.is_empty() => {
            let mut generated = ConfigMap::default();
            config_map::apply(&mut generated, pool, &config_map::text(&hashed).map_err(malformed)?);
            let (hash, text) = (hash::of(&generated), config_map::text(&written).map_err(malformed)?);
            if may_write(&hash) {
                cx.ensure_admitted(&view.key, &["data"], |config| config_map::apply(config, pool, &text)).await?;
            }
            Ok(hash)
        }
        Some(generated) if may_write("") => {
            delete(&view.key, config_map::is_inherited(&generated), cx).await?;
            Ok(String::new())
        }
        _ => Ok(String::new()),
    }
}

/// The layout that the pool's image reads, and then that of the image which its DaemonSet still has, if it differs.
fn layouts(view: &PoolView<'_>) -> Vec<Layout> {
    let defaults = &view.group.exporter.defaults;
    let outgoing = view.running.as_ref().filter(|it| it.image.as_ref().is_some_and(|image| *image != defaults.image));
    let outgoing = outgoing.map(|it| it.interface.map_or(it.flags.layout(), |interface| interface.layout));
    let wanted = defaults.interface.layout;
    [wanted].into_iter().chain(outgoing.filter(|layout| *layout != wanted)).collect()
}

/// What an admin should know if their own file has other settings than the nodes.
fn disagreement(view: &PoolView<'_>, theirs: &ConfigMap, on_nodes: &TopologyManager) -> Option<String> {
    let told = TopologyManager::in_file(&config_map::parsed(theirs), view.group.exporter.defaults.interface.layout);
    let pairs = [(&told.policy, &on_nodes.policy), (&told.scope, &on_nodes.scope)];
    let (told, real) =
        pairs.into_iter().filter_map(|(told, real)| told.as_ref().zip(real.as_ref())).find(|(a, b)| a != b)?;
    Some(format!(
        "ConfigMap {} was made by hand and says {}, where the nodes run {}",
        view.key,
        excerpt(told),
        excerpt(real)
    ))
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

/// The settings to tell the exporters, or `None` if nothing about the kubelet calls for a file.
async fn settings(view: &PoolView<'_>, live: Option<&ConfigMap>, cx: &Reader) -> Result<Option<TopologyManager>, Stop> {
    let on_nodes = match &view.machines {
        Some(pool) => rendered_settings(pool, view.group.common.release, cx).await?,
        None => None,
    };
    Ok(match (on_nodes, &view.pool.kubelet) {
        (Some(manager), _) if manager.sets_a_key() => Some(manager),
        // It has yet to be rendered. An empty file in the meantime would restart the exporters twice.
        (Some(_), Selected::By(Ok(coming))) if coming.sets_a_key() && live.is_none() => None,
        (Some(manager), Selected::By(_)) => Some(manager),
        (None, Selected::By(manager)) => Some(manager.clone().map_err(Stop::fail)?),
        (Some(manager), Selected::Unknown) => live.map(|_| manager),
        // A KubeletConfig could not be read, so the settings that are there stay.
        (None, Selected::Unknown) => live
            .map(config_map::parsed)
            .map(|file| TopologyManager::in_file(&file, config_map::layout(&file).unwrap_or(Layout::Nested))),
        (_, Selected::No) => None,
    })
}

/// The settings in the kubelet's file as the pool has rendered it, if it has such a file.
///
/// They are those of the target, so that each node's exporter has them when the node is back from its reboot.
async fn rendered_settings(
    pool: &MachineConfigPool,
    cluster: &Release,
    cx: &Reader,
) -> Result<Option<TopologyManager>, Stop> {
    let status = &pool.status;
    let has_begun = status.observed_generation == pool.metadata.generation && status.updated_machine_count > 0;
    let (target, running) = (&pool.spec.configuration.name, &status.configuration.name);
    // The second stands in while the pool's watch is ahead of the MachineConfigs'.
    let names = if pool.spec.paused && !has_begun { [running, target] } else { [target, running] };
    for name in names.into_iter().filter(|name| !name.is_empty()) {
        let Some(config) = cx.get::<MachineConfig>(name).await? else { continue };
        let origin = format!("MachineConfig {name}: {KUBELET_PATH}");
        let file = rendered::kubelet_file_on(&config, cluster)
            .map_err(|error| Stop::fail(format!("MachineConfig {name}: {error}")))?;
        return file.map(|file| topology_manager(&origin, &file).map_err(Stop::fail)).transpose();
    }
    Ok(None)
}
