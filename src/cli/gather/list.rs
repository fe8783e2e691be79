//! A `List` of objects as JSON, kept in a file without a name until its size is known, which a tar's header needs.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, Write},
};

use serde_json::Value;

use crate::cli::escape;

pub(super) struct List {
    file: BufWriter<File>,
    is_empty: bool,
}

impl List {
    pub(super) fn new(file: File) -> io::Result<Self> {
        let mut file = BufWriter::new(file);
        file.write_all(br#"{"apiVersion": "v1", "kind": "List", "items": ["#)?;
        Ok(Self { file, is_empty: true })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub(super) fn push(&mut self, object: &Value) -> io::Result<()> {
        let comma = if std::mem::take(&mut self.is_empty) { "" } else { "," };
        write!(self.file, "{comma}\n{}", escape::json(&format!("{object:#}")))
    }

    /// Returns its size, and the file to read it from.
    pub(super) fn finish(mut self) -> io::Result<(u64, File)> {
        self.file.write_all(b"\n]}\n")?;
        let size = self.file.stream_position()?;
        self.file.rewind()?;
        Ok((size, self.file.into_inner()?))
    }
}
