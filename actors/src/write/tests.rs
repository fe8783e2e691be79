use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::PropagationPolicy;
use proptest::prelude::*;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Applied, Goal, Intent, Keeper, Relation,
    decide::{Decision, Lookup, Progress, Situation, decide},
    draft,
    memory::{Memory, Part},
    response::{self, Sent, lingers},
};
use crate::{Error, Key, cache::Record, client::Call, object::Kind};

/// One ConfigMap on a server that is a few lines of JSON, and what a tree remembers of it.
struct Bench {
    root: (Kind, Key),
    stored: Option<Value>,
    /// The field manager that has set its owner.
    owner_setter: &'static str,
    webhook: fn(&mut Value),
    memory: Memory,
    now: Instant,
    /// When each write was sent.
    writes: Vec<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Done,
    Waits,
    Refused,
}

#[derive(Clone, Copy, Debug)]
enum Verb {
    Ensure,
    Apply,
    Delete,
    OwnerReference,
}

const VERBS: [Verb; 3] = [Verb::Ensure, Verb::Apply, Verb::Delete];

fn record(object: &Value) -> Record {
    Record::parse(&Kind::of::<ConfigMap>(), &object.to_string()).unwrap()
}

fn owner(kind: &str, name: &str) -> Value {
    json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true}])
}

fn mark(controller: &str, root: &str) -> Value {
    json!({"coppice.dev/controller": controller, "coppice.dev/root": format!("/Namespace/{root}")})
}

fn mirror(map: &mut Value) {
    map["data"]["image"] = format!("mirror/{}", map["data"]["image"].as_str().unwrap()).into();
}

impl Bench {
    fn with(owners: Value, annotations: Value) -> Self {
        let metadata = json!({"name": "c", "namespace": "n", "uid": "c", "resourceVersion": "2",
            "ownerReferences": owners, "annotations": annotations});
        Self {
            root: (Kind::of::<Namespace>(), "root".into()),
            stored: Some(json!({"metadata": metadata, "data": {"image": "old"}})),
            owner_setter: "someone",
            webhook: |_| (),
            memory: Memory::default(),
            now: Instant::now(),
            writes: Vec::new(),
        }
    }

    fn ours() -> Self {
        Self::with(owner("Namespace", "root"), mark("us", "root"))
    }

    fn image(&self) -> &str {
        self.stored.as_ref().unwrap()["data"]["image"].as_str().unwrap()
    }

    /// What the server would store. An apply is taken for a merge patch.
    fn serve(stored: Option<&Value>, webhook: fn(&mut Value), call: &Call) -> Option<Value> {
        let (Call::Patch(body) | Call::Apply { object: body, .. }) = call else { return None };
        let mut object = stored?.clone();
        let version = record(&object).version + 1;
        json_patch::merge(&mut object, body);
        object["metadata"]["resourceVersion"] = version.to_string().into();
        webhook(&mut object);
        Some(object)
    }

    /// Runs one call to its end, as the send path does.
    fn call(&mut self, verb: Verb, relation: Relation, adopts: bool) -> Ending {
        let keeper = Keeper {
            controller: "us",
            manager: "us",
            former_manager: Some("coppice"),
            shares_root_kind: false,
            kind: &self.root.0,
            key: &self.root.1,
            uid: "root",
            remote: None,
        };
        let (kind, data) = (Kind::of::<ConfigMap>(), Some([("image".to_owned(), "app".to_owned())].into()));
        let mut wanted = ConfigMap { data, ..ConfigMap::default() };
        (wanted.metadata.name, wanted.metadata.namespace) = (Some("c".into()), Some("n".into()));
        let object = Applied::new(keeper, &kind, &wanted, relation == Relation::Child, false).unwrap();
        let goal = match verb {
            Verb::Ensure => Goal::Change { guarded: false },
            Verb::Apply => Goal::Apply { object: &object, force: true, replace: None },
            Verb::Delete => Goal::Delete { uid: "c".into(), propagation: PropagationPolicy::Background },
            Verb::OwnerReference => Goal::OwnerReference,
        };
        let mut intent = Intent::new(kind, Key::from(("n", "c")), relation, goal);
        intent.adopts = adopts.then(|| Arc::new(|_: &str, _: &_| true) as _);
        let mut progress = Progress::default();
        for _ in 0..20 {
            let live = self.stored.as_ref().map(record);
            let mut change = |map: &mut ConfigMap| {
                map.data.clone_from(&wanted.data);
                Ok::<_, Error>(())
            };
            let change = match verb {
                Verb::Ensure => draft::change(keeper, &intent, live.as_ref(), None, &mut change).map(|it| it.main),
                _ => Ok(None),
            };
            let Ok(change) = change else { return Ending::Refused };
            let (part, live, now) = (Part::Main, live.as_ref(), self.now);
            let at =
                Situation { keeper, part, live, progress: &progress, is_dry: false, revision: 1, deletions: 0, now };
            match decide(&intent, change, &at, &mut self.memory) {
                Decision::Nothing => return Ending::Done,
                Decision::Wait { .. } => return Ending::Waits,
                Decision::Refuse(_) => return Ending::Refused,
                Decision::LookUp(Lookup::Trial(call)) => {
                    let tried = Self::serve(self.stored.as_ref(), self.webhook, &call);
                    progress.found.trial = tried.as_ref().map(record).map(Box::new);
                }
                Decision::LookUp(_) => {
                    let reference = format!(r#"k:{{"uid":"{}"}}"#, live.unwrap().controller.as_ref().unwrap().uid);
                    let fields = json!({"f:metadata": {"f:ownerReferences": {reference: {}}}});
                    let entries = [json!({"manager": self.owner_setter, "fieldsV1": fields})];
                    progress.found.managers = Some(json!({"metadata": {"managedFields": entries}}).to_string().into());
                }
                Decision::Send { request, .. } => {
                    self.writes.push(now);
                    self.stored = Self::serve(self.stored.as_ref(), self.webhook, &request.call);
                    let Some(stored) = self.stored.as_ref().map(record) else { return Ending::Done };
                    assert!(!stored.body().contains("mirror/mirror"), "{request:?} has grown the image");
                    let sent = Sent { differences: request.differences, purpose: request.purpose, unguarded: None };
                    let next = response::accepted(&intent, sent, &stored, &at, &mut self.memory).next;
                    let Some(stage) = next else { return Ending::Done };
                    progress = Progress { stage, tries: progress.tries + 1, ..Progress::default() };
                }
            }
        }
        panic!("the call does not end");
    }
}

#[test]
fn whose_an_object_is_decides_which_calls_may_write_it() {
    let (root, none) = (|| owner("Namespace", "root"), || Value::Null);
    // Whether it is written as a child, as an adopted child, and as an unowned object.
    for (case, owners, annotations, owner_setter, expected) in [
        ("ours", root(), mark("us", "root"), "us", [true, true, true]),
        ("ours, and outlives the root", none(), mark("us", "root"), "us", [true, true, true]),
        ("ours in format 1", root(), none(), "coppice", [true, true, true]),
        ("another program's under our root", root(), none(), "someone", [false, true, true]),
        ("a user's", none(), none(), "someone", [false, true, true]),
        ("another controller's", root(), mark("them", "root"), "them", [false, false, false]),
        ("another root's", owner("Namespace", "other"), mark("us", "other"), "us", [false, false, false]),
        ("another root's in format 1", owner("Namespace", "other"), none(), "coppice", [false, false, false]),
        ("outlives another root", none(), mark("us", "other"), "us", [false, false, false]),
        ("another owner's", owner("Pod", "pod"), none(), "someone", [false, false, false]),
        ("given to another owner in format 1", owner("Pod", "pod"), none(), "coppice", [false, false, true]),
    ] {
        let ways = [(Relation::Child, false), (Relation::Child, true), (Relation::Unowned, false)];
        for ((relation, adopts), may) in ways.into_iter().zip(expected).chain([((Relation::Foreign, false), true)]) {
            for verb in VERBS {
                let mut bench = Bench { owner_setter, ..Bench::with(owners.clone(), annotations.clone()) };
                let ending = bench.call(verb, relation, adopts);
                let expected = if may { (Ending::Done, true) } else { (Ending::Refused, false) };
                assert_eq!((ending, !bench.writes.is_empty()), expected, "{verb:?} as {relation:?}, {adopts}: {case}");
            }
        }
    }
}

#[test]
fn pruning_passes_over_what_is_no_longer_a_child() {
    for (mut bench, is_deleted) in [
        (Bench::ours(), true),
        (Bench::with(Value::Null, Value::Null), false),
        (Bench::with(owner("Pod", "pod"), mark("us", "root")), false),
    ] {
        assert_eq!(bench.call(Verb::Delete, Relation::Stray, false), Ending::Done);
        assert_eq!(bench.stored.is_none(), is_deleted);
    }
}

#[test]
fn a_delete_spares_a_later_object_of_the_same_name() {
    let mut bench = Bench::ours();
    bench.stored.as_mut().unwrap()["metadata"]["uid"] = "later".into();
    assert_eq!((bench.call(Verb::Delete, Relation::Unowned, false), bench.writes.len()), (Ending::Done, 0));
}

#[test]
fn a_new_owner_reference_never_lets_admission_work_on_its_own_result() {
    let mut earlier = owner("Namespace", "root");
    earlier[0]["uid"] = "earlier".into();
    for (verb, ending) in
        [(Verb::Ensure, Ending::Done), (Verb::Apply, Ending::Done), (Verb::OwnerReference, Ending::Refused)]
    {
        let mut bench = Bench { webhook: mirror, ..Bench::with(earlier.clone(), mark("us", "root")) };
        bench.stored.as_mut().unwrap()["data"]["image"] = "mirror/app".into();
        assert_eq!((bench.call(verb, Relation::Child, false), bench.image()), (ending, "mirror/app"), "{verb:?}");
        let uid = record(bench.stored.as_ref().unwrap()).controller.unwrap().uid;
        assert_eq!(&*uid == "root", ending == Ending::Done, "{verb:?}");
    }
}

#[test]
fn finalizers_and_grace_periods_keep_a_deleted_object_in_being() {
    assert!(lingers(r#"{"metadata":{"finalizers":["example.com/a"]}}"#));
    assert!(lingers(r#"{"kind":"Pod","metadata":{"deletionGracePeriodSeconds":30}}"#));
    assert!(lingers(r#"{"kind":"Namespace","metadata":{},"spec":{"finalizers":["kubernetes"]}}"#));
    assert!(!lingers(r#"{"kind":"Pod","metadata":{"deletionGracePeriodSeconds":0}}"#));
    assert!(!lingers(r#"{"kind":"Status","metadata":{},"status":"Success"}"#));
}

proptest! {
    /// Each step is a pause, a restart or none, and a pass.
    #[test]
    fn what_admission_undoes_is_sent_a_few_times_and_then_never_again(
        steps in prop::collection::vec((0..100_000u64, any::<bool>()), 1..30),
    ) {
        let mut bench = Bench { webhook: mirror, ..Bench::ours() };
        for (pause, restarts) in steps {
            bench.now += Duration::from_millis(pause);
            if restarts {
                bench.memory = Memory::default();
            }
            prop_assert_eq!(bench.call(Verb::Ensure, Relation::Child, false), Ending::Done);
        }
        prop_assert!(bench.writes.len() <= 3, "the change, a repeat that shows it undone, and the note");
        prop_assert_eq!(bench.image(), "mirror/app");
    }

    /// Each step is a pause, an edit by a rival or none, and a pass.
    #[test]
    fn a_fight_is_slowed_down_and_our_value_stands_in_the_end(
        steps in prop::collection::vec((0..400u64, any::<bool>()), 1..200),
    ) {
        let mut bench = Bench::ours();
        for (pause, edits) in steps {
            bench.now += Duration::from_millis(pause);
            if edits {
                bench.stored.as_mut().unwrap()["data"]["image"] = "theirs".into();
            }
            let ending = bench.call(Verb::Ensure, Relation::Child, false);
            prop_assert_eq!(ending, if bench.image() == "app" { Ending::Done } else { Ending::Waits });
        }
        // The first write and four restorations are free.
        prop_assert!(bench.writes.windows(6).all(|writes| writes[5] - writes[0] >= Duration::from_secs(5)));
        bench.now += Duration::from_secs(60);
        prop_assert_eq!((bench.call(Verb::Ensure, Relation::Child, false), bench.image()), (Ending::Done, "app"));
    }
}
