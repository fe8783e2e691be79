//! Tells whether a folder's files are all that its kustomization builds.

use std::{
    fs::File,
    path::{Component, Path},
};

use super::{documents, is_manifest, text};

pub(super) fn is_named(path: &Path) -> bool {
    let names = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
    path.file_name().is_some_and(|found| names.iter().any(|name| found == *name))
}

/// Whether it changes nothing, and lists only what is read anyway.
pub(super) fn only_lists_files(path: &Path, recursive: bool) -> bool {
    let text = File::open(path).ok().and_then(|file| text::read(file).ok());
    let documents = text.and_then(|text| documents(&text)).unwrap_or_default();
    let [serde_json::Value::Object(fields)] = &documents[..] else { return false };
    let is_read = |listed: &str| {
        let parts: Vec<_> = Path::new(listed).components().filter(|part| *part != Component::CurDir).collect();
        let target = path.with_file_name(listed);
        parts.iter().all(|part| matches!(part, Component::Normal(_)))
            && (recursive || parts.len() == 1)
            && if target.is_file() {
                is_manifest(&target)
            } else {
                recursive && target.is_dir() && !target.is_symlink()
            }
    };
    fields.iter().all(|(key, value)| match key.as_str() {
        "resources" => value.as_array().is_some_and(|all| all.iter().all(|it| it.as_str().is_some_and(is_read))),
        key => ["apiVersion", "kind", "metadata"].contains(&key),
    })
}
