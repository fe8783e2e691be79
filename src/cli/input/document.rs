//! A document that knows its lines, and how much all that were read hold.

use serde_json::Value;

use super::{
    place::Lines,
    problem::{MAX_DEPTH, MAX_MAPPINGS, MAX_TOTAL_BYTES, MAX_VALUES, Problem},
};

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
