//! Which pool a node is in: exactly one, or none.
//!
//! That depends on every other pool's selector. To find the few that could match without reading them all, each pool
//! gets a label, in the cache only, that names something every one of its nodes must have.

use std::collections::{BTreeMap, BTreeSet};

use coppice_actors::{Reader, Stop};
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{
    ResourceExt,
    core::{Expression, Selector, SelectorExt},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{api::machine_config::MachineConfigPool, platform::selector};

/// Its value is `key=value`, `key`, [`ANY_NODE`], or empty for a pool that has no nodes.
const INDEX: &str = "simulated.coppice/nodes-have";
const ANY_NODE: &str = "*";
const MASTER: &str = "master";
const WORKER: &str = "worker";

pub(super) fn index(pool: &mut Value) {
    let labels = LabelSelector::deserialize(&pool["spec"]["nodeSelector"]).ok();
    let required = usable(labels.as_ref()).map(required_label).unwrap_or_default();
    pool["metadata"]["labels"][INDEX] = required.into();
}

pub(super) fn is_indexed(pool: &MachineConfigPool) -> bool {
    pool.labels().contains_key(INDEX)
}

/// A pool whose selector is absent, empty or malformed has no nodes.
fn usable(labels: Option<&LabelSelector>) -> Option<Selector> {
    selector::parse(labels?).ok().filter(|selector| !selector.selects_all())
}

fn required_label(selector: Selector) -> String {
    let required = selector.into_iter().filter_map(|expression| match expression {
        Expression::Equal(key, value) => Some(format!("{key}={value}")),
        Expression::In(key, values) if values.len() == 1 => values.first().map(|value| format!("{key}={value}")),
        Expression::In(key, _) | Expression::Exists(key) => Some(key),
        _ => None,
    });
    required.min_by_key(|label| !label.contains('=')).unwrap_or_else(|| ANY_NODE.into())
}

/// The nodes of the reader's pool, whose selector this is.
pub(super) async fn members(selector: &Selector, cx: &Reader) -> Result<Vec<Node>, Stop> {
    let own = cx.root().name();
    let mut nodes = cx.list::<Node>(None, selector).await?;
    let labels = nodes.iter().flat_map(ResourceExt::labels);
    let required = labels.flat_map(|(key, value)| [format!("{key}={value}"), key.clone()]);
    let required: BTreeSet<_> = required.chain([ANY_NODE.into()]).collect();
    let mut other_pools = Vec::new();
    for key in cx.keys::<MachineConfigPool>(None, &Expression::In(INDEX.into(), required).into()).await? {
        // The worker pool takes no node from another, and reading it would bring a pass at each change of its status.
        // A pool that does not decode is its own problem.
        if ![own, WORKER].contains(&key.name())
            && let Ok(Some(pool)) = cx.get::<MachineConfigPool>(&key).await
        {
            other_pools.extend(usable(pool.spec.node_selector.as_ref()).map(|selector| (key, selector)));
        }
    }
    nodes.retain(|node| {
        let matching = other_pools.iter().filter(|(_, selector)| selector.matches(node.labels()));
        pool_of(node.labels(), matching.map(|(key, _)| key.name()).chain([own])) == Some(own)
    });
    Ok(nodes)
}

/// The pool of a node that the selectors of these pools match.
fn pool_of<'a>(labels: &BTreeMap<String, String>, matching: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    if labels.get("kubernetes.io/os").is_some_and(|os| os == "windows") {
        return None;
    }
    let (built_in, custom): (Vec<_>, Vec<_>) = matching.partition(|name| [MASTER, WORKER].contains(name));
    match custom[..] {
        [_, _, ..] => None,
        _ if built_in.contains(&MASTER) => Some(MASTER),
        [custom] => Some(custom),
        [] => built_in.first().copied(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifests::one_label;

    #[test]
    fn a_node_is_in_one_pool_or_none() {
        for (matching, pool) in [
            ("worker", Some("worker")),
            ("worker edge", Some("edge")),
            ("edge", Some("edge")),
            ("worker master", Some("master")),
            ("edge worker master", Some("master")),
            ("edge gpu worker", None),
            ("", None),
        ] {
            assert_eq!(pool_of(&BTreeMap::new(), matching.split_whitespace()), pool, "{matching}");
        }
        assert_eq!(pool_of(&one_label(("kubernetes.io/os", "windows")), ["worker"].into_iter()), None);
    }

    #[test]
    fn a_pool_is_indexed_by_the_narrowest_thing_that_its_nodes_must_have() {
        let expression = |operator, values: &[&str]| json!({"key": "a", "operator": operator, "values": values});
        for (selector, required) in [
            (json!({"matchLabels": {"a": "b"}}), "a=b"),
            (json!({"matchExpressions": [expression("Exists", &[]), expression("In", &["b"])]}), "a=b"),
            (json!({"matchExpressions": [expression("In", &["b", "c"])]}), "a"),
            (json!({"matchExpressions": [expression("NotIn", &["b"])]}), "*"),
            (json!({"matchExpressions": [expression("Near", &[])]}), ""),
            (json!({}), ""),
            (json!(7), ""),
        ] {
            let mut pool = json!({"metadata": {}, "spec": {"nodeSelector": selector}});
            index(&mut pool);
            assert_eq!(pool["metadata"]["labels"][INDEX], required, "{pool}");
        }
    }
}
