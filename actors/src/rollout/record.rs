//! The rollout record: a ConfigMap that holds a root's grants and pending approvals.
//!
//! Every write is guarded by the version that was read, so two leaders cannot both give out the last slot.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ObjectMeta, core::Selector};
use serde_json::json;

use super::{Budget, Name, RecordedTurn, Turn, decide::is_approved, ledgers::StoredBudgets, tokens};
use crate::{
    Error, Key, Watch,
    cache::{Cache, Content, Query},
    client::{Call, difference::digest, limiter::LastRequest},
    object::{Kind, group},
    scope::Scope,
};

const FIELD: &str = "rollout.json";
/// Beside any token, the uid of the ConfigMap that it was written to. A copy from a backup has another.
const SEAL: &str = "written-to";

/// The record as the API server has it.
pub(super) struct RolloutRecord {
    pub(super) uid: String,
    pub(super) version: String,
    /// `None` if it cannot be read.
    pub(super) budgets: Option<StoredBudgets>,
    pub(super) origin: Origin,
    /// It has its label, and the present root owns it.
    pub(super) is_owned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    /// A runtime wrote what it holds, to this very object.
    Runtime,
    /// Someone else has written it, so it may hold tokens that have been spent since.
    Copy,
    /// The same, but it has no token or is in format version 2, which cannot tell a copy from the original.
    Unsealed,
}

impl RolloutRecord {
    /// A record whose managed fields are unknown is taken to have been written by `manager`.
    fn of(map: &ConfigMap, manager: &str, root_uid: &str) -> Self {
        let field = |name| map.data.as_ref()?.get(name);
        let writers = map.managed_fields().iter().filter(|entry| {
            entry.fields_v1.as_ref().is_some_and(|fields| !fields.0["f:data"][format!("f:{FIELD}")].is_null())
        });
        let is_ours = writers.map(|writer| writer.manager.as_deref() == Some(manager)).max().unwrap_or(true);
        let uid = map.uid().unwrap_or_default();
        Self {
            origin: match field(SEAL) {
                seal if is_ours && seal.is_none_or(|seal| *seal == uid) => Origin::Runtime,
                Some(_) => Origin::Copy,
                None => Origin::Unsealed,
            },
            budgets: field(FIELD).and_then(|text| serde_json::from_str(text).ok()),
            is_owned: map.labels().contains_key(Budget::RECORD_LABEL)
                && map.owner_references().iter().any(|owner| owner.uid == root_uid),
            version: map.resource_version().unwrap_or_default(),
            uid,
        }
    }

    /// What a process that has just started may take over from it.
    pub(super) fn trusted(&self) -> Option<StoredBudgets> {
        let mut budgets = self.budgets.clone()?;
        budgets.values_mut().filter(|_| self.origin == Origin::Copy).for_each(|budget| budget.approvals.clear());
        Some(budgets)
    }
}

impl Budget {
    /// The turns of this budget that a rollout record [remembers](Self::remembering), oldest first.
    pub fn history(&self, record: &ConfigMap) -> Vec<RecordedTurn> {
        let budgets = RolloutRecord::of(record, "", "").budgets;
        budgets.and_then(|mut budgets| budgets.remove(self.name)).map(|budget| budget.history).unwrap_or_default()
    }
}

impl Turn {
    /// Whether `root` has an annotation that approves or hurries this turn, by the rollout record of that root.
    ///
    /// It lets a tool tell what the runtime would make of a root that has not been applied yet.
    pub fn is_approved(&self, root: &ObjectMeta, record: &ConfigMap) -> bool {
        let mut record = record.clone();
        record.metadata.managed_fields = None;
        let (request, budgets) = (self.request(&Name::default()), RolloutRecord::of(&record, "", "").trusted());
        let approvals = budgets.iter().flat_map(|budgets| budgets.get(request.budget)).flat_map(|it| &it.approvals);
        let mut own = approvals.filter(|it| it.name == request.name && request.terms.change.contains(&it.change));
        let given = tokens(root);
        own.any(|it| is_approved(&it.token, &given))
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

/// A cache that holds the record: one that the controller has declared, or else one of all records where its roots are.
pub(super) fn cache(scope: &Scope, key: &Key) -> Arc<Cache> {
    let (kind, caches) = (Kind::of::<ConfigMap>(), &scope.services.caches);
    let labels = Selector::from_iter([(Budget::RECORD_LABEL, "")]);
    let query = Query::list(&kind, key.namespace(), &labels, Content::Either);
    caches.declared_for(query, &scope.controller.watches).unwrap_or_else(|| {
        let records = Watch::all::<ConfigMap>().labelled(labels.clone()).metadata_only().optional();
        let roots_are_anywhere =
            scope.key.namespace().is_some() && scope.cache.watch.object().key.namespace().is_none();
        let namespace = key.namespace().filter(|_| !roots_are_anywhere);
        caches.opened(query, namespace.into_iter().fold(records, Watch::within))
    })
}

/// Gives `None` if there is no record.
async fn send(scope: &Scope, key: &Key, call: Call) -> Result<Option<RolloutRecord>, Error> {
    let (services, kind, last) = (&scope.services, Kind::of::<ConfigMap>(), LastRequest::default());
    let invalid = |problem| Error::Invalid { object: kind.object(key), problem };
    let permit = scope.leadership.during(services.status_limiter.acquire(&last)).await?;
    let _admitted = scope.leadership.admit().ok_or(Error::Superseded)?;
    let is_read = matches!(call, Call::Get);
    let response = services.caches.send(Some(permit), &kind, key, call).await;
    let map = response.text.as_ref().ok().map(|text| serde_json::from_str::<ConfigMap>(text));
    match is_read {
        true => drop(services.caches.refreshed(&kind, response)?),
        false => drop(services.caches.answered(&kind, response)?),
    }
    let Some(map) = map.transpose().map_err(|error| invalid(error.to_string()))? else { return Ok(None) };
    if !map.labels().contains_key(Budget::RECORD_LABEL) && map.data.as_ref().is_none_or(|it| !it.contains_key(FIELD)) {
        return Err(invalid(format!("it exists without the label {}", Budget::RECORD_LABEL)));
    }
    Ok(Some(RolloutRecord::of(&map, &services.api.field_manager, &scope.uid)))
}

pub(super) async fn load(scope: &Scope, key: &Key) -> Result<Option<RolloutRecord>, Error> {
    send(scope, key, Call::Get).await
}

/// Writes over `last`, or creates the record. If it has tokens, a new one has to be written again to be sealed.
pub(super) async fn store(
    scope: &Scope,
    key: &Key,
    last: Option<&RolloutRecord>,
    budgets: &StoredBudgets,
) -> Result<Option<RolloutRecord>, Error> {
    let mut record = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": key.name(),
            "namespace": key.namespace(),
            "resourceVersion": last.map(|last| &last.version),
            "labels": {Budget::RECORD_LABEL: ""},
            "ownerReferences": [{
                "apiVersion": scope.kind().api_version,
                "kind": scope.kind().name,
                "name": scope.key.name(),
                "uid": scope.uid,
                "controller": true,
            }],
        },
        "data": {FIELD: json!(budgets).to_string()},
    });
    let has_tokens = budgets.values().any(|budget| !budget.approvals.is_empty());
    if has_tokens || last.is_some() {
        record["data"][SEAL] = json!(has_tokens.then(|| last.map_or("", |last| &last.uid)));
    }
    send(scope, key, if last.is_some() { Call::Patch(record) } else { Call::Create(record.to_string().into()) }).await
}
