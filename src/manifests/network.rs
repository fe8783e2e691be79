//! Network policies, and the exporters' metrics Service.

use k8s_openapi::{
    api::{
        core::v1::{Service, ServicePort},
        networking::v1::{
            NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyIngressRule, NetworkPolicyPort, NetworkPolicySpec,
        },
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};

use super::{EXPORTER_LABEL, entries::set_entries, one_label, put, strings};
use crate::{Platform, platform::api_server::ApiPorts};

pub(crate) const METRICS_SERVICE: &str = "numaresources-rte-metrics-service";
pub(super) const METRICS_PORT: (&str, i32) = ("metrics-port", 2112);
/// The Secret that OpenShift fills with the Service's certificate.
pub(super) const METRICS_CERTIFICATE: &str = "rte-metrics-service-cert";

/// What one network policy says about its pods.
#[derive(Clone, Copy)]
pub(crate) enum Traffic<'a> {
    DenyAll,
    ToApiServer(Platform, &'a ApiPorts),
    FromScrapers,
}

pub(crate) fn exporter_policies(platform: Platform, ports: &ApiPorts) -> [(&'static str, Traffic<'_>); 3] {
    [
        ("rte-egress-to-api-server", Traffic::ToApiServer(platform, ports)),
        ("ingress-to-rte-metrics", Traffic::FromScrapers),
        ("rte-default-deny-all", Traffic::DenyAll),
    ]
}

pub(crate) fn policy(policy: &mut NetworkPolicy, pod_label: (&str, &str), traffic: Traffic<'_>) {
    let tcp = |ports: &[i32]| {
        let port = |port: &i32| NetworkPolicyPort {
            protocol: Some("TCP".into()),
            port: Some(IntOrString::Int(*port)),
            end_port: None,
        };
        Some(ports.iter().map(port).collect())
    };
    let pods = LabelSelector { match_labels: Some(one_label(pod_label)), match_expressions: None };
    let mut spec = NetworkPolicySpec { pod_selector: pods.into(), ..NetworkPolicySpec::default() };
    let types = match traffic {
        Traffic::DenyAll => &["Ingress", "Egress"][..],
        Traffic::ToApiServer(platform, seen) => {
            // Managed clusters serve their API on 443, and minikube on 8443.
            let usual = if platform.has_openshift_apis() { &[6443][..] } else { &[443, 6443, 8443] };
            let others = match seen {
                ApiPorts::Seen(ports) => ports.clone(),
                ApiPorts::Unknown => open_ports(policy),
            };
            let ports: Vec<_> =
                usual.iter().copied().chain(others.into_iter().filter(|it| !usual.contains(it))).collect();
            spec.egress = Some(vec![NetworkPolicyEgressRule { ports: tcp(&ports), to: None }]);
            &["Egress"]
        }
        Traffic::FromScrapers => {
            spec.ingress = Some(vec![NetworkPolicyIngressRule { ports: tcp(&[METRICS_PORT.1]), from: None }]);
            &["Ingress"]
        }
    };
    spec.policy_types = Some(strings(types.iter().copied()));
    policy.spec = Some(spec);
}

/// The ports that a policy lets its pods reach already.
fn open_ports(policy: &NetworkPolicy) -> Vec<i32> {
    let rule = policy.spec.as_ref().and_then(|spec| spec.egress.as_ref()?.first());
    let ports = rule.into_iter().flat_map(|rule| rule.ports.iter().flatten());
    ports.filter_map(|port| if let Some(IntOrString::Int(number)) = port.port { Some(number) } else { None }).collect()
}

pub(crate) fn metrics_service(service: &mut Service, platform: Platform) {
    put(&mut service.metadata.labels, EXPORTER_LABEL.0, EXPORTER_LABEL.1);
    if platform.has_openshift_apis() {
        put(
            &mut service.metadata.annotations,
            "service.beta.openshift.io/serving-cert-secret-name",
            METRICS_CERTIFICATE,
        );
    }
    let spec = service.spec.get_or_insert_default();
    spec.selector = Some(one_label(EXPORTER_LABEL));
    let (name, number) = METRICS_PORT;
    let existing = spec.ports.iter().flatten().find(|port| port.name.as_deref() == Some(name));
    let port = ServicePort {
        name: Some(name.into()),
        protocol: Some("TCP".into()),
        port: number,
        target_port: Some(IntOrString::String(name.into())),
        ..existing.cloned().unwrap_or_default()
    };
    set_entries(&mut spec.ports, vec![port], &[], |port| port.name.as_deref().unwrap_or_default());
}
