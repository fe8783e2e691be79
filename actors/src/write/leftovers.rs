//! Keeps a root's [`Leftovers`] in an annotation, with a finalizer of the same name for as long as there are any.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use serde_json::{Map, json};
use tokio::time::Instant;

use crate::{
    Error,
    cache::{LEFTOVERS, Record},
    client::{Call, SERVER_TIMEOUT, difference::digest, limiter::LastRequest},
    leftovers::{self, ABANDON, Known, Leftover, Leftovers, RootLeftovers},
    scope::Scope,
};

/// The root's version also moves with each status.
const TRIES: usize = 16;

/// The trees that need a last pass. It puts back what the root has lost, as by `kubectl replace`.
pub(crate) async fn recall(scope: &Scope, root: &Record) -> Result<Vec<String>, Error> {
    if scope.leftovers.get().is_none() && !root.mentions(LEFTOVERS) {
        return Ok(Vec::new());
    }
    let leftovers = scope.leftovers.get_or_init(Box::default);
    let _writing = leftovers.writing.lock().await;
    Box::pin(store(scope, |_| ())).await?;
    Ok(leftovers.known.lock().stored.keys().cloned().collect())
}

/// Returns once the root has stored this.
pub(crate) async fn remember(scope: &Scope, tree: &str, leftover: Leftover) -> Result<(), Error> {
    change(scope, tree, Some(leftover)).await
}

pub(crate) async fn forget(scope: &Scope, tree: &str) -> Result<(), Error> {
    change(scope, tree, None).await
}

async fn change(scope: &Scope, tree: &str, more: Option<Leftover>) -> Result<(), Error> {
    let RootLeftovers { known, writing } = &**scope.leftovers.get_or_init(Box::default);
    let is_stored = || match (known.lock().stored.get(tree), &more) {
        (Some(stored), Some(more)) => stored.includes(more),
        (stored, more) => stored.is_none() && more.is_none(),
    };
    if is_stored() {
        return Ok(());
    }
    let _waiting = Waiting::new(known, tree, more.clone());
    let _writing = writing.lock().await;
    if !is_stored() {
        let all = known.lock().unstored.clone();
        let apply = |to: &mut Leftovers| {
            for (tree, more) in all.iter().map(|change| (**change).clone()) {
                match more {
                    Some(more) => to.entry(tree).or_default().add(more),
                    None => drop(to.remove(&tree)),
                }
            }
        };
        Box::pin(store(scope, apply)).await?;
    }
    if is_stored() { Ok(()) } else { Err(Error::Superseded) }
}

/// A change among those for the next write. It leaves them with its pass, so it is never stored after a later one.
struct Waiting<'a>(&'a Mutex<Known>, Arc<(String, Option<Leftover>)>);

impl<'a> Waiting<'a> {
    fn new(known: &'a Mutex<Known>, tree: &str, more: Option<Leftover>) -> Self {
        let change = Arc::new((tree.to_owned(), more));
        known.lock().unstored.push(change.clone());
        Self(known, change)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.lock().unstored.retain(|other| !Arc::ptr_eq(other, &self.1));
    }
}

/// Notes that a write for this tree may yet land.
pub(super) fn doubt(scope: &Scope, tree: &str) {
    let Some(mut known) = scope.leftovers.get().map(|leftovers| leftovers.known.lock()) else { return };
    if known.stored.contains_key(tree) {
        known.doubts.insert(tree.to_owned(), Instant::now() + SERVER_TIMEOUT);
    }
}

/// Makes the root store what it does and what it has done, with a `change`.
///
/// Other trees wait for this, so it goes by neither the fence nor the queue of the pass that happens to call it.
async fn store(scope: &Scope, change: impl Fn(&mut Leftovers)) -> Result<(), Error> {
    let (kind, key, services) = (scope.kind(), &scope.key, &scope.services);
    let known = &scope.leftovers.get_or_init(Box::default).known;
    let name = format!("{LEFTOVERS}{:x}", digest(&scope.controller.name[..].into()));
    let invalid =
        |problem| Error::Invalid { object: kind.object(key), problem: format!("annotation {name}: {problem}") };
    let mut tries = 0;
    loop {
        let root = match scope.root().filter(|root| !root.trimmed && tries == 0) {
            None => scope.fetch(kind, key).await?.filter(|live| *live.uid == *scope.uid),
            cached => cached,
        };
        let root = root.ok_or(Error::Superseded)?;
        let ObjectMeta { annotations, finalizers, .. } = root.metadata().unwrap_or_default();
        let (mut annotations, mut finalizers) = (annotations.unwrap_or_default(), finalizers.unwrap_or_default());
        let text = annotations.remove(&name);
        let is_held = finalizers.contains(&name);
        if root.deleting && !is_held {
            known.lock().stored.clear();
            return Ok(());
        }
        let found = text.as_ref().map_or(Ok(Leftovers::new()), |text| leftovers::decode(key, text)).map_err(invalid)?;
        let mut wanted = learn(scope, found);
        change(&mut wanted);
        let encoded = (!wanted.is_empty()).then(|| leftovers::encode(key, &wanted)).transpose();
        let encoded = encoded.map_err(|error| invalid(error.to_string()))?;
        if encoded != text || is_held == wanted.is_empty() {
            finalizers.retain(|other| *other != name);
            finalizers.extend(encoded.as_ref().map(|_| name.clone()));
            let mut edits = Map::from_iter([(name.clone(), json!(encoded))]);
            if !is_held {
                edits.extend(scope.controller.child_kinds.lock().iter().map(|(key, it)| (key.clone(), json!(it))));
            }
            // Or a later tree of the same name would be abandoned too.
            if let Some(list) = annotations.get(ABANDON) {
                let has_ended = |tree: &str| known.lock().stored.contains_key(tree) && !wanted.contains_key(tree);
                let rest = list.split(',').filter(|tree| !has_ended(tree.trim())).collect::<Vec<_>>().join(",");
                edits.insert(ABANDON.into(), json!((!rest.is_empty()).then_some(rest)));
            }
            let version = root.version.to_string();
            let metadata = json!({"resourceVersion": version, "annotations": edits, "finalizers": finalizers});
            let last = LastRequest::default();
            let permit = scope.leadership.during(services.pass_limiter.acquire(&last)).await?;
            if !scope.leadership.is_live() {
                return Err(Error::Superseded);
            }
            let (manager, call) = (scope.controller.manager(), Call::Patch(json!({"metadata": metadata})));
            match services.caches.answered(kind, services.caches.send_as(manager, Some(permit), kind, key, call).await)
            {
                Err(error) if error.code() == Some(409) && tries < TRIES => {
                    tries += 1;
                    continue;
                }
                Ok(stored) if !wanted.is_empty() && !stored.mentions(&format!("\"{name}\":")) => {
                    return Err(invalid("admission removes it".into()));
                }
                stored => drop(stored?),
            }
        }
        let known = &mut *known.lock();
        known.doubts.retain(|tree, _| wanted.contains_key(tree));
        known.stored = wanted;
        return Ok(());
    }
}

/// Takes in what the root holds, and returns all that is known.
fn learn(scope: &Scope, found: Leftovers) -> Leftovers {
    let known = &mut *scope.leftovers.get_or_init(Box::default).known.lock();
    for (tree, mut leftover) in found {
        match known.stored.remove(&tree) {
            // The root may have been replaced with an earlier copy, so its note is no newer than ours.
            Some(ours) => leftover.add(ours),
            None => drop(known.doubts.insert(tree.clone(), Instant::now() + SERVER_TIMEOUT)),
        }
        known.stored.insert(tree, leftover);
    }
    known.stored.clone()
}
