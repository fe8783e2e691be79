//! Splits an object's JSON text into fields, in one pass and without copying.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{Key, object::Kind};

/// Names, in their quotes, with their values.
#[derive(Default)]
pub(super) struct Fields<'a>(Vec<(&'a RawValue, &'a RawValue)>);

#[derive(Default)]
pub(super) struct ObjectFields<'a> {
    pub(super) metadata: Fields<'a>,
    pub(super) rest: Fields<'a>,
}

impl<'a> Fields<'a> {
    pub(super) fn take(&mut self, name: &str) -> Option<&'a RawValue> {
        let at = self.0.iter().position(|(quoted, _)| quoted.get().trim_matches('"') == name)?;
        Some(self.0.swap_remove(at).1)
    }

    /// The fields in order of their names, each after a comma.
    pub(super) fn into_text(mut self) -> impl Iterator<Item = &'a str> {
        self.0.sort_unstable_by_key(|(name, _)| name.get());
        self.0.into_iter().flat_map(|(name, value)| [",", name.get(), ":", value.get()])
    }
}

struct Splitter {
    is_top: bool,
}

impl<'a> Visitor<'a> for Splitter {
    type Value = ObjectFields<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut fields = ObjectFields { metadata: Fields::default(), rest: Fields(Vec::with_capacity(12)) };
        while let Some(name) = map.next_key::<&RawValue>()? {
            match self.is_top && name.get() == r#""metadata""# {
                true => fields.metadata = map.next_value()?,
                false => fields.rest.0.push((name, map.next_value()?)),
            }
        }
        Ok(fields)
    }
}

impl<'a> Deserialize<'a> for Fields<'a> {
    fn deserialize<D: Deserializer<'a>>(text: D) -> Result<Self, D::Error> {
        Ok(text.deserialize_map(Splitter { is_top: false })?.rest)
    }
}

impl<'a> Deserialize<'a> for ObjectFields<'a> {
    fn deserialize<D: Deserializer<'a>>(text: D) -> Result<Self, D::Error> {
        text.deserialize_map(Splitter { is_top: true })
    }
}

/// The key and version of a large custom resource, read without the rest.
///
/// Each write comes back twice, as its answer and as an event, and a root can be a megabyte.
pub(super) fn peek(kind: &Kind, text: &str) -> Option<(Key, u64)> {
    const WORTH_PEEKING: usize = 16 * 1024;
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata<'a> {
        namespace: Option<&'a str>,
        name: &'a str,
        resource_version: &'a str,
    }
    let head = || format!(r#"{{"apiVersion":"{}","kind":"{}","metadata":"#, kind.api_version, kind.name);
    let rest = text.strip_prefix(&(text.len() >= WORTH_PEEKING).then(head)?)?;
    let metadata = Metadata::deserialize(&mut serde_json::Deserializer::from_str(rest)).ok()?;
    Some((Key::new(metadata.namespace, metadata.name), parse_version(metadata.resource_version)))
}

/// A version that is no number counts as 0: every event is then taken, and writes wait for their event.
pub(super) fn parse_version(text: &str) -> u64 {
    text.parse().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_objects_own_metadata_is_peeked_at() {
        let metadata = |name| json!({"name": name, "resourceVersion": "7"});
        let mut node =
            json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata("n"), "spec": "x".repeat(20_000)});
        assert_eq!(peek(&Kind::of::<Node>(), &node.to_string()), Some(("n".into(), 7)));
        node["list"] = json!({"metadata": metadata("other")});
        assert_eq!(peek(&Kind::of::<Node>(), &node.to_string()), None);
    }
}
