//! Today's CRDs take and keep all that the release's did.

use serde_json::{Value, json};

use super::stored::values;

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn assert_within(some: &Value, all: &Value, what: &str) {
    for item in items(some) {
        assert!(items(all).contains(item), "{what}: {item}");
    }
}

fn assert_accepts_as_much(old: &Value, new: &Value, path: &str) {
    assert!(new.is_object(), "{path} is gone");
    let limits = ["pattern", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "maxProperties"];
    for key in limits.into_iter().filter(|key| !new[key].is_null()).chain(["type"]) {
        assert_eq!(old[key], new[key], "{path}: {key}");
    }
    // A new default would change what a stored spec means. In a status it only stands until the operator writes.
    if !(old["default"].is_null() && path.contains(" .status")) {
        assert_eq!(old["default"], new["default"], "{path}: default");
    }
    assert_within(&new["required"], &old["required"], &format!("{path} newly requires"));
    if !new["enum"].is_null() {
        assert!(!old["enum"].is_null(), "{path} took any value");
        assert_within(&old["enum"], &new["enum"], &format!("{path} no longer takes"));
    }
    for (name, field) in old["properties"].as_object().into_iter().flatten() {
        assert_accepts_as_much(field, &new["properties"][name], &format!("{path}.{name}"));
    }
    for key in ["items", "additionalProperties"].into_iter().filter(|key| old[key].is_object()) {
        assert_accepts_as_much(&old[key], &new[key], &format!("{path}[]"));
    }
}

#[test]
fn the_crds_keep_each_name_version_field_and_value() {
    let today = json!(coppice_operator::crds());
    for old in values("crds") {
        let name = &old["metadata"]["name"];
        let new = items(&today).iter().find(|new| new["metadata"]["name"] == *name).expect("a CRD is gone");
        let (old, new) = (&old["spec"], &new["spec"]);
        assert_eq!((&old["scope"], &old["names"]["kind"]), (&new["scope"], &new["names"]["kind"]));
        assert_within(&old["names"]["shortNames"], &new["names"]["shortNames"], "a short name is gone");
        for old in items(&old["versions"]) {
            let path = format!("{name} {} ", old["name"]);
            let new = items(&new["versions"]).iter().find(|new| new["name"] == old["name"]).expect(&path);
            assert_eq!((&old["served"], &old["subresources"]), (&new["served"], &new["subresources"]), "{path}");
            assert_accepts_as_much(&old["schema"]["openAPIV3Schema"], &new["schema"]["openAPIV3Schema"], &path);
        }
    }
}
