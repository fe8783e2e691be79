//! The record of the exporters' base image, in the metadata of their ServiceAccount and of each DaemonSet.
//!
//! It is no part of a pod template, so writing it restarts nothing and admission does not rewrite it.

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::put;
use crate::api::status::{ExporterImage, ImageSource};

const IMAGE: &str = "numaresourcesoperator.nodetopology.openshift.io/base-image";
const SOURCE: &str = "numaresourcesoperator.nodetopology.openshift.io/base-image-source";

pub(crate) fn write(metadata: &mut ObjectMeta, base: &ExporterImage) {
    put(&mut metadata.annotations, IMAGE, &base.image);
    put(&mut metadata.annotations, SOURCE, json!(base.source).as_str().unwrap_or_default());
}

pub(crate) fn read(metadata: &ObjectMeta) -> Option<ExporterImage> {
    let annotations = metadata.annotations.as_ref()?;
    let image = annotations.get(IMAGE).filter(|image| !image.is_empty())?.clone();
    let source = match annotations.get(SOURCE).map(|text| ImageSource::deserialize(Value::from(text.as_str()))) {
        Some(Ok(source @ (ImageSource::Takeover | ImageSource::Default))) => source,
        _ => ImageSource::Recorded,
    };
    Some(ExporterImage { image, source })
}
