//! The record of the exporters' base image, and of what each image understands, in the metadata of their ServiceAccount
//! and of each DaemonSet.
//!
//! It is no part of a pod template, so writing it restarts nothing and admission does not rewrite it.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::put;
use crate::{
    api::status::{ExporterImage, ImageSource},
    platform::release::Interface,
};

const IMAGE: &str = "numaresourcesoperator.nodetopology.openshift.io/base-image";
const SOURCE: &str = "numaresourcesoperator.nodetopology.openshift.io/base-image-source";
const INTERFACES: &str = "numaresourcesoperator.nodetopology.openshift.io/image-interfaces";
/// An object's annotations are limited in size. Further images are found in the records of their DaemonSets.
const MOST_INTERFACES: usize = 100;

/// By image.
pub(crate) type Interfaces = BTreeMap<String, Interface>;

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

pub(crate) fn write_interfaces<'a>(
    metadata: &mut ObjectMeta,
    all: impl IntoIterator<Item = (&'a String, &'a Interface)>,
) {
    let all: BTreeMap<_, _> = all.into_iter().take(MOST_INTERFACES).collect();
    if !all.is_empty() {
        put(&mut metadata.annotations, INTERFACES, &json!(all).to_string());
    }
}

pub(crate) fn interfaces(metadata: &ObjectMeta) -> Interfaces {
    metadata.annotations.as_ref().and_then(|all| serde_json::from_str(all.get(INTERFACES)?).ok()).unwrap_or_default()
}
