//! `coppice check`: whether this cluster can align pods.

use std::collections::BTreeMap;

use console::style;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, ResourceExt};
use serde::Serialize;

use super::{Error, access, exit, held_pools, join, note_lines};
use crate::{
    api::{
        openshift::ClusterOperator,
        operator,
        scheduler::{self, Informer},
        text::some,
    },
    cli::{
        connect::Connection,
        output::{Format, Outcome, counted, print},
        survey::{ReadError, Survey, request::get},
        table::{Overview, VerdictType, paragraph},
    },
    placement::{
        cluster::{Cluster, Node, Part},
        finding::{self, Finding, Reason, Severity},
        scheduler::State,
    },
    platform::{cluster::VERSION_SOURCE, release},
};

const EXIT_CODES: &str = "Exit codes: 0 if there is at most advice, 3 if there is an error, 2 if the cluster cannot be read well enough to tell.";
const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
/// Of findings with one reason, this many different ones are shown.
const MAX_ALIKE: usize = 5;

#[derive(Debug, clap::Args)]
#[command(after_help = EXIT_CODES)]
pub(crate) struct Command {
    /// With json, each object has its own findings
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

/// The output of `-o json`.
#[derive(Serialize)]
pub(in crate::cli) struct Report {
    /// `None` if no error was found, and not all could be read.
    ok: Option<bool>,
    /// How many the node groups cover.
    nodes: usize,
    findings: Vec<Found>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Found {
    kind: &'static str,
    name: String,
    #[serde(flatten)]
    finding: Finding,
}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        let check = async {
            let client = self.connection.client().await?;
            let report = Report::new(&client, &survey(&client).await?).await;
            print(&self.output.of(&report, text)?)?;
            Ok::<_, Error>(report.ok)
        };
        exit(check.await)
    }
}

pub(in crate::cli) async fn survey(client: &Client) -> Result<Survey, ReadError> {
    Survey::read(client, |node, cluster| cluster.covers(node)).await
}

impl Report {
    pub(in crate::cli) async fn new(client: &Client, survey: &Survey) -> Self {
        let cluster = &survey.cluster;
        let nodes = cluster.nodes.iter().filter(|node| cluster.covers(node)).count();
        let mut report = Self { ok: None, nodes, findings: Vec::new(), notes: survey.notes() };
        report.add("NUMAResourcesOperator", operator::NAME, of_operator(survey, nodes));
        report.add("NUMAResourcesScheduler", scheduler::NAME, of_scheduler(cluster));
        let informer = of_informer(client, cluster).await;
        report.try_add("NUMAResourcesScheduler", scheduler::NAME, informer);
        if !survey.has_topology_crd {
            let fix = "The operator installs it once a NUMAResourcesOperator exists. See `coppice status`.";
            let missing = Finding::error(Reason::Missing, "is not installed, so no node can publish", fix);
            report.add("CustomResourceDefinition", "noderesourcetopologies.topology.node.k8s.io", [missing]);
        }
        if let Some(namespace) = &survey.namespace {
            report.try_add("Namespace", namespace, of_namespace(client, namespace).await);
        }
        match held_pools::forgotten(client, survey).await {
            Ok(found) => {
                found.into_iter().for_each(|(pool, finding)| report.add("MachineConfigPool", &pool, [finding]))
            }
            Err(error) => report.notes.push(format!("The paused pools are not checked: {error}")),
        }
        for account in access::accounts(client, survey, &mut report.notes).await {
            report.try_add("ServiceAccount", &account.to_string(), account.lacks(client).await);
        }
        for set in &survey.daemon_sets {
            let pod = set.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
            report.add(
                "DaemonSet",
                &set.name_any(),
                pod.and_then(|pod| of_image(pod.containers.first()?.image.as_ref()?)),
            );
        }
        cluster.nodes.iter().for_each(|node| report.add("Node", node.name(), finding::of(node, cluster)));
        cluster.leftovers.keys().for_each(|name| report.add("NodeResourceTopology", name, [Finding::leftover()]));

        report.findings.sort_by_key(|found| (found.finding.severity, found.finding.reason));
        let has_error = report.findings.first().is_some_and(|found| found.finding.severity == Severity::Error);
        report.ok = if has_error { Some(false) } else { (!survey.is_restricted).then_some(true) };
        report
    }

    fn add(&mut self, kind: &'static str, name: &str, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings.into_iter().map(|finding| Found { kind, name: name.into(), finding }));
    }

    fn try_add(&mut self, kind: &'static str, name: &str, findings: Result<Vec<Finding>, ReadError>) {
        match findings {
            Ok(findings) => self.add(kind, name, findings),
            Err(error) => self.notes.push(format!("{kind} {name} is not fully checked: {error}")),
        }
    }
}

fn of_operator(survey: &Survey, nodes: usize) -> Vec<Finding> {
    let Some(root) = &survey.operator else {
        let fix = "Install the operator, and create it with a node group for each pool.";
        let missing = Finding::error(Reason::Missing, "does not exist, so no exporter runs", fix);
        return survey.cluster.knows(Part::Operator).then_some(missing).into_iter().collect();
    };
    let (overview, fix) = (Overview::of(root), "`coppice status` has each node group's reason.");
    let mut found = Vec::from_iter(match &overview.condition {
        None => Some(Finding::error(Reason::NotAvailable, "has no status", "See that the operator is running.")),
        Some(it) if it.type_ == VerdictType::Degraded => {
            Some(Finding::error(Reason::NotAvailable, format!("is Degraded ({}): {}", it.reason, it.message), fix))
        }
        Some(it) if it.type_ == VerdictType::Progressing => {
            Some(Finding::advice(Reason::NotAvailable, format!("is Progressing: {}", it.message), fix))
        }
        Some(_)
            if crate::api::is_paused(root) || overview.observed_generation.is_some_and(|_| !overview.is_current()) =>
        {
            let fix = "See that the operator is running, and that the resource is not paused.";
            Some(Finding::advice(
                Reason::NotAvailable,
                format!("is not kept up to date. {}", overview.notes.join(" ")),
                fix,
            ))
        }
        Some(_) => None,
    });
    if let Some(covered) = overview.nodes_covered.filter(|it| it.status == "False") {
        found.push(Finding::error(Reason::NotCovered, format!("NodesCovered is False: {}", covered.message), fix));
    }
    if nodes == 0 && survey.cluster.knows(Part::Pools) {
        found.push(Finding::error(Reason::NotCovered, "spec.nodeGroups covers no node", "Name a pool that has nodes."));
    }
    found
}

fn of_scheduler(cluster: &Cluster) -> Vec<Finding> {
    let (it, fix) = (&cluster.scheduler, "Correct what the message names, or look at the pods of its Deployment.");
    let mut found = Vec::from_iter(match it.state {
        State::Available | State::Unknown => None,
        State::Absent => {
            let message = "does not exist, so pods are sent to nodes whose kubelets may fail them";
            Some(Finding::advice(Reason::Missing, message, "Create it, and give pods its schedulerName."))
        }
        State::Progressing => {
            Some(Finding::advice(Reason::NotAvailable, format!("is Progressing: {}", it.message), fix))
        }
        State::Degraded => Some(Finding::error(Reason::NotAvailable, format!("is Degraded: {}", it.message), fix)),
    });
    if let Some(pods @ [first, ..]) = cluster.pods.waiting.get(&it.name).map(Vec::as_slice) {
        let message = format!("has not placed {}: {}", counted(pods.len(), "pod"), some(pods, ", "));
        let fix = format!("Run `coppice why {} -n {}`.", first.name, first.namespace);
        found.push(Finding::advice(Reason::PodsWaiting, message, fix));
    }
    found
}

/// The scheduler must count finished pods if the kubelets do, and only then.
async fn of_informer(client: &Client, cluster: &Cluster) -> Result<Vec<Finding>, ReadError> {
    let Some(informer) = cluster.scheduler.informer.filter(|_| cluster.scheduler.caches) else { return Ok(Vec::new()) };
    let openshift = get::<ClusterOperator, ClusterOperator>(client, None, VERSION_SOURCE).await?;
    let openshift = openshift.and_then(|it| it.version()?.parse::<crate::PlatformVersion>().ok());
    let counts_finished = |node: &Node| match &openshift {
        Some(version) => Some(!release::lists_active_pods(version)),
        None => Some(node.kubelet_version().strip_prefix("v1.")?.split('.').next()?.parse::<u32>().ok()? < 34),
    };
    let odd = cluster
        .nodes
        .iter()
        .filter(|it| cluster.covers(it) && counts_finished(it) == Some(informer == Informer::Shared));
    let odd: Vec<_> = odd.map(Node::name).collect();
    let (does, other) = match informer {
        Informer::Dedicated => ("counts finished pods, which are left out by", "Shared"),
        Informer::Shared => ("leaves out finished pods, which are counted by", "Dedicated"),
    };
    let message = format!(
        "schedulerInformer is {informer:?} and {does} the kubelet of {}, so one such pod can keep it off a node",
        some(&odd, ", ")
    );
    let finding = Finding::advice(Reason::Informer, message, format!("Set schedulerInformer: {other}."));
    Ok(Vec::from_iter((!odd.is_empty()).then_some(finding)))
}

async fn of_namespace(client: &Client, name: &str) -> Result<Vec<Finding>, ReadError> {
    let Some(namespace) = get::<Namespace, Namespace>(client, None, name).await? else { return Ok(Vec::new()) };
    let fix = format!("kubectl label --overwrite namespace {name} {ENFORCE}=privileged");
    let mut found = Vec::from_iter(match namespace.labels().get(ENFORCE) {
        Some(level) if level == "privileged" => None,
        Some(level) => {
            let message = format!("{ENFORCE} is {level}, which refuses new exporter pods for their host paths");
            Some(Finding::error(Reason::NamespaceLabel, message, fix))
        }
        None => {
            let message =
                format!("{ENFORCE} is not set, so the cluster's default may refuse the exporters' host paths");
            Some(Finding::advice(Reason::NamespaceLabel, message, fix))
        }
    });
    if let Some(selector) = namespace.annotations().get("openshift.io/node-selector").filter(|it| !it.is_empty()) {
        let message = format!("openshift.io/node-selector is {selector}, which keeps the exporters off other nodes");
        let fix = format!("kubectl annotate --overwrite namespace {name} openshift.io/node-selector=");
        found.push(Finding::advice(Reason::NamespaceLabel, message, fix));
    }
    Ok(found)
}

/// A digest stays, and so by custom does a whole version number.
fn of_image(image: &str) -> Option<Finding> {
    let tag = image.rsplit('/').next()?.split_once(':').map_or("latest", |(_, tag)| tag);
    let is_version = semver::Version::parse(tag.trim_start_matches('v')).is_ok() && !tag.contains("snapshot");
    let message = format!("its image {image} has a tag that moves, so a new pod may run other code than the rest");
    let fix = "Name the image by its digest, with --image-exporter or the chart's exporter.image.";
    (!image.contains('@') && !is_version).then(|| Finding::advice(Reason::MovingTag, message, fix))
}

/// The names of the objects that have a finding, by that and their kind.
type Alike<'a> = BTreeMap<(&'a Finding, &'a str), Vec<&'a String>>;

pub(in crate::cli) fn text(report: &Report) -> String {
    let mut reasons = BTreeMap::<_, Alike<'_>>::new();
    for Found { kind, name, finding } in &report.findings {
        reasons.entry((finding.severity, finding.reason)).or_default().entry((finding, *kind)).or_default().push(name);
    }
    let count = |wanted| report.findings.iter().filter(|found| found.finding.severity == wanted).count();
    let (errors, advice, nodes) = (count(Severity::Error), count(Severity::Advice), counted(report.nodes, "node"));
    let counts = format!("{} and {} of advice", counted(errors, "error"), counted(advice, "piece"));
    let verdict = match report.ok {
        Some(true) if advice == 0 => format!("This cluster can align pods, on {nodes}."),
        Some(true) => format!("This cluster can align pods, on {nodes}: {counts}."),
        Some(false) => format!("This cluster cannot be relied on to align pods: {counts}."),
        None => format!("Too little can be read to tell whether this cluster can align pods. In the rest: {counts}."),
    };
    let section = |((severity, reason), alike): ((Severity, Reason), Alike<'_>)| {
        let title = format!("{severity:?}: {reason:?}");
        let mut lines =
            vec![if severity == Severity::Error { style(title).red() } else { style(title).yellow() }.to_string()];
        let mut shown = alike.iter().take(MAX_ALIKE).peekable();
        while let Some(((finding, kind), names)) = shown.next() {
            lines.extend(paragraph("  ", &format!("{kind} {}: {}", some(names, ", "), finding.message)));
            if shown.peek().is_none_or(|((next, _), _)| next.fix != finding.fix) {
                lines.extend(paragraph("  Fix: ", &finding.fix));
            }
        }
        let more: usize = alike.values().skip(MAX_ALIKE).map(Vec::len).sum();
        lines.extend((more > 0).then(|| format!("  -o json lists {more} more.")));
        lines
    };
    let verdict = vec![style(verdict).bold().to_string()];
    join([verdict].into_iter().chain(reasons.into_iter().map(section)).chain([note_lines(&report.notes)]))
}
