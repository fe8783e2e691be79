//! Adds to the file in a ConfigMap that an admin made, and takes back only what it added.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    FILE,
    file::{Contents, MalformedFile, parse},
};
use crate::{go_compat::yaml, manifests::put};

const RECORD: &str = "numaresourcesoperator.nodetopology.openshift.io/merged";

/// The file before and after the operator's last change.
#[derive(Deserialize, Serialize)]
struct LastMerge {
    original: Option<String>,
    merged: String,
}

/// After an error `config` is as it was.
pub(super) fn apply(config: &mut ConfigMap, contents: &Contents<'_>) -> Result<(), MalformedFile> {
    let live = config.data.as_ref().and_then(|data| data.get(FILE)).cloned();
    let record = config.annotations().get(RECORD).and_then(|text| serde_json::from_str::<LastMerge>(text).ok());
    let original = match record {
        Some(record) if live.as_ref() == Some(&record.merged) => record.original,
        Some(record) => live.map(|live| without_additions(live, &record)).transpose()?,
        None => live,
    };
    let mut merged = None;
    if !contents.is_empty() {
        let theirs = parse(original.as_deref().unwrap_or_default())?;
        merged = Some(contents.added_to(theirs.clone())?).filter(|file| *file != theirs).as_ref().map(yaml::to_string);
    }

    match merged.as_ref().or(original.as_ref()) {
        Some(text) => put(&mut config.data, FILE, text),
        None => drop(config.data.as_mut().map(|data| data.remove(FILE))),
    }
    config.data.take_if(|data| data.is_empty());
    match merged {
        Some(merged) => {
            put(&mut config.metadata.annotations, RECORD, &json!(LastMerge { original, merged }).to_string())
        }
        None => drop(config.metadata.annotations.as_mut().map(|annotations| annotations.remove(RECORD))),
    }
    Ok(())
}

/// The admin's part of a file that they have edited or replaced since it was recorded.
fn without_additions(live: String, record: &LastMerge) -> Result<String, MalformedFile> {
    let added = difference(&parse(&record.merged)?, &parse(record.original.as_deref().unwrap_or_default())?);
    let whole = parse(&live)?;
    let theirs = added.map_or(Some(whole.clone()), |added| difference(&whole, &added)).unwrap_or_else(|| json!({}));
    Ok(if theirs == whole { live } else { yaml::to_string(&theirs) })
}

/// The keys and list entries of `whole` that `part` does not have, if there are any.
fn difference(whole: &Value, part: &Value) -> Option<Value> {
    match (whole, part) {
        _ if whole == part => None,
        (Value::Object(whole), Value::Object(part)) => {
            let rest = |(key, value): (&String, &Value)| {
                Some((key.clone(), part.get(key).map_or(Some(value.clone()), |other| difference(value, other))?))
            };
            Some(Value::Object(whole.iter().filter_map(rest).collect())).filter(|rest| *rest != json!({}))
        }
        (Value::Array(whole), Value::Array(part)) => {
            Some(whole.iter().filter(|entry| !part.contains(entry)).cloned().collect())
                .filter(|rest| *rest != json!([]))
        }
        _ => Some(whole.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::operator::PodExclude, manifests::config_map::TopologyManager, platform::release::Layout};

    fn with(mut config: ConfigMap, names: &[&str]) -> Result<ConfigMap, String> {
        let excludes =
            Vec::from_iter(names.iter().map(|name| PodExclude { namespace: "n".into(), name: (*name).into() }));
        let contents =
            Contents { manager: &TopologyManager::default(), excludes: &excludes, layouts: &[Layout::Nested] };
        apply(&mut config, &contents).map_err(|error| error.to_string())?;
        Ok(config)
    }

    fn holding(text: &str) -> ConfigMap {
        ConfigMap { data: Some([(FILE.into(), text.into())].into()), ..ConfigMap::default() }
    }

    fn file(config: &ConfigMap) -> Value {
        parse(&config.data.as_ref().unwrap()[FILE]).unwrap()
    }

    #[test]
    fn a_file_as_editors_save_it_is_added_to_and_comes_back_byte_for_byte() {
        let ours = json!([{"namePattern": "x", "namespacePattern": "n"}]);
        for (text, mut wanted) in [
            ("", json!({})),
            ("# Nothing yet.\n", json!({})),
            ("\u{feff}a: b\r\n", json!({"a": "b"})),
            ("---\na: b # Why.\npodExclude:\n", json!({"a": "b"})),
            ("{\"a\": {\"*\": [\"b\"]}}", json!({"a": {"*": ["b"]}})),
        ] {
            let merged = with(holding(text), &["x"]).unwrap();
            wanted["podExclude"] = ours.clone();
            assert_eq!(file(&merged), wanted, "{text:?}");
            assert_eq!(with(merged.clone(), &["x"]).unwrap(), merged);
            assert_eq!(with(merged, &[]).unwrap().data, holding(text).data);
        }
        assert_eq!(with(with(ConfigMap::default(), &["x"]).unwrap(), &[]).unwrap().data, None);
    }

    #[test]
    fn an_edit_of_the_merged_file_and_an_entry_of_their_own_outlast_ours() {
        let mut config = with(holding("podExclude: [{namePattern: x, namespacePattern: 'n'}]"), &["x", "z"]).unwrap();
        config.data.as_mut().unwrap().get_mut(FILE).unwrap().push_str("a: b\n");
        let theirs = json!({"a": "b", "podExclude": [{"namePattern": "x", "namespacePattern": "n"}]});
        assert_eq!(file(&with(config, &[]).unwrap()), theirs);
    }

    #[test]
    fn a_malformed_file_is_an_error_only_if_something_must_be_added() {
        for (text, problem) in [
            ("a: [", "line 1"),
            ("words", "its top level: \"words\" is not a map"),
            ("podExclude: 7", "podExclude: 7 is not a list"),
        ] {
            assert_eq!(with(holding(text), &[]), Ok(holding(text)));
            let error = with(holding(text), &["x"]).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }
}
