//! Reads a rendered MachineConfig, which holds all that a pool's nodes run, and trims it for the cache.

use std::{collections::BTreeMap, io::Read};

use coppice_actors::{Error, Reader};
use data_url::DataUrl;
use flate2::read::GzDecoder;
use kube::ResourceExt;
use serde_json::Value;

use super::{
    release::{DropIns, Release},
    trim::keep,
};
use crate::api::{
    machine_config::{Configuration, MachineConfig, ROLE_LABEL, WORKER},
    text::excerpt,
};

/// Starts the names of our MachineConfigs, which end in their pools'.
pub(crate) const POLICY_CONFIG_PREFIX: &str = "51-numaresourcesoperator-";
/// Where a node has the kubelet's configuration.
pub(crate) const KUBELET_PATH: &str = "/etc/kubernetes/kubelet.conf";
/// Where it has the files that its kubelet merges over that one.
const DROP_INS: &str = "/etc/openshift/kubelet.conf.d/";
/// The most that each of these may unpack to. It is usually under 4 KiB.
const KUBELET_LIMIT: u64 = 1024 * 1024;
/// Where a node has the custom SELinux policy.
pub(crate) const POLICY_PATH: &str = "/etc/selinux/rte.cil";
/// The systemd unit that loads it.
pub(crate) const UNIT_NAME: &str = "rte-selinux-policy-install.service";
/// The annotation with the version of OpenShift that a MachineConfig was rendered for.
pub(super) const RELEASE_VERSION: &str = "machineconfiguration.openshift.io/release-image-version";

/// The release that the nodes with this rendered MachineConfig run, if it says.
pub(crate) fn release(config: &MachineConfig) -> Option<&'static Release> {
    Some(Release::of(&config.annotations().get(RELEASE_VERSION)?.parse().ok()?))
}

/// The MachineConfigs of a configuration in the order of the merge, which is not that of its list on OpenShift 4.16.
pub(crate) async fn sources(configuration: &Configuration, cx: &Reader) -> Result<Vec<MachineConfig>, Error> {
    let mut configs = Vec::new();
    for source in &configuration.source {
        configs.extend(cx.get::<MachineConfig>(&source.name).await?);
    }
    configs.sort_by(|a, b| merge_rank(a).cmp(&merge_rank(b)));
    Ok(configs)
}

/// The workers' MachineConfigs are merged first, so that a custom pool's own can override them.
pub(super) fn merge_rank(config: &MachineConfig) -> (bool, Option<&str>) {
    (config.labels().get(ROLE_LABEL).is_none_or(|role| role != WORKER), config.metadata.name.as_deref())
}

/// Whether nodes that get this MachineConfig load an SELinux policy when they boot.
pub(crate) fn loads_policy(config: &MachineConfig) -> bool {
    let mut units = config.spec.config["systemd"]["units"].as_array().into_iter().flatten();
    Installed::by(config).policy.is_some() && units.any(|unit| unit["name"] == UNIT_NAME && unit["enabled"] == true)
}

/// What a MachineConfig has at the policy's path and under its unit's name.
#[derive(Debug, PartialEq)]
pub(crate) struct Installed<'a> {
    pub(crate) policy: Option<&'a Value>,
    unit: Option<&'a Value>,
}

impl<'a> Installed<'a> {
    pub(crate) fn by(config: &'a MachineConfig) -> Self {
        let last = |list: &'a Value, key: &str, name: &str| list.as_array()?.iter().rfind(|entry| entry[key] == name);
        let ignition = &config.spec.config;
        Self {
            policy: last(&ignition["storage"]["files"], "path", POLICY_PATH).map(|file| &file["contents"]["source"]),
            unit: last(&ignition["systemd"]["units"], "name", UNIT_NAME).map(|unit| &unit["contents"]),
        }
    }

    /// Whether merging this over `earlier` would replace its policy or its unit with something else.
    pub(crate) fn overrides(&self, earlier: &Self) -> bool {
        let differs = |ours: Option<&Value>, theirs| ours.is_some_and(|ours| !ours.is_null() && Some(ours) != theirs);
        differs(self.policy, earlier.policy) || differs(self.unit, earlier.unit)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", excerpt(path))]
pub(crate) struct UnreadableFile {
    path: String,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("its source is not a well-formed data URL")]
    Url,
    #[error("its compression is neither empty nor well-formed gzip")]
    Compression,
    #[error("it is larger than {KUBELET_LIMIT} bytes")]
    Size,
    #[error("{0}")]
    Syntax(String),
}

/// The kubelet's configuration with its drop-ins, if this rendered MachineConfig has any of it.
#[cfg(any(feature = "cli", test))]
pub(crate) fn kubelet_file(config: &MachineConfig) -> Result<Option<Value>, UnreadableFile> {
    kubelet_file_on(config, Release::LATEST)
}

/// The same for a cluster whose release is known, which counts if the MachineConfig names none.
pub(crate) fn kubelet_file_on(config: &MachineConfig, cluster: &Release) -> Result<Option<Value>, UnreadableFile> {
    let reads_drop_ins = match release(config).unwrap_or(cluster).kubelet_drop_ins {
        DropIns::Never => false,
        DropIns::OnWorkers => {
            let name = config.name_any();
            !matches!(name.rsplit_once('-'), Some(("rendered-master" | "rendered-arbiter", _)))
        }
        DropIns::Everywhere => true,
    };
    let files = config.spec.config["storage"]["files"].as_array().into_iter().flatten();
    let files = files.filter_map(|file| Some((file["path"].as_str()?, &file["contents"])));
    let files = files.filter(|(path, _)| *path == KUBELET_PATH || (reads_drop_ins && is_drop_in(path)));
    // The kubelet walks the folder and those in it by name. The main file's path sorts before them all.
    let in_order: BTreeMap<_, _> = files.map(|file| (Vec::from_iter(file.0.split('/')), file)).collect();
    let mut merged = None;
    for (path, contents) in in_order.into_values() {
        let file = read_file(contents).map_err(|problem| UnreadableFile { path: path.into(), problem })?;
        match &mut merged {
            _ if file.is_null() && is_drop_in(path) => {}
            Some(merged) => json_patch::merge(merged, &file),
            None => merged = Some(file),
        }
    }
    Ok(merged)
}

fn is_drop_in(path: &str) -> bool {
    path.starts_with(DROP_INS) && path.rsplit_once('.').is_some_and(|(_, extension)| extension == "conf")
}

fn read_file(contents: &Value) -> Result<Value, Problem> {
    let url = DataUrl::process(contents["source"].as_str().unwrap_or("data:,")).map_err(|_| Problem::Url)?;
    let (mut bytes, _) = url.decode_to_vec().map_err(|_| Problem::Url)?;
    match contents["compression"].as_str() {
        None | Some("") => {}
        Some("gzip") => {
            let packed = std::mem::take(&mut bytes);
            let mut unpacked = GzDecoder::new(&packed[..]).take(KUBELET_LIMIT + 1);
            unpacked.read_to_end(&mut bytes).map_err(|_| Problem::Compression)?;
        }
        Some(_) => return Err(Problem::Compression),
    }
    if bytes.len() as u64 > KUBELET_LIMIT {
        return Err(Problem::Size);
    }
    let parsed = serde_saphyr::from_slice(&bytes);
    parsed.map_err(|error| Problem::Syntax(excerpt(error.to_string().lines().next().unwrap_or_default())))
}

/// Cuts any MachineConfig but our own down to what is read of it. A rendered one holds a node's whole configuration,
/// and old ones are never deleted.
pub(crate) fn trim(object: &mut Value) {
    if object["metadata"]["name"].as_str().is_some_and(|name| name.starts_with(POLICY_CONFIG_PREFIX)) {
        return;
    }
    let is_rendered = object["metadata"]["name"].as_str().is_some_and(|name| name.starts_with("rendered-"));
    keep(object, "/metadata/annotations", &[RELEASE_VERSION]);
    keep(object, "/spec", &["config"]);
    keep(object, "/spec/config", &["storage", "systemd"]);
    keep(object, "/spec/config/storage", &["files"]);
    if let Some(files) = object.pointer_mut("/spec/config/storage/files").and_then(Value::as_array_mut) {
        files.retain(|file| {
            file["path"].as_str().is_some_and(|it| [POLICY_PATH, KUBELET_PATH].contains(&it) || is_drop_in(it))
        });
    }
    if let Some(units) = object.pointer_mut("/spec/config/systemd/units").and_then(Value::as_array_mut) {
        // On OpenShift 4.16 a change to the order of the units reboots a pool, so the others keep their names.
        units.retain(|unit| !is_rendered || unit["name"] == UNIT_NAME);
        units.iter_mut().filter(|unit| unit["name"] != UNIT_NAME).for_each(|unit| keep(unit, "", &["name"]));
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use base64::{Engine, engine::general_purpose::STANDARD};
    use flate2::{Compression, write::GzEncoder};
    use serde_json::json;

    use super::*;

    fn read(contents: Value) -> Result<Option<Value>, String> {
        let files =
            json!([{"path": "/other", "contents": "x".repeat(9000)}, {"path": KUBELET_PATH, "contents": contents}]);
        let mut config =
            json!({"metadata": {"name": "rendered-a-1"}, "spec": {"config": {"storage": {"files": files}}}});
        trim(&mut config);
        assert!(!config.to_string().contains("/other"));
        kubelet_file(&serde_json::from_value(config).unwrap()).map_err(|error| error.to_string())
    }

    fn packed(text: &str) -> Value {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        json!({"source": format!("data:;base64,{}", STANDARD.encode(encoder.finish().unwrap())), "compression": "gzip"})
    }

    #[test]
    fn the_kubelets_file_is_read_in_each_of_its_encodings() {
        let base64 = format!("data:text/plain;charset=utf-8;base64,{}", STANDARD.encode(r#"{"a": "b"}"#));
        for contents in
            [json!({"source": "data:,a%3A%20b%0A"}), json!({"source": base64, "compression": ""}), packed("a: b")]
        {
            assert_eq!(read(contents), Ok(Some(json!({"a": "b"}))));
        }
    }

    #[test]
    fn drop_ins_are_merged_in_the_kubelets_order_where_it_reads_them() {
        let file = |path: &str, text: &str| json!({"path": path, "contents": {"source": format!("data:,{text}")}});
        let drop_in = |name: &str, text| file(&format!("{DROP_INS}{name}"), text);
        let files = [
            drop_in("10-b.conf", "{a: last, c: null}"),
            drop_in("10/z.conf", "{a: first, b: first}"),
            drop_in("20.yaml", "{a: ignored}"),
            json!({"path": format!("{DROP_INS}30-empty.conf")}),
            file(KUBELET_PATH, "{a: main, c: main}"),
        ];
        let (main, merged) = (json!({"a": "main", "c": "main"}), json!({"a": "last", "b": "first"}));
        for (pool, version, wanted) in [
            ("worker", "4.20.9", &main),
            ("worker", "4.21.0", &merged),
            ("master-like", "4.21.0", &merged),
            ("master", "4.22.0", &main),
            ("master", "5.0.0", &merged),
        ] {
            let metadata = json!({"name": format!("rendered-{pool}-1"), "annotations": {RELEASE_VERSION: version}});
            let mut config = json!({"metadata": metadata, "spec": {"config": {"storage": {"files": files}}}});
            trim(&mut config);
            let found = kubelet_file(&serde_json::from_value(config).unwrap()).unwrap();
            assert_eq!(found.as_ref(), Some(wanted), "{pool} on {version}");
        }
    }

    #[test]
    fn a_malformed_or_oversized_file_is_an_error() {
        for (contents, problem) in [
            (json!({"source": "https://example.test/kubelet"}), "its source is not"),
            (json!({"source": "data:,a", "compression": "gzip"}), "its compression is"),
            (packed(&" ".repeat(2 << 20)), "it is larger than"),
            (json!({"source": "data:,a%3A%20%5B"}), "line 1"),
        ] {
            let error = read(contents).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }
}
