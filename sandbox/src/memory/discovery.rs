//! The documents that describe the server.

use std::collections::BTreeSet;

use kube::core::Version;
use serde_json::{Value, json};

use super::kinds::{Catalog, Kind, Trait};
use crate::route::segments;

pub(super) fn document(catalog: &Catalog, path: &str) -> Option<Value> {
    match segments(path).collect::<Vec<_>>().as_slice() {
        ["version"] => Some(json!({
            "major": "1", "minor": "34", "gitVersion": "v1.34.3", "gitCommit": "", "gitTreeState": "",
            "buildDate": "", "goVersion": "", "compiler": "", "platform": "memory",
        })),
        ["api"] => Some(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})),
        ["apis"] => {
            let names: BTreeSet<_> = catalog.all().map(|kind| kind.group()).filter(|name| !name.is_empty()).collect();
            let groups: Vec<_> = names.into_iter().filter_map(|name| group(catalog, name)).collect();
            Some(json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups}))
        }
        ["apis", name] => group(catalog, name),
        ["api", version] => resources(catalog, "", version),
        ["apis", group, version] => resources(catalog, group, version),
        _ => None,
    }
}

fn group(catalog: &Catalog, name: &str) -> Option<Value> {
    let versions: BTreeSet<_> = catalog.all().filter(|kind| kind.group() == name).map(|kind| &kind.version).collect();
    let mut versions = Vec::from_iter(versions);
    versions.sort_by_cached_key(|version| std::cmp::Reverse(Version::parse(version).priority()));
    let versions: Vec<_> =
        versions.iter().map(|it| json!({"groupVersion": format!("{name}/{it}"), "version": it})).collect();
    let preferred = versions.first()?;
    Some(json!({
        "kind": "APIGroup", "apiVersion": "v1", "name": name, "preferredVersion": preferred, "versions": versions,
    }))
}

fn resources(catalog: &Catalog, group: &str, version: &str) -> Option<Value> {
    let kinds: Vec<_> = catalog.all().filter(|kind| kind.group() == group && kind.version == version).collect();
    let mut resources = Vec::new();
    for kind in &kinds {
        let verbs = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
        resources.push(resource(kind, kind.plural(), &verbs));
        if kind.has(Trait::Status) {
            resources.push(resource(kind, &format!("{}/status", kind.plural()), &["get", "patch", "update"]));
        }
        if kind.scale.is_some() {
            let mut scale = resource(kind, &format!("{}/scale", kind.plural()), &["get", "patch", "update"]);
            json_patch::merge(&mut scale, &json!({"group": "autoscaling", "version": "v1", "kind": "Scale"}));
            resources.push(scale);
        }
    }
    let group_version = kinds.first()?.api_version();
    Some(json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group_version, "resources": resources}))
}

fn resource(kind: &Kind, name: &str, verbs: &[&str]) -> Value {
    json!({
        "name": name, "singularName": kind.name.to_lowercase(), "kind": kind.name,
        "namespaced": kind.has(Trait::Namespaced), "verbs": verbs,
    })
}
