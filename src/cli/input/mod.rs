//! Reads the files and folders that people give to `-f`.

mod document;
mod kustomization;
mod objects;
mod parse;
mod place;
mod problem;
mod scalar;
mod schema;
#[cfg(test)]
mod tests;
mod text;
mod yaml;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde_json::Value;
use walkdir::WalkDir;

use self::{document::Size, problem::Problem};
pub(crate) use self::{objects::without_server_metadata, problem::ManifestError};

/// What `-f` gave.
#[derive(Debug, Default)]
pub(crate) struct Manifests {
    /// In order, and with lists unpacked. Each has an `apiVersion` and a `kind`, and none of the metadata that a server
    /// sets. Those of the operator's own kinds fit their CRD, and come without their status. A `null` stays, since
    /// `kubectl apply` takes it for a removal.
    pub(crate) objects: Vec<Value>,
    /// What was passed over.
    pub(crate) notes: Vec<String>,
    /// The kustomization files that build something other than the objects above.
    pub(crate) unbuilt: Vec<String>,
    size: Size,
}

/// Reads YAML or JSON files. `-` is standard input, and a folder stands for its files, as with `kubectl apply`.
pub(crate) fn read(paths: &[PathBuf], recursive: bool) -> Result<Manifests, ManifestError> {
    let mut manifests = Manifests::default();
    for path in paths {
        let before = manifests.objects.len();
        let (file, if_empty) = if path == Path::new("-") {
            manifests.add("standard input", Ok(io::stdin().lock()))?;
            ("standard input".into(), Problem::Empty)
        } else if path.is_dir() {
            manifests.add_folder(path, recursive)?;
            (path.display().to_string(), Problem::EmptyFolder { recursive })
        } else {
            manifests.add(&path.display().to_string(), File::open(path))?;
            (path.display().to_string(), Problem::Empty)
        };
        if manifests.objects.len() == before {
            return Err(ManifestError { file, problem: if_empty });
        }
    }
    Ok(manifests)
}

/// The documents of a text that no user wrote, unchecked.
pub(crate) fn documents(text: &str) -> Option<Vec<Value>> {
    Some(parse::documents(text, &mut Size::default()).ok()?.into_iter().map(|document| document.value).collect())
}

impl Manifests {
    fn add(&mut self, file: &str, source: io::Result<impl Read>) -> Result<(), ManifestError> {
        let text = source.map_err(Problem::from).and_then(text::read);
        let documents = text.and_then(|text| parse::documents(&text, &mut self.size));
        let objects =
            documents.and_then(objects::of).map_err(|problem| ManifestError { file: file.into(), problem })?;
        self.objects.extend(objects);
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path, recursive: bool) -> Result<(), ManifestError> {
        for entry in
            WalkDir::new(folder).min_depth(1).max_depth(if recursive { usize::MAX } else { 1 }).sort_by_file_name()
        {
            let unreadable = |error: walkdir::Error| ManifestError {
                file: error.path().unwrap_or(folder).display().to_string(),
                problem: Problem::Unreadable(error.into()),
            };
            let path = entry.map_err(unreadable)?.into_path();
            let is_kustomization = kustomization::is_named(&path);
            // Opening a pipe would wait for a writer.
            if !(is_manifest(&path) || is_kustomization) || path.metadata().is_ok_and(|found| !found.is_file()) {
                continue;
            }
            let file = path.display().to_string();
            if is_kustomization {
                self.notes.push(format!("{file} is not run. For what it builds, pipe `kubectl kustomize` to `-f -`."));
                self.unbuilt.extend((!kustomization::only_lists_files(&path, recursive)).then_some(file));
            } else {
                self.add(&file, File::open(&path))?;
            }
        }
        Ok(())
    }
}

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|found| ["json", "yaml", "yml"].iter().any(|it| found == *it))
}

/// Names objects by kind and name, and counts those past the first few.
pub(crate) fn names(objects: &[Value]) -> String {
    const SHOWN: usize = 8;
    let name = |object: &Value| {
        let words = [&object["kind"], &object["metadata"]["name"]].into_iter().filter_map(Value::as_str);
        words.collect::<Vec<_>>().join(" ")
    };
    let more = (objects.len() > SHOWN).then(|| format!("and {} more", objects.len() - SHOWN));
    objects.iter().take(SHOWN).map(name).chain(more).collect::<Vec<_>>().join(", ")
}
