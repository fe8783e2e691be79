//! Parses text into documents that know their lines.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::{Error, Options, Spanned, UserMessageFormatter};

use super::{
    place::{Lines, Segment},
    problem::{MAX_ALIASED, MAX_BYTES, MAX_DEPTH, MAX_MAPPINGS, MAX_TOTAL_BYTES, MAX_VALUES, Problem},
};
use crate::cli::escape;

/// How much has been read so far.
#[derive(Debug, Default)]
pub(super) struct Size {
    bytes: usize,
    values: usize,
    pub(super) mappings: usize,
}

impl Size {
    fn add(&mut self, value: &Value) {
        self.values += 1;
        match value {
            Value::Object(fields) => {
                self.mappings += 1;
                self.values += fields.len();
                self.bytes += fields.keys().map(String::len).sum::<usize>();
                fields.values().for_each(|field| self.add(field));
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::String(text) => self.bytes += text.len(),
            _ => {}
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Document {
    pub(super) value: Value,
    pub(super) lines: Lines,
}

/// The documents that are not empty.
pub(super) fn parse(text: &str, size: &mut Size) -> Result<Vec<Document>, Problem> {
    // JSON is counted first, which is many times quicker than parsing it.
    let separated = separate_json(text);
    if separated.as_deref().is_some_and(|json| separators(json) > MAX_VALUES) {
        return Err(Problem::TooMuch);
    }
    let parsed: Result<Vec<Spanned<Document>>, _> =
        serde_saphyr::from_str_multiple_with_options(separated.as_deref().unwrap_or(text), options());
    let documents = parsed.map_err(|error| explain(&error, text))?.into_iter().map(Document::placed);
    let documents: Vec<_> = documents.filter(|document| !document.value.is_null()).collect();
    documents.iter().for_each(|document| size.add(&document.value));
    let fits = size.bytes <= MAX_TOTAL_BYTES && size.values <= MAX_VALUES && size.mappings <= MAX_MAPPINGS;
    if fits { Ok(documents) } else { Err(Problem::TooMuch) }
}

/// Rewrites JSON values that follow each other, as `jq` prints them, as YAML documents on the same lines.
fn separate_json(text: &str) -> Option<String> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut yaml, mut start) = (String::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        let json = &text[start..values.byte_offset()];
        let breaks = json[..json.len() - json.trim_start().len()].matches('\n').count();
        yaml.push_str(&"\n".repeat(breaks.max(usize::from(start > 0))));
        yaml.push_str("--- ");
        // JSON has tabs only between its tokens, where YAML does not always allow them. And YAML allows fewer
        // raw characters in a string.
        yaml.push_str(&escape::json(&json.trim_start().replace('\t', " ")));
        start = values.byte_offset();
    }
    Some(yaml)
}

/// How many commas and colons there are outside strings, each of which stands for a key or a value.
fn separators(json: &str) -> usize {
    let (mut count, mut is_quoted, mut is_escaped) = (0, false, false);
    for byte in json.bytes() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_quoted = !is_quoted,
            b',' | b':' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}

fn options() -> Options {
    let mut options = Options::default();
    options.with_snippet = false;
    options.alias_limits.max_total_replayed_events = MAX_ALIASED;
    if let Some(budget) = &mut options.budget {
        budget.enforce_alias_anchor_ratio = false;
        budget.max_total_scalar_bytes = MAX_BYTES;
        (budget.max_nodes, budget.max_documents, budget.max_depth) = (MAX_VALUES, MAX_MAPPINGS, MAX_DEPTH);
        // Those bound these too.
        (budget.max_events, budget.max_aliases, budget.max_merge_keys) = (usize::MAX, usize::MAX, usize::MAX);
    }
    options
}

fn explain(error: &Error, text: &str) -> Problem {
    // An error inside an alias arrives as text, so only its wording tells a limit from a mistake.
    let detail = error.to_string();
    if ["replay", "ScalarBytes", "RecordedAnchor"].iter().any(|limit| detail.contains(limit)) {
        return Problem::Expansion;
    }
    if ["Nodes {", "Documents {"].iter().any(|limit| detail.contains(limit)) {
        return Problem::TooMuch;
    }
    if detail.contains("Depth {") {
        return Problem::TooDeep;
    }
    let advice = text.lines().zip(1..).find_map(|(line, number)| Some(format!("; line {number} {}", pasted(line)?)));
    Problem::Syntax(error.render_with_formatter(&UserMessageFormatter) + &advice.unwrap_or_default())
}

/// What comes along with text copied from a page. The parser trips over it later, and names another place.
fn pasted(line: &str) -> Option<&'static str> {
    let start = line.trim_start_matches([' ', '\t']);
    if start.starts_with("```") {
        Some("is a Markdown fence")
    } else if start.starts_with("//") {
        Some("starts with //, but comments start with #")
    } else {
        (start.starts_with('\u{A0}') || start.contains(":\u{A0}")).then_some("has a no-break space")
    }
}

impl Document {
    fn placed(spanned: Spanned<Self>) -> Self {
        let mut document = spanned.value;
        document.lines.line = spanned.defined.line();
        document
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! scalars {
    ($($visit:ident($type:ty)),*) => {$(
        fn $visit<E>(self, value: $type) -> Result<Document, E> {
            Ok(Document { value: value.into(), lines: Lines::default() })
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_str(&str));

    /// kubectl takes `300.0` for a whole number.
    fn visit_f64<E>(self, number: f64) -> Result<Document, E> {
        let is_whole = number.fract() == 0.0 && number.abs() < i64::MAX as f64;
        Ok(Document { value: if is_whole { (number as i64).into() } else { number.into() }, lines: Lines::default() })
    }

    fn visit_unit<E>(self) -> Result<Document, E> {
        Ok(Document::default())
    }

    fn visit_none<E>(self) -> Result<Document, E> {
        Ok(Document::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Document, A::Error> {
        let (mut items, mut lines) = (Vec::new(), Vec::new());
        while let Some(item) = access.next_element()?.map(Document::placed) {
            lines.push((Segment::Index(items.len()), item.lines));
            items.push(item.value);
        }
        items.shrink_to_fit();
        Ok(Document { value: items.into(), lines: Lines::around(lines) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Document, A::Error> {
        let (mut fields, mut lines) = (Map::new(), Vec::new());
        while let Some((key, mut field)) = access.next_entry::<Spanned<String>, Document>()? {
            field.lines.line = key.defined.line();
            lines.push((Segment::Key(key.value.clone()), field.lines));
            fields.insert(key.value, field.value);
        }
        Ok(Document { value: fields.into(), lines: Lines::around(lines) })
    }
}
