//! A typed status as JSON text, split into its fields as it is written. Parsing it again would cost a third as much.

use std::{collections::BTreeMap, io, iter::once};

use serde::Serialize;
use serde_json::{Serializer, ser::Formatter};

/// Stands before each name and value of the outermost object. JSON text never has it.
const SEPARATOR: u8 = 0;

pub(super) struct Encoded(String);

impl Encoded {
    /// `None` if it takes more than `limit` bytes. `size` is a guess, which saves growing a large buffer step by step.
    pub(super) fn new(status: &impl Serialize, size: usize, limit: usize) -> serde_json::Result<Option<Self>> {
        let mut text = Limited(Vec::with_capacity(size), limit);
        match status.serialize(&mut Serializer::with_formatter(&mut text, Separating { depth: 0 })) {
            Err(error) if error.is_io() => return Ok(None),
            written => written?,
        }
        String::from_utf8(text.0).map(|text| Some(Self(text))).map_err(serde::ser::Error::custom)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The values by their quoted names, unless it is no object.
    pub(super) fn fields(&self) -> Option<BTreeMap<&str, &str>> {
        let mut parts = self.0.strip_prefix(char::from(SEPARATOR))?.strip_suffix('}')?.split(char::from(SEPARATOR));
        Some(std::iter::from_fn(|| parts.next().zip(parts.next())).collect())
    }

    pub(super) fn text(&self) -> String {
        self.fields().map_or_else(|| self.0.clone(), |fields| object_text(fields).concat())
    }
}

/// The pieces of an object with these quoted names and values.
pub(super) fn object_text<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<&'a str> {
    let fields = fields.into_iter().flat_map(|(name, value)| [",", name, ":", value]);
    once("{").chain(fields.skip(1)).chain(once("}")).collect()
}

/// A buffer that takes no more than this many bytes.
struct Limited(Vec<u8>, usize);

impl io::Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.0.len() + bytes.len() > self.1 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes compact JSON, with [`SEPARATOR`] for the outermost object's opening brace, commas and colons.
struct Separating {
    depth: usize,
}

impl Separating {
    fn punctuate<W: ?Sized + io::Write>(&self, text: &mut W, mark: u8) -> io::Result<()> {
        text.write_all(&[if self.depth == 1 { SEPARATOR } else { mark }])
    }
}

impl Formatter for Separating {
    fn begin_array<W: ?Sized + io::Write>(&mut self, text: &mut W) -> io::Result<()> {
        self.depth += 1;
        text.write_all(b"[")
    }

    fn end_array<W: ?Sized + io::Write>(&mut self, text: &mut W) -> io::Result<()> {
        self.depth -= 1;
        text.write_all(b"]")
    }

    fn begin_object<W: ?Sized + io::Write>(&mut self, text: &mut W) -> io::Result<()> {
        self.depth += 1;
        self.punctuate(text, b'{')
    }

    fn end_object<W: ?Sized + io::Write>(&mut self, text: &mut W) -> io::Result<()> {
        self.depth -= 1;
        text.write_all(b"}")
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, text: &mut W, first: bool) -> io::Result<()> {
        if first { Ok(()) } else { self.punctuate(text, b',') }
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, text: &mut W) -> io::Result<()> {
        self.punctuate(text, b':')
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_text_is_plain_json_and_splits_only_at_its_own_fields() {
        let nested = json!({"a\0\"": [{"b": "\0", "c": {}}, []], "long": {"d": ":,}"}});
        for (status, fields) in
            [(nested, Some(2)), (json!({}), Some(0)), (json!([{"a": 1}]), None), (Value::Null, None)]
        {
            let (encoded, text) = (Encoded::new(&status, 0, usize::MAX).unwrap().unwrap(), status.to_string());
            assert_eq!((encoded.text(), encoded.len()), (text.clone(), text.len()));
            assert_eq!(encoded.fields().map(|it| it.len()), fields);
            assert!(Encoded::new(&status, 0, text.len() - 1).unwrap().is_none());
        }
    }
}
