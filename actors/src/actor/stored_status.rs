//! Decodes a root's status. One that does not decode is never taken for an absent one, since a pass would then redo
//! what it records.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{Error, cache::Record, object::Kind};

/// The reason of a root whose status does not decode.
pub(super) const UNDECODABLE: &str = "StatusUndecodable";
pub(super) const NO_SUBRESOURCE: &str =
    "its kind has no status subresource; add `subresources: {status: {}}` to the CustomResourceDefinition";
/// From this size on, a root or a status is kept decoded between uses.
pub(super) const KEEP_DECODED: usize = 4096;
/// The fields that judge a root as a whole. All others may hold the trees' states.
pub(super) const VERDICT: [&str; 2] = ["conditions", "observedGeneration"];

/// `None` if there is no status, or only what a schema's defaults and other writers have put there.
pub(crate) fn decode<S: DeserializeOwned>(kind: &Kind, root: &Record) -> Result<Option<S>, Error> {
    let Some(text) = root.status().filter(|text| size_of::<S>() > 0 && *text != "null") else { return Ok(None) };
    match serde_json::from_str(text) {
        Err(_) if has_nothing_of::<S>(text) => Ok(None),
        decoded => decoded.map(Some).or_else(|_| decode_whole(kind, root).map(Some)),
    }
}

/// Its error names the field.
pub(super) fn decode_whole<S: DeserializeOwned>(kind: &Kind, root: &Record) -> Result<S, Error> {
    #[derive(serde::Deserialize)]
    struct Root<S> {
        status: S,
    }
    root.decode::<Root<S>>(kind).map(|root| root.status)
}

/// Whether a status fails to decode only for what it lacks, and has none of the type's own fields.
fn has_nothing_of<S: DeserializeOwned>(text: &str) -> bool {
    let mut foreign = BTreeSet::from(VERDICT.map(String::from));
    let mut note = |path: serde_ignored::Path<'_>| _ = foreign.insert(path.to_string());
    let mut json = serde_json::Deserializer::from_str(text);
    let decoded = serde_path_to_error::deserialize::<_, S>(serde_ignored::Deserializer::new(&mut json, &mut note));
    decoded.is_err_and(|error| error.path().iter().next().is_none())
        && serde_json::from_str::<BTreeMap<String, IgnoredAny>>(text)
            .is_ok_and(|fields| fields.keys().all(|name| foreign.contains(name)))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{Value, json};

    use super::*;

    #[derive(serde::Deserialize)]
    struct Status {
        machine: Option<String>,
        zone: u8,
        #[serde(default, rename = "conditions")]
        _conditions: Vec<Value>,
    }

    fn decoded(status: Value) -> Result<Option<(Option<String>, u8)>, String> {
        let kind = Kind::of::<Node>();
        let root = Record::parse(&kind, &json!({"metadata": {"name": "n"}, "status": status}).to_string()).unwrap();
        Ok(decode::<Status>(&kind, &root).map_err(|error| error.to_string())?.map(|it| (it.machine, it.zone)))
    }

    #[test]
    fn only_a_status_with_nothing_of_ours_counts_as_absent() {
        for absent in [json!(null), json!({}), json!({"observedGeneration": -1}), json!({"x": 1, "conditions": []})] {
            assert_eq!(decoded(absent), Ok(None));
        }
        assert_eq!(decoded(json!({"machine": "m", "zone": 1, "x": 1})), Ok(Some((Some("m".into()), 1))));
        assert_eq!(decoded(json!({"machine": "m"})), Err("cannot decode Node n: status: missing field `zone`".into()));
        for undecodable in [json!({"zone": "a"}), json!({"conditions": 1}), json!("text"), json!([])] {
            assert!(decoded(undecodable).is_err());
        }
    }
}
