//! The rollout record: a ConfigMap that holds a root's granted turns and pending approvals.
//!
//! Every write is guarded by the version that was read, so two leaders cannot both give out the last slot.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Budget, Name, Names};
use crate::{
    Error, Key,
    client::{Call, difference::digest, limiter::LastRequest},
    object::{Kind, group},
    scope::Scope,
};

const FIELD: &str = "rollout.json";

/// By the budgets' names.
pub(crate) type Content = BTreeMap<String, StoredBudget>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct StoredBudget {
    pub(super) turns: Vec<StoredTurn>,
    pub(super) approvals: Vec<StoredApproval>,
    /// Trees that were not done when the record was made, and so may have held a turn in one that was lost.
    pub(super) unfinished: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct StoredTurn {
    pub(super) name: Name,
    pub(super) tree: Name,
    pub(super) covers: Names,
    /// A write under it may be on its way.
    pub(super) writing: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct StoredApproval {
    pub(super) name: Name,
    /// Left out if it is the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) tree: Option<Name>,
    pub(super) change: String,
    pub(super) token: String,
}

/// How a request about the record ended.
#[derive(Debug)]
pub(crate) enum Recorded {
    /// The version is `None` if there is no record, and the content if there is none that can be read.
    Loaded {
        version: Option<String>,
        content: Option<Content>,
        is_owned: bool,
    },
    Stored {
        version: String,
    },
    /// It is not as it was read.
    Conflict,
    Failed(String),
}

/// Counts the changes to what the record should hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Edit(u64);

/// How far the record is behind, and who waits for it.
#[derive(Default)]
pub(super) struct Edits {
    pub(super) latest: Edit,
    pub(super) stored: Edit,
    /// The trees to wake, each once this edit is stored.
    pub(super) awaiting: BTreeMap<Name, Edit>,
}

impl Edits {
    pub(super) fn edit(&mut self) -> Edit {
        self.latest.0 += 1;
        self.latest
    }

    /// If it is not, `tree` is woken when it is.
    pub(super) fn is_stored(&mut self, edit: Edit, tree: &Name) -> bool {
        if edit > self.stored {
            self.awaiting.entry(tree.clone()).and_modify(|it| *it = edit.max(*it)).or_insert(edit);
        }
        edit <= self.stored
    }
}

pub(crate) fn key(scope: &Scope, namespace: Option<&str>) -> Key {
    let namespace = scope.key.namespace().or(namespace).unwrap_or(scope.services.api.client.default_namespace());
    let (kind, name) = (scope.kind(), scope.key.name());
    let hash = digest(&json!([group(&kind.api_version), kind.name, name, scope.controller.name])) >> 32;
    // Not every kind's names are valid for a ConfigMap.
    let short = name.chars().take(64).map(|it| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' });
    Key::new(Some(namespace), &format!("rollout-{}-{hash:08x}", short.collect::<String>()))
}

async fn send(scope: &Scope, key: &Key, call: Call) -> Result<ConfigMap, Error> {
    let (services, kind, last) = (&scope.services, Kind::of::<ConfigMap>(), LastRequest::default());
    let permit = scope.leadership.during(services.status_limiter.acquire(&last)).await?;
    let _admitted = scope.leadership.admit().ok_or(Error::Superseded)?;
    let text = permit.run(services.api.send(&kind, key, call)).await?;
    serde_json::from_str(&text).map_err(|error| Error::Invalid { object: kind.object(key), problem: error.to_string() })
}

fn failed(error: &Error) -> Recorded {
    Recorded::Failed(format!(
        "no turn is granted without the rollout record: {}",
        thiserror_ext::AsReport::as_report(error)
    ))
}

pub(crate) async fn load(scope: &Scope, key: &Key) -> Recorded {
    let map = match send(scope, key, Call::Get).await {
        Ok(map) => map,
        Err(error) if error.code() == Some(404) => {
            return Recorded::Loaded { version: None, content: None, is_owned: false };
        }
        Err(error) => return failed(&error),
    };
    let text = map.data.as_ref().and_then(|data| data.get(FIELD));
    if text.is_none() && !map.labels().contains_key(Budget::RECORD_LABEL) {
        let problem = format!("it exists without the label {}", Budget::RECORD_LABEL);
        return failed(&Error::Invalid { object: Kind::of::<ConfigMap>().object(key), problem });
    }
    Recorded::Loaded {
        content: text.and_then(|text| serde_json::from_str(text).ok()),
        is_owned: map.owner_references().iter().any(|owner| *owner.uid == *scope.uid),
        version: map.resource_version(),
    }
}

pub(crate) async fn store(scope: &Scope, key: &Key, version: Option<String>, content: &Content) -> Recorded {
    let record = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": key.name(),
            "namespace": key.namespace(),
            "resourceVersion": version,
            "labels": {Budget::RECORD_LABEL: ""},
            "ownerReferences": [{
                "apiVersion": scope.kind().api_version,
                "kind": scope.kind().name,
                "name": scope.key.name(),
                "uid": scope.uid,
                "controller": true,
            }],
        },
        "data": {FIELD: json!(content).to_string()},
    });
    let call = if version.is_some() { Call::Patch(record) } else { Call::Create(record.to_string().into()) };
    match send(scope, key, call).await {
        Ok(map) => Recorded::Stored { version: map.resource_version().unwrap_or_default() },
        Err(error) if error.code() == Some(409) || (error.code() == Some(404) && version.is_some()) => {
            Recorded::Conflict
        }
        Err(error) => failed(&error),
    }
}
