//! A pool's DaemonSet.
//!
//! On OpenShift and HyperShift the pod template equals that of the Go operator of the image's release, down to the order
//! of arguments, variables and volumes. Any difference would restart every exporter at takeover.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{
            ConfigMapVolumeSource, Container, ContainerPort, EmptyDirVolumeSource, EnvVar, EnvVarSource,
            HostPathVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, ObjectFieldSelector,
            PodAffinityTerm, PodReadinessGate, PodSpec, PodTemplateSpec, SecretVolumeSource, Toleration, Volume,
            VolumeMount,
        },
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};

use super::{
    EXPORTER_ACCOUNT, EXPORTER_LABEL,
    entries::{container, set_entries, set_image},
    exporter_name, image_record,
    network::{METRICS_CERTIFICATE, METRICS_PORT},
    one_label, pull_secrets, put,
    security::Policy,
    strings, unless_empty,
};
use crate::{
    Platform,
    api::{
        Switch,
        group_config::{Fingerprinting, GroupConfig, RefreshMode},
    },
    go_compat::{duration::GoDuration, hash},
    platform::{
        release::{Dump, Interface, Metrics},
        settings::USUAL_KUBELET_CONFIG,
        tls::TlsProfile,
    },
};

pub(super) const EXPORTER: &str = "resource-topology-exporter";
/// An idle container, whose CPUs tell the exporter which ones are in the shared pool.
const REFERENCE: &str = "shared-pool-container";
const REQUIRED_SCC: &str = "openshift.io/required-scc";
const LOGS_ON_ERROR: &str = "FallbackToLogsOnError";
pub(super) const DUMP_FLAG: &str = "--pods-fingerprint-status-file";
const DUMP_VARIABLE: &str = "PFP_STATUS_DUMP";
const DUMP_VOLUME: (&str, &str) = ("run-pfpstatus", "/run/pfpstatus");
const DEFAULT_PERIOD: GoDuration = GoDuration(Duration::from_secs(10));

/// What the exporters of all groups have in common.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ExporterDefaults {
    pub(crate) platform: Platform,
    pub(crate) image: String,
    pub(crate) interface: Interface,
    pub(crate) pull_secrets: Vec<String>,
    pub(crate) kubelet_config_file: String,
    pub(crate) verbosity: u8,
    pub(crate) tls: TlsProfile,
}

/// How one group's exporters run: its configuration with the defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Exporter {
    pub(crate) defaults: Arc<ExporterDefaults>,
    pub(crate) policy: Policy,
    fingerprinting: Fingerprinting,
    mode: RefreshMode,
    period: GoDuration,
    pause: Switch,
    tolerations: Vec<Toleration>,
}

impl Exporter {
    /// Fails only if the refresh period is malformed.
    pub(crate) fn new(
        defaults: Arc<ExporterDefaults>,
        policy: Policy,
        config: &GroupConfig,
    ) -> Result<Self, crate::go_compat::duration::InvalidDuration> {
        // The API server drops empty strings, and a toleration must compare equal to what it hands back.
        let stored = |toleration: &Toleration| {
            let mut toleration = toleration.clone();
            for text in [&mut toleration.key, &mut toleration.operator, &mut toleration.value, &mut toleration.effect] {
                text.take_if(|text| text.is_empty());
            }
            toleration
        };
        Ok(Self {
            defaults,
            policy,
            fingerprinting: config.pods_fingerprinting.unwrap_or_default(),
            mode: config.info_refresh_mode.unwrap_or_default(),
            period: config.info_refresh_period.as_deref().map_or(Ok(DEFAULT_PERIOD), str::parse)?,
            pause: config.info_refresh_pause.unwrap_or_default(),
            tolerations: config.tolerations.iter().map(stored).collect(),
        })
    }

    /// The configuration in force, for the status.
    pub(crate) fn config(&self) -> GroupConfig {
        GroupConfig {
            pods_fingerprinting: Some(self.fingerprinting),
            info_refresh_mode: Some(self.mode),
            info_refresh_period: Some(self.period.to_string()),
            info_refresh_pause: Some(self.pause),
            tolerations: self.tolerations.clone(),
        }
    }

    pub(crate) fn tolerations(&self) -> &[Toleration] {
        &self.tolerations
    }

    /// What an admin who has asked for events should know. Nothing on OpenShift writes the notify file.
    pub(crate) fn polling_notice(&self) -> Option<String> {
        let (mode, period) = (self.mode, self.poll_period());
        (self.on_openshift() && mode != RefreshMode::Periodic).then(|| {
            format!(
                "infoRefreshMode is {mode:?}, but no event reaches an exporter on OpenShift, so it polls every {period}"
            )
        })
    }

    /// `Events` polls too, or the data would freeze where no event arrives.
    fn poll_period(&self) -> GoDuration {
        if self.mode == RefreshMode::Events { DEFAULT_PERIOD } else { self.period }
    }

    /// Makes `set` the DaemonSet of `pool`, whose nodes match `nodes` and whose ConfigMap hashes to `config_hash`.
    pub(crate) fn apply(&self, set: &mut DaemonSet, pool: &str, nodes: &LabelSelector, config_hash: &str) {
        let ExporterDefaults { image, interface, .. } = &*self.defaults;
        if self.on_openshift() {
            image_record::write_interfaces(&mut set.metadata, [(image, interface)]);
        }
        let spec = set.spec.get_or_insert_default();
        let unrefined = (interface.dump == Dump::Flag && !is_refined(&spec.template)).then(|| spec.template.clone());
        spec.selector = exporter_pods();
        let strategy = spec.update_strategy.get_or_insert_default();
        strategy.type_ = Some("RollingUpdate".into());
        let rolling = strategy.rolling_update.get_or_insert_default();
        rolling.max_unavailable = Some(IntOrString::String("25%".into()));
        // A second exporter could not start beside the first, because of the anti-affinity.
        rolling.max_surge = Some(IntOrString::Int(0));

        let metadata = spec.template.metadata.get_or_insert_default();
        put(&mut metadata.labels, EXPORTER_LABEL.0, EXPORTER_LABEL.1);
        put(&mut metadata.annotations, hash::ANNOTATION, config_hash);

        let pod = spec.template.spec.get_or_insert_default();
        self.place(pod, nodes);
        pull_secrets::apply(&mut set.metadata, pod, &self.defaults.pull_secrets);
        pod.service_account_name = Some(EXPORTER_ACCOUNT.into());
        pod.priority_class_name = Some("system-node-critical".into());
        let gates =
            ["PodresourcesFetched", "NodeTopologyUpdated"].map(|gate| PodReadinessGate { condition_type: gate.into() });
        set_entries(&mut pod.readiness_gates, gates.into(), &[], |gate| &gate.condition_type);
        let (volumes, mounts) = self.volumes(pool).into_iter().unzip();
        let sometimes = [DUMP_VOLUME.0, METRICS_CERTIFICATE];
        set_entries(&mut pod.volumes, volumes, &sometimes, |volume| &volume.name);

        let exporter = self.container(pod, 0, EXPORTER, &["/bin/resource-topology-exporter"], self.arguments());
        set_entries(&mut exporter.volume_mounts, mounts, &sometimes, |mount| &mount.name);
        set_entries(&mut exporter.env, self.environment(), &[DUMP_VARIABLE], |variable| &variable.name);
        let (name, container_port) = (Some(METRICS_PORT.0.into()), METRICS_PORT.1);
        let port = ContainerPort { name, container_port, protocol: Some("TCP".into()), ..ContainerPort::default() };
        set_entries(&mut exporter.ports, vec![port], &[], |port| port.name.as_deref().unwrap_or_default());
        let security = exporter.security_context.get_or_insert_default();
        (security.run_as_user, security.run_as_group) = (Some(0), Some(0));
        if self.on_openshift() {
            security.se_linux_options = Some(self.policy.options());
        }
        self.container(pod, 1, REFERENCE, &["/bin/sh", "-c", "--"], strings(["while true; do sleep 30s; done"]));
        if unrefined.is_none_or(|before| before != spec.template) {
            self.refine(&mut spec.template);
        }
    }

    /// Sets what the Go operator added between 4.18 and 4.21. None of it is worth a restart, so a template from before
    /// then gets it along with its next change.
    fn refine(&self, template: &mut PodTemplateSpec) {
        if self.on_openshift() {
            let annotations = &mut template.metadata.get_or_insert_default().annotations;
            put(annotations, REQUIRED_SCC, self.policy.constraints_name());
        }
        let pod = template.spec.get_or_insert_default();
        let alone = PodAffinityTerm {
            label_selector: Some(exporter_pods()),
            topology_key: "kubernetes.io/hostname".into(),
            ..Default::default()
        };
        let apart = pod.affinity.get_or_insert_default().pod_anti_affinity.get_or_insert_default();
        apart.required_during_scheduling_ignored_during_execution = Some(vec![alone]);
        for container in pod.containers.iter_mut().filter(|it| [EXPORTER, REFERENCE].contains(&it.name.as_str())) {
            container.termination_message_policy = Some(LOGS_ON_ERROR.into());
        }
    }

    fn on_openshift(&self) -> bool {
        self.defaults.platform.has_openshift_apis()
    }

    fn fingerprints(&self) -> bool {
        self.fingerprinting != Fingerprinting::Disabled
    }

    fn dumps_by(&self, dump: Dump) -> bool {
        self.fingerprints() && self.defaults.interface.dump == dump
    }

    fn serves_tls(&self) -> bool {
        self.on_openshift() && self.defaults.interface.metrics != Metrics::Off
    }

    fn container<'a>(
        &self,
        pod: &'a mut PodSpec,
        position: usize,
        name: &str,
        command: &[&str],
        args: Vec<String>,
    ) -> &'a mut Container {
        let container = container(&mut pod.containers, position, name);
        set_image(container, &self.defaults.image);
        (container.command, container.args) = (Some(strings(command.iter().copied())), Some(args));
        container
    }

    fn place(&self, pod: &mut PodSpec, nodes: &LabelSelector) {
        pod.tolerations = unless_empty(self.tolerations.clone());
        pod.node_selector = nodes.match_labels.clone().and_then(unless_empty::<BTreeMap<_, _>>);
        let affinity = pod.affinity.get_or_insert_default();
        // The Go operator drops a pool's expressions, and so can put exporters on nodes outside it.
        let expressions = nodes.match_expressions.iter().flatten().map(|expression| NodeSelectorRequirement {
            key: expression.key.clone(),
            operator: expression.operator.clone(),
            values: expression.values.clone().and_then(unless_empty::<Vec<_>>),
        });
        let term = |expressions| NodeSelectorTerm { match_expressions: Some(expressions), match_fields: None };
        let required = unless_empty::<Vec<_>>(expressions.collect())
            .map(|all| NodeSelector { node_selector_terms: vec![term(all)] });
        affinity.node_affinity.get_or_insert_default().required_during_scheduling_ignored_during_execution = required;
        affinity.node_affinity.take_if(|affinity| *affinity == Default::default());
        pod.affinity.take_if(|affinity| *affinity == Default::default());
    }

    fn arguments(&self) -> Vec<String> {
        let ExporterDefaults { verbosity, tls, interface, .. } = &*self.defaults;
        let mut arguments = vec![
            format!("--sleep-interval={}", self.poll_period()),
            "--sysfs=/host-sys".into(),
            "--podresources-socket=unix:///host-podresources/kubelet.sock".into(),
            format!("-v={verbosity}"),
        ];
        let mut add = |wanted: bool, argument: &str| arguments.extend(wanted.then(|| argument.to_owned()));
        let (openshift, notified) = (self.on_openshift(), self.mode != RefreshMode::Periodic);
        add(!openshift, "--kubelet-config-file=/host-var-lib-kubelet/config.yaml");
        add(notified, if openshift { "--notify-file=/run/rte/notify" } else { "--notify-file=/host-run-rte/notify" });
        add(true, if self.fingerprints() { "--pods-fingerprint" } else { "--pods-fingerprint=false" });
        add(!openshift, "--metrics-mode=http");
        add(self.serves_tls(), "--metrics-mode=httptls");
        let takes_profile = openshift && interface.metrics == Metrics::TlsProfile;
        add(takes_profile, &format!("--metrics-tls-min-version={}", tls.min_version.name()));
        add(
            takes_profile && !tls.ciphers.is_empty(),
            &format!("--metrics-tls-cipher-suites={}", tls.ciphers.join(",")),
        );
        add(self.pause == Switch::Enabled, "--no-publish");
        add(true, "--refresh-node-resources");
        add(self.dumps_by(Dump::Flag), &format!("{DUMP_FLAG}={}/dump.json", DUMP_VOLUME.1));
        let method = if self.fingerprinting == Fingerprinting::Enabled { "all" } else { "with-exclusive-resources" };
        add(self.fingerprints(), &format!("--pods-fingerprint-method={method}"));
        add(true, "--add-nrt-owner=false");
        arguments
    }

    fn environment(&self) -> Vec<EnvVar> {
        let from_pod = |(name, path): (&str, &str)| {
            let field = ObjectFieldSelector { api_version: Some("v1".into()), field_path: path.into() };
            let source = EnvVarSource { field_ref: Some(field), ..EnvVarSource::default() };
            EnvVar { name: name.into(), value: None, value_from: Some(source) }
        };
        let fixed =
            |(name, value): (&str, &str)| EnvVar { name: name.into(), value: Some(value.into()), value_from: None };
        let port = METRICS_PORT.1.to_string();
        let fields = [
            ("NODE_NAME", "spec.nodeName"),
            ("REFERENCE_NAMESPACE", "metadata.namespace"),
            ("REFERENCE_POD_NAME", "metadata.name"),
        ];
        let values = [("REFERENCE_CONTAINER_NAME", REFERENCE), ("METRICS_PORT", &port)];
        let values = values.into_iter().chain(self.dumps_by(Dump::Variable).then_some((DUMP_VARIABLE, DUMP_VOLUME.1)));
        fields.into_iter().map(from_pod).chain(values.map(fixed)).collect()
    }

    fn volumes(&self, pool: &str) -> Vec<(Volume, VolumeMount)> {
        let host = |path: &str, type_: &str| Volume {
            host_path: Some(HostPathVolumeSource { path: path.into(), type_: Some(type_.into()) }),
            ..Volume::default()
        };
        let mut volumes = Vec::new();
        let mut add = |name: &str, path: &str, read_only: Option<bool>, volume: Volume| {
            let mount = VolumeMount { name: name.into(), mount_path: path.into(), read_only, ..VolumeMount::default() };
            volumes.push((Volume { name: name.into(), ..volume }, mount));
        };
        let (read_only, writable, default_mode) = (Some(true), None, Some(0o644));
        add("host-sys", "/host-sys", read_only, host("/sys", "Directory"));
        add("host-podresources", "/host-podresources", writable, host("/var/lib/kubelet/pod-resources", "Directory"));
        add("host-run-rte", "/host-run-rte", writable, host("/run/rte", "DirectoryOrCreate"));
        if !self.on_openshift() {
            // A file elsewhere is mounted alone, since its folder may hold anything.
            let (path, source) = match self.defaults.kubelet_config_file.as_str() {
                USUAL_KUBELET_CONFIG => ("/host-var-lib-kubelet", host("/var/lib/kubelet", "Directory")),
                file => ("/host-var-lib-kubelet/config.yaml", host(file, "File")),
            };
            add("host-var-lib-kubelet", path, read_only, source);
        }
        if self.fingerprints() {
            let (medium, size_limit) = (Some("Memory".into()), Some(Quantity("8Mi".into())));
            let mut memory = EmptyDirVolumeSource::default();
            (memory.medium, memory.size_limit) = (medium, size_limit);
            add(DUMP_VOLUME.0, DUMP_VOLUME.1, writable, Volume { empty_dir: Some(memory), ..Volume::default() });
        }
        // The Go operator mounts it only with fingerprinting, and the exporter then signs its own, which nobody trusts.
        if self.serves_tls() {
            let secret = SecretVolumeSource {
                secret_name: Some(METRICS_CERTIFICATE.into()),
                default_mode,
                ..Default::default()
            };
            add(
                METRICS_CERTIFICATE,
                "/etc/secrets/rte/",
                read_only,
                Volume { secret: Some(secret), ..Volume::default() },
            );
        }
        let config = ConfigMapVolumeSource {
            name: exporter_name(pool),
            optional: Some(true),
            default_mode,
            ..Default::default()
        };
        add(
            "rte-config-volume",
            "/etc/resource-topology-exporter/",
            writable,
            Volume { config_map: Some(config), ..Volume::default() },
        );
        volumes
    }
}

/// The image of the exporter in an existing DaemonSet, if that is what it runs.
pub(crate) fn image(set: &DaemonSet) -> Option<&str> {
    let containers = &set.spec.as_ref()?.template.spec.as_ref()?.containers;
    containers.iter().find(|container| container.name == EXPORTER)?.image.as_deref()
}

/// Moves the exporters of an existing DaemonSet to another SELinux policy, and changes nothing else.
pub(crate) fn set_policy(set: &mut DaemonSet, policy: Policy) {
    let Some(template) = set.spec.as_mut().map(|spec| &mut spec.template) else { return };
    for exporter in template.spec.iter_mut().flat_map(|pod| &mut pod.containers).filter(|it| it.name == EXPORTER) {
        exporter.security_context.get_or_insert_default().se_linux_options = Some(policy.options());
    }
    let required = template.metadata.as_mut().and_then(|metadata| metadata.annotations.as_mut()?.get_mut(REQUIRED_SCC));
    required.into_iter().for_each(|name| *name = policy.constraints_name().into());
}

fn is_refined(template: &PodTemplateSpec) -> bool {
    let mut containers = template.spec.iter().flat_map(|pod| &pod.containers);
    containers.any(|container| container.termination_message_policy.as_deref() == Some(LOGS_ON_ERROR))
}

fn exporter_pods() -> LabelSelector {
    LabelSelector { match_labels: Some(one_label(EXPORTER_LABEL)), match_expressions: None }
}
