//! Works out, without sending anything, the request that a change to an object comes to.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Deserialize;
use serde_json::Value;

use super::{
    intent::{Goal, Intent, Purpose, Relation, Request},
    ownership::{Control, KEPT_BY, KEPT_FOR, Keeper},
};
use crate::{
    Error, Key,
    cache::{ADMITTED, Record},
    client::{
        Call,
        difference::{Difference, differences},
        patch::{MergePatch, replay},
    },
    object::AnyObject,
};

/// The requests that a change needs, in order.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) main: Option<Request>,
    pub(super) status: Option<Request>,
}

/// `blank` makes the object to start from when there is none.
pub(super) fn change<K: AnyObject, E: From<Error>>(
    keeper: Keeper,
    intent: &Intent,
    live: Option<&Record>,
    blank: Option<fn() -> K>,
    change: &mut dyn FnMut(&mut K) -> Result<(), E>,
) -> Result<Draft, E> {
    let mut object = match (live, blank) {
        (Some(live), _) => live.decode(&intent.kind)?,
        (None, Some(blank)) => {
            let mut object = blank();
            object.meta_mut().name = Some(intent.key.name().to_owned());
            object.meta_mut().namespace = intent.key.namespace().map(str::to_owned);
            object
        }
        (None, None) => return Ok(Draft::default()),
    };
    let drafter = Drafter { keeper, intent };
    let encode = |object: &K| {
        let mut text = Vec::with_capacity(live.map_or(128, |live| live.json().len() + 128));
        drafter.encoded(serde_json::to_writer(&mut text, object)).map(|()| text)
    };
    let before = encode(&object)?;
    change(&mut object)?;
    let purpose = drafter.mark(live, object.meta_mut())?;
    Ok(drafter.between(live, &before, encode(&object)?, purpose)?)
}

struct Drafter<'a> {
    keeper: Keeper<'a>,
    intent: &'a Intent<'a>,
}

impl Drafter<'_> {
    /// Checks the changed metadata, and says in it whose the object is.
    fn mark(&self, live: Option<&Record>, changed: &mut ObjectMeta) -> Result<Purpose, Error> {
        let Self { keeper, intent } = self;
        let changed_key = Key::new(changed.namespace.as_deref(), changed.name.as_deref().unwrap_or_default());
        if changed_key != intent.key {
            return Err(intent.invalid(format!("the change renames it to {changed_key}")));
        }
        // A change that replaces the list of owners or the metadata whole never looked at the other controller.
        let kept_list = changed.owner_references.as_ref().filter(|_| changed.uid.is_some());
        let takes_over = kept_list.is_some_and(|owners| owners.iter().all(|owner| owner.controller != Some(true)))
            && live.is_some_and(|live| live.controller.is_some() && matches!(keeper.control(live), Control::Other(_)));
        if intent.relation == Relation::Child {
            keeper.set_owner(changed, intent.outlives).map_err(|problem| intent.invalid(problem))?;
            self.keep_annotations(live, changed);
        } else if intent.relation == Relation::Unowned && self.gives_away(live, changed) {
            changed.annotations.get_or_insert_default().insert(KEPT_BY.into(), keeper.unowned_mark());
        } else if self.releases(live, changed) {
            changed.annotations.iter_mut().for_each(|all| all.retain(|key, _| key != KEPT_BY && key != KEPT_FOR));
        }
        Ok(if takes_over { Purpose::Takeover } else { Purpose::Goal })
    }

    /// Whether the change leaves our mark on what is no child: it was copied from one, or loses its owner reference.
    fn releases(&self, live: Option<&Record>, changed: &ObjectMeta) -> bool {
        let mark = changed.annotations.as_ref().and_then(|annotations| annotations.get(KEPT_BY));
        mark.is_some_and(|mark| **mark == *self.keeper.controller)
            && changed.owner_references.iter().flatten().all(|owner| owner.controller != Some(true))
            && (self.intent.relation == Relation::Unowned || live.is_some_and(|live| live.controller.is_some()))
    }

    /// Whether the change gives the object a controller, or one has done so before.
    fn gives_away(&self, live: Option<&Record>, changed: &ObjectMeta) -> bool {
        let is_another = |owner: &OwnerReference| owner.controller == Some(true) && *owner.uid != *self.keeper.uid;
        changed.owner_references.iter().flatten().any(is_another)
            && live.is_none_or(|live| matches!(self.keeper.control(live), Control::Nobody))
    }

    /// While its owner reference says whose a child is, it gets a missing mark only with a write that is due anyway,
    /// unless another controller here could take it for its own.
    fn keep_annotations(&self, live: Option<&Record>, ObjectMeta { annotations, .. }: &mut ObjectMeta) {
        let can_wait =
            |live: &&Record| live.controller.is_some() && (live.kept_by.is_some() || !self.keeper.shares_root_kind);
        let (kept_by, kept_for) = match live.filter(can_wait) {
            Some(live) => (live.kept_by.as_deref().map(str::to_owned), live.kept_for.as_deref().map(str::to_owned)),
            None => (Some(self.keeper.controller.to_owned()), Some(self.keeper.root_mark(self.intent.outlives))),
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
    fn between(&self, live: Option<&Record>, before: &[u8], after: Vec<u8>, purpose: Purpose) -> Result<Draft, Error> {
        self.encoded(match live {
            None => creation(before, after),
            Some(_) if before == after => Ok(Draft::default()),
            Some(live) => self.patches(live, before, &after, purpose),
        })
    }

    fn patches(&self, live: &Record, before: &[u8], after: &[u8], purpose: Purpose) -> serde_json::Result<Draft> {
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
            Request { call: call(body), differences, purpose }
        };
        let (in_main, in_status) = (differences(&live, &wanted), differences(&live_status, &wanted_status));
        if self.intent.relation == Relation::Child && !in_main.is_empty() {
            let annotations = &mut wanted["metadata"]["annotations"];
            annotations[KEPT_BY] = self.keeper.controller.into();
            annotations[KEPT_FOR] = self.keeper.root_mark(self.intent.outlives).into();
            // What admission does to our values still holds when only the owner changes.
            let drops_note = !matches!(self.intent.goal, Goal::OwnerReference);
            annotations.as_object_mut().filter(|_| drops_note).map(|annotations| annotations.remove(ADMITTED));
        }
        Ok(Draft {
            main: MergePatch::between(&live, wanted).map(|patch| write(Call::Patch, in_main, patch)),
            status: MergePatch::between(&live_status, wanted_status).map(|it| write(Call::PatchStatus, in_status, it)),
        })
    }

    fn encoded<T>(&self, result: serde_json::Result<T>) -> Result<T, Error> {
        result.map_err(|error| self.intent.invalid(format!("it does not encode as JSON: {error}")))
    }
}

fn creation(blank: &[u8], object: Vec<u8>) -> serde_json::Result<Draft> {
    #[derive(Deserialize)]
    struct WithStatus {
        status: Option<Value>,
    }
    let (WithStatus { status: before }, WithStatus { status }) =
        (serde_json::from_slice(blank)?, serde_json::from_slice(&object)?);
    let status = (before != status).then(|| Request::new(Call::PatchStatus(status_patch(status)), Vec::new()));
    Ok(Draft { main: Some(Request::new(Call::Create(object), vec![Difference::existence(true)])), status })
}

fn status_patch(status: Option<Value>) -> Value {
    Value::from_iter([("status", status.unwrap_or_default())])
}
