//! The hash of a ConfigMap that a pod template carries, so that its pods restart when the data changes.

use k8s_openapi::api::core::v1::ConfigMap;
use sha2::{Digest, Sha256};

/// The pod annotation that holds the hash.
pub(crate) const ANNOTATION: &str = "configmap.hash";

/// Hashes the data, then the binary data, each as Go's `%v` prints a map.
pub(crate) fn of(config: &ConfigMap) -> String {
    let data = config.data.iter().flatten().map(|(key, text)| format!("{key}:{text}"));
    let binary = config.binary_data.iter().flatten().map(|(key, bytes)| {
        let bytes: Vec<_> = bytes.0.iter().map(u8::to_string).collect();
        format!("{key}:[{}]", bytes.join(" "))
    });
    let maps = [data.collect::<Vec<_>>(), binary.collect()].into_iter().filter(|pairs| !pairs.is_empty());
    let text: String = maps.map(|pairs| format!("map[{}]", pairs.join(" "))).collect();
    format!("SHA256:{:x}", Sha256::digest(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_the_one_that_the_go_operator_computes() {
        let file = "kubelet:\n  topologyManagerPolicy: single-numa-node\n  topologyManagerScope: pod\n";
        let config = ConfigMap { data: Some([("config.yaml".into(), file.into())].into()), ..ConfigMap::default() };
        assert_eq!(of(&config), "SHA256:cf7ee47ad9e0e9aab5ec93b336fe096b69640c9bb4cb9e66a7678dd0b3bfef89");
    }
}
