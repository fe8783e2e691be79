//! coppice-operator.

use std::{
    collections::BTreeMap,
    fmt::{Debug, Display},
    panic::{RefUnwindSafe, UnwindSafe},
    process::ExitCode,
    str::FromStr,
    time::Duration,
};

use coppice_actors::{Handle, Runtime};
use coppice_operator::{
    InvalidVersion, Platform, PlatformVersion, Settings,
    simulated::{self, NodeFault, Options, Pool},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Client;
use serde_json::Value;

use crate::gives;

implements! {
    Platform: [Copy + Debug + Display + Eq],
    PlatformVersion: [Clone + Debug + Display + Eq + FromStr<Err = InvalidVersion>],
    InvalidVersion: [std::error::Error + 'static],
    Settings: [Clone + Debug + UnwindSafe + RefUnwindSafe],
    Options: [Copy + Debug + Default],
    Pool: [Clone + Debug],
    NodeFault: [Copy + Debug + Eq],
}

fn operator(namespace: impl Into<String>) {
    let _: fn(&mut Runtime, Settings) -> Handle = coppice_operator::add_to;
    let _: fn() -> Vec<CustomResourceDefinition> = coppice_operator::crds;
    let _: fn() -> ExitCode = coppice_operator::cli::main;
    let [platform, ..] = [Platform::OpenShift, Platform::HyperShift, Platform::Kubernetes];
    let settings: Settings = Settings::new(platform, namespace);
    let _: (Platform, Option<PlatformVersion>) = (settings.platform, settings.version);
    let _: [String; 2] = [settings.namespace, settings.exporter_image];
    let _: [String; 2] = [settings.pool_label, settings.kubelet_config_file];
    let _: [bool; 2] = [settings.allow_image_spec, settings.forward_pool_conditions];
    let _: [bool; 2] = [settings.scheduler, settings.validate_scheduler_image];
    let _: Vec<String> = settings.scheduler_digests;
}

fn simulation(client: &Client, node: &str, options: Options) {
    let _: fn(&mut Runtime, Options) = simulated::add_to;
    let _: fn(Platform) -> Vec<CustomResourceDefinition> = simulated::platform_crds;
    let _: [bool; 3] = [options.pools, options.nodes, options.pods];
    let _: [Duration; 4] = [options.render_delay, options.work_time, options.reboot_time, options.pod_start_time];
    let [fault, _] = [NodeFault::Degraded, NodeFault::Unreconcilable];
    gives::<Result<(), kube::Error>>(simulated::set_fault(client, node, Some(fault)));
    gives::<Result<BTreeMap<String, u32>, kube::Error>>(simulated::reboots(client));
}

fn pools(name: impl Into<String>, nodes: usize, budget: impl Into<Value>) -> Pool {
    let _: fn(Pool, Duration) -> Pool = Pool::reboot_time;
    let _: fn(Pool) -> Pool = Pool::paused;
    let _: fn(&Pool) -> Vec<Value> = Pool::objects;
    Pool::new(name, nodes).max_unavailable(budget)
}
