//! What the Machine Config Operator renders from a pool's MachineConfigs, in the parts that a node compares.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use serde_json::{Value, json};

use super::name;
use crate::{
    api::machine_config::MachineConfig,
    platform::{release::Merge, rendered::merge_rank},
};

/// How the paths start that nodes take without a reboot, in some releases or for some edits.
const RELOADED: [&str; 11] = [
    "/etc/containers/policy.json",
    "/etc/containers/registries.",
    "/etc/crio/policies",
    "/etc/kubernetes/credential-providers",
    "/etc/kubernetes/kubelet-ca.crt",
    "/etc/machine-config-daemon/no-reboot/",
    "/etc/mco/internal-registry-pull-secret.json",
    "/etc/nmstate/openshift",
    "/etc/pki/ca-trust/source/anchors/openshift-config-user-ca-bundle.crt",
    "/etc/systemd/system/kubelet.service.d/40-kubelet-crio-image-credential-provider.conf",
    "/var/lib/kubelet/config.json",
];
const GENERATED: &str = "machineconfiguration.openshift.io/generated-by-controller-version";
const FILES: &str = "storage.files";
const UNITS: &str = "systemd.units";
/// Stands for a whole configuration in Ignition's old format, which is converted in ways that are not modelled here.
const VERSION_2: &str = "ignition 2";

/// A file, a unit or a setting: the field that holds it, and its path or name if that field is a list of such.
pub(super) type Part = (String, String);
pub(super) type Content = BTreeMap<Part, Value>;

impl Merge {
    /// What a node gets from these MachineConfigs.
    pub(super) fn content(self, configs: &[&MachineConfig]) -> Content {
        let mut configs = configs.to_vec();
        configs.sort_by_key(|config| merge_rank(config));
        let (mut parts, mut units) = (Content::new(), Vec::new());
        for config in &configs {
            let ignition = &config.spec.config;
            if ignition["ignition"]["version"].as_str().is_some_and(|version| version.starts_with("2.")) {
                parts.insert((VERSION_2.into(), name(config).into()), ignition.clone());
            }
            for (list, entry) in entries(ignition) {
                let part = (list, identity(entry));
                if part.0 == UNITS && !parts.contains_key(&part) {
                    units.push(part.1.clone());
                }
                let resets_compression = part.0 == FILES && !self.inherits_compression;
                let merged = parts.entry(part).or_default();
                overlay(merged, entry);
                if resets_compression
                    && is_blank(&entry["contents"]["compression"])
                    && let Some(Value::Object(contents)) = merged.get_mut("contents")
                {
                    contents.remove("compression");
                }
            }
            for (field, value) in &config.spec.system {
                if is_blank(value) || *value == false || (field == "kernelType" && value == "default") {
                    continue;
                }
                // Kernel arguments and extensions count in their order and number.
                match (parts.entry((field.clone(), String::new())).or_default(), value) {
                    (Value::Array(earlier), Value::Array(more)) => earlier.extend(more.iter().cloned()),
                    (earlier, _) => earlier.clone_from(value),
                }
            }
        }
        for (_, file) in parts.iter_mut().filter(|((list, _), _)| list == FILES) {
            let Some(file) = file.as_object_mut() else { continue };
            file.entry("overwrite").or_insert(true.into());
            file.retain(|_, value| !is_unset(value));
        }
        if self.orders_units && !units.is_empty() {
            parts.insert((UNITS.into(), String::new()), units.into());
        }
        // From some release of 4.21 on, an admin's image wins over a generated one that sorts later. Both are compared.
        configs.sort_by_key(|config| !config.annotations().contains_key(GENERATED));
        let mut images = configs.iter().filter_map(|config| config.spec.system.get("osImageURL"));
        let image = images.rfind(|image| !is_blank(image));
        parts.extend(image.map(|image| (("osImageURL".into(), "admin".into()), image.clone())));
        parts
    }
}

/// Whether a change to this part is sure to reboot a node.
pub(super) fn needs_reboot((field, entry): &Part) -> bool {
    !field.starts_with("passwd.")
        && ![VERSION_2, "baseOSExtensionsContainerImage"].contains(&field.as_str())
        && !RELOADED.iter().any(|start| entry.starts_with(start))
}

pub(super) fn differences(old: &Content, new: &Content) -> BTreeSet<Part> {
    old.keys().chain(new.keys()).filter(|part| old.get(*part) != new.get(*part)).cloned().collect()
}

/// The entries of an Ignition configuration's lists, each with its list's path.
fn entries(ignition: &Value) -> impl Iterator<Item = (String, &Value)> {
    let sections = ignition.as_object().into_iter().flatten().filter(|(name, _)| *name != "ignition");
    sections.flat_map(|(section, lists)| {
        lists.as_object().into_iter().flatten().flat_map(move |(list, entries)| {
            entries.as_array().into_iter().flatten().map(move |entry| (format!("{section}.{list}"), entry))
        })
    })
}

fn identity(entry: &Value) -> String {
    let key = ["path", "name", "device"].into_iter().find_map(|key| entry[key].as_str());
    key.map_or_else(|| entry.to_string(), Into::into)
}

/// Ignition's merge: each field that a later entry sets wins, even with an empty text. A list keeps its order, and its
/// entries are merged by their identities.
fn overlay(earlier: &mut Value, later: &Value) {
    match later {
        Value::Object(fields) => {
            if !earlier.is_object() {
                *earlier = json!({});
            }
            for (key, value) in fields.iter().filter(|(_, value)| !is_unset(value)) {
                overlay(&mut earlier[key], value);
            }
        }
        Value::Array(entries) => {
            let mut joined = if let Value::Array(joined) = earlier.take() { joined } else { Vec::new() };
            let mut places: BTreeMap<_, _> = joined.iter().map(identity).zip(0..).collect();
            for entry in entries {
                let place = *places.entry(identity(entry)).or_insert(joined.len());
                joined.resize(joined.len().max(place + 1), Value::Null);
                overlay(&mut joined[place], entry);
            }
            *earlier = joined.into();
        }
        scalar => earlier.clone_from(scalar),
    }
}

fn is_unset(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_unset),
        Value::Array(entries) => entries.is_empty(),
        other => other.is_null(),
    }
}

fn is_blank(value: &Value) -> bool {
    is_unset(value) || value == ""
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEWEST: Merge = Merge { orders_units: false, inherits_compression: false };
    const OLDEST: Merge = Merge { orders_units: true, inherits_compression: true };

    /// `None` for no difference, else whether the reboot is certain. The specs are merged in their order.
    fn reboot(merge: Merge, sides: [&[Value]; 2]) -> Option<bool> {
        let [old, new] = sides.map(|specs| {
            let config = |(index, spec): (usize, &Value)| {
                let annotations = if spec["osImageURL"] == "generated" { json!({GENERATED: "1"}) } else { json!({}) };
                let config = json!({"metadata": {"name": index.to_string(), "annotations": annotations}, "spec": spec});
                serde_json::from_value(config).unwrap()
            };
            let configs: Vec<MachineConfig> = specs.iter().enumerate().map(config).collect();
            merge.content(&Vec::from_iter(&configs))
        });
        differences(&old, &new).iter().map(needs_reboot).max()
    }

    fn file(mut fields: Value) -> Value {
        fields["path"] = "/a".into();
        json!({"config": {"storage": {"files": [fields]}}})
    }

    fn units(units: Value) -> Value {
        json!({"config": {"systemd": {"units": units}}})
    }

    #[test]
    fn each_case_is_judged_as_the_oldest_and_the_newest_release_do() {
        let (none, sure, maybe) = (None, Some(true), Some(false));
        let contents = |compression: Value| file(json!({"contents": {"source": "x", "compression": compression}}));
        let (bare, gzip) = (|| contents(Value::Null), || contents("gzip".into()));
        let hashed = |hash| file(json!({"contents": {"source": "x", "verification": {"hash": hash}}}));
        let unit = |name| units(json!([{"name": name}]));
        let text = |text| units(json!([{"name": "a", "contents": text}]));
        let dropins = |[one, two]: [&str; 2]| units(json!([{"name": "a", "dropins": [{"name": one}, {"name": two}]}]));
        let (extensions, image) = (|list: &[&str]| json!({"extensions": list}), |url| json!({"osImageURL": url}));
        let in_version = |version| json!({"config": {"ignition": {"version": version}}});
        for (old, new, expected) in [
            (vec![extensions(&["a"])], vec![extensions(&["a"]), extensions(&["a"])], [sure, sure]),
            (vec![extensions(&["a", "b"])], vec![extensions(&["b", "a"])], [sure, sure]),
            (vec![extensions(&["a", "b"])], vec![extensions(&["a"]), extensions(&["b"])], [none, none]),
            (vec![file(json!({}))], vec![file(json!({"overwrite": true, "user": {}, "append": []}))], [none, none]),
            (vec![file(json!({}))], vec![file(json!({"overwrite": false}))], [sure, sure]),
            (vec![file(json!({"mode": 420})), bare()], vec![file(json!({"mode": 384})), bare()], [sure, sure]),
            (vec![hashed("1"), bare()], vec![hashed("2"), bare()], [sure, sure]),
            (vec![bare()], vec![contents("".into())], [sure, none]),
            (vec![gzip(), bare()], vec![bare(), bare()], [sure, none]),
            (vec![gzip()], vec![gzip(), bare()], [none, sure]),
            (vec![unit("a"), unit("b")], vec![unit("b"), unit("a")], [sure, none]),
            (vec![unit("a"), unit("b")], vec![unit("a"), unit("b"), unit("a")], [none, none]),
            (vec![text("x")], vec![text("x"), text("")], [sure, sure]),
            (vec![text("x")], vec![text("x"), unit("a")], [none, none]),
            (vec![dropins(["1", "2"])], vec![dropins(["2", "1"])], [sure, sure]),
            (vec![image("one"), image("generated")], vec![image("two"), image("generated")], [sure, sure]),
            (vec![in_version("3.1.0")], vec![in_version("3.2.0")], [none, none]),
            (vec![in_version("2.2.0")], vec![in_version("3.2.0")], [maybe, maybe]),
        ] {
            assert_eq!([OLDEST, NEWEST].map(|merge| reboot(merge, [&old, &new])), expected, "{old:?} to {new:?}");
        }
    }
}
