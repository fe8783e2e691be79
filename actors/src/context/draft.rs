//! Works out, without sending anything, the request that a change to an object comes to.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Error, Key, Object,
    api::Call,
    cache::Record,
    object::Kind,
    patch::{MergePatch, replay},
};

/// The object to write, and how.
pub(super) struct Target<K> {
    pub(super) kind: Kind,
    pub(super) key: Key,
    /// Makes the object to start from when there is none. Without it, nothing is created.
    pub(super) blank: Option<fn() -> K>,
    pub(super) owner: Option<OwnerReference>,
}

/// The requests that a change needs, in order.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) main: Option<Call>,
    pub(super) status: Option<Call>,
    /// The main request gives an existing object to the root.
    pub(super) adopts: bool,
}

impl<K: Object> Target<K> {
    pub(super) fn draft<E: From<Error>>(
        &self,
        live: Option<&Record>,
        change: &mut impl FnMut(&mut K) -> Result<(), E>,
    ) -> Result<Draft, E> {
        let mut object = match (live, self.blank) {
            (Some(live), _) => live.decode(&self.kind)?,
            (None, Some(blank)) => self.named(blank()),
            (None, None) => return Ok(Draft::default()),
        };
        let before = self.encoded(serde_json::to_string(&object))?;
        change(&mut object)?;
        let changed_key = Key::of(&object);
        if changed_key != self.key {
            return Err(self.invalid(format!("the change renames it to {changed_key}")).into());
        }
        if let Some(owner) = &self.owner {
            self.own(object.meta_mut(), owner)?;
        }
        let after = self.encoded(serde_json::to_string(&object))?;
        let draft = match live {
            None => creation(&before, after),
            Some(_) if before == after => Ok(Draft::default()),
            Some(live) => patches(live, &before, &after).map(|draft| Draft {
                adopts: self.owner.as_ref().is_some_and(|owner| !live.owners.contains(&owner.uid)),
                ..draft
            }),
        };
        Ok(self.encoded(draft)?)
    }

    fn named(&self, mut object: K) -> K {
        object.meta_mut().name = Some(self.key.name().to_owned());
        object.meta_mut().namespace = self.key.namespace().map(str::to_owned);
        object
    }

    fn own(&self, meta: &mut ObjectMeta, owner: &OwnerReference) -> Result<(), Error> {
        // A reference with our kind and name but another uid is to a root that was deleted and made again.
        let ours =
            |other: &OwnerReference| other.uid == owner.uid || (other.kind == owner.kind && other.name == owner.name);
        let references = meta.owner_references.get_or_insert_default();
        if let Some(other) = references.iter().find(|other| other.controller == Some(true) && !ours(other)) {
            return Err(self.invalid(format!("it is controlled by {} {}", other.kind, other.name)));
        }
        match references.iter_mut().find(|other| ours(other)) {
            Some(reference) => reference.clone_from(owner),
            None => references.push(owner.clone()),
        }
        Ok(())
    }

    fn encoded<T>(&self, result: serde_json::Result<T>) -> Result<T, Error> {
        result.map_err(|error| self.invalid(format!("it does not encode as JSON: {error}")))
    }

    pub(super) fn invalid(&self, problem: String) -> Error {
        Error::Invalid { object: self.kind.object(&self.key), problem }
    }
}

fn creation(blank: &str, object: String) -> serde_json::Result<Draft> {
    #[derive(Deserialize)]
    struct Part {
        #[serde(default)]
        status: Value,
    }
    let (Part { status: before }, Part { status }) = (serde_json::from_str(blank)?, serde_json::from_str(&object)?);
    let status = (before != status).then(|| Call::PatchStatus(status_patch(status)));
    Ok(Draft { main: Some(Call::Create(object)), status, adopts: false })
}

fn patches(live: &Record, before: &str, after: &str) -> serde_json::Result<Draft> {
    let mut live: Value = serde_json::from_str(live.json())?;
    let mut wanted = replay(&live, &serde_json::from_str(before)?, serde_json::from_str(after)?);
    let take_status = |object: &mut Value| object.as_object_mut().and_then(|fields| fields.remove("status"));
    let (live_status, wanted_status) = (take_status(&mut live), take_status(&mut wanted));
    let guarded = |MergePatch { mut body, touches_list }| {
        if touches_list {
            body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        }
        body
    };
    let status = MergePatch::between(&live_status.unwrap_or_default(), wanted_status.unwrap_or_default());
    let status = status.map(|patch| MergePatch { body: status_patch(patch.body), ..patch });
    Ok(Draft {
        main: MergePatch::between(&live, wanted).map(guarded).map(Call::Patch),
        status: status.map(guarded).map(Call::PatchStatus),
        adopts: false,
    })
}

fn status_patch(status: Value) -> Value {
    Value::from_iter([("status", status)])
}
