//! `--nodes`: what each node publishes, beside what it should.

use std::collections::BTreeMap;

use console::style;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use crate::{
    cli::{
        escape,
        placement::{Error, check},
        table,
    },
    go_compat::duration::GoDuration,
    placement::{
        cluster::Part,
        exporter::ExporterPod,
        finding::{self, Finding, Reason, Severity},
        topology::{Policy, Topology},
    },
};

const HEADER: [&str; 7] = ["NODE", "POOL", "POD", "STATE", "ZONES", "POLICY", "AGE"];

/// The output of `--nodes -o json`.
#[derive(Debug, Serialize)]
pub(super) struct Report {
    /// What could not be checked, and why.
    notes: Vec<String>,
    /// In order of their names.
    nodes: Vec<Row>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    pool: Option<String>,
    pod: Option<ExporterPod>,
    topology: Option<Topology>,
    /// Since the topology last changed.
    age_seconds: Option<u64>,
    /// What the node really runs, if that is known.
    kubelet: Option<Policy>,
    problems: Vec<Finding>,
    advice: Vec<Finding>,
}

/// A row for each node that a node group covers, and for each other NodeResourceTopology.
pub(super) async fn report(client: &Client, stale_after: Option<GoDuration>) -> Result<Report, Error> {
    let survey = check::survey(client).await?;
    let (cluster, mut notes, now) = (&survey.cluster, survey.notes(), Timestamp::now());
    if let Some(cause) = cluster.unread.get(&Part::Topologies) {
        return Err(Error::Unread(cause.clone()));
    }
    if !survey.has_topology_crd {
        notes.push("The NodeResourceTopology CRD is not installed, so no node can publish.".into());
    }
    let row = |name: &str, topology: Option<&Topology>, findings: Vec<Finding>| {
        let changed = topology.and_then(|topology| topology.last_change.as_ref());
        let age_seconds = changed.map(|time| u64::try_from(now.duration_since(time.0).as_secs()).unwrap_or(0));
        let (problems, advice) = findings.into_iter().partition(|it| it.severity == Severity::Error);
        Row { name: name.into(), topology: topology.cloned(), age_seconds, problems, advice, ..Row::default() }
    };
    let mut nodes: Vec<_> =
        cluster.leftovers.iter().map(|(name, it)| row(name, Some(it), vec![Finding::leftover()])).collect();
    for node in cluster.nodes.iter().filter(|node| cluster.covers(node) || node.topology.is_some()) {
        let mut row = row(node.name(), node.topology.as_ref(), finding::of(node, cluster));
        let is_told = !cluster.covers(node) || row.problems.iter().any(|it| it.reason <= Reason::Stale);
        if let Some(limit) = stale_after.filter(|limit| !is_told && row.age_seconds >= Some(limit.0.as_secs())) {
            let fix = "If pods have come or gone since, read its exporter's log.";
            row.problems.insert(0, Finding::error(Reason::Stale, format!("its data has not changed for {limit}"), fix));
        }
        let kubelet = node.kubelet.settings().map(|it| it.topology_manager.clone());
        nodes.push(Row { pool: node.pool.clone(), pod: node.exporter.clone(), kubelet, ..row });
    }
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Report { notes, nodes })
}

pub(super) fn text(report: &Report) -> String {
    let mut lines = vec![headline(&report.nodes)];
    lines.extend(report.notes.iter().map(|note| style(format!("Note: {}", escape::line(note))).yellow().to_string()));
    let cells: Vec<_> = [HEADER.map(String::from).into()].into_iter().chain(report.nodes.iter().map(cells)).collect();
    let mut aligned = table::columns(&cells).into_iter();
    if let Some(header) = aligned.next().filter(|_| !report.nodes.is_empty()) {
        lines.extend([String::new(), format!("  {header}")]);
    }
    for (row, cells) in report.nodes.iter().zip(aligned) {
        let mark = if row.problems.is_empty() { style("✓").green() } else { style("✗").red() };
        lines.push(format!("{mark} {cells}"));
        let line = |it: &Finding| format!("    {:?}: {}", it.reason, escape::line(&it.message));
        lines.extend(row.problems.iter().map(line));
        lines.extend(row.advice.iter().map(|it| style(line(it) + " (advice)").dim().to_string()));
    }
    if report.nodes.iter().any(|row| !row.problems.is_empty() || !row.advice.is_empty()) {
        lines.extend([String::new(), "`coppice check` has the fix for each.".into()]);
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

fn headline(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "No node is in a node group.".into();
    }
    let mut counts = BTreeMap::<_, usize>::new();
    rows.iter().flat_map(|row| &row.problems).for_each(|problem| *counts.entry(problem.reason).or_default() += 1);
    let problems: String = counts.iter().map(|(reason, count)| format!(", {count} {reason:?}")).collect();
    let sound = rows.iter().filter(|row| row.problems.is_empty()).count();
    format!("{sound}/{} nodes have no problem{problems}", rows.len())
}

fn cells(row: &Row) -> Vec<String> {
    let (pod, topology) = (row.pod.as_ref(), row.topology.as_ref());
    let cells = [
        Some(row.name.clone()),
        row.pool.clone(),
        pod.map(|pod| pod.name.clone()),
        pod.map(|pod| pod.state.clone()),
        topology.map(|topology| topology.zones.len().to_string()),
        topology.map(|topology| topology.policy.to_string()),
        row.age_seconds.map(age),
    ];
    cells.map(|cell| table::cell(cell.as_deref().unwrap_or("-"))).into()
}

/// In the largest unit of which there are at least two.
fn age(seconds: u64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}
