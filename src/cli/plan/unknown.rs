//! The reboots that hang on what another operator makes of the input, and the pools that they would hit.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    Client, ResourceExt,
    api::{ListParams, ObjectList},
    core::{Request, Selector, SelectorExt},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use thiserror_ext::AsReport;

use super::{
    diff, live,
    others::{Other, Reach},
    pools::Pools,
};
use crate::{
    api::machine_config::{MachineConfigPool, ROLE_LABEL},
    platform::{reboots::config_selector, selector},
};

type Labels = BTreeMap<String, String>;

/// A reboot that may or may not happen.
#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Unknown {
    /// Empty if they cannot be told.
    pub(super) pools: Vec<String>,
    pub(super) cause: String,
}

pub(super) async fn of(client: &Client, other: &Other, pools: &Pools) -> Option<Unknown> {
    let (old, new) = (other.before().unwrap_or(&Value::Null), &other.stored);
    let differs = |pointer| old.is_null() || old.pointer(pointer) != new.pointer(pointer);
    let problem = match (&other.live, other.reach) {
        (Err(error), _) => format!("may differ from the cluster's ({})", error.to_report_string()),
        _ if other.is_ambiguous => {
            "has several appliers; name yours with --field-manager or --server-side=false".into()
        }
        (_, Reach::MachineConfig) => return None,
        (_, Reach::Pool) => return of_pool(client, other, pools).await,
        (_, Reach::Node) if old.is_null() || !differs("/metadata/labels") => return None,
        (_, Reach::Node) => "gets other labels, which may move it to another pool".into(),
        (Ok(None), _) => "is new".into(),
        _ if differs("/spec") || settings(old) != settings(new) => "changes".into(),
        _ => return None,
    };
    let found: BTreeSet<_> = [old, new].into_iter().flat_map(|object| reached(other.reach, object, pools)).collect();
    // Without pools, as on HyperShift, there is no telling which nodes it is for.
    let is_harmless = found.is_empty() && other.reach != Reach::AnyNode && !pools.all.is_empty();
    (!is_harmless).then(|| Unknown { pools: found.into_iter().collect(), cause: format!("{} {problem}", other.title) })
}

/// The annotations that stand for fields of a spec.
fn settings(object: &Value) -> Vec<(&String, &Value)> {
    let starts = ["kubeletconfig.experimental", "performance.openshift.io/", "machineconfiguration.openshift.io/"];
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    annotations.filter(|(key, _)| starts.iter().any(|start| key.starts_with(start))).collect()
}

fn labels(value: &Value) -> Labels {
    Labels::deserialize(value).unwrap_or_default()
}

/// For the Machine Config Operator an empty selector selects nothing.
fn parsed(selector: Option<&LabelSelector>) -> Option<Selector> {
    selector::parse(selector?).ok().filter(|selector| !selector.selects_all())
}

fn pool_selector(object: &Value) -> Option<Selector> {
    parsed(LabelSelector::deserialize(&object["spec"]["machineConfigPoolSelector"]).ok().as_ref())
}

fn reached(reach: Reach, object: &Value, pools: &Pools) -> Vec<String> {
    if object.is_null() {
        return Vec::new();
    }
    let spec = &object["spec"];
    let selecting = |labels: &Labels| pools.names(|pool| config_selector(pool).is_some_and(|it| it.matches(labels)));
    let hosting =
        |node: &Labels| pools.names(|pool| parsed(pool.spec.node_selector.as_ref()).is_some_and(|it| it.matches(node)));
    // What is generated for a pool has the pool's name for its role, and other pools inherit it by that.
    let with_heirs = |own: Vec<String>| {
        let heirs = own.iter().flat_map(|name| selecting(&[(ROLE_LABEL.into(), name.clone())].into()));
        heirs.chain(own.iter().cloned()).collect::<Vec<_>>()
    };
    let selected = |by: Option<Selector>| pools.names(|pool| by.as_ref().is_some_and(|by| by.matches(pool.labels())));
    match reach {
        Reach::MachineConfig => selecting(&labels(&object["metadata"]["labels"])),
        Reach::Pool => object["metadata"]["name"].as_str().map(Into::into).into_iter().collect(),
        Reach::SelectedPools => with_heirs(selected(pool_selector(object))),
        Reach::Profile => {
            let nodes = labels(&spec["nodeSelector"]);
            let by_labels =
                json!({"spec": {"machineConfigPoolSelector": {"matchLabels": spec["machineConfigPoolSelector"]}}});
            let own = with_heirs([hosting(&nodes), selected(pool_selector(&by_labels))].concat());
            // Its MachineConfig has the role of its nodes unless it says otherwise.
            let role = nodes.keys().filter_map(|key| Some((ROLE_LABEL.into(), key.split_once('/')?.1.into())));
            let config = Some(labels(&spec["machineConfigLabel"])).filter(|labels| !labels.is_empty());
            [own, selecting(&config.unwrap_or_else(|| role.collect()))].concat()
        }
        Reach::Tuned => {
            let recommended = spec["recommend"].as_array().into_iter().flatten();
            recommended.filter_map(|it| it.get("machineConfigLabels")).flat_map(|it| selecting(&labels(it))).collect()
        }
        Reach::Node => hosting(&labels(&object["metadata"]["labels"])),
        Reach::AnyNode => Vec::new(),
    }
}

/// What a pool selects MachineConfigs by, and whether it is paused, have effects that are known.
async fn of_pool(client: &Client, other: &Other, pools: &Pools) -> Option<Unknown> {
    let pool = pools.all.iter().find(|pool| other.stored["metadata"]["name"] == pool.new.name_any())?;
    let nodes = |pool: &MachineConfigPool| parsed(pool.spec.node_selector.as_ref());
    let problem = match (&pool.old, other.before()) {
        (Some(old), Some(live)) => {
            let known = ["configuration", "machineConfigSelector", "maxUnavailable", "paused"];
            let mut fields = diff::fields(&live["spec"], &other.stored["spec"]).into_iter();
            if nodes(old) != nodes(&pool.new) {
                "selects other nodes, and those that change pools may reboot".into()
            } else if let Some(field) =
                fields.find(|it| !known.iter().chain(&["nodeSelector"]).any(|known| it.path.starts_with(known)))
            {
                format!("changes spec.{}", field.path)
            } else if old.labels() != pool.new.labels() && is_selected_anew(client, old, &pool.new).await {
                "gets other labels, and with them other KubeletConfigs or ContainerRuntimeConfigs".into()
            } else {
                return None;
            }
        }
        _ if matches!(
            list(client, "/api/v1/nodes", &ListParams::default().labels_from(&nodes(&pool.new)?).limit(1))
                .await
                .as_deref(),
            Some([])
        ) =>
        {
            return None;
        }
        _ => "is new, and the nodes that join it may reboot".to_owned(),
    };
    Some(Unknown { pools: vec![pool.new.name_any()], cause: format!("{} {problem}", other.title) })
}

async fn is_selected_anew(client: &Client, old: &MachineConfigPool, new: &MachineConfigPool) -> bool {
    for plural in ["kubeletconfigs", "containerruntimeconfigs"] {
        let collection = format!("/apis/machineconfiguration.openshift.io/v1/{plural}");
        let Some(configs) = list(client, &collection, &ListParams::default()).await else { return true };
        if configs.iter().filter_map(pool_selector).any(|it| it.matches(old.labels()) != it.matches(new.labels())) {
            return true;
        }
    }
    false
}

/// `None` if they cannot be listed.
async fn list(client: &Client, collection: &str, params: &ListParams) -> Option<Vec<Value>> {
    let list = live::send::<ObjectList<Value>>(client, collection.into(), Request::new(collection).list(params)).await;
    Some(list.ok()?.map(|list| list.items).unwrap_or_default())
}
