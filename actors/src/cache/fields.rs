//! Splits an object's JSON text into fields, in one pass and without copying.

use serde::{
    Deserialize,
    de::{Error, IgnoredAny},
};
use serde_json::{Deserializer, Result};

use crate::{Key, object::Kind};

/// Names, in their quotes, with their values.
#[derive(Default)]
pub(super) struct Fields<'a>(Vec<(&'a str, &'a str)>);

pub(super) struct ObjectFields<'a> {
    pub(super) metadata: Fields<'a>,
    pub(super) rest: Fields<'a>,
}

impl<'a> Fields<'a> {
    pub(super) fn take(&mut self, name: &str) -> Option<&'a str> {
        let at = self.0.iter().position(|(quoted, _)| quoted.trim_matches('"') == name)?;
        Some(self.0.swap_remove(at).1)
    }

    /// The fields in order of their names, each after a comma.
    pub(super) fn into_text(mut self) -> impl Iterator<Item = &'a str> {
        self.0.sort_unstable_by_key(|(name, _)| *name);
        self.0.into_iter().flat_map(|(name, value)| [",", name, ":", value])
    }
}

impl<'a> ObjectFields<'a> {
    pub(super) fn of(text: &'a str) -> Result<Self> {
        let (mut unread, mut metadata) = (Unread(text), Fields::default());
        let rest = unread.fields(Some(&mut metadata))?;
        if unread.0.trim_ascii().is_empty() {
            Ok(Self { metadata, rest })
        } else {
            Err(Error::custom("trailing characters"))
        }
    }
}

/// serde_json's `RawValue` would do, but it reads each value twice.
struct Unread<'a>(&'a str);

impl<'a> Unread<'a> {
    fn fields(&mut self, mut metadata: Option<&mut Fields<'a>>) -> Result<Fields<'a>> {
        let (mut fields, mut mark) = (Vec::with_capacity(12), '{');
        while self.skips(mark) {
            if mark == '{' && self.skips('}') {
                return Ok(Fields(fields));
            }
            let name = self.value()?;
            if !name.starts_with('"') || !self.skips(':') {
                return Err(Error::custom("expected a field's name and `:`"));
            }
            match metadata.as_deref_mut().filter(|_| name == r#""metadata""#) {
                Some(metadata) => *metadata = self.fields(None)?,
                None => fields.push((name, self.value()?)),
            }
            mark = ',';
        }
        if mark == ',' && self.skips('}') { Ok(Fields(fields)) } else { Err(Error::custom("expected a map")) }
    }

    fn skips(&mut self, mark: char) -> bool {
        self.0.trim_ascii_start().strip_prefix(mark).map(|rest| self.0 = rest).is_some()
    }

    fn value(&mut self) -> Result<&'a str> {
        let mut values = Deserializer::from_str(self.0).into_iter::<IgnoredAny>();
        values.next().unwrap_or_else(|| Err(Error::custom("expected a value")))?;
        let value;
        (value, self.0) = self.0.split_at(values.byte_offset());
        Ok(value.trim_ascii_start())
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
    let metadata = Metadata::deserialize(&mut Deserializer::from_str(rest)).ok()?;
    Some((Key::new(metadata.namespace, metadata.name), parse_version(metadata.resource_version)))
}

/// A version that is no number counts as 0: every event is then taken, and writes wait for their event.
pub(super) fn parse_version(text: &str) -> u64 {
    text.parse().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #[test]
        fn the_fields_add_up_to_the_object_and_a_cut_one_is_an_error(text in r#"[\[\]{}"\\é,: ]{0,6}"#, pretty: bool) {
            let metadata = json!({&text: null, "metadata": {}, "z": 1});
            let rest = json!({&text: [text, {}], "number": -1.5, "yes": true});
            let mut object = rest.clone();
            object["metadata"] = metadata.clone();
            let whole = if pretty { format!(" {object:#}") } else { object.to_string() };
            let joined = |fields: Fields| format!("{{{}}}", fields.into_text().skip(1).collect::<String>());
            let found = ObjectFields::of(&whole).unwrap();
            let found = [found.metadata, found.rest].map(|it| joined(it).parse::<Value>().unwrap());
            prop_assert_eq!(found, [metadata, rest]);
            prop_assert!(whole.char_indices().all(|(end, _)| ObjectFields::of(&whole[..end]).is_err()));
        }
    }

    #[test]
    fn what_is_no_object_is_an_error() {
        for text in ["[]", "null", "}", "{1:2}", r#"{"a":1,}"#, r#"{"a" 1}"#, r#"{"metadata":1}"#, "{}{}"] {
            assert!(ObjectFields::of(text).is_err(), "{text}");
        }
    }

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
