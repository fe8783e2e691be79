//! Reads a rendered MachineConfig, which holds all that a pool's nodes run, and trims it for the cache.

use std::io::Read;

use data_url::DataUrl;
use flate2::read::GzDecoder;
use serde_json::Value;

use super::trim::keep;
use crate::api::{machine_config::MachineConfig, text::excerpt};

/// Starts the names of our MachineConfigs, which end in their pools'.
pub(crate) const POLICY_CONFIG_PREFIX: &str = "51-numaresourcesoperator-";
/// Where a node has the kubelet's configuration.
pub(crate) const KUBELET_PATH: &str = "/etc/kubernetes/kubelet.conf";
/// The most that this file may unpack to. It is usually under 4 KiB.
const KUBELET_LIMIT: u64 = 1024 * 1024;
/// Where a node has the custom SELinux policy.
pub(crate) const POLICY_PATH: &str = "/etc/selinux/rte.cil";
/// The systemd unit that loads it.
pub(crate) const UNIT_NAME: &str = "rte-selinux-policy-install.service";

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
pub(crate) enum UnreadableFile {
    #[error("its source is not a well-formed data URL")]
    Url,
    #[error("its compression is neither empty nor well-formed gzip")]
    Compression,
    #[error("it is larger than {KUBELET_LIMIT} bytes")]
    Size,
    #[error("{0}")]
    Syntax(String),
}

/// The kubelet's configuration, if this MachineConfig has it.
pub(crate) fn kubelet_file(config: &MachineConfig) -> Result<Option<Value>, UnreadableFile> {
    let mut files = config.spec.config["storage"]["files"].as_array().into_iter().flatten();
    let Some(contents) = files.rfind(|file| file["path"] == KUBELET_PATH).map(|file| &file["contents"]) else {
        return Ok(None);
    };
    let url = DataUrl::process(contents["source"].as_str().unwrap_or_default()).map_err(|_| UnreadableFile::Url)?;
    let (mut bytes, _) = url.decode_to_vec().map_err(|_| UnreadableFile::Url)?;
    match contents["compression"].as_str() {
        None | Some("") => {}
        Some("gzip") => {
            let packed = std::mem::take(&mut bytes);
            let mut unpacked = GzDecoder::new(&packed[..]).take(KUBELET_LIMIT + 1);
            unpacked.read_to_end(&mut bytes).map_err(|_| UnreadableFile::Compression)?;
        }
        Some(_) => return Err(UnreadableFile::Compression),
    }
    if bytes.len() as u64 > KUBELET_LIMIT {
        return Err(UnreadableFile::Size);
    }
    let parsed = serde_saphyr::from_slice(&bytes);
    parsed
        .map(Some)
        .map_err(|error| UnreadableFile::Syntax(excerpt(error.to_string().lines().next().unwrap_or_default())))
}

/// Cuts any MachineConfig but our own down to what is read of it. A rendered one holds a node's whole configuration,
/// and old ones are never deleted.
pub(crate) fn trim(object: &mut Value) {
    if object["metadata"]["name"].as_str().is_some_and(|name| name.starts_with(POLICY_CONFIG_PREFIX)) {
        return;
    }
    keep(object, "/metadata/annotations", &[]);
    keep(object, "/spec", &["config"]);
    keep(object, "/spec/config", &["storage", "systemd"]);
    keep(object, "/spec/config/storage", &["files"]);
    for (list, key, names) in [
        ("/spec/config/storage/files", "path", &[POLICY_PATH, KUBELET_PATH][..]),
        ("/spec/config/systemd/units", "name", &[UNIT_NAME]),
    ] {
        if let Some(entries) = object.pointer_mut(list).and_then(Value::as_array_mut) {
            entries.retain(|entry| names.iter().any(|name| entry[key] == *name));
        }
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
