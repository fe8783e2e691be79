//! What a call asks for, and the request that this comes to for one state of the object.

use k8s_openapi::api::core::v1::Pod;
use kube::api::PropagationPolicy;

use super::{applied::Applied, ownership::Adoption};
use crate::{
    Error, Key,
    cache::Record,
    client::{Call, difference::Difference},
    object::Kind,
};

/// One call of `apply`, `ensure`, `update`, `scale` or `delete`.
pub(crate) struct Intent<'a> {
    pub(crate) kind: Kind,
    pub(crate) key: Key,
    pub(crate) goal: Goal<'a>,
    pub(crate) relation: Relation,
    /// As a child, it has no owner reference.
    pub(crate) outlives: bool,
    pub(crate) adopts: Option<Adoption>,
    /// If set, the result is checked at once, and admission may undo any field but these.
    pub(crate) required: Option<&'a [&'a str]>,
    /// The caller only asks which request would be sent.
    pub(crate) only_asks: bool,
}

/// What is to become of the object.
pub(crate) enum Goal<'a> {
    /// What the caller's closure makes of it. A guarded patch applies only to the version that the closure was given.
    Change {
        guarded: bool,
    },
    Apply {
        object: &'a Applied,
        force: bool,
        replace: Option<PropagationPolicy>,
    },
    /// It has the owner reference that a child should have, and nothing else changes.
    OwnerReference,
    Scale(i32),
    Delete {
        uid: String,
        propagation: PropagationPolicy,
    },
}

/// What the object is to the root, which decides whose it may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Relation {
    /// It must be ours or adopted, and gets our mark.
    Child,
    /// A child that pruning has found. It is passed over once it is no longer ours.
    Stray,
    /// It must have no other controller.
    Unowned,
    /// It may be anyone's.
    Foreign,
}

impl Intent<'_> {
    pub(crate) fn new<'a>(kind: Kind, key: Key, relation: Relation, goal: Goal<'a>) -> Intent<'a> {
        Intent { kind, key, goal, relation, outlives: false, adopts: None, required: None, only_asks: false }
    }

    /// Deletes this very object, and no later one of its name.
    pub(crate) fn delete(kind: Kind, object: &Record, relation: Relation, propagation: PropagationPolicy) -> Self {
        // A pod's controller makes another, so deleting it by name restarts it and loses nothing.
        let is_restart = relation == Relation::Unowned && kind == Kind::of::<Pod>();
        let goal = Goal::Delete { uid: object.uid.clone(), propagation };
        Self::new(kind, object.key.clone(), if is_restart { Relation::Foreign } else { relation }, goal)
    }

    pub(super) fn is_guarded(&self) -> bool {
        matches!(self.goal, Goal::Change { guarded: true })
    }

    pub(super) fn invalid(&self, problem: String) -> Error {
        Error::Invalid { object: self.kind.object(&self.key), problem }
    }
}

/// One request towards a goal.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) call: Call,
    /// What it changes. The runtime's own annotations are left out of a patch's.
    pub(super) differences: Vec<Difference>,
    pub(super) purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    /// It reaches the goal.
    Goal,
    /// It does, and takes the object over by removing another controller's reference.
    Takeover,
    /// It fixes the metadata, so that an apply can follow.
    Preparation,
    /// It repeats a write that the server undoes, with an annotation that says so.
    Note,
}

impl Request {
    pub(super) fn new(call: Call, differences: Vec<Difference>) -> Self {
        Self { call, differences, purpose: Purpose::Goal }
    }

    /// Makes a patch apply to this very state of its object, or to none.
    pub(super) fn guard(&mut self, live: &Record) {
        if let Call::Patch(body) | Call::PatchStatus(body) = &mut self.call {
            body["metadata"]["resourceVersion"] = live.version.to_string().into();
        }
    }
}
