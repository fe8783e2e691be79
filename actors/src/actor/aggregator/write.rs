//! What the two kinds of write put into a status, so that neither loses a tree's state nor shows a false verdict.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::{StatusWriter, reduce::Snapshot};
use crate::{
    Claim, Controller,
    actor::{
        contained::Contained,
        messages::{Extent, Written},
        stored_status::{self, UNDECODABLE, VERDICT},
    },
    cache::Record,
    context::host::Unwritten,
    scope::Scope,
};

type StatusFields = Map<String, Value>;

/// A view of any status that leaves all but its conditions alone.
#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
struct Conditions {
    conditions: Vec<Value>,
}

/// Writes the status.
pub(super) async fn status<C: Controller>(
    controller: &C,
    scope: Option<Arc<Scope>>,
    writer: &Mutex<StatusWriter<C::Status>>,
    snapshot: Snapshot<C>,
) -> Written {
    let Some(scope) = scope else { return Written::Skipped };
    let (planned, compute) = (&snapshot.root, Compute { controller, scope: &scope, snapshot: &snapshot });
    let has_plan = planned.step.is_done() && !planned.record.deleting;
    if planned.step.reason() == UNDECODABLE {
        return Box::pin(compute.conditions_alone()).await;
    }
    let wanted = |root: &Record, stored: Option<&C::Status>, brief| {
        let wanted = compute.status(root, stored, brief)?;
        let stored = stored.filter(|_| !has_plan && !snapshot.expected.has_trees());
        Some(stored.and_then(|stored| with_states_of(controller, stored, &wanted)).unwrap_or(wanted))
    };
    let mut writer = writer.lock().await;
    let written = writer.write(&scope, &planned.record, wanted).await;
    compute.check(written, &mut writer)
}

/// Writes the status without its verdict, and so onto any generation of the root.
pub(super) async fn states<C: Controller>(
    controller: &C,
    scope: Option<Arc<Scope>>,
    snapshot: Snapshot<C>,
    extent: Extent,
) -> Written {
    let Some((scope, root)) = scope.and_then(|scope| Some((scope.clone(), scope.root()?))) else {
        return Written::Skipped;
    };
    // The write names the root's version, so what this says still holds when it lands.
    if scope.controller.claims.as_ref().is_some_and(|claims| !claims.is_on(&root)) {
        return Written::Skipped;
    }
    let compute = Compute { controller, scope: &scope, snapshot: &snapshot };
    let is_needless = AtomicBool::new(false);
    let wanted = |root: &Record, stored: Option<&C::Status>, _| {
        let wanted = compute.status(root, stored, false)?;
        let stored_states = stored.map(|stored| states_in(controller, stored)).unwrap_or_default();
        if extent == Extent::ReadBack && states_in(controller, &wanted) == stored_states {
            is_needless.store(true, Ordering::Relaxed);
            return None;
        }
        with_verdict_of(root, &wanted)
    };
    let mut writer = StatusWriter::for_states();
    match writer.write(&scope, &root, wanted).await {
        Written::Blocked if is_needless.into_inner() => Written::NOTHING,
        Written::Blocked => {
            Written::Failed(Unwritten::Refused("its status does not decode, or is another installation's".into()))
        }
        // The root has moved on since it was read here.
        Written::Skipped if scope.leadership.holds_lease() => Written::Outdated,
        written => compute.check(written, &mut writer),
    }
}

struct Compute<'a, C: Controller> {
    controller: &'a C,
    scope: &'a Scope,
    snapshot: &'a Snapshot<C>,
}

impl<C: Controller> Compute<'_, C> {
    /// `None` if the root is another installation's.
    fn status(&self, root: &Record, stored: Option<&C::Status>, brief: bool) -> Option<C::Status> {
        if let Claim::Elsewhere(_) = self.controller.claim(stored) {
            return None;
        }
        let planned = &self.snapshot.root;
        let decode = || planned.record.decode(self.scope.kind()).map(Contained::new).ok();
        let decoded = planned.decoded.clone().or_else(decode)?;
        let names = (&*self.scope.controller.name, &self.scope.reconcilers(root));
        let status = |stored: Option<&C::Status>| self.snapshot.status(self.controller, names, &decoded, stored, brief);
        // A status that is not of our type may still have conditions, which the controller must see to keep them.
        let stand_in = match stored {
            None if root.status().is_some() => with_verdict_of(root, &status(None)),
            _ => None,
        };
        Some(status(stored.or(stand_in.as_ref())))
    }

    /// Says in the conditions of a status that does not decode why nothing runs.
    async fn conditions_alone(&self) -> Written {
        let conditions = |root: &Record, stored: Option<&Conditions>, _| {
            let ours = Conditions::deserialize(serde_json::to_value(self.status(root, None, false)?).ok()?).ok()?;
            let is_foreign = |old: &&Value| ours.conditions.iter().all(|ours| ours["type"] != old["type"]);
            let foreign = stored.into_iter().flat_map(|stored| &stored.conditions).filter(is_foreign);
            let conditions: Vec<_> = ours.conditions.iter().chain(foreign).cloned().collect();
            (!conditions.is_empty()).then_some(Conditions { conditions })
        };
        match StatusWriter::default().write(self.scope, &self.snapshot.root.record, conditions).await {
            Written::Blocked => Written::NOTHING,
            written => written,
        }
    }

    /// Fails a write from which the server has dropped a part of the trees' states, as an outdated CRD does.
    fn check(&self, written: Written, writer: &mut StatusWriter<C::Status>) -> Written {
        let dropped = || {
            let (sent, root) = writer.altered().filter(|_| matches!(written, Written::Done { sent: Some(_), .. }))?;
            let states = Some(states_in(self.controller, sent)).filter(|states| !states.is_empty())?;
            let stored = stored_status::decode(self.scope.kind(), root).ok().flatten();
            if stored.is_some_and(|stored| states_in(self.controller, &stored) == states) {
                return None;
            }
            missing(&serde_json::to_value(sent).ok()?, &live_fields(root).into())
        };
        let Ok(Some(field)) = catch_unwind(AssertUnwindSafe(dropped)) else { return written };
        // A new writer sends the field again.
        *writer = StatusWriter::default();
        let problem = format!("the API server drops status{field}; add it to the CustomResourceDefinition's schema");
        tracing::warn!(root = %self.scope.key, error = problem, "cannot write the status");
        Written::Incomplete(problem)
    }
}

fn states_in<C: Controller>(controller: &C, status: &C::Status) -> BTreeMap<String, C::State> {
    controller.stored_states(status).into_iter().collect()
}

fn fields(status: &impl Serialize) -> Option<StatusFields> {
    match serde_json::to_value(status) {
        Ok(Value::Object(fields)) => Some(fields),
        _ => None,
    }
}

fn live_fields(root: &Record) -> StatusFields {
    root.status().and_then(|status| serde_json::from_str(status).ok()).unwrap_or_default()
}

/// `status` with the conditions and the observed generation that `root` has, or with blank ones.
fn with_verdict_of<S: Serialize + for<'a> Deserialize<'a>>(root: &Record, status: &S) -> Option<S> {
    let (mut status, mut live) = (serde_json::to_value(status).ok()?, live_fields(root));
    for (name, blank) in VERDICT.into_iter().zip([Value::Array(Vec::new()), 0.into()]) {
        match (status.get_mut(name), live.remove(name)) {
            (Some(field), stored) if stored.is_some() || !field.is_null() => *field = stored.unwrap_or(blank),
            (None, Some(stored)) => _ = status.as_object_mut().map(|fields| fields.insert(name.into(), stored)),
            _ => {}
        }
    }
    serde_json::from_value(status).ok()
}

/// As much of `wanted` as leaves the states in `stored` as they are, if that is not all of it. A status that is computed
/// without trees would otherwise wipe what a clean-up or the next plan's trees need.
fn with_states_of<C: Controller>(controller: &C, stored: &C::Status, wanted: &C::Status) -> Option<C::Status> {
    let states = states_in(controller, stored);
    let keeps_states = |status: &C::Status| states.is_empty() || states_in(controller, status) == states;
    if keeps_states(wanted) {
        return None;
    }
    let decode = |fields: &StatusFields| C::Status::deserialize(fields).ok();
    let (mut merged, wanted) = (fields(stored)?, fields(wanted)?);
    for name in merged.keys().chain(wanted.keys()).cloned().collect::<BTreeSet<_>>() {
        let mut trial = merged.clone();
        trial.remove(&name);
        trial.extend(wanted.get(&name).map(|value| (name.clone(), value.clone())));
        if VERDICT.contains(&&*name) || decode(&trial).is_some_and(|trial| keeps_states(&trial)) {
            merged = trial;
        }
    }
    decode(&merged)
}

/// The path to a field that `sent` has and `stored` lacks.
fn missing(sent: &Value, stored: &Value) -> Option<String> {
    match sent {
        Value::Null => None,
        _ if stored.is_null() => Some(String::new()),
        Value::Object(fields) => {
            fields.iter().find_map(|(name, sent)| Some(format!(".{name}{}", missing(sent, &stored[name])?)))
        }
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(at, sent)| Some(format!("[{at}]{}", missing(sent, &stored[at])?)))
        }
        _ => None,
    }
}
