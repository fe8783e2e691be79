//! `coppice zones`: what each NUMA zone has free, and the largest pod that still fits each pool.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    time::Duration,
};

use console::{Style, measure_text_width};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde::Serialize;
use thiserror_ext::AsReport;
use tokio::time::{Instant, sleep};

use super::{Error, exit, join, note_lines};
use crate::{
    api::text::some,
    cli::{
        connect::Connection,
        escape,
        output::{Format, Outcome, print},
        signal::shutdown_signal,
        survey::Survey,
        table::{self, Screen, paragraph},
    },
    placement::{
        cluster::{Cluster, Node, Part},
        finding,
        kubelet::Kubelet,
        resource::{Amounts, CPU, Resource},
        room,
        topology::{Zone, zone_name},
    },
};

const EXIT_CODES: &str = "Exit codes: 0 whatever is free, 2 on an error.";
const BAR: usize = 8;
/// The least time between two readings of `--watch`.
const PERIOD: Duration = Duration::from_secs(2);
/// It then waits this many times as long as the last reading took, to spare a large cluster's API server.
const REST: u32 = 5;

#[derive(Debug, clap::Args)]
#[command(after_help = EXIT_CODES)]
pub(crate) struct Command {
    #[command(flatten)]
    wanted: Wanted,
    /// Keep showing changes until Ctrl-C, through lost connections too
    #[arg(short, long)]
    watch: bool,
    /// With json and --watch, each change is one line
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, Default, clap::Args)]
pub(in crate::cli) struct Wanted {
    /// Show only these nodes
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// Show only the nodes of these pools
    #[arg(long = "pool", value_name = "POOL", value_delimiter = ',')]
    pub(in crate::cli) pools: Vec<String>,
}

/// The output of `-o json`.
#[derive(Clone, Default, PartialEq, Serialize)]
pub(in crate::cli) struct Report {
    pools: Vec<Pool>,
    nodes: Vec<NodeZones>,
    notes: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize)]
struct Pool {
    /// `None` for the nodes that no node group covers.
    name: Option<String>,
    /// `None` if no pod with a CPU of its own fits, or that is not known.
    largest: Option<Largest>,
    message: String,
}

#[derive(Clone, PartialEq, Serialize)]
struct Largest {
    node: String,
    zone: String,
    resources: BTreeMap<Resource, i64>,
}

#[derive(Clone, PartialEq, Serialize)]
struct NodeZones {
    name: String,
    pool: Option<String>,
    zones: Vec<ZoneAmounts>,
}

#[derive(Clone, PartialEq, Serialize)]
struct ZoneAmounts {
    name: String,
    resources: BTreeMap<Resource, Free>,
}

/// In whole CPUs, bytes or pieces.
#[derive(Clone, Copy, PartialEq, Serialize)]
struct Free {
    available: i64,
    allocatable: i64,
}

fn unit(resource: &Resource) -> i64 {
    if *resource == Resource::Cpu { CPU } else { 1 }
}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        exit(self.show().await.map(|()| Some(true)))
    }

    async fn show(self) -> Result<(), Error> {
        let client = self.connection.client().await?;
        if !self.watch {
            return Ok(print(&self.output.of(&self.wanted.read(&client).await?, text)?)?);
        }
        tokio::select! {
            () = shutdown_signal()? => Ok(()),
            ended = self.follow(&client) => match ended {
                Err(Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                ended => ended,
            },
        }
    }

    async fn follow(&self, client: &Client) -> Result<(), Error> {
        let (mut screen, mut began) = (Screen::new(), Instant::now());
        let (mut report, mut shown) = (self.wanted.read(client).await?, None);
        let mut now = report.clone();
        loop {
            if shown.as_ref() != Some(&now) {
                match self.output {
                    Format::Table => screen.replace(&Timestamp::now().strftime("%FT%TZ").to_string(), &text(&now))?,
                    Format::Json => writeln!(
                        io::stdout(),
                        "{}",
                        escape::json(&serde_json::to_string(&now).map_err(io::Error::from)?)
                    )?,
                }
                shown = Some(now);
            }
            sleep(PERIOD.max(began.elapsed() * REST)).await;
            began = Instant::now();
            let trouble = self.wanted.read(client).await.map(|read| report = read).err();
            now = report.clone();
            now.notes.extend(trouble.map(|error| format!("Trying again: {}", error.as_report())));
        }
    }
}

impl Wanted {
    fn has(&self, node: &Node, cluster: &Cluster) -> bool {
        let is_named = self.nodes.iter().any(|name| name == node.name());
        let is_in_pool = self.pools.is_empty() || node.pool.as_ref().is_some_and(|pool| self.pools.contains(pool));
        is_in_pool && if self.nodes.is_empty() { cluster.covers(node) || node.topology.is_some() } else { is_named }
    }

    pub(in crate::cli) async fn read(&self, client: &Client) -> Result<Report, Error> {
        self.report(&Survey::read(client, |node, cluster| self.has(node, cluster)).await?)
    }

    pub(in crate::cli) fn report(&self, survey: &Survey) -> Result<Report, Error> {
        let cluster = &survey.cluster;
        let needed = [Part::Topologies, Part::Operator, Part::Pools];
        if let Some(cause) =
            needed.iter().take(if self.pools.is_empty() { 1 } else { 3 }).find_map(|it| cluster.unread.get(it))
        {
            return Err(Error::Unread(cause.clone()));
        }
        if let Some(name) = self.nodes.iter().find(|name| cluster.node(name).is_none()) {
            return Err(Error::NotFound(format!("node {name}")));
        }
        let pools: BTreeSet<_> = cluster.nodes.iter().filter_map(|node| node.pool.as_ref()).collect();
        if let Some(name) = self.pools.iter().find(|name| !pools.contains(name)) {
            let known = Some(some(&Vec::from_iter(pools), ", ")).filter(|it| !it.is_empty()).unwrap_or("none".into());
            return Err(Error::NotFound(format!(
                "node in a pool {name}; the node groups' pools with nodes are {known}"
            )));
        }
        let nodes: Vec<_> = cluster.nodes.iter().filter(|node| self.has(node, cluster)).collect();
        let mut by_pool = BTreeMap::<_, Vec<_>>::new();
        nodes.iter().for_each(|node| by_pool.entry(&node.pool).or_default().push(*node));
        let stale = nodes.iter().filter(|it| it.topology.is_some() && finding::unrefreshed(it, cluster).is_some());
        let stale: Vec<_> = stale.map(|node| node.name()).collect();
        let mut notes = survey.notes();
        notes.extend(
            (!stale.is_empty())
                .then(|| format!("Nothing refreshes the zones of {}. See `coppice check`.", some(&stale, ", "))),
        );
        Ok(Report {
            pools: by_pool.into_iter().map(|(name, nodes)| Pool::new(name.clone(), &nodes, cluster)).collect(),
            nodes: nodes.into_iter().map(NodeZones::of).collect(),
            notes,
        })
    }
}

impl Pool {
    fn new(name: Option<String>, nodes: &[&Node], cluster: &Cluster) -> Self {
        let room = room::largest(nodes.iter().copied()).filter(|_| cluster.knows(Part::Pods));
        let message = match &room {
            Some(it) => {
                let is_odd = it.amounts.of(&Resource::Cpu) % (2 * CPU) != 0;
                let may_refuse = is_odd && matches!(it.node.kubelet, Kubelet::Forbidden);
                let doubt =
                    if may_refuse { ", or one CPU fewer if its kubelet gives out only whole cores" } else { "" };
                let (amounts, node) = (it.amounts.phrase(), it.node.name());
                format!("the largest pod that fits has {amounts}, on {node} zone {}{doubt}", it.zone)
            }
            None if cluster.knows(Part::Pods) => "no pod with CPUs of its own fits".into(),
            None => "the largest pod that fits is not known, since the pods cannot be read".into(),
        };
        let whole = |amounts: &Amounts| amounts.iter().map(|(it, amount)| (it.clone(), amount / unit(it))).collect();
        let largest = room.map(|it| Largest {
            node: it.node.name().into(),
            zone: zone_name(it.zone),
            resources: whole(&it.amounts),
        });
        Self { name, largest, message }
    }
}

impl NodeZones {
    fn of(node: &Node) -> Self {
        let amounts = |zone: &Zone| {
            let resources = zone.resources.iter().map(|(it, stock)| {
                (it.clone(), Free { available: stock.available / unit(it), allocatable: stock.allocatable / unit(it) })
            });
            ZoneAmounts { name: zone.name(), resources: resources.collect() }
        };
        let zones = node.topology.iter().flat_map(|it| &it.zones).map(amounts).collect();
        Self { name: node.name().into(), pool: node.pool.clone(), zones }
    }
}

pub(in crate::cli) fn text(report: &Report) -> String {
    let pool = |pool: &Pool| {
        let name = pool.name.as_ref().map_or("Outside the pools".into(), |name| format!("Pool {name}"));
        paragraph("", &format!("{name}: {}.", pool.message))
    };
    if report.nodes.is_empty() {
        return join([vec!["No node publishes zones. `coppice check` tells why.".into()], note_lines(&report.notes)]);
    }
    let fits = |lines: &Vec<String>, width| lines.iter().all(|line| measure_text_width(line) < width);
    let with_bars = table::terminal()
        .and_then(|(width, _)| [BAR, BAR / 2].map(|bar| rows(report, bar)).into_iter().find(|it| fits(it, width)));
    join([
        report.pools.iter().flat_map(pool).collect(),
        note_lines(&report.notes),
        with_bars.unwrap_or_else(|| rows(report, 0)),
    ])
}

/// A row for each zone, and a column for each resource that some zone has.
fn rows(report: &Report, bar: usize) -> Vec<String> {
    let stocks = report.nodes.iter().flat_map(|node| &node.zones).flat_map(|zone| &zone.resources);
    let resources: BTreeSet<_> = stocks.filter(|(_, it)| it.allocatable > 0).map(|(resource, _)| resource).collect();
    let titles = resources.iter().map(|it| format!("FREE {}", table::cell(it.noun())));
    let mut rows = vec![["NODE", "POOL", "ZONE"].map(String::from).into_iter().chain(titles).collect::<Vec<_>>()];
    for node in &report.nodes {
        let start = |zone: &str| [node.name.as_str(), node.pool.as_deref().unwrap_or("-"), zone].map(table::cell);
        if node.zones.is_empty() {
            rows.push(start("none").into());
        }
        for zone in &node.zones {
            let amounts = resources.iter().map(|resource| match zone.resources.get(resource) {
                Some(&Free { available, allocatable: allocatable @ 1.. }) => {
                    let [free, all] = [available, allocatable].map(|it| resource.number(it * unit(resource)));
                    let [done, total] = [available, allocatable].map(|it| usize::try_from(it).unwrap_or(0));
                    let gauge =
                        if bar > 0 { table::bar(&Style::new().green(), done, total, bar) + " " } else { String::new() };
                    format!("{gauge}{free}/{all}")
                }
                _ => "-".into(),
            });
            rows.push(start(zone.name.trim_start_matches("node-")).into_iter().chain(amounts).collect());
        }
    }
    table::columns(&rows)
}
