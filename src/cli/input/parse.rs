//! Parses text into documents, whether it is YAML or JSON.

use serde::de::IgnoredAny;

use super::{
    document::{Document, Size},
    problem::{MAX_VALUES, Problem},
    yaml,
};
use crate::cli::escape;

/// The documents that are not empty.
pub(super) fn documents(text: &str, size: &mut Size) -> Result<Vec<Document>, Problem> {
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
