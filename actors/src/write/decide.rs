//! May this write go out? Ownership, admission and contests are judged here, for every call.

use std::ops::ControlFlow::{self, Break, Continue};

use kube::core::DynamicObject;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    applied::{Applied, Legacy},
    draft,
    intent::{Goal, Intent, Purpose, Relation, Request},
    memory::{Fight, Memory, Part},
    ownership::{Control, Keeper},
};
use crate::{
    Error, NoRetry,
    cache::{ADMITTED, Record},
    client::{
        Call,
        difference::{Difference, FieldPath, differences, fingerprint},
        managers::manager,
        patch::{MergePatch, restated},
    },
    leadership::fence::Revision,
    object::group,
};

/// How many requests one call may spend on an object that keeps moving, before the pass fails and backs off.
pub(super) const TRIES: usize = 5;

/// All that a decision rests on, besides the intent and the memory.
pub(super) struct Situation<'a> {
    pub(super) keeper: Keeper<'a>,
    pub(super) part: Part,
    pub(super) live: Option<&'a Record>,
    pub(super) progress: &'a Progress,
    /// Nothing will be sent, since the caller only asks or this is a preview.
    pub(super) is_dry: bool,
    pub(super) revision: Revision,
    /// How often something that the tree followed has been deleted.
    pub(super) deletions: u32,
    pub(super) now: Instant,
}

/// How far one call has come with one part of its object.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) stage: Stage,
    pub(super) tries: usize,
    /// What is known of the present version of the object, beyond what a cache holds.
    pub(super) found: Findings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Unsent,
    /// The server stored something else, perhaps through another writer. A guarded patch will tell.
    Unexplained,
    /// The server made the live object of our write, so whatever still differs is its doing.
    Admitted,
    /// The patch with this fingerprint has been found to be undone, and the object has yet to say so.
    Noting(u64),
}

/// The results of each [`Lookup`].
#[derive(Default)]
pub(super) struct Findings {
    pub(super) managers: Option<Box<str>>,
    pub(super) scale: Option<Box<str>>,
    pub(super) trial: Option<Box<Record>>,
    /// An apply has met a conflict with nobody but ourselves.
    pub(super) overrules_self: bool,
}

#[derive(Debug)]
pub(super) enum Decision {
    /// The object is as it should be, or as close to that as the server allows.
    Nothing,
    /// Find this out, and decide again.
    LookUp(Lookup),
    Send {
        request: Request,
        must_confirm: bool,
    },
    /// The write would not hold. The pass fails with this error and reason, whatever the controller makes of it.
    Wait {
        until: Instant,
        reason: &'static str,
        error: Error,
    },
    Refuse(Error),
}

#[derive(Debug)]
pub(super) enum Lookup {
    /// The object's managed fields.
    Managers,
    /// The same, only to name the other party of a fight, so a failure does not matter.
    Rival,
    Scale,
    /// What the server would make of this patch.
    Trial(Call),
}

/// `change` is the request that the closure of a [`Goal::Change`] comes to. What the live object shows of earlier writes
/// is noted in `memory`.
pub(super) fn decide(intent: &Intent, change: Option<Request>, at: &Situation, memory: &mut Memory) -> Decision {
    let decision = (|| {
        let Some(mut request) = next_request(intent, change, at)? else {
            memory.unaltered();
            return Continue(
                match at.live.filter(|_| intent.relation == Relation::Child).map(|it| at.keeper.control(it)) {
                    Some(Control::Other(problem)) => Decision::Refuse(intent.invalid(problem)),
                    _ => Decision::Nothing,
                },
            );
        };
        if let Some(live) = at.live {
            check_ownership(intent, &request, live, at)?;
            check_admission(intent, &mut request, live, at, memory)?;
            if intent.is_guarded() || at.progress.stage != Stage::Unsent {
                request.guard(live);
            }
        }
        if !at.is_dry && request.purpose != Purpose::Note {
            check_contest(intent, &request, at, memory)?;
            at.live.map_or(Continue(()), |live| check_trial(intent, &mut request, live, at))?;
        }
        Continue(Decision::Send { must_confirm: must_confirm(intent, at), request })
    })();
    let (Continue(decision) | Break(decision)) = decision;
    decision
}

fn refuse<T>(result: Result<T, Error>) -> ControlFlow<Decision, T> {
    result.map_or_else(|error| Break(Decision::Refuse(error)), Continue)
}

fn found<T>(finding: Option<T>, lookup: Lookup) -> ControlFlow<Decision, T> {
    finding.map_or(Break(Decision::LookUp(lookup)), Continue)
}

/// The request that would bring the object nearer to the goal, if any.
fn next_request(intent: &Intent, change: Option<Request>, at: &Situation) -> ControlFlow<Decision, Option<Request>> {
    Continue(match (&intent.goal, at.live) {
        (Goal::Change { .. }, _) => change,
        (Goal::Apply { object, force, .. }, None) => {
            let call = Call::Apply { object: object.guarded_by(None), force: *force };
            Some(Request::new(call, vec![Difference::existence(true)]))
        }
        (_, None) => None,
        (Goal::Apply { replace: Some(_), .. }, Some(live)) if live.deleting => {
            let object = intent.kind.object(&intent.key);
            return Break(Decision::Refuse(Error::Terminating { object, no_retry: NoRetry::Terminating }));
        }
        (Goal::Apply { object, force, .. }, Some(live)) => next_apply(intent, object, *force, live, at)?,
        (Goal::OwnerReference, Some(live)) => owner_reference(intent, live, at)?,
        (Goal::Scale(replicas), Some(live)) => {
            let scale = match (group(&intent.kind.api_version), &*intent.kind.name) {
                ("apps", "Deployment" | "ReplicaSet" | "StatefulSet") => live.json(),
                _ => found(at.progress.found.scale.as_deref(), Lookup::Scale)?,
            };
            let (present, wanted) = (replicas_in(scale), Value::from(*replicas));
            let difference = Difference::new(FieldPath::through(&["spec", "replicas"]), &present, &wanted);
            let call = Call::PatchScale(json!({"spec": {"replicas": replicas}}));
            (present != wanted).then(|| Request::new(call, vec![difference]))
        }
        (Goal::Delete { uid, propagation }, Some(live)) => {
            let is_spared = intent.relation == Relation::Stray && !at.keeper.may_be_child(live);
            // With the version, an object that another controller has just taken over is spared.
            let call = Call::Delete { uid: uid.clone(), version: live.version, propagation: propagation.clone() };
            let is_due = live.uid == *uid && !live.deleting && !is_spared;
            is_due.then(|| Request::new(call, vec![Difference::existence(false)]))
        }
    })
}

/// A Scale leaves out a zero.
pub(super) fn replicas_in(object: &str) -> Value {
    let object: Value = serde_json::from_str(object).unwrap_or_default();
    object["spec"]["replicas"].as_i64().unwrap_or(0).into()
}

fn owner_reference(intent: &Intent, live: &Record, at: &Situation) -> ControlFlow<Decision, Option<Request>> {
    Continue(refuse(draft::change(at.keeper, intent, Some(live), None, &mut |_: &mut DynamicObject| Ok(())))?.main)
}

fn next_apply(
    intent: &Intent,
    object: &Applied,
    force: bool,
    live: &Record,
    at: &Situation,
) -> ControlFlow<Decision, Option<Request>> {
    let (keeper, progress, mut legacy) = (at.keeper, at.progress, Legacy::Nothing);
    if !at.is_dry && progress.tries < TRIES {
        legacy = object.legacy(keeper, live);
        // An apply would add our reference beside that of the root's earlier self, which it does not own.
        let preparation = if intent.relation == Relation::Child && keeper.has_earlier_root(live) {
            owner_reference(intent, live, at)?
        } else if matches!(legacy, Legacy::Child | Legacy::Shared) {
            let managers = found(progress.found.managers.as_deref(), Lookup::Managers)?;
            Some(Request::new(Call::Patch(object.handover(keeper, live, managers, legacy)), Vec::new()))
        } else {
            None
        };
        if let Some(request) = preparation {
            return Continue(Some(Request { purpose: Purpose::Preparation, ..request }));
        }
    }
    let differences = object.differences(keeper, live, intent.required.unwrap_or_default());
    Continue((!differences.is_empty() || legacy == Legacy::Unapplied).then(|| {
        let force = force || progress.found.overrules_self;
        Request::new(Call::Apply { object: object.guarded_by(Some(live)), force }, differences)
    }))
}

fn check_ownership(intent: &Intent, request: &Request, live: &Record, at: &Situation) -> ControlFlow<Decision> {
    if intent.relation == Relation::Foreign || request.purpose == Purpose::Takeover {
        return Continue(());
    }
    let (Intent { kind, adopts, .. }, managers) = (intent, at.progress.found.managers.as_deref());
    let verdict = match intent.relation {
        Relation::Child => at.keeper.may_own(kind, live, adopts.as_ref(), managers),
        _ => at.keeper.may_touch(live, managers),
    };
    refuse(found(verdict, Lookup::Managers)?.map_err(|problem| intent.invalid(problem)))
}

/// Holds back a patch that the server undoes: through a webhook, a default, or a schema that prunes it.
fn check_admission(
    intent: &Intent,
    request: &mut Request,
    live: &Record,
    at: &Situation,
    memory: &mut Memory,
) -> ControlFlow<Decision> {
    if request.purpose == Purpose::Preparation || matches!(intent.goal, Goal::Scale(_) | Goal::Delete { .. }) {
        return Continue(());
    }
    let (differences, required) = (&request.differences, intent.required.unwrap_or_default());
    let (fingerprint, object) = (fingerprint(live.body(), differences), intent.kind.object(&intent.key));
    if at.progress.stage == Stage::Admitted {
        memory.altered(fingerprint, at.now);
    }
    let retry_at = memory.alteration(fingerprint);
    let pause = retry_at.filter(|retry_at| at.now < *retry_at);
    if let Some(lost) = differences.iter().find(|it| it.lacks && it.path.fields().any(|it| required.contains(&it))) {
        let error = Error::AlteredByAdmission { object, field: lost.path.to_string() };
        return pause
            .map_or(Continue(()), |until| Break(Decision::Wait { until, reason: "AlteredByAdmission", error }));
    }
    // An older schema may be what prunes a field, so it is worth offering again now and then.
    let (is_dropped, is_noted) = (differences.iter().any(Difference::is_dropped), live.admitted() == Some(fingerprint));
    let is_in_vain = match at.progress.stage {
        Stage::Unsent | Stage::Unexplained if is_dropped => pause.is_some(),
        Stage::Unsent | Stage::Unexplained => retry_at.is_some() || is_noted,
        Stage::Noting(noting) if noting != fingerprint => true,
        stage => {
            if stage == Stage::Admitted {
                let fields: Vec<_> = differences.iter().take(8).map(|it| it.path.to_string()).collect();
                tracing::info!(%object, ?fields, "the server stores other values than were sent, so they are not sent again");
            }
            // A fingerprint of a Secret would let whoever reads its metadata test guesses at its data.
            let may_note = intent.relation == Relation::Child && intent.kind.name != "Secret";
            !may_note || is_noted || is_dropped || !note(request, fingerprint)
        }
    };
    if is_in_vain { Break(Decision::Nothing) } else { Continue(()) }
}

/// Turns a request into the note that tells the next process, and a preview, that it is in vain. The note goes out with
/// our values, since admission works on every write and would alter its own result once more.
fn note(request: &mut Request, fingerprint: u64) -> bool {
    if let Call::Apply { force, .. } = &mut request.call {
        *force = true;
    }
    let (Call::Patch(body) | Call::Apply { object: body, .. }) = &mut request.call else { return false };
    body["metadata"]["annotations"][ADMITTED] = format!("{fingerprint:x}").into();
    request.purpose = Purpose::Note;
    true
}

/// Slows a fight over the object down, and finds out with whom it is.
fn check_contest(intent: &Intent, request: &Request, at: &Situation, memory: &mut Memory) -> ControlFlow<Decision> {
    memory.observe(at.part, at.live, at.deletions);
    let fight = memory.fight(&request.differences, intent.is_guarded(), at.revision, at.now);
    let Some(Fight { difference, until, contest }) = fight else { return Continue(()) };
    let (object, field) = (intent.kind.object(&intent.key), difference.path.to_string());
    if contest.is_none() {
        let managers = found(at.progress.found.managers.as_deref(), Lookup::Rival)?;
        let deed = match (difference.is_existence(), at.live) {
            (true, Some(_)) => "creating it".to_owned(),
            (true, None) => "deleting it".to_owned(),
            (false, _) => format!("changing {field}"),
        };
        *contest = Some(format!("{object}: {} keeps {deed}", manager(managers, &difference.path, at.keeper.manager)));
    }
    if until <= at.now {
        return Continue(());
    }
    let error = Error::Contested { object, field, message: contest.clone().unwrap_or_default() };
    Break(Decision::Wait { until, reason: "Contested", error })
}

/// Admission also works on a patch of the metadata alone, and a webhook that prefixes an image would prefix its own
/// result. So such a patch is tried first, and then starts from our values for whatever admission alters. If we have
/// no values, and the object would grow, it is refused.
fn check_trial(intent: &Intent, request: &mut Request, live: &Record, at: &Situation) -> ControlFlow<Decision> {
    if request.purpose != Purpose::Preparation && !matches!(intent.goal, Goal::OwnerReference) {
        return Continue(());
    }
    let tried = found(at.progress.found.trial.as_deref(), Lookup::Trial(request.call.clone()))?;
    let [before, after] = [live, tried].map(Record::body_value);
    match (&intent.goal, &mut request.call) {
        (Goal::Apply { object, .. }, Call::Patch(patch)) => {
            let ours = MergePatch::between(&before, restated(&before, &after, &object.object));
            for (field, value) in ours.iter().filter_map(|ours| ours.body.as_object()).flatten() {
                patch[field] = value.clone();
            }
            request.guard(live);
        }
        _ if tried.body().len() > live.body().len() => {
            let field = differences(&before, &after).first().map(|it| it.path.to_string()).unwrap_or_default();
            let problem = format!("admission adds to {field} on every write, so its owner reference stays as it is");
            return Break(Decision::Refuse(intent.invalid(problem)));
        }
        _ => {}
    }
    Continue(())
}

/// Whether the root must have been read live first. The garbage collector may have orphaned or deleted a child for a
/// root whose end we have yet to hear of, and a stale plan must delete nothing.
fn must_confirm(intent: &Intent, at: &Situation) -> bool {
    let is_in_doubt = at.live.map_or(at.deletions > 0, |live| !at.keeper.is_bound(live));
    matches!(intent.goal, Goal::Delete { .. }) || (intent.relation == Relation::Child && is_in_doubt)
}
