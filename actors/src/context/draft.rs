//! Works out, without sending anything, the request that a change to an object comes to.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Deserialize;
use serde_json::Value;

use super::{
    history::{FieldValue, existence},
    ownership::{Control, KEPT_BY, KEPT_FOR},
};
use crate::{
    Error, Key,
    cache::Record,
    client::{
        Call,
        difference::{Difference, differences},
        patch::{MergePatch, replay},
    },
    object::{AnyObject, Kind},
    scope::Scope,
};

/// The annotation that holds the fingerprint of a patch which the server would undo. [`Record`] reads it.
pub(super) const ADMITTED: &str = "coppice.dev/admitted";

/// What an object is to the root.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Relation {
    Child,
    Unowned,
    /// Someone else's, so it may have any controller.
    Foreign,
}

/// The object to write, and how.
pub(super) struct Target<'a> {
    pub(super) scope: &'a Scope,
    pub(super) kind: Kind,
    pub(super) key: Key,
    pub(super) relation: Relation,
    /// As a child, it has no owner reference.
    pub(super) outlives: bool,
}

/// The requests that a change needs, in order.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) main: Option<Write>,
    pub(super) status: Option<Write>,
    /// Why an unowned object seems not to be ours to write.
    pub(super) objection: Option<String>,
}

pub(super) struct Write {
    pub(super) call: Call,
    /// What a patch changes. The runtime's own annotations are left out.
    pub(super) differences: Vec<Difference>,
}

impl Write {
    /// Makes a patch apply to this very state of its object, or to none.
    pub(super) fn guard(&mut self, live: &Record) {
        if let Call::Patch(body) | Call::PatchStatus(body) = &mut self.call {
            body["metadata"]["resourceVersion"] = live.version.to_string().into();
        }
    }

    /// The fields that it changes, as they are now.
    pub(super) fn live_values(&self) -> Vec<FieldValue> {
        match self.call {
            Call::Create(_) => vec![existence(false)],
            _ => self.differences.iter().map(|difference| (difference.path.clone(), difference.live)).collect(),
        }
    }
}

impl Target<'_> {
    /// `blank` makes the object to start from when there is none.
    pub(super) fn draft<K: AnyObject, E: From<Error>>(
        &self,
        live: Option<&Record>,
        blank: Option<fn() -> K>,
        change: &mut dyn FnMut(&mut K) -> Result<(), E>,
    ) -> Result<Draft, E> {
        let mut object = match (live, blank) {
            (Some(live), _) => live.decode(&self.kind)?,
            (None, Some(blank)) => self.named(blank()),
            (None, None) => return Ok(Draft::default()),
        };
        let encode = |object: &K| {
            let mut text = Vec::with_capacity(live.map_or(128, |live| live.json().len() + 128));
            self.encoded(serde_json::to_writer(&mut text, object)).map(|()| text)
        };
        let before = encode(&object)?;
        change(&mut object)?;
        let objection = self.mark(live, object.meta_mut())?;
        Ok(self.between(live, &before, encode(&object)?, objection)?)
    }

    fn named<K: AnyObject>(&self, mut object: K) -> K {
        object.meta_mut().name = Some(self.key.name().to_owned());
        object.meta_mut().namespace = self.key.namespace().map(str::to_owned);
        object
    }

    /// Checks the changed metadata and says in it whose the object is. Returns the [`objection`](Draft::objection).
    fn mark(&self, live: Option<&Record>, changed: &mut ObjectMeta) -> Result<Option<String>, Error> {
        let changed_key = Key::new(changed.namespace.as_deref(), changed.name.as_deref().unwrap_or_default());
        if changed_key != self.key {
            return Err(self.invalid(format!("the change renames it to {changed_key}")));
        }
        let objection = live.and_then(|live| self.objection(live, changed));
        if self.relation == Relation::Child {
            objection.clone().map_or(Ok(()), |problem| Err(self.invalid(problem)))?;
            self.scope.set_owner(changed, self.outlives).map_err(|problem| self.invalid(problem))?;
            self.keep_annotations(live, changed);
        } else if self.relation == Relation::Unowned && self.gives_away(live, changed) {
            changed.annotations.get_or_insert_default().insert(KEPT_BY.into(), self.scope.unowned_mark());
        } else if self.releases(live, changed) {
            changed.annotations.iter_mut().for_each(|all| all.retain(|key, _| key != KEPT_BY && key != KEPT_FOR));
        }
        Ok(objection)
    }

    /// Why the object is not ours to write.
    fn objection(&self, live: &Record, changed: &ObjectMeta) -> Option<String> {
        let Control::Other(problem) = self.scope.control(live) else { return None };
        // A change may take an object over by removing the other controller's reference from the list. One that replaces
        // the list or the metadata whole never looked at it.
        let kept_list =
            changed.owner_references.as_ref().filter(|_| changed.uid.is_some() && live.controller.is_some());
        let taken_over = kept_list.is_some_and(|owners| owners.iter().all(|owner| owner.controller != Some(true)));
        (self.relation != Relation::Foreign && !taken_over).then_some(problem)
    }

    /// Whether the change leaves our mark on what is no child: it was copied from one, or loses its owner reference.
    fn releases(&self, live: Option<&Record>, changed: &ObjectMeta) -> bool {
        let mark = changed.annotations.as_ref().and_then(|annotations| annotations.get(KEPT_BY));
        mark.is_some_and(|mark| **mark == *self.scope.controller.name)
            && changed.owner_references.iter().flatten().all(|owner| owner.controller != Some(true))
            && (self.relation == Relation::Unowned || live.is_some_and(|live| live.controller.is_some()))
    }

    /// Whether the change gives the object a controller, or one has done so before.
    fn gives_away(&self, live: Option<&Record>, changed: &ObjectMeta) -> bool {
        let is_another = |owner: &OwnerReference| owner.controller == Some(true) && *owner.uid != *self.scope.uid;
        changed.owner_references.iter().flatten().any(is_another)
            && live.is_none_or(|live| matches!(self.scope.control(live), Control::Nobody))
    }

    /// While its owner reference says whose a child is, it gets a missing mark only with a write that is due anyway,
    /// unless another controller here could take it for its own.
    fn keep_annotations(&self, live: Option<&Record>, ObjectMeta { annotations, .. }: &mut ObjectMeta) {
        let controller = &self.scope.controller;
        let can_wait =
            |live: &&Record| live.controller.is_some() && (live.kept_by.is_some() || !controller.shares_root_kind);
        let (kept_by, kept_for) = match live.filter(can_wait) {
            Some(live) => (live.kept_by.as_deref().map(str::to_owned), live.kept_for.as_deref().map(str::to_owned)),
            None => (Some(controller.name.to_string()), Some(self.scope.root_mark(self.outlives))),
        };
        let admitted = live.and_then(Record::admitted).map(|fingerprint| format!("{fingerprint:x}"));
        for (key, value) in [(KEPT_BY, kept_by), (KEPT_FOR, kept_for), (ADMITTED, admitted)] {
            match value {
                Some(value) => annotations.get_or_insert_default().insert(key.into(), value),
                None => annotations.as_mut().and_then(|annotations| annotations.remove(key)),
            };
        }
    }

    /// The requests that lead from one encoding of the object to the other.
    fn between(
        &self,
        live: Option<&Record>,
        before: &[u8],
        after: Vec<u8>,
        objection: Option<String>,
    ) -> Result<Draft, Error> {
        let draft = self.encoded(match live {
            None => creation(before, after),
            Some(_) if before == after => Ok(Draft::default()),
            Some(live) => self.patches(live, before, &after),
        })?;
        Ok(Draft { objection, ..draft })
    }

    fn patches(&self, live: &Record, before: &[u8], after: &[u8]) -> serde_json::Result<Draft> {
        let mut live: Value = serde_json::from_str(live.json())?;
        let mut wanted = replay(&live, &serde_json::from_slice(before)?, serde_json::from_slice(after)?);
        // A change that replaces the metadata whole drops what only the server can set.
        for field in ["uid", "resourceVersion", "generation", "creationTimestamp"] {
            if wanted["metadata"].is_object()
                && wanted["metadata"][field].is_null()
                && !live["metadata"][field].is_null()
            {
                wanted["metadata"][field] = live["metadata"][field].clone();
            }
        }
        let take_status = |object: &mut Value| status_patch(object.as_object_mut().and_then(|it| it.remove("status")));
        let (live_status, wanted_status) = (take_status(&mut live), take_status(&mut wanted));
        let write = |call: fn(Value) -> Call, differences, MergePatch { mut body, touches_list }| {
            if touches_list {
                body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            }
            Write { call: call(body), differences }
        };
        let (in_main, in_status) = (differences(&live, &wanted), differences(&live_status, &wanted_status));
        if self.relation == Relation::Child && !in_main.is_empty() {
            let annotations = &mut wanted["metadata"]["annotations"];
            annotations[KEPT_BY] = (*self.scope.controller.name).into();
            annotations[KEPT_FOR] = self.scope.root_mark(self.outlives).into();
            annotations.as_object_mut().map(|annotations| annotations.remove(ADMITTED));
        }
        Ok(Draft {
            objection: None,
            main: MergePatch::between(&live, wanted).map(|patch| write(Call::Patch, in_main, patch)),
            status: MergePatch::between(&live_status, wanted_status).map(|it| write(Call::PatchStatus, in_status, it)),
        })
    }

    fn encoded<T>(&self, result: serde_json::Result<T>) -> Result<T, Error> {
        result.map_err(|error| self.invalid(format!("it does not encode as JSON: {error}")))
    }

    pub(super) fn invalid(&self, problem: String) -> Error {
        Error::Invalid { object: self.kind.object(&self.key), problem }
    }
}

fn creation(blank: &[u8], object: Vec<u8>) -> serde_json::Result<Draft> {
    #[derive(Deserialize)]
    struct Part {
        status: Option<Value>,
    }
    let (Part { status: before }, Part { status }) = (serde_json::from_slice(blank)?, serde_json::from_slice(&object)?);
    let write = |call| Write { call, differences: Vec::new() };
    let status = (before != status).then(|| write(Call::PatchStatus(status_patch(status))));
    Ok(Draft { main: Some(write(Call::Create(object))), status, objection: None })
}

fn status_patch(status: Option<Value>) -> Value {
    Value::from_iter([("status", status.unwrap_or_default())])
}
