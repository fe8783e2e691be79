//! Names what a pool's target has that its nodes have not: a release, and the MachineConfigs that differ.

use std::collections::{BTreeMap, BTreeSet};

use coppice_actors::{Error, Reader};
use kube::ResourceExt;
use serde_json::json;

use super::{hold::SOURCES, rendered::RELEASE_VERSION};
use crate::api::machine_config::{Configuration, MachineConfig, MachineConfigPool};

/// How many MachineConfigs are named for each of added, changed and removed.
const NAMED: usize = 10;

/// The MachineConfigs that [`describe`] and [`remember`] look at, by name. One that does not decode is left out.
pub(crate) async fn read(pool: &MachineConfigPool, cx: &Reader) -> Result<BTreeMap<String, MachineConfig>, Error> {
    let (running, target, mut configs) = (&pool.status.configuration, &pool.spec.configuration, BTreeMap::new());
    for name in target.source.iter().map(|it| &it.name).chain([&running.name, &target.name]).filter(|it| !it.is_empty())
    {
        match cx.get::<MachineConfig>(name).await {
            Err(Error::Undecodable { .. }) => {}
            config => configs.extend(config?.map(|config| (name.clone(), config))),
        }
    }
    Ok(configs)
}

/// Notes on a pool that is at rest which versions of its MachineConfigs it runs.
pub(crate) fn remember(pool: &mut MachineConfigPool, configs: &BTreeMap<String, MachineConfig>) {
    let sources = pool.spec.configuration.source.iter();
    let versions: BTreeMap<_, _> = sources.filter_map(|it| Some((&it.name, version(configs.get(&it.name)?)))).collect();
    let text = json!(versions).to_string();
    pool.annotations_mut().insert(SOURCES.into(), text);
}

fn version(config: &MachineConfig) -> String {
    format!("{:.8}/{}", config.uid().unwrap_or_default(), config.metadata.generation.unwrap_or_default())
}

/// Such as `OpenShift 4.18.3 to 4.20.1; adds 50-performance; changes 00-worker`.
pub(crate) fn describe(pool: &MachineConfigPool, configs: &BTreeMap<String, MachineConfig>) -> String {
    let (running, target) = (&pool.status.configuration, &pool.spec.configuration);
    if running.name == target.name || running.name.is_empty() {
        return format!("brings nodes to {}", target.name);
    }
    let names = |of: &Configuration| of.source.iter().map(|source| source.name.clone()).collect::<BTreeSet<_>>();
    let (from, to) = (names(running), names(target));
    let remembered = pool.annotations().get(SOURCES).and_then(|text| serde_json::from_str(text).ok());
    let remembered: BTreeMap<String, String> = remembered.unwrap_or_default();
    let is_edited =
        |name: &&String| remembered.get(*name).zip(configs.get(*name)).is_some_and(|(was, is)| *was != version(is));
    let lists: [(_, Vec<_>); 3] = [
        ("adds", to.difference(&from).cloned().collect()),
        ("changes", to.intersection(&from).filter(is_edited).cloned().collect()),
        ("removes", from.difference(&to).cloned().collect()),
    ];
    let release = |of: &Configuration| configs.get(&of.name)?.annotations().get(RELEASE_VERSION);
    let releases = release(running).zip(release(target)).filter(|(from, to)| from != to);
    let mut parts = Vec::from_iter(releases.map(|(from, to)| format!("OpenShift {from:.40} to {to:.40}")));
    for (verb, names) in lists.iter().filter(|(_, names)| !names.is_empty()) {
        let (named, rest) = names.split_at(names.len().min(NAMED));
        let rest = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        parts.push(format!("{verb} {}{rest}", named.join(", ")));
    }
    if parts.is_empty() { format!("{} to {}", running.name, target.name) } else { parts.join("; ") }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn configuration(name: &str, sources: &[&str]) -> Value {
        json!({"name": name, "source": Vec::from_iter(sources.iter().map(|name| json!({"name": name})))})
    }

    #[test]
    fn a_release_and_each_kind_of_difference_are_named() {
        let config = |name: &str, generation: i64, release: &str| {
            let metadata = json!({"uid": name, "generation": generation, "annotations": {RELEASE_VERSION: release}});
            (name.to_owned(), serde_json::from_value(json!({"metadata": metadata})).unwrap())
        };
        let mut configs = BTreeMap::from(["same", "edited", "new", "r1"].map(|name| config(name, 1, "4.18.3")));
        let running = json!({"configuration": configuration("r1", &["same", "edited", "old"])});
        let mut pool = serde_json::from_value(json!({"metadata": {}, "spec": running, "status": running})).unwrap();
        remember(&mut pool, &configs);
        assert_eq!(describe(&pool, &configs), "brings nodes to r1");
        pool.spec.configuration.name = "r2".into();
        assert_eq!(describe(&pool, &configs), "r1 to r2");
        pool.spec.configuration = serde_json::from_value(configuration("r2", &["same", "edited", "new"])).unwrap();
        configs.extend([config("edited", 2, ""), config("r2", 1, "4.20.1")]);
        assert_eq!(describe(&pool, &configs), "OpenShift 4.18.3 to 4.20.1; adds new; changes edited; removes old");
    }
}
