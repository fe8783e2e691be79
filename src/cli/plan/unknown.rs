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

use super::{diff, kinds::Reach, live, others::Other, pools::Pools};
use crate::{
    api::machine_config::{MachineConfigPool, ROLE_LABEL},
    platform::{reboots::config_selector, selector},
};

const MENDS: &str = "may fix the failed rendering, which holds changes back";

type Labels = BTreeMap<String, String>;

/// A reboot that may or may not happen.
#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Unknown {
    /// Empty if they cannot be told.
    pub(super) pools: Vec<String>,
    pub(super) cause: String,
}

pub(super) async fn all(client: &Client, others: &[Other], pools: &Pools, notes: &mut Vec<String>) -> Vec<Unknown> {
    let mut found = Vec::new();
    for other in others {
        found.extend(of(client, other, pools).await);
    }
    let kinds: BTreeSet<_> = others.iter().filter(|it| it.reach == Reach::AnyNode).map(|it| it.kind.as_str()).collect();
    if !kinds.is_empty() {
        let kinds = Vec::from_iter(kinds).join(", ");
        notes.push(format!("These kinds are not known to be harmless: {kinds}. If one is, name it with --harmless."));
    }
    found
}

async fn of(client: &Client, other: &Other, pools: &Pools) -> Option<Unknown> {
    let (old, new) = (other.before().unwrap_or(&Value::Null), &other.stored);
    let differs = |pointer| old.is_null() || old.pointer(pointer) != new.pointer(pointer);
    let problem = match (&other.live, other.reach) {
        (Err(error), _) => format!("may differ from the cluster's ({})", error.to_report_string()),
        _ if other.is_ambiguous => {
            "depends on who applies it; name your way with --field-manager or --server-side=false".into()
        }
        (_, Reach::MachineConfig) => return of_machine_config(other, pools),
        _ if new.is_null() => "is deleted".into(),
        (_, Reach::Pool) => return of_pool(client, other, pools).await,
        (_, Reach::Node) if old.is_null() => return None,
        (_, Reach::Node) if differs("/metadata/labels") => {
            "gets other labels, which may move it to another pool".into()
        }
        // Annotations tell a node's daemon what to run, and a cordon can hold a pool's update back.
        (_, Reach::Node) if differs("/metadata/annotations") || differs("/spec/unschedulable") => "changes".into(),
        (_, Reach::Node) => return None,
        (Ok(None), _) => "is new".into(),
        (_, Reach::AnyNode) => "changes".into(),
        _ if differs("/spec") || settings(old) != settings(new) => "changes".into(),
        _ => return None,
    };
    let found: BTreeSet<_> = [old, new].into_iter().flat_map(|object| reached(other.reach, object, pools)).collect();
    let may_reach_any = match other.reach {
        Reach::AnyNode | Reach::Node => true,
        // Another Tuned, which has the labels, may include one of its profiles.
        Reach::Tuned => [old, new].iter().any(|it| {
            let profiles = it["spec"]["profile"].to_string();
            ["[bootloader]", "[variables]", "include"].iter().any(|word| profiles.contains(word))
        }),
        // What cannot be read may select other pools now.
        _ => other.live.is_err() || pools.all.is_empty() || !pools.undecodable.is_empty(),
    };
    let is_harmless = found.is_empty() && !may_reach_any;
    (!is_harmless)
        .then(|| Unknown { pools: found.into_iter().collect(), cause: format!("{} {problem}", other.title()) })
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

/// Its effect is known, unless a pool fails to render. Mending the cause then rolls out all that has waited.
fn of_machine_config(other: &Other, pools: &Pools) -> Option<Unknown> {
    let versions = other.before().into_iter().chain(other.after());
    let selecting: Vec<_> = versions.flat_map(|it| reached(Reach::MachineConfig, it, pools)).collect();
    let pools = pools.names(|pool| fails_to_render(pool) && selecting.contains(&pool.name_any()));
    (!pools.is_empty()).then(|| Unknown { pools, cause: format!("{} {MENDS}", other.title()) })
}

fn fails_to_render(pool: &MachineConfigPool) -> bool {
    pool.status.condition("RenderDegraded", "True").is_some()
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
            } else if ![old.spec.configuration.name.as_str(), ""].contains(&pool.new.spec.configuration.name.as_str()) {
                "sets spec.configuration, which its nodes follow until the pool is rendered again".into()
            } else if let Some(field) =
                fields.find(|it| !known.iter().chain(&["nodeSelector"]).any(|known| it.path.starts_with(known)))
            {
                format!("changes spec.{}", field.path)
            } else if fails_to_render(old) && config_selector(old) != config_selector(&pool.new) {
                MENDS.into()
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
    Some(Unknown { pools: vec![pool.new.name_any()], cause: format!("{} {problem}", other.title()) })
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
