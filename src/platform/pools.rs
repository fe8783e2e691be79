//! Finds the few MachineConfigPools that bear on some nodes or on a MachineConfig, without reading them all.

use std::collections::{BTreeMap, BTreeSet};

use coppice_actors::{Error, Key, Reader, Watch};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::{
    hold,
    nodes::NodeFacts,
    reboots::config_selector,
    rendered::POLICY_CONFIG_PREFIX,
    selector,
    trim::{entries, index, keep, shorten},
};
pub(crate) use crate::api::machine_config::WORKER;
use crate::api::{machine_config::MachineConfigPool, text::excerpt};

pub(crate) const MASTER: &str = "master";
/// The most conditions that are kept of one pool. The Machine Config Operator has about a dozen.
const CONDITIONS: usize = 32;

const NODE_ROLE: &str = "node-role.kubernetes.io/";
const ANY: &str = "*";
const NAME: &str = "~name";
/// The role label that all its nodes have, as is usual, or else [`ANY`].
const ROLE_OF_NODES: &str = "~role-of-nodes";
/// For the others: `key=value` or `key` of some label that all its nodes have, or [`ANY`].
const LABEL_OF_NODES: &str = "~label-of-nodes";
/// Starts a key for each `key=value` of which its MachineConfigs have one, or for [`ANY`].
const SELECTS: &str = "~selects:";
/// Set if it lists the MachineConfig that we name after it, or is rolling.
const MAY_HAVE_POLICY: &str = "~may-have-policy";
/// Set if it lists one that we name after another pool, which is the value of [`INHERITS_FROM`].
const INHERITS: &str = "~inherits";
const INHERITS_FROM: &str = "~inherits-from";
/// Set if it has the annotations of a governed pool.
const GOVERNED: &str = "~governed";
/// Set if we hold it, and its status has yet to show its new target.
const ABOUT_TO_ASK: &str = "~about-to-ask";

pub(crate) fn watch() -> Watch {
    Watch::all::<MachineConfigPool>().trim(trim)
}

fn trim(pool: &mut Value) {
    keep(pool, "/metadata/annotations", &hold::ANNOTATIONS);
    if let Some(conditions) = pool.pointer_mut("/status/conditions").and_then(Value::as_array_mut) {
        conditions.truncate(CONDITIONS);
    }
    for condition in entries(pool, "/status/conditions") {
        ["/type", "/status", "/reason", "/message"].into_iter().for_each(|field| shorten(condition, field, excerpt));
    }
    let labels = match MachineConfigPool::deserialize(&*pool) {
        Ok(typed) => index_labels(&typed),
        // Whoever asks which pools select a MachineConfig must come across it, and learn that it does not decode.
        Err(_) => match Option::<LabelSelector>::deserialize(&pool["spec"]["machineConfigSelector"]) {
            Ok(configs) => selects_labels(configs.and_then(|it| selector::parse(&it).ok())),
            Err(_) => vec![(format!("{SELECTS}{ANY}"), String::new())],
        },
    };
    labels.iter().for_each(|(key, value)| index(pool, key, value));
}

fn selects_labels(configs: Option<Selector>) -> Vec<(String, String)> {
    let Some(configs) = configs.filter(|selector| !selector.selects_all()) else { return Vec::new() };
    let one_of = configs.into_iter().find_map(|expression| match expression {
        Expression::Equal(key, value) => Some(vec![format!("{key}={value}")]),
        Expression::In(key, values) => Some(values.iter().map(|value| format!("{key}={value}")).collect()),
        _ => None,
    });
    one_of
        .unwrap_or_else(|| vec![ANY.into()])
        .iter()
        .map(|label| (format!("{SELECTS}{label}"), String::new()))
        .collect()
}

fn index_labels(pool: &MachineConfigPool) -> Vec<(String, String)> {
    let name = pool.metadata.name.as_deref().unwrap_or_default();
    let mut labels = selects_labels(config_selector(pool));
    labels.push((NAME.to_owned(), name.to_owned()));
    let mut add = |key: &str, value: &str| labels.push((key.into(), value.into()));

    if let Some(nodes) = node_selector(pool) {
        let required = nodes.into_iter().filter_map(|expression| match expression {
            Expression::Equal(key, value) if !key.starts_with(NODE_ROLE) => Some(format!("{key}={value}")),
            Expression::Equal(key, _) | Expression::In(key, _) | Expression::Exists(key) => Some(key),
            _ => None,
        });
        // Most custom pools' nodes are workers, so that role tells the least.
        let is_worker = |label: &String| label.strip_prefix(NODE_ROLE) == Some(WORKER);
        match required.min_by_key(|label| (is_worker(label), !label.starts_with(NODE_ROLE))) {
            Some(role) if role.starts_with(NODE_ROLE) => add(ROLE_OF_NODES, &role),
            other => {
                add(ROLE_OF_NODES, ANY);
                add(LABEL_OF_NODES, other.as_deref().unwrap_or(ANY));
            }
        }
    }

    if hold::is_marked(pool) || pool.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(hold::TURN)) {
        add(GOVERNED, "");
    }
    let status = &pool.status;
    let is_retargeted = pool.spec.configuration.name != status.configuration.name && status.machine_count > 0;
    if hold::is_ours(pool) && is_retargeted && status.observed_generation != pool.metadata.generation {
        add(ABOUT_TO_ASK, "");
    }
    if status.updated_machine_count < status.machine_count || status.observed_generation != pool.metadata.generation {
        add(MAY_HAVE_POLICY, "");
    }
    for owner in listed_policies(pool) {
        if owner == name {
            add(MAY_HAVE_POLICY, "");
        } else {
            add(INHERITS, "");
            add(INHERITS_FROM, owner);
        }
    }
    labels
}

/// The pools after which those of our MachineConfigs are named that this one has, or is heading for.
pub(crate) fn listed_policies(pool: &MachineConfigPool) -> BTreeSet<&str> {
    let sources = pool.spec.configuration.source.iter().chain(&pool.status.configuration.source);
    sources.filter_map(|source| source.name.strip_prefix(POLICY_CONFIG_PREFIX)).collect()
}

/// A pool whose selector is absent, empty or malformed has no nodes.
pub(crate) fn node_selector(pool: &MachineConfigPool) -> Option<Selector> {
    let labels: &LabelSelector = pool.spec.node_selector.as_ref()?;
    selector::parse(labels).ok().filter(|selector| !selector.selects_all())
}

/// The names of all pools that match one of these nodes, and perhaps of a few others.
pub(crate) async fn near(nodes: &[NodeFacts], cx: &Reader) -> Result<Vec<Key>, Error> {
    let having = async |key: &str, values: BTreeSet<String>| {
        cx.keys::<MachineConfigPool>(None, &Expression::In(key.into(), values).into()).await
    };
    if nodes.is_empty() {
        return Ok(Vec::new());
    }
    let labels = || nodes.iter().flat_map(|node| &node.labels);
    let roles = labels().map(|(key, _)| key).filter(|key| key.starts_with(NODE_ROLE));
    let mut pools = having(ROLE_OF_NODES, roles.cloned().collect()).await?;
    // Following every label of every node is dear, and most clusters have no pool that calls for it.
    if !having(ROLE_OF_NODES, [ANY.into()].into()).await?.is_empty() {
        let all = labels().flat_map(|(key, value)| [format!("{key}={value}"), key.clone()]);
        pools.extend(having(LABEL_OF_NODES, all.chain([ANY.into()]).collect()).await?);
    }
    Ok(pools)
}

/// The pools that select a MachineConfig with these labels. One that may do so and does not decode is an error.
pub(crate) async fn selecting(labels: &BTreeMap<String, String>, cx: &Reader) -> Result<Vec<MachineConfigPool>, Error> {
    let mut pools = Vec::new();
    for label in labels.iter().map(|(key, value)| format!("{key}={value}")).chain([ANY.into()]) {
        pools.extend(cx.list(None, &Expression::Equal(format!("{SELECTS}{label}"), String::new()).into()).await?);
    }
    pools.retain(|pool| selects(pool, labels));
    Ok(pools)
}

pub(crate) fn selects(pool: &MachineConfigPool, labels: &BTreeMap<String, String>) -> bool {
    config_selector(pool).is_some_and(|selector| selector.matches(labels))
}

/// The other pools that have, or are heading for, the MachineConfig that we name after this one.
pub(crate) async fn inheriting_from(pool: &str, cx: &Reader) -> Result<Vec<MachineConfigPool>, Error> {
    cx.list(None, &Expression::Equal(INHERITS_FROM.into(), pool.into()).into()).await
}

/// The pools whose nodes may have a MachineConfig that we named after none of these pools.
pub(crate) async fn with_policy_beyond(pools: &BTreeSet<String>, cx: &Reader) -> Result<Vec<MachineConfigPool>, Error> {
    let mut found = BTreeMap::new();
    for (mark, owner) in [(MAY_HAVE_POLICY, NAME), (INHERITS, INHERITS_FROM)] {
        let expressions =
            [Expression::Equal(mark.into(), String::new()), Expression::NotIn(owner.into(), pools.clone())];
        let listed = cx.list::<MachineConfigPool>(None, &expressions.into_iter().collect()).await?;
        found.extend(listed.into_iter().map(|pool| (pool.metadata.name.clone(), pool)));
    }
    Ok(found.into_values().collect())
}

/// The pools that have the annotations of a governed one.
pub(crate) async fn governed(cx: &Reader) -> Result<Vec<Key>, Error> {
    cx.keys::<MachineConfigPool>(None, &Expression::Equal(GOVERNED.into(), String::new()).into()).await
}

/// The held pools that will ask for a turn in a few seconds.
pub(crate) async fn about_to_ask(cx: &Reader) -> Result<Vec<Key>, Error> {
    cx.keys::<MachineConfigPool>(None, &Expression::Equal(ABOUT_TO_ASK.into(), String::new()).into()).await
}

/// The pool that the Machine Config Operator puts a node in, given all that match it. With two custom ones it has none.
pub(crate) fn owner<'a>(matching: &[&'a str]) -> Option<&'a str> {
    let (built_in, custom): (Vec<&str>, Vec<&str>) = matching.iter().partition(|name| [MASTER, WORKER].contains(name));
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

    #[test]
    fn master_wins_a_node_from_a_custom_pool_and_that_from_worker() {
        let owners = [&["worker", "edge"][..], &["edge", "master", "worker"], &["worker"], &["edge", "gpu"]].map(owner);
        assert_eq!(owners, [Some("edge"), Some("master"), Some("worker"), None]);
    }

    #[test]
    fn a_pool_is_indexed_by_what_tells_its_nodes_apart() {
        let role = |name: &str| format!("{NODE_ROLE}{name}");
        for (selector, wanted) in [
            (json!({"matchLabels": {role("worker"): "", role("x"): "", "a": "b"}}), [json!(role("x")), Value::Null]),
            (json!({"matchLabels": {role("worker"): "", "a": "b"}}), [json!(ANY), json!("a=b")]),
            (json!({"matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]}), [json!(ANY), json!(ANY)]),
            (json!({}), [Value::Null, Value::Null]),
            (json!(7), [Value::Null, Value::Null]),
        ] {
            let mut pool = json!({"metadata": {"name": "p"}, "spec": {"nodeSelector": selector}});
            trim(&mut pool);
            assert_eq!([ROLE_OF_NODES, LABEL_OF_NODES].map(|key| pool["metadata"]["labels"][key].clone()), wanted);
        }
    }
}
