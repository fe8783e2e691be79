//! A `.tar.gz` of one folder, written as its files arrive.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};
use k8s_openapi::jiff::Timestamp;

use super::list::List;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {0:?}")]
pub(super) struct WriteError(PathBuf, #[source] io::Error);

pub(super) struct Archive {
    path: PathBuf,
    folder: String,
    time: u64,
    tar: tar::Builder<GzEncoder<File>>,
}

impl Archive {
    /// Replaces no file, and lets only its owner read the new one.
    pub(super) fn create(path: &Path, folder: String, time: Timestamp) -> Result<Self, WriteError> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        let file = file.map_err(|error| WriteError(path.into(), error))?;
        let tar = tar::Builder::new(GzEncoder::new(file, Compression::default()));
        Ok(Self { path: path.into(), folder, time: time.as_second().unsigned_abs(), tar })
    }

    pub(super) fn add(&mut self, name: &str, content: &[u8]) -> Result<(), WriteError> {
        self.append(name, content.len() as u64, content).map_err(|error| self.failed(error))
    }

    /// It is kept beside the archive, since the folder for temporary files may be in memory or read-only.
    pub(super) fn new_list(&self) -> Result<List, WriteError> {
        let folder = Path::new(".").join(self.path.parent().unwrap_or(&self.path));
        tempfile::tempfile_in(folder).and_then(List::new).map_err(|error| self.failed(error))
    }

    pub(super) fn add_list(&mut self, name: &str, list: List) -> Result<(), WriteError> {
        list.finish().and_then(|(size, file)| self.append(name, size, file)).map_err(|error| self.failed(error))
    }

    pub(super) fn failed(&self, error: io::Error) -> WriteError {
        WriteError(self.path.clone(), error)
    }

    fn append(&mut self, name: &str, size: u64, content: impl Read) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o644);
        header.set_mtime(self.time);
        self.tar.append_data(&mut header, format!("{}/{name}", self.folder), content)
    }

    pub(super) fn finish(self) -> Result<(), WriteError> {
        self.tar.into_inner().and_then(GzEncoder::finish).map(drop).map_err(|error| WriteError(self.path, error))
    }
}
