//! What a controller would write for a root, found by running it with its writes held back.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    Context, Controller, Error, Key, ObjectName, Plan, Reader, Step,
    actor::{contained, plan},
    api::Call,
    cache::{Record, Subscriber},
    object::Kind,
    scope::{Scope, Services},
    term::Term,
};

/// The result of [`Runtime::preview`](crate::Runtime::preview).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Preview {
    /// The writes, in the order of the plan, with pruning last.
    pub writes: Vec<PlannedWrite>,
    /// What did not end as done, by name: a tree's, or `(plan)`, `(shared)` or `(prune)`.
    pub stops: Vec<(String, Step)>,
    /// Whether the plan is [paused](Plan::paused).
    pub paused: bool,
}

/// One write that a preview held back.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PlannedWrite {
    /// The object.
    pub object: ObjectName,
    /// The object as it is, if it exists.
    pub live: Option<Value>,
    /// The request.
    pub action: Action,
}

/// The request of a [`PlannedWrite`].
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// A create, with the object.
    Create(Value),
    /// A JSON merge patch.
    Patch(Value),
    /// A delete.
    Delete,
}

impl PlannedWrite {
    pub(crate) fn new(object: ObjectName, live: Option<&Record>, call: Call) -> Option<Self> {
        let action = match call {
            Call::Create(object) => Action::Create(serde_json::from_str(&object).ok()?),
            Call::Patch(patch) | Call::PatchStatus(patch) => Action::Patch(patch),
            Call::Delete { .. } => Action::Delete,
            Call::Get | Call::GetMetadata | Call::PatchRootStatus(_) => return None,
        };
        Some(Self { object, live: live.and_then(|live| serde_json::from_str(live.json()).ok()), action })
    }
}

pub(crate) async fn run<C: Controller>(
    services: Arc<Services>,
    controller: &C,
    root: &C::Root,
) -> Result<Preview, Error> {
    let (kind, key) = (Kind::of::<C::Root>(), Key::of(root));
    let invalid = |error: serde_json::Error| Error::Invalid { object: kind.object(&key), problem: error.to_string() };
    let record = Arc::new(Record::parse(&kind, &serde_json::to_string(root).map_err(invalid)?)?);
    let root: C::Root = record.without_status().decode(&kind)?;
    let cache = services.caches.covering(&kind, key.namespace(), Some(key.name()));
    let subscriber = Arc::new(Subscriber::new(&services.caches.index, || ()));
    let scope = Arc::new(Scope::new(services, Arc::new(Term::new(None)), cache, record));
    let reader = || Reader::new(scope.clone(), subscriber.clone());

    let mut preview = Preview::default();
    let trees = match plan(controller, &root, &reader()).await {
        Err(stop) => return Ok(Preview { stops: vec![("(plan)".into(), stop.into_step("Plan"))], ..preview }),
        Ok(Plan { paused: true, .. }) => return Ok(Preview { paused: true, ..preview }),
        Ok(Plan { shared, trees, .. }) => shared.map(|tree| ("(shared)".to_owned(), tree)).into_iter().chain(trees),
    };
    let mut note = |name: String, cx: Context, outcome| {
        let (step, _) = cx.finish(outcome);
        preview.stops.extend((!step.is_done()).then_some((name, step)));
        preview.writes.extend(cx.into_planned_writes());
    };
    let mut all = Vec::new();
    for (name, tree) in trees {
        let cx = Context::for_preview(reader(), "Reconcile");
        let outcome =
            contained("pass", &cx, async { controller.reconcile(&tree, &mut C::State::default(), &cx).await }).await;
        note(name, cx, outcome);
        all.push(Arc::new(tree));
    }
    let cx = Context::for_preview(reader(), "Prune");
    let outcome = contained("pass", &cx, async { controller.prune(&all, &cx).await }).await;
    note("(prune)".into(), cx, outcome);
    Ok(preview)
}
