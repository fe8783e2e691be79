//! The root, whose text is copied into a ConfigMap of the same name.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) const READY: &str = "Ready";

#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.test", version = "v1", kind = "Note", namespaced, status = "NoteStatus")]
pub(super) struct NoteSpec {
    pub(super) text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(super) struct NoteStatus {
    pub(super) conditions: Vec<Condition>,
}

impl NoteSpec {
    pub(super) fn data(&self) -> BTreeMap<String, String> {
        [("text".into(), self.text.clone())].into()
    }
}

impl Note {
    /// Whether its present generation is.
    pub(super) fn is_ready(&self) -> bool {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions);
        conditions
            .any(|it| it.type_ == READY && it.status == "True" && it.observed_generation == self.metadata.generation)
    }
}
