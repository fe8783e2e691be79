//! What a root's trees have left that no garbage collector removes, and the text in which the root stores that.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use indexmap::IndexSet;
use kube::{core::ApiResource, discovery};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    DynamicKind, Error, Key,
    object::{Kind, check_name},
};

/// The root's annotation that lists, with commas between them, the removed trees that get no last pass. `*` means all.
pub(crate) const ABANDON: &str = "coppice.dev/abandon";

/// By the trees' names.
pub(crate) type Leftovers = BTreeMap<String, Leftover>;

/// What one tree's last pass needs to know.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Leftover {
    /// See [`Context::ask_for_last_pass`](crate::Context::ask_for_last_pass).
    pub(crate) note: Option<String>,
    /// Where it has children, by cluster.
    pub(crate) clusters: BTreeMap<Key, BTreeSet<Collection>>,
}

/// The objects of one kind in one namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Collection {
    api_version: String,
    kind: String,
    plural: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<String>,
}

/// What this process knows of one root's leftovers.
#[derive(Default)]
pub(crate) struct RootLeftovers {
    pub(crate) known: Mutex<Known>,
    /// Held while the root is written, so that the trees which wait for it share the next write.
    pub(crate) writing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(crate) struct Known {
    /// All that the root has stored, and that no last pass has dealt with. It is put back if the root loses it.
    pub(crate) stored: Leftovers,
    /// What waits for the next write: more of a tree's, or with `None` its end.
    pub(crate) unstored: Vec<Arc<(String, Option<Leftover>)>>,
    /// Until when a write for a tree, which got no answer or was another process's, may still land.
    pub(crate) doubts: BTreeMap<String, Instant>,
}

/// Most trees have the same collections, so those are listed once and a tree has their positions.
#[derive(Deserialize, Serialize)]
struct Stored {
    root: String,
    collections: Vec<Collection>,
    trees: BTreeMap<String, StoredTree>,
}

#[derive(Deserialize, Serialize)]
struct StoredTree {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    /// A namespace, a name and positions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    clusters: Vec<(Option<String>, String, Vec<usize>)>,
}

impl Collection {
    pub(crate) fn new(kind: &Kind, namespace: Option<&str>) -> Self {
        let plural = kind.path(None).rsplit('/').next().unwrap_or_default().to_owned();
        let (api_version, kind) = (kind.api_version.to_string(), kind.name.to_string());
        Self { api_version, kind, plural, namespace: namespace.map(str::to_owned) }
    }

    /// Whoever can edit the root can write anything here, and it goes into a URL.
    pub(crate) fn kind(&self) -> Result<Kind, Error> {
        let Self { api_version, kind, plural, namespace } = self.clone();
        namespace.iter().try_for_each(|namespace| check_name(&kind, "namespace", namespace))?;
        let scope = if namespace.is_some() { discovery::Scope::Namespaced } else { discovery::Scope::Cluster };
        let resource = ApiResource { group: String::new(), version: String::new(), api_version, kind, plural };
        DynamicKind::new(&resource, scope).map(|kind| kind.0)
    }
}

impl Leftover {
    /// A note in `more` replaces this one's.
    pub(crate) fn add(&mut self, more: Self) {
        self.note = more.note.or(self.note.take());
        more.clusters.into_iter().for_each(|(cluster, more)| self.clusters.entry(cluster).or_default().extend(more));
    }

    pub(crate) fn includes(&self, part: &Self) -> bool {
        let has =
            |(cluster, wanted): (_, &BTreeSet<_>)| self.clusters.get(cluster).is_some_and(|it| wanted.is_subset(it));
        (part.note.is_none() || part.note == self.note) && part.clusters.iter().all(has)
    }
}

pub(crate) fn encode(root: &Key, leftovers: &Leftovers) -> serde_json::Result<String> {
    let mut collections = IndexSet::new();
    let mut stored_tree = |Leftover { note, clusters }: &Leftover| {
        let clusters = clusters.iter().map(|(cluster, all)| {
            let positions = all.iter().map(|collection| collections.insert_full(collection.clone()).0).collect();
            (cluster.namespace().map(str::to_owned), cluster.name().to_owned(), positions)
        });
        StoredTree { note: note.clone(), clusters: clusters.collect() }
    };
    let trees = leftovers.iter().map(|(tree, leftover)| (tree.clone(), stored_tree(leftover))).collect();
    serde_json::to_string(&Stored { root: root.to_string(), collections: collections.into_iter().collect(), trees })
}

/// What was copied from another root is nothing, or the copy's last passes would clean up after the original.
pub(crate) fn decode(root: &Key, text: &str) -> Result<Leftovers, String> {
    let Stored { root: written_for, collections, trees } = serde_json::from_str(text).map_err(|it| it.to_string())?;
    let collection = |at: usize| collections.get(at).cloned().ok_or_else(|| format!("there is no collection {at}"));
    let mut leftovers = Leftovers::new();
    for (tree, StoredTree { note, clusters }) in trees.into_iter().filter(|_| written_for == root.to_string()) {
        let leftover = leftovers.entry(tree).or_insert(Leftover { note, ..Leftover::default() });
        for (namespace, name, positions) in clusters {
            let collections = positions.into_iter().map(collection).collect::<Result<_, _>>()?;
            leftover.clusters.insert(Key::new(namespace.as_deref(), &name), collections);
        }
    }
    Ok(leftovers)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{apps::v1::Deployment, core::v1::Namespace};

    use super::*;

    /// Roots store this text, so every later release must read it.
    const STORED: &str = concat!(
        r#"{"root":"shop/web","collections":[{"apiVersion":"apps/v1","kind":"Deployment","plural":"deployments","#,
        r#""namespace":"web"},{"apiVersion":"v1","kind":"Namespace","plural":"namespaces"}],"#,
        r#""trees":{"a":{"clusters":[["shop","edge",[0,1]]]},"b":{"note":"order-7","clusters":[[null,"core",[1]]]}}}"#,
    );

    #[test]
    fn the_stored_text_opens_whole_and_only_for_its_own_root() {
        let deployments = Collection::new(&Kind::of::<Deployment>(), Some("web"));
        let namespaces = Collection::new(&Kind::of::<Namespace>(), None);
        assert_eq!(deployments.kind().unwrap().path(Some("web")), "/apis/apps/v1/namespaces/web/deployments");
        let a = Leftover {
            note: None,
            clusters: [(("shop", "edge").into(), [deployments, namespaces.clone()].into())].into(),
        };
        let b = Leftover { note: Some("order-7".into()), clusters: [("core".into(), [namespaces].into())].into() };
        let (root, leftovers) = (Key::from(("shop", "web")), Leftovers::from([("a".into(), a), ("b".into(), b)]));
        assert_eq!(encode(&root, &leftovers).unwrap(), STORED);
        assert_eq!(decode(&root, STORED), Ok(leftovers));
        assert_eq!(decode(&("shop", "copy").into(), STORED), Ok(Leftovers::new()));
        assert_eq!(decode(&root, &STORED.replace("[0,1]", "[2]")), Err("there is no collection 2".into()));
    }

    #[test]
    fn a_forged_collection_cannot_change_the_url() {
        assert!(Collection::new(&Kind::of::<Deployment>(), Some("a/../b")).kind().is_err());
    }
}
