//! Merges a pool's MachineConfigs into the one that its nodes run.

use kube::ResourceExt;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::{
    api::machine_config::{Configuration, ROLE_LABEL, Source},
    platform::selector::InvalidSelector,
    simulated::views::MachineConfig,
};

/// Ignition's lists, each with the field by which a later entry replaces an earlier one.
const LISTS: [(&str, &str, &str); 7] = [
    ("storage", "files", "path"),
    ("storage", "directories", "path"),
    ("storage", "links", "path"),
    ("storage", "disks", "device"),
    ("storage", "filesystems", "device"),
    ("systemd", "units", "name"),
    ("passwd", "users", "name"),
];

#[derive(Debug, PartialEq)]
pub(in crate::simulated) struct Rendered {
    pub(in crate::simulated) target: Configuration,
    pub(super) spec: Value,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(in crate::simulated) enum RenderError {
    #[error("spec.machineConfigSelector is not set")]
    NoSelector,
    #[error("spec.machineConfigSelector.{0}")]
    Selector(#[from] InvalidSelector),
    #[error("no MachineConfig matches spec.machineConfigSelector")]
    NoMatch,
    #[error("MachineConfig {name}: spec.{field}: {value} {problem}")]
    Invalid { name: String, field: String, value: Value, problem: &'static str },
    #[error("running nodes cannot apply a change to {0}")]
    Inapplicable(&'static str),
}

pub(in crate::simulated) fn render(pool: &str, mut configs: Vec<MachineConfig>) -> Result<Rendered, RenderError> {
    if configs.is_empty() {
        return Err(RenderError::NoMatch);
    }
    // A custom pool inherits the workers' configuration, and its own must be able to override that.
    configs.sort_by_cached_key(|it| (it.labels().get(ROLE_LABEL).is_none_or(|role| role != "worker"), it.name_any()));
    let mut spec = json!({"config": {"ignition": {"version": "3.2.0"}}});
    configs.iter().try_for_each(|config| merge(&mut spec, config))?;
    spec.sort_all_objects();
    // Only the content is hashed, so undoing a change brings the old name back.
    let name = format!("rendered-{pool}-{:.32}", format!("{:x}", Sha256::digest(spec.to_string())));
    let source = |config: &MachineConfig| Source {
        api_version: <MachineConfig as k8s_openapi::Resource>::API_VERSION.into(),
        kind: <MachineConfig as k8s_openapi::Resource>::KIND.into(),
        name: config.name_any(),
    };
    Ok(Rendered { target: Configuration { name, source: configs.iter().map(source).collect() }, spec })
}

fn merge(merged: &mut Value, config: &MachineConfig) -> Result<(), RenderError> {
    let (spec, ignition) = (&config.spec, &config.spec["config"]);
    let invalid = |field: &str, value: &Value, problem| RenderError::Invalid {
        name: config.name_any(),
        field: field.into(),
        value: value.clone(),
        problem,
    };
    let list = |field: &str, value: &Value| match value {
        Value::Null => Ok(Vec::new()),
        Value::Array(entries) => Ok(entries.clone()),
        other => Err(invalid(field, other, "is not a list")),
    };

    let version = &ignition["ignition"]["version"];
    let is_empty = ignition.is_null() || ignition.as_object().is_some_and(Map::is_empty);
    if !is_empty && !version.as_str().is_some_and(|version| version.starts_with("2.") || version.starts_with("3.")) {
        return Err(invalid("config.ignition.version", version, "is not a version of Ignition 2 or 3"));
    }
    for (section, name, key) in LISTS {
        let field = format!("config.{section}.{name}");
        for (index, entry) in list(&field, &ignition[section][name])?.into_iter().enumerate() {
            let identity = &entry[key];
            match identity.as_str() {
                Some(text) if key == "name" || text.starts_with('/') => {}
                Some(_) => {
                    return Err(invalid(&format!("{field}[{index}].{key}"), identity, "is not an absolute path"));
                }
                None => return Err(invalid(&format!("{field}[{index}].{key}"), identity, "is not a string")),
            }
            extend(&mut merged["config"][section][name], |entries| {
                match entries.iter_mut().find(|earlier| earlier[key] == entry[key]) {
                    Some(earlier) => *earlier = entry,
                    None => entries.push(entry),
                }
            });
        }
    }
    for field in ["kernelArguments", "extensions"] {
        for entry in list(field, &spec[field])? {
            extend(&mut merged[field], |entries| entries.push(entry));
        }
    }
    if spec["fips"] == true {
        merged["fips"] = true.into();
    }
    match spec["kernelType"].as_str() {
        None | Some("" | "default") => {}
        Some(kernel @ ("realtime" | "64k-pages")) => merged["kernelType"] = kernel.into(),
        Some(_) => return Err(invalid("kernelType", &spec["kernelType"], "is not default, realtime or 64k-pages")),
    }
    if let Some(image) = spec["osImageURL"].as_str().filter(|image| !image.is_empty()) {
        merged["osImageURL"] = image.into();
    }
    Ok(())
}

/// Adds to a list that may not exist yet.
fn extend(list: &mut Value, add: impl FnOnce(&mut Vec<Value>)) {
    let mut entries = list.as_array_mut().map(std::mem::take).unwrap_or_default();
    add(&mut entries);
    *list = entries.into();
}

/// Refuses a step between two rendered specs that only a reinstallation could make.
pub(super) fn check_applicable(old: &Value, new: &Value) -> Result<(), RenderError> {
    let other_users = |spec: &Value| -> Vec<Value> {
        let users = spec["config"]["passwd"]["users"].as_array().into_iter().flatten();
        users.filter(|user| user["name"] != "core").cloned().collect()
    };
    let storage_differs = |list| old["config"]["storage"][list] != new["config"]["storage"][list];
    let changes = [
        ("disks", storage_differs("disks")),
        ("filesystems", storage_differs("filesystems")),
        ("FIPS", (old["fips"] == true) != (new["fips"] == true)),
        ("users other than core", other_users(old) != other_users(new)),
    ];
    changes.into_iter().find(|(_, changed)| *changed).map_or(Ok(()), |(what, _)| Err(RenderError::Inapplicable(what)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(name: &str, role: &str, spec: Value) -> MachineConfig {
        serde_json::from_value(json!({"metadata": {"name": name, "labels": {ROLE_LABEL: role}}, "spec": spec})).unwrap()
    }

    fn ignition(section: &str, list: &str, entries: Value) -> Value {
        json!({"config": {"ignition": {"version": "3.2.0"}, section: {list: entries}}})
    }

    fn file(path: &str, mode: u32) -> Value {
        ignition("storage", "files", json!([{"path": path, "mode": mode}]))
    }

    #[test]
    fn the_workers_configs_come_first_and_a_later_file_wins() {
        let configs = [("10-own", "edge", 1), ("99-worker", "worker", 2), ("00-own", "edge", 3)];
        let configs = configs.map(|(name, role, mode)| config(name, role, file("/a", mode)));
        let Rendered { target, spec } = render("edge", configs.into()).unwrap();
        let order: Vec<_> = target.source.iter().map(|source| source.name.as_str()).collect();
        assert_eq!(order, ["99-worker", "00-own", "10-own"]);
        assert_eq!(spec["config"]["storage"]["files"], json!([{"path": "/a", "mode": 1}]));
    }

    #[test]
    fn the_other_fields_merge_each_by_its_own_rule() {
        let first = json!({"kernelArguments": ["a"], "fips": true, "kernelType": "realtime", "osImageURL": "one"});
        let second = json!({"kernelArguments": ["b"], "fips": false, "kernelType": "default", "osImageURL": "two"});
        let mut spec = render("p", vec![config("1", "p", first), config("2", "p", second)]).unwrap().spec;
        spec.as_object_mut().unwrap().remove("config");
        let merged =
            json!({"kernelArguments": ["a", "b"], "fips": true, "kernelType": "realtime", "osImageURL": "two"});
        assert_eq!(spec, merged);
    }

    #[test]
    fn the_name_follows_the_content_and_not_the_sources() {
        let name = |configs: Vec<_>| render("p", configs).unwrap().target.name;
        let base = name(vec![config("a", "p", file("/a", 1))]);
        assert_eq!(base.strip_prefix("rendered-p-").unwrap().len(), 32);
        assert_eq!(name(vec![config("b", "p", file("/a", 1)), config("empty", "p", json!({}))]), base);
        assert_ne!(name(vec![config("a", "p", file("/a", 2))]), base);
    }

    #[test]
    fn an_invalid_config_is_named_with_its_field_and_value() {
        for (spec, start) in [
            (file("etc/a", 1), r#"config.storage.files[0].path: "etc/a" is not an absolute"#),
            (ignition("systemd", "units", json!([7])), "config.systemd.units[0].name: null is not"),
            (ignition("storage", "files", json!("none")), r#"config.storage.files: "none" is not a list"#),
            (json!({"config": {"ignition": {"version": "9.0"}}}), r#"config.ignition.version: "9.0" is not"#),
            (json!({"kernelType": "fast"}), r#"kernelType: "fast" is not"#),
        ] {
            let error = render("p", vec![config("bad", "p", spec)]).unwrap_err().to_string();
            assert!(error.starts_with(&format!("MachineConfig bad: spec.{start}")), "{error}");
        }
        assert_eq!(render("p", Vec::new()), Err(RenderError::NoMatch));
    }

    #[test]
    fn running_nodes_take_new_files_and_keys_but_no_new_disks_users_or_fips() {
        let applies = |new: Value| check_applicable(&json!({}), &new).is_ok();
        assert!(applies(file("/a", 1)) && applies(ignition("passwd", "users", json!([{"name": "core"}]))));
        assert!(!applies(ignition("passwd", "users", json!([{"name": "guest"}]))));
        assert!(!applies(ignition("storage", "disks", json!([{"device": "/dev/sdb"}]))));
        assert!(!applies(json!({"fips": true})));
    }
}
