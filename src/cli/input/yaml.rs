//! Builds documents from a YAML parser's events, to the same values as kubectl, and within the limits.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, StrInput};

use super::{
    document::{Document, Size},
    place::{Lines, Segment},
    problem::{MAX_ALIASED, MAX_BYTES, MAX_DEPTH, Problem},
    scalar,
};

/// The documents that are not empty. `size` grows by what they hold.
pub(super) fn documents(text: &str, size: &mut Size) -> Result<Vec<Document>, Problem> {
    let (parser, anchors) = (Parser::new_from_str(text), HashMap::new());
    let mut reader = Reader { parser, size, anchors, anchored: Size::default(), aliased: Size::default() };
    let (mut documents, mut is_first) = (Vec::new(), true);
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::DocumentStart(false, _), at) if !is_first => {
                return Err(mistake("kubectl ignores a document that does not start with ---", at));
            }
            (Event::DocumentStart(..), _) => {
                is_first = false;
                reader.anchors.clear();
                documents.extend(reader.node(0)?.filter(|document| !document.value.is_null()));
            }
            _ => {}
        }
    }
}

fn mistake(problem: impl std::fmt::Display, at: Marker) -> Problem {
    Problem::Syntax(format!("{problem} at line {}, column {}", at.line(), at.col() + 1))
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    size: &'a mut Size,
    anchors: HashMap<usize, Document>,
    /// How much has been copied into the anchors, and out of them.
    anchored: Size,
    aliased: Size,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Marker), Problem> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start)),
            Some(Err(error)) if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) => Err(Problem::TooDeep),
            Some(Err(error)) => Err(mistake(error.info(), *error.marker())),
            None => Ok((Event::StreamEnd, Marker::new(0, 0, 0))),
        }
    }

    /// The next value, or `None` at the end of a list or a mapping.
    fn node(&mut self, depth: usize) -> Result<Option<Document>, Problem> {
        Ok(self.marked_node(depth)?.map(|(node, ..)| node))
    }

    /// The same, with its place, and whether it was written without quotes.
    fn marked_node(&mut self, depth: usize) -> Result<Option<(Document, Marker, bool)>, Problem> {
        let (event, at) = loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd, _) => return Ok(None),
                (event, at) if event.is_node() => break (event, at),
                _ => {}
            }
        };
        let (anchor, is_plain) = (event.anchor_id(), matches!(event, Event::Scalar(_, ScalarStyle::Plain, ..)));
        let mut node = match event {
            Event::Alias(id) => {
                let node = self.anchors.get(&id).ok_or_else(|| mistake("an alias has no anchor before it", at))?;
                let node = copy(node, &mut self.aliased)?;
                self.size.add_all(&node.value, depth)?;
                node
            }
            Event::Scalar(text, _, _, tag) => {
                let tag = tag.as_ref().map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default());
                let value = scalar::value(&text, is_plain, tag.as_deref()).map_err(|problem| mistake(problem, at))?;
                self.size.add(&value)?;
                Document { value, lines: Lines::default() }
            }
            _ if depth >= MAX_DEPTH => return Err(Problem::TooDeep),
            Event::SequenceStart(..) => self.list(depth + 1)?,
            _ => self.mapping(depth + 1)?,
        };
        node.lines.line = at.line();
        if let Some(id) = anchor {
            self.anchors.insert(id, copy(&node, &mut self.anchored)?);
        }
        Ok(Some((node, at, is_plain)))
    }

    fn list(&mut self, depth: usize) -> Result<Document, Problem> {
        self.size.add(&Value::Array(Vec::new()))?;
        let (mut items, mut lines) = (Vec::new(), Vec::new());
        while let Some(item) = self.node(depth)? {
            lines.push((Segment::Index(items.len()), item.lines));
            items.push(item.value);
        }
        items.shrink_to_fit();
        Ok(Document { value: items.into(), lines: Lines::around(lines) })
    }

    fn mapping(&mut self, depth: usize) -> Result<Document, Problem> {
        self.size.add(&Map::new().into())?;
        let (mut fields, mut lines, mut written) = (Map::new(), BTreeMap::new(), HashSet::new());
        while let Some((key, at, is_plain)) = self.marked_node(depth)? {
            let mut field = self.node(depth)?.unwrap_or_default();
            let key = match key.value {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => return Err(mistake("a key must be text", at)),
            };
            if key == "<<" && is_plain {
                // For kubectl a merge overrides the keys before it. Of several sources, the first wins.
                let sources = if let Value::Array(sources) = field.value { sources } else { vec![field.value] };
                for source in sources.into_iter().rev() {
                    let Value::Object(source) = source else { return Err(mistake("<< takes only mappings", at)) };
                    fields.extend(source);
                }
            } else if written.insert(key.clone()) {
                field.lines.line = at.line();
                lines.insert(Segment::Key(key.clone()), field.lines);
                fields.insert(key, field.value);
            } else {
                return Err(mistake(format!("the key {key:?} is there twice"), at));
            }
        }
        Ok(Document { value: fields.into(), lines: Lines::around(lines.into_iter().collect()) })
    }
}

fn copy(node: &Document, copied: &mut Size) -> Result<Document, Problem> {
    let fits = copied.add_all(&node.value, 0).is_ok() && copied.values <= MAX_ALIASED && copied.bytes <= MAX_BYTES;
    if fits { Ok(node.clone()) } else { Err(Problem::Expansion) }
}
