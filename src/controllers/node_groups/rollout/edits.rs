//! Notices that someone has edited a MachineConfig in place. Until that is rendered, nothing about its pools shows it.
//!
//! An edit that changes no content is never rendered, so only time can end the doubt.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use kube::ResourceExt;
use tokio::time::Instant;

use crate::{
    api::machine_config::{MachineConfig, MachineConfigPool},
    platform::rendered::POLICY_CONFIG_PREFIX,
};

/// The render controller starts 5 s after an edit.
const RENDERING: Duration = Duration::from_secs(15);

/// By the pools' names.
#[derive(Default)]
pub(crate) struct Edits(Mutex<BTreeMap<String, Seen>>);

#[derive(Default)]
struct Seen {
    /// The uid and the generation of each of the pool's sources.
    sources: BTreeMap<String, (Option<String>, Option<i64>)>,
    doubt: Option<Doubt>,
}

/// The last edit.
struct Doubt {
    version: Option<u64>,
    /// The pool's target when the edit was seen.
    target: String,
    until: Instant,
}

fn version(config: &MachineConfig) -> Option<u64> {
    config.metadata.resource_version.as_ref()?.parse().ok()
}

impl Edits {
    /// For how much longer the pool's target, which is `rendered`, may lack an edit to one of its `sources`. Our own
    /// MachineConfigs are left out, since their content tells.
    pub(super) fn doubt(
        &self,
        pool: &MachineConfigPool,
        rendered: Option<&MachineConfig>,
        sources: &[MachineConfig],
        now: Instant,
    ) -> Option<Duration> {
        let (mut pools, target) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), &pool.spec.configuration);
        let is_first = !pools.contains_key(&pool.name_any());
        let seen = pools.entry(pool.name_any()).or_default();
        seen.sources.retain(|name, _| target.lists(name));
        let edited =
            sources.iter().filter(|source| !source.name_any().starts_with(POLICY_CONFIG_PREFIX)).filter(|source| {
                let state = (source.uid(), source.metadata.generation);
                seen.sources
                    .insert(source.name_any(), state.clone())
                    .map_or(is_first && state.1 > Some(1), |last| last != state)
            });
        if let Some(version) = edited.map(version).max() {
            seen.doubt = Some(Doubt { version, target: target.name.clone(), until: now + RENDERING });
        }
        // Content that a pool has had before brings its old rendered MachineConfig back.
        seen.doubt.take_if(|it| it.version < rendered.and_then(version) || it.target != target.name || it.until <= now);
        seen.doubt.as_ref().map(|doubt| doubt.until - now)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_edit_is_in_doubt_until_a_new_target_or_for_a_while() {
        let (edits, start) = (Edits::default(), Instant::now());
        // A target is named after the version at which it was rendered.
        for (case, second, target, (uid, generation, version), left) in [
            ("one that was edited before the first look", 0, "1", ("a", 2, "2"), Some(15)),
            ("it changed no content", 15, "1", ("a", 2, "2"), None),
            ("another edit", 20, "1", ("a", 3, "3"), Some(15)),
            ("a later look", 24, "1", ("a", 3, "3"), Some(11)),
            ("it has been rendered", 25, "4", ("a", 3, "3"), None),
            ("only a label changes", 26, "4", ("a", 3, "5"), None),
            ("it is deleted and made again", 30, "4", ("b", 1, "6"), Some(15)),
            ("an earlier target is back", 35, "1", ("b", 1, "6"), None),
            ("an edit is seen after its rendering", 40, "8", ("b", 2, "7"), None),
        ] {
            let configuration = json!({"name": target, "source": [{"name": "tuning"}]});
            let pool =
                from_value(json!({"metadata": {"name": "p"}, "spec": {"configuration": configuration}})).unwrap();
            let config = |metadata| from_value(json!({"metadata": metadata, "spec": {}})).unwrap();
            let source =
                config(json!({"name": "tuning", "uid": uid, "generation": generation, "resourceVersion": version}));
            let (rendered, now) = (config(json!({"resourceVersion": target})), start + Duration::from_secs(second));
            let doubt = edits.doubt(&pool, Some(&rendered), &[source], now);
            assert_eq!(doubt, left.map(Duration::from_secs), "{case}");
        }
    }
}
