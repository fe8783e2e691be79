//! coppice-actors, as the author of a controller uses it.

use std::{
    borrow::Cow,
    fmt::{Debug, Display},
    hash::Hash,
    ops::Deref,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
    time::Duration,
};

use coppice_actors::{
    Context, Controller, Ensured, Error, Evidence, Finalizer, Key, Object, ObjectName, Plan, Reader, Retry, Step, Stop,
    Summary, TreeSummary, Watch, merge_conditions,
};
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};
use kube::{Resource, core::Selector};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::gives;

implements! {
    Context: [Deref<Target = Reader>],
    Reader: [],
    Watch: [Clone + Debug],
    Plan<String>: [Debug],
    Finalizer: [Clone + Debug + UnwindSafe + RefUnwindSafe],
    Evidence: [Copy + Debug + Eq + From<bool>],
    Ensured: [Copy + Debug + Eq],
    Retry: [Copy + Debug + Eq],
    Step: [Clone + Debug + Eq + UnwindSafe + RefUnwindSafe],
    Stop: [Clone + Debug + Eq + UnwindSafe + RefUnwindSafe + From<Error> + From<std::io::Error>],
    Error: [std::error::Error + 'static],
    Key: [Clone + Debug + Display + Ord + Hash + UnwindSafe + RefUnwindSafe],
    ObjectName: [Clone + Debug + Display + Ord + UnwindSafe + RefUnwindSafe],
    Summary<'static, Least>: [],
    TreeSummary<'static, Least>: [],
}

/// Has only the traits that a tree needs.
#[derive(PartialEq)]
pub(crate) struct Tree;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct State;

#[derive(PartialEq, Serialize, serde::Deserialize)]
pub(crate) struct Status;

/// Implements only what is required.
pub(crate) struct Least;

impl Controller for Least {
    type Root = ConfigMap;
    type Tree = Tree;
    type State = State;
    type Status = Status;

    async fn plan(&self, _: &ConfigMap, _: &Reader) -> Result<Plan<Tree>, Stop> {
        Ok(Plan::single(Tree))
    }

    async fn reconcile(&self, _: &Tree, _: &mut State, _: &Context) -> Result<(), Stop> {
        Ok(())
    }

    fn status(&self, _: &Summary<'_, Self>) -> Status {
        Status
    }
}

/// Implements every method, and calls each on a controller of which it knows only the trait.
struct Wrapper<C>(C);

impl<C: Controller> Controller for Wrapper<C> {
    type Root = C::Root;
    type Tree = C::Tree;
    type State = C::State;
    type Status = ();

    async fn plan(&self, root: &C::Root, cx: &Reader) -> Result<Plan<C::Tree>, Stop> {
        self.0.plan(root, cx).await
    }

    async fn reconcile(&self, tree: &C::Tree, state: &mut C::State, cx: &Context) -> Result<(), Stop> {
        self.0.reconcile(tree, state, cx).await
    }

    async fn prune(&self, trees: &[Arc<C::Tree>], cx: &Context) -> Result<(), Stop> {
        self.0.prune(trees, cx).await
    }

    fn status(&self, _: &Summary<'_, Self>) {}

    fn watches(&self) -> Vec<Watch> {
        self.0.watches()
    }

    fn finalizer(&self) -> Option<Finalizer> {
        self.0.finalizer()
    }

    async fn evidence(&self, root: &C::Root, cx: &Context) -> Result<Evidence, Stop> {
        self.0.evidence(root, cx).await
    }

    async fn clean_up(&self, root: &C::Root, cx: &Context) -> Result<(), Stop> {
        self.0.clean_up(root, cx).await
    }

    async fn release(&self, root: &C::Root, cx: &Context) -> Result<(), Stop> {
        self.0.release(root, cx).await
    }
}

fn plans<T>(trees: impl IntoIterator<Item = (impl Into<String>, T)>) -> [Plan<T>; 2] {
    let _: fn(T) -> Plan<T> = Plan::single;
    let _: fn(Plan<T>, T) -> Plan<T> = Plan::shared;
    [Plan::trees(trees), Plan::paused()]
}

fn finalizers(name: impl Into<String>, key: impl Into<String>) -> Finalizer {
    Finalizer::new(name).skip_annotation(key)
}

fn watches<K: Object>(namespace: impl Into<String>, name: impl Into<String>, trim: fn(&mut Value)) -> Watch {
    Watch::all::<K>().within(namespace).named(name).trim(trim)
}

fn any_resource_is_an_object<K>() -> Watch
where
    K: Resource<DynamicType = (), Scope: 'static> + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    Watch::all::<K>()
}

fn an_object_is_a_resource<K: Object>(object: K) -> impl Resource<DynamicType = ()> + Serialize + DeserializeOwned {
    object
}

fn keys(object: &impl Resource, name: &String, pair: (impl AsRef<str>, impl AsRef<str>), named: ObjectName) {
    let _: fn(Option<&str>, &str) -> Key = Key::new;
    let _: fn(&Key) -> Option<&str> = Key::namespace;
    let _: fn(&Key) -> &str = Key::name;
    let _: [Key; 5] = [Key::of(object), name.into(), name.as_str().into(), pair.into(), (&named.key).into()];
    let _: (Cow<'static, str>, Key) = (named.kind, named.key);
}

fn reads<K: Object>(cx: &Reader, key: impl Into<Key> + Copy + Send, namespace: Option<&str>, selector: &Selector) {
    let _: fn(&Reader) -> &Key = Reader::root;
    gives::<Result<Option<K>, Error>>(cx.get::<K>(key));
    gives::<Result<K, Stop>>(cx.require::<K>(key));
    gives::<Result<Vec<K>, Error>>(cx.list::<K>(namespace, selector));
    gives::<Result<Vec<Key>, Error>>(cx.keys::<K>(namespace, selector));
}

fn writes<K: Object + Default, E: From<Error> + Send>(
    cx: &Context,
    key: impl Into<Key> + Copy + Send,
    change: impl FnMut(&mut K) + Copy + Send,
    fallible: impl FnMut(&mut K) -> Result<(), E> + Send,
) {
    gives::<Result<Ensured, Error>>(cx.ensure::<K>(key, change));
    gives::<Result<Ensured, Error>>(cx.ensure_unowned::<K>(key, change));
    gives::<Result<Ensured, E>>(cx.try_ensure::<K, E>(key, fallible));
}

fn the_rest_of_a_pass<K: Object>(
    cx: &Context,
    key: impl Into<Key> + Copy + Send,
    change: impl FnMut(&mut K) + Send,
    keep: impl IntoIterator<Item = String> + Copy + Send,
    text: &str,
) {
    let _: fn(&Context, &'static str) = Context::phase;
    let _: fn(&Context, Duration) = Context::wake_after;
    let _: fn(&Context) -> bool = Context::is_preview;
    gives::<Result<Option<K>, Error>>(cx.get_live::<K>(key));
    gives::<Result<Ensured, Error>>(cx.update::<K>(key, change));
    gives::<Result<bool, Error>>(cx.delete::<K>(key));
    gives::<Result<Vec<Key>, Error>>(cx.prune::<K>(Some(text), keep));
    gives::<Result<Vec<Key>, Error>>(cx.strays::<K>(Some(text), keep));
    gives::<Result<(), Error>>(cx.confirm());
    gives::<()>(cx.event(text, text));
}

fn outcomes(ensured: Ensured, evidence: Evidence) {
    let (Ensured::Created | Ensured::Patched | Ensured::Unchanged) = ensured;
    let (Evidence::Present | Evidence::Absent) = evidence;
    let _ = [Retry::WithBackoff, Retry::OnChange];
}

fn stops(
    message: impl Into<String> + Copy,
    reason: impl Into<Cow<'static, str>>,
    error: impl std::error::Error + Send + Sync,
    delay: Duration,
) -> [Stop; 5] {
    let failure = Stop::fail(message).reason(reason);
    [Stop::wait(message), Stop::wait_for(delay, message), Stop::retry(message), failure, error.into()]
}

fn steps(step: Step) -> Option<(Cow<'static, str>, String, Result<Option<Duration>, Retry>)> {
    let _: [fn(&Step) -> bool; 2] = [Step::is_done, Step::is_failed];
    let _: [fn(&Step) -> &str; 2] = [Step::reason, Step::message];
    match step {
        Step::Done => None,
        Step::Ongoing { reason, message, after, .. } => Some((reason, message, Ok(after))),
        Step::Failed { reason, message, retry, .. } => Some((reason, message, Err(retry))),
    }
}

fn errors(error: Error) -> Error {
    let _: fn(&Error) -> Option<u16> = Error::code;
    match error {
        Error::Refused { verb, object, code, message, .. } => {
            let _: (&'static str, ObjectName, u16, String) = (verb, object, code, message);
        }
        Error::Transport { verb, object, source, .. } => {
            let _: (&'static str, ObjectName, Box<dyn std::error::Error + Send + Sync>) = (verb, object, source);
        }
        Error::Deadline { verb, object, deadline, .. } => {
            let _: (&'static str, ObjectName, Duration) = (verb, object, deadline);
        }
        Error::Unsynced { object, cause, .. } => {
            let _: (ObjectName, String) = (object, cause);
        }
        Error::Undecodable { object, field, problem, .. } => {
            let _: (ObjectName, String, String) = (object, field, problem);
        }
        Error::Invalid { object, problem, .. } => {
            let _: (ObjectName, String) = (object, problem);
        }
        _ => {}
    }
    Error::Superseded
}

fn summaries<'a, C: Controller + ?Sized>(
    controller: &C,
    summary: Summary<'a, C>,
    tree: TreeSummary<'a, C>,
    (stored, text): (&[Condition], &str),
    ours: impl IntoIterator<Item = Condition>,
) {
    let _: C::Status = controller.status(&summary);
    let _: Condition = summary.condition(stored, text, true, text, text);
    let _: [Condition; 2] = [summary.step_condition(stored, text), summary.unjudged_condition(stored, text)];
    let _: Vec<Condition> = merge_conditions(stored, ours);
    let _: (&'a C::Root, Option<&'a C::Status>) = (summary.root, summary.stored);
    let _: (&'a Step, &'a Step, bool, Timestamp) = (summary.step, summary.root_step, summary.brief, summary.now);
    let _: (Option<TreeSummary<'a, C>>, Vec<TreeSummary<'a, C>>) = (summary.shared, summary.trees);
    let _: (&'a str, &'a C::Tree, &'a Step) = (tree.name, tree.tree, tree.step);
    let _: (&'a C::State, bool) = (tree.state, tree.reported);
}
