//! Places in a document: as a path of fields, and as a line.

use std::{fmt, rc::Rc};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Segment {
    Key(String),
    Index(usize),
}

/// Prints as `spec.nodeGroups[0].poolName`. Paths share their beginnings, so a long key is not copied for each value
/// under it.
#[derive(Clone, Debug, Default)]
pub(super) struct FieldPath(Vec<Rc<Segment>>);

impl FieldPath {
    pub(super) fn key(&self, key: &str) -> Self {
        self.then(Segment::Key(key.into()))
    }

    pub(super) fn index(&self, index: usize) -> Self {
        self.then(Segment::Index(index))
    }

    fn then(&self, segment: Segment) -> Self {
        Self(self.0.iter().cloned().chain([segment.into()]).collect())
    }

    pub(super) fn finding(&self, message: impl Into<String>) -> Finding {
        Finding { path: self.clone(), message: message.into() }
    }
}

/// A mistake, and the field that has it.
#[derive(Debug)]
pub(super) struct Finding {
    pub(super) path: FieldPath,
    message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, segment) in self.path.0.iter().enumerate() {
            match &**segment {
                Segment::Index(index) => write!(f, "[{index}]")?,
                Segment::Key(key) if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric()) => {
                    write!(f, "[{key:?}]")?;
                }
                Segment::Key(key) if position == 0 => f.write_str(key)?,
                Segment::Key(key) => write!(f, ".{key}")?,
            }
        }
        write!(f, "{}{}", if self.path.0.is_empty() { "" } else { ": " }, self.message)
    }
}

/// The line of a value, and those of the values inside it.
#[derive(Clone, Debug, Default)]
pub(super) struct Lines {
    pub(super) line: usize,
    /// In order of their segments.
    inner: Box<[(Segment, Lines)]>,
}

impl Lines {
    pub(super) fn around(mut inner: Vec<(Segment, Self)>) -> Self {
        inner.sort_by(|(one, _), (other, _)| one.cmp(other));
        Self { line: 0, inner: inner.into() }
    }

    /// The line of a field or, if it is missing, of the nearest one around it.
    pub(super) fn of(&self, path: &FieldPath) -> usize {
        let mut lines = self;
        for segment in &path.0 {
            let Ok(found) = lines.inner.binary_search_by(|(inner, _)| inner.cmp(segment)) else { break };
            lines = &lines.inner[found].1;
        }
        lines.line
    }
}
