//! The controller under test. A grove's spec says how it behaves.

use std::{future::pending, panic::resume_unwind, sync::Arc, time::Duration};

use coppice_actors::{
    Budget, Context, Controller, Evidence, Finalizer, Plan, Previewable, Reader, Stop, Summary, TreeSummary, Watch,
};
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::kinds::{Act, Grove, GroveStatus, Plot, TreeSpec, TreeStatus};

pub(crate) const FINALIZER: &str = "test.coppice.dev/uproot";
pub(crate) const SKIP: &str = "test.coppice.dev/skip";

pub(crate) type Pass = for<'a> fn(&'a Tree, &'a Context) -> BoxFuture<'a, Result<(), Stop>>;

#[derive(Clone)]
pub(crate) struct Gardener {
    pub(crate) watches: Vec<Watch>,
    pub(crate) journal: Journal,
    pub(crate) finalizes: bool,
    /// What a pass does once it has what it needs.
    pub(crate) pass: Pass,
}

#[derive(PartialEq)]
pub(crate) struct Tree {
    /// The namespace and name of its child.
    pub(crate) child: (String, String),
    pub(crate) spec: TreeSpec,
}

/// When each pass, named for its child, and each clean-up hook began.
#[derive(Clone, Default)]
pub(crate) struct Journal(Arc<Mutex<Vec<(String, Instant)>>>);

impl Journal {
    fn note(&self, entry: &str) {
        self.0.lock().push((entry.to_owned(), Instant::now()));
    }

    pub(crate) fn times(&self, entry: &str) -> Vec<Instant> {
        self.0.lock().iter().filter(|(noted, _)| noted == entry).map(|(_, at)| *at).collect()
    }

    pub(crate) fn count(&self, entry: &str) -> usize {
        self.times(entry).len()
    }

    pub(crate) fn take(&self) -> Vec<String> {
        self.0.lock().drain(..).map(|(entry, _)| entry).collect()
    }
}

impl Gardener {
    pub(crate) fn new(namespace: &str, journal: Journal) -> Self {
        let watches = [Watch::all::<Grove>(), Watch::all::<ConfigMap>(), Watch::all::<Plot>()];
        let watches = watches.map(|watch| watch.within(namespace)).into();
        Self { watches, journal, finalizes: false, pass: |tree, cx| Box::pin(grow(tree, cx)) }
    }
}

pub(crate) async fn grow(tree: &Tree, cx: &Context) -> Result<(), Stop> {
    cx.phase("Grow");
    let set = |map: &mut ConfigMap| {
        map.data.get_or_insert_default().insert("value".into(), tree.spec.value.to_string());
    };
    cx.ensure(tree.child.clone(), set).await?;
    Ok(())
}

/// Unwinds as a panic does, without the hook that would fill the test output.
fn panic() -> ! {
    resume_unwind(Box::new("as scripted"))
}

async fn perform(act: Act) -> Result<(), Stop> {
    match act {
        Act::Work => Ok(()),
        Act::Panic => panic(),
        Act::Hang => pending().await,
        Act::Reject => Err(Stop::fail("as scripted").reason("Invalid")),
    }
}

impl Previewable for Gardener {}

impl Controller for Gardener {
    type Root = Grove;
    type Tree = Tree;
    /// The value that the last pass set out to write.
    type State = u32;
    type Status = GroveStatus;

    async fn plan(&self, grove: &Grove, cx: &Reader) -> Result<Plan<Tree>, Stop> {
        if let Some(name) = &grove.spec.needs {
            cx.require::<ConfigMap>((grove.namespace().unwrap(), name)).await.map_err(Stop::keep_trees)?;
        }
        perform(grove.spec.plan).await?;
        if grove.spec.paused {
            return Ok(Plan::paused());
        }
        let tree = |name: &str, spec: &TreeSpec| Tree {
            child: (grove.namespace().unwrap(), format!("{}-{name}", grove.name_any())),
            spec: spec.clone(),
        };
        let plan = Plan::trees(grove.spec.trees.iter().map(|(name, spec)| (name, tree(name, spec))));
        let plan = grove.spec.budget.map(Budget::new).into_iter().fold(plan, Plan::budget);
        let plan = grove.spec.doubt.into_iter().fold(plan, |plan, seconds| {
            let end = Instant::now() + Duration::from_secs(seconds);
            plan.observing(Budget::DEFAULT, ["soil".to_owned()], move |_, _| async move {
                if Instant::now() < end {
                    Err(Stop::wait_for(end - Instant::now(), "it is too early"))
                } else {
                    Ok(None)
                }
            })
        });
        Ok(match &grove.spec.shared {
            Some(spec) => plan.shared(tree("shared", spec)),
            None => plan,
        })
    }

    async fn reconcile(&self, tree: &Tree, state: &mut u32, cx: &Context) -> Result<(), Stop> {
        self.journal.note(&tree.child.1);
        *state = tree.spec.value;
        perform(tree.spec.act).await?;
        if let Some(name) = &tree.spec.needs {
            cx.phase("Input");
            cx.require::<ConfigMap>((&tree.child.0, name)).await?;
        }
        (self.pass)(tree, cx).await
    }

    async fn prune(&self, trees: &[Arc<Tree>], cx: &Context) -> Result<(), Stop> {
        let keep: Vec<_> = trees.iter().map(|tree| tree.child.1.clone()).collect();
        if !cx.strays::<ConfigMap>(None, keep.clone()).await?.is_empty() {
            cx.turn().await?;
        }
        cx.prune::<ConfigMap>(None, keep).await?;
        Ok(())
    }

    fn status(&self, summary: &Summary<'_, Self>) -> GroveStatus {
        if summary.root.spec.status == Act::Panic {
            panic();
        }
        let stored = summary.stored.map_or(&[][..], |stored| &stored.conditions);
        let line = |TreeSummary { name, tree, step, state, .. }: &TreeSummary<'_, Self>| {
            let (reason, message) = (step.reason().into(), step.message().into());
            (name.to_string(), TreeStatus { reason, message, value: **state, ballast: "x".repeat(tree.spec.ballast) })
        };
        GroveStatus {
            conditions: vec![summary.step_condition(stored, "Ready")],
            trees: summary.trees.iter().filter(|_| !summary.brief).map(line).collect(),
            brief: summary.brief,
            unlisted: summary.trees.iter().map(|tree| tree.tree.spec.ballast).sum(),
        }
    }

    fn watches(&self) -> Vec<Watch> {
        self.watches.clone()
    }

    fn finalizer(&self) -> Option<Finalizer> {
        self.finalizes.then(|| Finalizer::new(FINALIZER).skip_annotation(SKIP))
    }

    async fn evidence(&self, grove: &Grove, cx: &Context) -> Result<Evidence, Stop> {
        self.journal.note("evidence");
        let stump = cx.get_live::<ConfigMap>((grove.namespace().unwrap(), "stump")).await?;
        Ok(if stump.is_some() { Evidence::Present } else { Evidence::Absent })
    }

    async fn clean_up(&self, grove: &Grove, cx: &Context) -> Result<(), Stop> {
        self.journal.note("clean up");
        cx.delete::<ConfigMap>((grove.namespace().unwrap(), "stump")).await?;
        Ok(())
    }

    async fn release(&self, _: &Grove, _: &Context) -> Result<(), Stop> {
        self.journal.note("release");
        Ok(())
    }
}
