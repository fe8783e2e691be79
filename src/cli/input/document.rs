//! Parses text into documents that know their lines.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    place::Lines,
    problem::{MAX_DEPTH, MAX_MAPPINGS, MAX_TOTAL_BYTES, MAX_VALUES, Problem},
    yaml,
};
use crate::cli::escape;

/// How much has been read so far.
#[derive(Debug, Default)]
pub(super) struct Size {
    pub(super) bytes: usize,
    pub(super) values: usize,
    pub(super) mappings: usize,
}

impl Size {
    /// Counts one value, without those inside it.
    pub(super) fn add(&mut self, value: &Value) -> Result<(), Problem> {
        self.values += 1;
        self.mappings += usize::from(value.is_object());
        self.bytes += value.as_str().map_or(0, str::len);
        let fits = self.bytes <= MAX_TOTAL_BYTES && self.values <= MAX_VALUES && self.mappings <= MAX_MAPPINGS;
        if fits { Ok(()) } else { Err(Problem::TooMuch) }
    }

    /// Counts a whole value that lies `depth` levels down.
    pub(super) fn add_all(&mut self, value: &Value, depth: usize) -> Result<(), Problem> {
        match value {
            Value::Object(_) | Value::Array(_) if depth >= MAX_DEPTH => return Err(Problem::TooDeep),
            Value::Object(fields) => {
                self.values += fields.len();
                self.bytes += fields.keys().map(String::len).sum::<usize>();
                fields.values().try_for_each(|field| self.add_all(field, depth + 1))?;
            }
            Value::Array(items) => items.iter().try_for_each(|item| self.add_all(item, depth + 1))?,
            _ => {}
        }
        self.add(value)
    }
}

#[derive(Clone, Debug, Default)]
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
    // kubectl ends the last line if the file does not, which a block of text there then has too.
    let yaml = separated.unwrap_or_else(|| format!("{}\n", text.strip_suffix('\n').unwrap_or(text)));
    if let Some((before, _)) = yaml.split_once(['\u{85}', '\u{2028}', '\u{2029}']) {
        let line = before.matches('\n').count() + 1;
        return Err(Problem::Syntax(format!("line {line} has U+0085, U+2028 or U+2029, where kubectl ends the line")));
    }
    yaml::documents(&yaml, size).map_err(|problem| {
        let Problem::Syntax(mistake) = problem else { return problem };
        let mut lines = text.lines().zip(1..);
        let advice = lines.find_map(|(line, number)| Some(format!("; line {number} {}", pasted(line)?)));
        Problem::Syntax(mistake + &advice.unwrap_or_default())
    })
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
