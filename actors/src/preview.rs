//! What a controller would write for a root, found by running it with its writes held back.

use std::{
    any::Any,
    sync::{Arc, atomic::AtomicBool},
};

use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use crate::{
    Access, Context, Controller, Error, Key, Plan, PlannedWrite, Reader, Step, Stop, Watch,
    actor::{contained, plan, stored_states},
    cache::{Query, Record, Subscriber},
    context::host::{Host, Unwritten},
    leadership::{Leadership, fence::Revision},
    object::Kind,
    scope::{ControllerScope, RootId, Scope, Services},
};

/// A controller that [`Runtime::preview`](crate::Runtime::preview) may run.
///
/// A preview holds back the writes of a [`Context`], and can stop nothing else. So implement this only if the plan and
/// the passes change nothing in any other way: not through [`client`](Reader::client), and not outside the cluster.
///
/// No other controller can be previewed by mistake:
///
/// ```compile_fail,E0277
/// # use coppice_actors::{Controller, Runtime};
/// async fn preview<C: Controller>(runtime: Runtime, controller: &C, root: &C::Root) {
///     runtime.preview(controller, root).await;
/// }
/// ```
pub trait Previewable: Controller {}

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

/// Asks for [`Controller::access`]. A context may outlive the borrowed controller, so it cannot call that itself.
type Question = (Key, Reader, oneshot::Sender<Result<Access, Stop>>);

struct PreviewHost {
    tree: Option<Arc<str>>,
    questions: mpsc::UnboundedSender<Question>,
}

impl Host for PreviewHost {
    fn tree(&self) -> Option<Arc<str>> {
        self.tree.clone()
    }

    fn access<'a>(&'a self, cluster: &'a Key, cx: &'a Reader) -> BoxFuture<'a, Result<Access, Stop>> {
        let (reply, answer) = oneshot::channel();
        let _ = self.questions.send((cluster.clone(), cx.at_home(), reply));
        Box::pin(async { answer.await? })
    }

    fn note(&self, _: Revision, _: &dyn Any) -> Result<(), String> {
        Ok(())
    }

    fn store(&self) -> oneshot::Receiver<Result<(), Unwritten>> {
        oneshot::channel().1
    }
}

pub(crate) async fn run<C: Controller>(
    services: Arc<Services>,
    controller: &C,
    watches: Arc<[Watch]>,
    root: &C::Root,
) -> Result<Preview, Error> {
    let (questions, mut asked) = mpsc::unbounded_channel::<Question>();
    let answer = async {
        while let Some((cluster, cx, reply)) = asked.recv().await {
            let _ = reply.send(contained("pass", &cx, async { controller.access(&cluster, &cx).await }).await);
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        preview = passes(services, controller, watches, root, questions) => preview,
        never = answer => never,
    }
}

async fn passes<C: Controller>(
    services: Arc<Services>,
    controller: &C,
    watches: Arc<[Watch]>,
    root: &C::Root,
    questions: mpsc::UnboundedSender<Question>,
) -> Result<Preview, Error> {
    let host = |tree| Arc::new(PreviewHost { tree, questions: questions.clone() });
    let (kind, key) = (Kind::of::<C::Root>(), Key::of(root));
    let invalid = |error: serde_json::Error| Error::Invalid { object: kind.object(&key), problem: error.to_string() };
    let record = Arc::new(Record::parse(&kind, &serde_json::to_string(root).map_err(invalid)?)?);
    let root: C::Root = record.without_status().decode(&kind)?;
    let cache = services.caches.covering(Query::object(&kind, &key), &watches);
    let subscriber = Arc::new(Subscriber::new(&services.caches.index, || ()));
    let scope = Scope::new(
        Arc::new(ControllerScope {
            services,
            leadership: Arc::new(Leadership::new(None)),
            name: controller.name().into(),
            watches,
            shares_root_kind: false,
            has_finalizer: false,
            child_kinds: Default::default(),
            has_status: AtomicBool::new(true),
            claims: None,
            confirm: Box::new(|_, _| ()),
        }),
        cache,
        RootId::of(&record),
    );
    let reader = || Reader::new(scope.clone(), subscriber.clone()).previewing(record.clone());

    let mut preview = Preview::default();
    let trees = match plan(controller, &root, &reader()).await {
        Err(stop) => return Ok(Preview { stops: vec![("(plan)".into(), stop.into_step("Plan"))], ..preview }),
        Ok(Plan { paused: true, .. }) => return Ok(Preview { paused: true, ..preview }),
        Ok(Plan { shared, trees, .. }) => shared.map(|tree| ("(shared)".to_owned(), tree)).into_iter().chain(trees),
    };
    let mut note = |name: String, cx: Context, outcome| {
        let step = cx.finish(outcome).step;
        preview.stops.extend((!step.is_done()).then_some((name, step)));
        preview.writes.extend(cx.into_planned_writes());
    };
    let (mut all, mut states) = (Vec::new(), stored_states::read(controller, &record)?);
    for (name, tree) in trees {
        let cx = Context::for_preview(reader(), "Reconcile", host(Some(name[..].into())));
        let mut state = states.swap_remove(&name).unwrap_or_default();
        let outcome = contained("pass", &cx, async { controller.reconcile(&tree, &mut state, &cx).await }).await;
        note(name, cx, outcome);
        all.push(Arc::new(tree));
    }
    let cx = Context::for_preview(reader(), "Prune", host(None));
    let outcome = contained("pass", &cx, async { controller.prune(&all, &cx).await }).await;
    note("(prune)".into(), cx, outcome);
    Ok(preview)
}
