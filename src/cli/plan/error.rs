//! Why there is no plan.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{apply::Refused, live::ReadError};
use crate::cli::{connect::ConnectError, detect::DetectError, input::ManifestError};

#[derive(Debug, thiserror::Error)]
pub(super) enum PlanError {
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Detect(#[from] DetectError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Namespace(#[from] WrongNamespace),
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error(transparent)]
    Preview(#[from] coppice_actors::Error),
    #[error(
        "the input has no NUMAResourcesOperator, no NUMAResourcesScheduler and nothing that reboots nodes, only {0}"
    )]
    NothingGiven(String),
    #[error("the cluster has no NUMAResourcesOperator or NUMAResourcesScheduler to take over; give one with -f")]
    NothingLive,
    #[error("{kind}: {field}: {value} is not a valid name")]
    Unnamed { kind: String, field: &'static str, value: Value },
    #[error("cannot decode the {0}")]
    Undecodable(String, #[source] serde_path_to_error::Error<serde_json::Error>),
    #[error("cannot tell what would happen to {tree}: {problem}")]
    Incomplete { tree: String, problem: String },
    #[error("cannot print the plan")]
    Print(#[from] std::io::Error),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum WrongNamespace {
    #[error("{0:?} is not the name of a namespace")]
    Malformed(String),
    #[error("namespace {0:?} does not exist; name the operator's with -n")]
    Missing(String),
    #[error(
        "the operator works in namespace {actual:?}, not in {given:?}; leave out -n and NAMESPACE, or correct them"
    )]
    Elsewhere { given: String, actual: String },
}

pub(super) fn decode<K: k8s_openapi::Resource + DeserializeOwned>(object: &Value) -> Result<K, PlanError> {
    let what = || format!("{} {}", K::KIND, object["metadata"]["name"].as_str().unwrap_or_default());
    serde_path_to_error::deserialize(object).map_err(|error| PlanError::Undecodable(what(), error))
}
