//! The scheduler's Deployment. On OpenShift and HyperShift its pod template equals the Go operator's.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{
            Capabilities, ConfigMapVolumeSource, Container, EmptyDirVolumeSource, EnvVar, NodeSelectorRequirement,
            NodeSelectorTerm, PodSpec, PreferredSchedulingTerm, SeccompProfile, Toleration, TopologySpreadConstraint,
            Volume, VolumeMount,
        },
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, ObjectMeta},
    },
};

use super::{
    config::CONFIG_MAP,
    names::{CONTROL_PLANE, MASTER, NAME, POD_LABEL},
};
use crate::{
    Settings,
    api::scheduler::{ResyncDebug, SchedulerSpec},
    go_compat::hash,
    manifests::{
        entries::{container, set_entries, set_image},
        one_label, pull_secrets, put, strings,
    },
    platform::tls::TlsProfile,
};

/// The annotation, on the Deployment and its ServiceAccount, with the image that ran at the takeover.
pub(crate) const INHERITED_IMAGE: &str = "numaresourcesoperator.nodetopology.openshift.io/takeover-image";
const CONFIG_VOLUME: (&str, &str) = ("etckubernetes", "/etc/kubernetes");
const DUMP_VOLUME: (&str, &str) = ("runpfpstatus", "/run/pfpstatus");
const DUMP_VARIABLE: &str = "PFP_STATUS_DUMP";
const RECREATE: &str = "Recreate";
/// The customary user of images that do not run as root.
const UNPRIVILEGED: i64 = 65532;

/// The pods' quality of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quality {
    Burstable,
    Guaranteed,
}

/// How the scheduler's pods run.
#[derive(Debug, PartialEq)]
pub(crate) struct Pods {
    image: String,
    /// The one that ran at the takeover, to be recorded.
    pub(crate) inherited_image: Option<String>,
    verbosity: u8,
    debug: ResyncDebug,
    quality: Quality,
    /// With `None` they keep the one that they have.
    tls: Option<TlsProfile>,
}

impl Pods {
    pub(crate) fn new(spec: &SchedulerSpec, quality: Quality, tls: Option<TlsProfile>) -> Self {
        let debug = spec.cache_resync_debug.unwrap_or_default();
        Self {
            image: spec.image_spec.clone(),
            inherited_image: None,
            verbosity: spec.log_level.verbosity(),
            debug,
            quality,
            tls,
        }
    }

    pub(crate) fn apply(&self, deployment: &mut Deployment, settings: &Settings, replicas: i32, config_hash: &str) {
        let stops_first = replicas <= 1 || may_run_unelected(deployment);
        self.record_inherited_image(&mut deployment.metadata);
        put(&mut deployment.metadata.labels, POD_LABEL.0, POD_LABEL.1);
        let spec = deployment.spec.get_or_insert_default();
        (spec.replicas, spec.selector) = (Some(replicas), own_pods());
        let strategy = spec.strategy.get_or_insert_default();
        strategy.type_ = Some(if stops_first { RECREATE } else { "RollingUpdate" }.into());
        strategy.rolling_update.take_if(|_| stops_first);

        let metadata = spec.template.metadata.get_or_insert_default();
        put(&mut metadata.labels, POD_LABEL.0, POD_LABEL.1);
        put(&mut metadata.annotations, hash::ANNOTATION, config_hash);
        let pod = spec.template.spec.get_or_insert_default();
        let security = pod.security_context.get_or_insert_default();
        security.run_as_non_root = Some(true);
        security.seccomp_profile = Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None });
        if settings.platform.has_openshift_apis() {
            let partition = r#"{"effect": "PreferredDuringScheduling"}"#;
            put(&mut metadata.annotations, "target.workload.openshift.io/management", partition);
        } else {
            // OpenShift assigns a user. Elsewhere the kubelet would refuse an image that names none.
            security.run_as_user.get_or_insert(UNPRIVILEGED);
        }
        pod.service_account_name = Some(NAME.into());
        pod.priority_class_name = Some("system-node-critical".into());
        place(pod);
        pull_secrets::apply(&mut deployment.metadata, pod, &settings.image_pull_secrets);
        set_entries(&mut pod.volumes, volumes(), &[], |volume| &volume.name);
        self.configure(container(&mut pod.containers, 0, NAME));
    }

    pub(super) fn record_inherited_image(&self, metadata: &mut ObjectMeta) {
        if let Some(image) = &self.inherited_image {
            put(&mut metadata.annotations, INHERITED_IMAGE, image);
        }
    }

    fn configure(&self, scheduler: &mut Container) {
        let running = || TlsProfile::in_arguments(scheduler.args.as_ref()?, "--tls-");
        let tls = self.tls.clone().or_else(running).unwrap_or_default();
        set_image(scheduler, &self.image);
        scheduler.command = Some(strings(["/bin/kube-scheduler"]));
        scheduler.args = Some(vec![
            format!("--config={}/config.yaml", CONFIG_VOLUME.1),
            format!("-v={}", self.verbosity),
            format!("--tls-min-version={}", tls.min_version.name()),
            format!("--tls-cipher-suites={}", tls.ciphers.join(",")),
        ]);
        let dump = EnvVar { name: DUMP_VARIABLE.into(), value: Some(DUMP_VOLUME.1.into()), value_from: None };
        let variables = Vec::from_iter((self.debug == ResyncDebug::DumpJsonFile).then_some(dump));
        set_entries(&mut scheduler.env, variables, &[DUMP_VARIABLE], |variable| &variable.name);
        let mount = |(name, path): (&str, &str)| VolumeMount {
            name: name.into(),
            mount_path: path.into(),
            ..Default::default()
        };
        set_entries(&mut scheduler.volume_mounts, [CONFIG_VOLUME, DUMP_VOLUME].map(mount).into(), &[], |m| &m.name);

        let amounts = |cpu: &str, memory: &str| {
            Some(BTreeMap::from([("cpu".into(), Quantity(cpu.into())), ("memory".into(), Quantity(memory.into()))]))
        };
        let resources = scheduler.resources.get_or_insert_default();
        (resources.requests, resources.limits) = match self.quality {
            Quality::Burstable => (amounts("150m", "500Mi"), None),
            Quality::Guaranteed => (amounts("600m", "1200Mi"), amounts("600m", "1200Mi")),
        };
        let security = scheduler.security_context.get_or_insert_default();
        security.allow_privilege_escalation = Some(false);
        security.capabilities = Some(Capabilities { add: None, drop: Some(strings(["ALL"])) });
    }
}

fn own_pods() -> LabelSelector {
    LabelSelector { match_labels: Some(one_label(POD_LABEL)), match_expressions: None }
}

fn place(pod: &mut PodSpec) {
    let on_control_plane =
        NodeSelectorRequirement { key: CONTROL_PLANE.into(), operator: "Exists".into(), values: None };
    let preference = NodeSelectorTerm { match_expressions: Some(vec![on_control_plane]), match_fields: None };
    let nodes = pod.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    nodes.preferred_during_scheduling_ignored_during_execution =
        Some(vec![PreferredSchedulingTerm { weight: 1, preference }]);
    let tolerate =
        |key: &str| Toleration { key: Some(key.into()), effect: Some("NoSchedule".into()), ..Toleration::default() };
    pod.tolerations = Some([CONTROL_PLANE, MASTER].map(tolerate).into());
    pod.topology_spread_constraints = Some(vec![TopologySpreadConstraint {
        max_skew: 1,
        topology_key: "kubernetes.io/hostname".into(),
        when_unsatisfiable: "DoNotSchedule".into(),
        label_selector: Some(own_pods()),
        match_label_keys: Some(strings(["pod-template-hash"])),
        ..Default::default()
    }]);
}

fn volumes() -> Vec<Volume> {
    let config = ConfigMapVolumeSource { name: CONFIG_MAP.into(), default_mode: Some(0o644), ..Default::default() };
    let mut memory = EmptyDirVolumeSource::default();
    (memory.medium, memory.size_limit) = (Some("Memory".into()), Some(Quantity("64Mi".into())));
    vec![
        Volume { name: CONFIG_VOLUME.0.into(), config_map: Some(config), ..Volume::default() },
        Volume { name: DUMP_VOLUME.0.into(), empty_dir: Some(memory), ..Volume::default() },
    ]
}

/// Whether a pod may be running without leader election, as a lone one does. No other may start beside it.
fn may_run_unelected(deployment: &Deployment) -> bool {
    let Some(spec) = &deployment.spec else { return false };
    let recreating = spec.strategy.as_ref().is_some_and(|strategy| strategy.type_.as_deref() == Some(RECREATE));
    spec.replicas == Some(1) || (recreating && !is_rolled_out(deployment))
}

/// Until the Deployment controller has seen this generation, the status is about the last one.
pub(crate) fn is_observed(deployment: &Deployment) -> bool {
    let seen = deployment.status.as_ref().and_then(|status| status.observed_generation);
    seen.is_some() && seen == deployment.metadata.generation
}

/// Whether all pods exist, and no other, with the present template.
pub(crate) fn is_rolled_out(deployment: &Deployment) -> bool {
    let (Some(spec), Some(status)) = (&deployment.spec, &deployment.status) else { return false };
    let updated = status.updated_replicas.unwrap_or(0);
    is_observed(deployment) && updated >= spec.replicas.unwrap_or(1) && status.replicas.unwrap_or(0) <= updated
}
