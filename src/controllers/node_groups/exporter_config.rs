//! A pool's ConfigMap, which tells its exporters the topology manager settings that their nodes run, and which pods to
//! leave out.

use coppice_actors::{Context, Error, Key, Reader, Stop};
use k8s_openapi::api::core::v1::ConfigMap;

use super::{
    kubelet::{Selected, topology_manager},
    pool_view::PoolView,
    snapshot::Found,
};
use crate::{
    api::{
        machine_config::{MachineConfig, MachineConfigPool},
        text::excerpt,
    },
    go_compat::hash,
    manifests::config_map::{self, Contents, FILE, MalformedFile, TopologyManager},
    platform::{
        hold::Hold,
        release::{Layout, Release},
        rendered::{self, KUBELET_PATH},
    },
};

#[derive(Debug, PartialEq)]
pub(super) enum ConfigMapWrite {
    /// Adds these settings to one that was made by hand, in these layouts.
    Merge(TopologyManager, Vec<Layout>),
    /// With the text of its file.
    Generate(String),
    Delete,
}

/// Returns the hash that the pod template should have, and the write that goes with it if that may be made now.
pub(super) fn decide(
    view: &PoolView<'_>,
    found: &Found,
    notices: &mut Vec<String>,
) -> Result<(String, Option<ConfigMapWrite>), Stop> {
    let (excludes, malformed) = (&view.group.common.excludes, |error| malformed(view, &error));
    let settings = settings(view, found)?;
    let (manager, layouts) = (settings.clone().unwrap_or_default(), layouts(view));
    // The hash is that of the file for the new image alone, so that the pods restart once.
    let hashed = Contents { manager: &manager, excludes, layouts: &layouts[..1] };
    let (hash, write) = match &found.config_map {
        Some(theirs) if !config_map::is_generated(theirs) => {
            let mut theirs = theirs.clone();
            config_map::merge(&mut theirs, &hashed).map_err(malformed)?;
            notices.extend(disagreement(view, &theirs, &manager));
            (hash::of(&theirs), Some(ConfigMapWrite::Merge(manager, layouts)))
        }
        _ if settings.is_some() || !excludes.is_empty() => {
            let mut generated = ConfigMap::default();
            config_map::apply(&mut generated, &view.pool.name, &config_map::text(&hashed).map_err(malformed)?);
            let text = config_map::text(&Contents { layouts: &layouts, ..hashed }).map_err(malformed)?;
            (hash::of(&generated), Some(ConfigMapWrite::Generate(text)))
        }
        generated => (String::new(), generated.as_ref().map(|_| ConfigMapWrite::Delete)),
    };
    // A pod that restarted would read the new file, so a paused pool's waits together with its template.
    let is_held =
        view.group.is_suspended || (view.is_paused && view.running.as_ref().is_some_and(|it| it.config_hash != hash));
    Ok((hash, write.filter(|_| !is_held)))
}

impl ConfigMapWrite {
    pub(super) async fn send(&self, view: &PoolView<'_>, cx: &Context) -> Result<(), Stop> {
        match self {
            Self::Merge(manager, layouts) => {
                let (contents, mut outcome) =
                    (Contents { manager, excludes: &view.group.common.excludes, layouts }, Ok(()));
                cx.update_guarded(&view.key, |config: &mut ConfigMap| outcome = config_map::merge(config, &contents))
                    .await?;
                outcome.map_err(|error| malformed(view, &error))
            }
            Self::Generate(text) => {
                cx.ensure_admitted(&view.key, &["data"], |config| config_map::apply(config, &view.pool.name, text))
                    .await?;
                Ok(())
            }
            Self::Delete => Ok(delete(&view.key, cx).await?),
        }
    }
}

fn malformed(view: &PoolView<'_>, error: &MalformedFile) -> Stop {
    Stop::fail(format!("ConfigMap {}: {FILE}: {error}", view.key))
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
pub(super) async fn delete(key: &Key, cx: &Context) -> Result<(), Error> {
    let is_inherited =
        async || Ok::<_, Error>(cx.get(key).await?.is_some_and(|config| config_map::is_inherited(&config)));
    if is_inherited().await? {
        cx.ensure(key, config_map::disown).await?;
    }
    if !is_inherited().await? {
        cx.delete::<ConfigMap>(key).await?;
    }
    Ok(())
}

/// The settings to tell the exporters, or `None` if nothing about the kubelet calls for a file.
fn settings(view: &PoolView<'_>, found: &Found) -> Result<Option<TopologyManager>, Stop> {
    let (on_nodes, live) = (found.kubelet.clone().transpose()?, found.config_map.as_ref());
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
pub(super) async fn rendered_settings(
    pool: &MachineConfigPool,
    cluster: &Release,
    cx: &Reader,
) -> Result<Option<Result<TopologyManager, Stop>>, Error> {
    let status = &pool.status;
    let has_begun = status.observed_generation == pool.metadata.generation && status.updated_machine_count > 0;
    let (target, running) = (&pool.spec.configuration.name, &status.configuration.name);
    // The second stands in while the pool's watch is ahead of the MachineConfigs'.
    let hold = Hold::of(pool);
    let names = match &hold {
        Hold::Ours { interrupted: Some(approved) } => [approved, running],
        _ if pool.spec.paused && !has_begun => [running, target],
        _ => [target, running],
    };
    for name in names.into_iter().filter(|name| !name.is_empty()) {
        let Some(config) = cx.get::<MachineConfig>(name).await? else { continue };
        let origin = format!("MachineConfig {name}: {KUBELET_PATH}");
        let file =
            rendered::kubelet_file_on(&config, cluster).map_err(|error| format!("MachineConfig {name}: {error}"));
        return Ok(file
            .transpose()
            .map(|file| file.and_then(|file| topology_manager(&origin, &file)).map_err(Stop::fail)));
    }
    Ok(None)
}
