//! Builds a simulated cluster around the objects of a user's file.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    core::{Expression, Selector, SelectorExt},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::stage::Input;
use crate::{
    api::{
        is_paused,
        machine_config::{MachineConfigPool, ROLE_LABEL},
        operator::NUMAResourcesOperator,
    },
    cli::input::names,
    platform::selector,
    simulated::Pool,
};

type Labels = BTreeMap<String, String>;

const NODES: usize = 3;
/// The kinds that the operator or a simulated controller acts on, beside the resource, each with its API version.
const SIMULATED: [(&str, &str); 6] = [
    ("MachineConfigPool", "machineconfiguration.openshift.io/v1"),
    ("MachineConfig", "machineconfiguration.openshift.io/v1"),
    ("KubeletConfig", "machineconfiguration.openshift.io/v1"),
    ("APIServer", "config.openshift.io/v1"),
    ("Node", "v1"),
    ("ConfigMap", "v1"),
];
/// The label by which OpenShift's own pools are told apart, without the pool's name.
const POOL_LABEL: &str = "pools.operator.machineconfiguration.openshift.io/";

#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("the demo needs exactly one NUMAResourcesOperator, and this holds {0}")]
    Count(usize),
    #[error("{kind} {name}: {source}")]
    Malformed { kind: &'static str, name: Value, source: serde_path_to_error::Error<serde_json::Error> },
    #[error("this input cannot become Available: its pause-reconciliation annotation stops the operator")]
    Paused,
}

pub(super) fn input(mut objects: Vec<Value>) -> Result<Input, FileError> {
    objects.iter_mut().for_each(detach);
    let roots: Vec<_> = objects.extract_if(.., |object| object["kind"] == "NUMAResourcesOperator").collect();
    let [resource] = <[Value; 1]>::try_from(roots).map_err(|roots| FileError::Count(roots.len()))?;
    let root: NUMAResourcesOperator = decode(&resource)?;
    if is_paused(&root) {
        return Err(FileError::Paused);
    }

    let is_simulated =
        |it: &Value| SIMULATED.iter().any(|(kind, version)| it["kind"] == *kind && it["apiVersion"] == *version);
    let (mut objects, left_out): (Vec<_>, Vec<_>) = objects.into_iter().partition(is_simulated);
    let note = (!left_out.is_empty())
        .then(|| format!("Left out, since the demo does not simulate them: {}.", names(&left_out)));
    for pool in objects.iter_mut().filter(|object| object["kind"] == "MachineConfigPool") {
        complete(pool)?;
    }

    let (mut pools, mut made) = (BTreeMap::new(), Vec::new());
    for object in objects.iter().filter(|object| object["kind"] == "MachineConfigPool") {
        let pool: MachineConfigPool = decode(object)?;
        made.extend(furnish(&pool, &objects));
        pools.insert(pool.name_any(), pool.labels().clone());
    }
    // A group that is invalid gets no pool, and the operator then says what is wrong with it.
    let groups = &root.spec.node_groups;
    for name in groups.iter().filter_map(|group| group.pool_name.as_ref()).filter(|name| is_pool_name(name)) {
        if !pools.contains_key(name) {
            let mut pool = Pool::new(name, NODES);
            pool.labels.insert(format!("{POOL_LABEL}{name}"), String::new());
            made.extend(pool.objects());
            pools.insert(name.clone(), pool.labels);
        }
    }
    for selector in groups.iter().filter_map(|group| parsed(group.machine_config_pool_selector.as_ref())) {
        if !pools.values().any(|labels| selector.matches(labels))
            && let Some(labels) = example(&selector, "")
        {
            let name = name_for(&labels, &pools);
            let mut pool = Pool::new(&name, NODES);
            pool.labels = labels;
            made.extend(pool.objects());
            pools.insert(name, pool.labels);
        }
    }

    let identity = |object: &Value| format!("{} {}", object["kind"], object["metadata"]["name"]);
    let given: HashSet<_> = objects.iter().map(identity).collect();
    objects.extend(made.into_iter().filter(|object| !given.contains(&identity(object))));
    Ok(Input { scenery: objects, resource, notes: note.into_iter().collect() })
}

/// Install notes often give only what they add to a pool that every cluster has, such as a label for `worker`.
fn complete(object: &mut Value) -> Result<(), FileError> {
    let pool: MachineConfigPool = decode(object)?;
    let name = pool.name_any();
    if pool.spec.node_selector.is_none() && pool.spec.machine_config_selector.is_none() && is_pool_name(&name) {
        object["metadata"]["labels"][format!("{POOL_LABEL}{name}")] = "".into();
        object["spec"]["nodeSelector"] = json!({"matchLabels": {format!("node-role.kubernetes.io/{name}"): ""}});
        object["spec"]["machineConfigSelector"] = json!({"matchLabels": {ROLE_LABEL: name}});
    }
    Ok(())
}

/// Drops what ties an object to the cluster that it was saved from, and each `null`, which has nothing to remove here.
fn detach(object: &mut Value) {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(drop_nulls);
            }
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            _ => {}
        }
    }
    drop_nulls(object);
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
    }
}

fn decode<K: k8s_openapi::Resource + for<'de> Deserialize<'de>>(object: &Value) -> Result<K, FileError> {
    let malformed = |source| FileError::Malformed { kind: K::KIND, name: object["metadata"]["name"].clone(), source };
    serde_path_to_error::deserialize(object).map_err(malformed)
}

fn parsed(labels: Option<&LabelSelector>) -> Option<Selector> {
    selector::parse(labels?).ok()
}

/// The name ends up in labels as well.
fn is_pool_name(name: &str) -> bool {
    selector::is_object_name(name) && selector::is_label_value(name)
}

/// The nodes and the base MachineConfig for a pool of the file, unless the file has some that it selects.
fn furnish(pool: &MachineConfigPool, file: &[Value]) -> Vec<Value> {
    let name = pool.name_any();
    let lacking = |kind: &str, selector: Option<&LabelSelector>| {
        let selector = parsed(selector).filter(|selector| !selector.selects_all())?;
        let labels = |object: &Value| Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
        let given = file.iter().any(|object| object["kind"] == kind && selector.matches(&labels(object)));
        example(&selector, &name).filter(|_| !given)
    };
    let nodes = lacking("Node", pool.spec.node_selector.as_ref());
    let config = lacking("MachineConfig", pool.spec.machine_config_selector.as_ref());
    let wanted = [("Node", nodes.is_some()), ("MachineConfig", config.is_some())];
    let mut stand_in = Pool::new(&name, NODES);
    (stand_in.node_labels, stand_in.config_labels) = (nodes.unwrap_or_default(), config.unwrap_or_default());
    let is_wanted = |object: &Value| wanted.iter().any(|(kind, lacking)| *lacking && object["kind"] == *kind);
    stand_in.objects().into_iter().filter(is_wanted).collect()
}

/// Labels that a selector matches, if there can be any. Where it offers a choice of values, `preferred` wins.
fn example(selector: &Selector, preferred: &str) -> Option<Labels> {
    let mut choices = BTreeMap::<String, Vec<String>>::new();
    for expression in selector.clone() {
        let (key, values) = match expression {
            Expression::Equal(key, value) => (key, vec![value]),
            Expression::In(key, values) => (key, values.into_iter().collect()),
            Expression::Exists(key) => (key, vec![String::new(), "simulated".into()]),
            _ => continue,
        };
        choices.entry(key).or_default().extend(values);
    }
    let choose = |(key, mut values): (String, Vec<String>)| {
        let about_key = |expression: &Expression| match expression {
            Expression::In(other, _) | Expression::NotIn(other, _) | Expression::Equal(other, _) => *other == key,
            _ => false,
        };
        let rules: Selector = selector.clone().into_iter().filter(about_key).collect();
        values.sort_by_key(|value| value != preferred);
        values.into_iter().map(|value| (key.clone(), value)).find(|label| rules.matches(&[label.clone()].into()))
    };
    choices.into_iter().map(choose).collect::<Option<Labels>>().filter(|labels| selector.matches(labels))
}

/// A free name for a pool, taken from its labels where one suggests a name.
fn name_for(labels: &Labels, taken: &BTreeMap<String, Labels>) -> String {
    let hints = labels.iter().flat_map(|(key, value)| [value.as_str(), key.rsplit('/').next().unwrap_or(key)]);
    let hints = hints.map(str::to_lowercase).filter(|hint| is_pool_name(hint));
    let numbered = (taken.len() + 1..).map(|number| format!("pool-{number}"));
    hints.chain(numbered).find(|name| !taken.contains_key(name)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root(groups: Value) -> Value {
        json!({"kind": "NUMAResourcesOperator", "metadata": {"name": "x"}, "spec": {"nodeGroups": groups}})
    }

    fn named(input: &Input, kind: &str) -> Vec<String> {
        let objects = input.scenery.iter().filter(|object| object["kind"] == kind);
        objects.map(|object| object["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    fn selecting(expressions: &[(&str, &[&str])]) -> Value {
        let expression =
            |(operator, values): &(&str, &[&str])| json!({"key": "a/tier", "operator": operator, "values": values});
        json!({"machineConfigPoolSelector": {"matchExpressions": expressions.iter().map(expression).collect::<Value>()}})
    }

    #[test]
    fn each_group_that_can_have_a_pool_gets_one() {
        let groups = json!([
            {"poolName": "named"},
            {"poolName": "Not Valid"},
            {"machineConfigPoolSelector": {"matchLabels": {format!("{POOL_LABEL}cnf"): ""}}},
            selecting(&[("In", &["gold", "iron"]), ("NotIn", &["gold"])]),
            selecting(&[("Exists", &[]), ("DoesNotExist", &[])]),
        ]);
        assert_eq!(named(&input(vec![root(groups)]).unwrap(), "MachineConfigPool"), ["named", "cnf", "iron"]);
    }

    #[test]
    fn a_pool_of_the_file_gets_only_what_the_file_lacks() {
        let selector = json!({"matchLabels": {"k": "v"}});
        let spec = json!({"nodeSelector": selector, "machineConfigSelector": selector});
        let pool = json!({"apiVersion": SIMULATED[0].1, "kind": "MachineConfigPool", "metadata": {"name": "own"}, "spec": spec});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "given", "labels": {"k": "v"}}});
        let input = input(vec![root(json!([{"poolName": "own"}])), pool.clone(), node]).unwrap();
        assert_eq!(
            (named(&input, "Node"), named(&input, "MachineConfig")),
            (vec!["given".into()], vec!["00-own".into()])
        );
        assert_eq!((input.scenery.len(), &input.scenery[0]), (3, &pool));
    }

    #[test]
    fn a_malformed_pool_is_named_with_its_field() {
        let pool = json!({"apiVersion": SIMULATED[0].1, "kind": "MachineConfigPool", "metadata": {"name": "own"}, "spec": {"paused": "yes"}});
        let error = input(vec![root(json!([])), pool]).err().unwrap().to_string();
        assert!(error.starts_with(r#"MachineConfigPool "own": spec.paused: invalid type: string "yes""#), "{error}");
    }
}
