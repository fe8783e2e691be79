//! What many node groups cost an operator, measured from outside its process.
//!
//! `docs/contributing/performance.md` has the method and the figures.

#![allow(clippy::disallowed_types, clippy::disallowed_methods, reason = "a benchmark runs on the real clock")]

mod baseline;
mod contender;
mod cost;
mod fleet;
mod gateway;
mod isolation;
mod plot;
mod process;
mod results;
mod roots;
mod scale;
mod site;
mod trial;

use std::{
    fs,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use clap::{Parser, ValueEnum};
use tokio::runtime::Runtime;

use self::{
    baseline::{Baseline, Manifests},
    contender::Contender,
    cost::Subject,
    results::{Backend, Results},
    roots::{Child, Library},
};

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T> = std::result::Result<T, Error>;

/// Measures Coppice beside other controllers. See docs/contributing/performance.md
#[derive(Parser)]
struct Arguments {
    /// The cases to run
    #[arg(long, value_name = "CASE,...", value_delimiter = ',', default_value = "scale,isolation,roots")]
    cases: Vec<Case>,
    /// Run every case
    #[arg(long, conflicts_with = "cases")]
    all_cases: bool,
    /// The numbers of node groups on the real API server; 0 for none
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "10,1000")]
    real: Vec<usize>,
    /// The numbers of node groups on the in-memory API; 0 for none
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "10000")]
    memory: Vec<usize>,
    /// The number of small roots
    #[arg(long, value_name = "N", default_value = "5000")]
    roots: NonZeroUsize,
    /// The number of clusters in the case `fleet`. A fifth of them hang
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u16).range(5..=2000))]
    clusters: u16,
    /// The API that holds the roots in the cases `roots` and `shards`
    #[arg(long, value_name = "API", default_value = "real")]
    roots_api: Backend,
    /// Divide the sizes of the cases from `rendered` on by this, for a quick trial
    #[arg(long, value_name = "N", default_value = "1")]
    shrink: NonZeroUsize,
    /// Leave out the cases with slow or waiting neighbours
    #[arg(long)]
    no_isolation: bool,
    /// How many edits to time after each cold start
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000))]
    edits: u32,
    /// How many cold starts to make at each size
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100))]
    starts: u32,
    /// Another build of coppice to measure in the operator's cases. Its file name heads its column
    #[arg(long, value_name = "PATH")]
    build: Vec<PathBuf>,
    /// Another operator's binary to measure on the real API server. It must take the Go operator's flags
    #[arg(long, value_name = "PATH")]
    against: Vec<PathBuf>,
    /// Measure only these: coppice, horizontal, sequential, floor, reconciler, kube, or the file name of another build or operator
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Measure nothing, and draw the table and the plot from saved results
    #[arg(long, value_name = "JSON")]
    from: Option<PathBuf>,
    /// Be a baseline, as a child of the benchmark
    #[arg(long, hide = true)]
    serve: Option<Baseline>,
    #[command(flatten)]
    child: Child,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Case {
    /// A cold start and edits, at each size of --real and --memory
    Scale,
    /// Edits beside slow or waiting groups
    Isolation,
    /// Small roots with one tree each, on coppice-actors and on kube's Controller
    Roots,
    /// Their cold start in memory, at --roots and at ten times as many
    Growth,
    /// Their cold start on three shards, each a process
    Shards,
    /// An edit to all trees of one root under a budget of 10, at each size of --memory
    Rollout,
    /// One root with a tree in each of --clusters in-memory clusters
    Fleet,
    /// 3 groups beside 300 rendered MachineConfigs of 300 kB
    Rendered,
    /// 3 groups with 2,000 nodes of 18 kB
    Nodes,
    /// A rollout over 200 pools of 10 such nodes, and `coppice gather` after it
    Pools,
    /// A rollout over 50 and 500 pools, without a budget and with one
    Budget,
    /// 128 clients on each port that never finish 380 kB of headers
    Headers,
    /// 500 and 1,000 groups with one selector, over as many pools
    Overlap,
    /// `coppice plan` for one more of 5,000 and 10,000 podExcludes
    Excludes,
    /// `coppice plan` for 8 MB of numbers, and for 1 MB nested 60 deep
    Files,
    /// `coppice why`, `zones` and `check` on 5,000 nodes with 100,000 pods
    Placement,
}

impl Arguments {
    fn has_case(&self, case: Case) -> bool {
        (self.all_cases || self.cases.contains(&case)) && !(case == Case::Isolation && self.no_isolation)
    }

    fn has_contender(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|only| only == name)
    }

    fn contenders(&self) -> Result<Vec<Contender>> {
        let mut all = Contender::all(&self.build, &self.against)?;
        let names: Vec<_> = all
            .iter()
            .map(Contender::name)
            .chain([Library::Reconciler, Library::Kube].map(|it| it.name().into()))
            .collect();
        if let Some(twice) = names.iter().find(|name| names.iter().filter(|other| other == name).count() > 1) {
            return Err(format!("two contenders are named {twice}; copy the binary to another file name").into());
        }
        if let Some(unknown) = self.only.iter().find(|name| !names.contains(name)) {
            return Err(format!("--only: {unknown} is none of {}", names.join(", ")).into());
        }
        all.retain(|contender| self.has_contender(&contender.name()));
        Ok(all)
    }
}

/// Two threads, as `coppice` has, since the baselines run in this binary too.
fn runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()
}

/// As `coppice` does, so that the baselines pay no more for a connection.
#[allow(deprecated, reason = "it is the provider that `coppice` has")]
fn use_cheap_handshakes() {
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    let _ = provider.install_default();
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(baseline) = arguments.serve {
        use_cheap_handshakes();
        return runtime()?.block_on(baseline.serve());
    }
    if let Some(library) = arguments.child.serve_roots {
        return arguments.child.serve(library);
    }
    if !arguments.bench {
        println!("The benchmark runs only under `cargo bench`.");
        return Ok(());
    }
    let (json, svg) = (arguments.from.clone().unwrap_or(scratch_file("trees.json")), scratch_file("trees.svg"));
    if arguments.from.is_none() {
        runtime()?.block_on(measure(&arguments, &json))?;
    }
    let results = Results::load(&json).map_err(|error| format!("cannot read {}: {error}", json.display()))?;
    fs::write(&svg, plot::draw(&results)?)?;
    println!("{}\nResults: {}\nPlot: {}", results.table(), json.display(), svg.display());
    Ok(())
}

/// A file in cargo's folder for the output of benchmarks.
fn scratch_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

async fn measure(arguments: &Arguments, json: &Path) -> Result<()> {
    let contenders = arguments.contenders()?;
    Manifests::render()?;
    let mut results = Results::default();
    results.save(json)?;
    for case in Case::value_variants().iter().filter(|case| arguments.has_case(**case)) {
        let outcome = run(*case, arguments, &contenders, &mut results).await;
        results.save(json)?;
        outcome?;
    }
    Ok(())
}

async fn run(case: Case, arguments: &Arguments, contenders: &[Contender], results: &mut Results) -> Result<()> {
    match case {
        Case::Scale => {
            let real = arguments.real.iter().map(|trees| (Backend::Real, *trees));
            let memory = arguments.memory.iter().map(|trees| (Backend::Memory, *trees));
            for (backend, trees) in real.chain(memory).filter(|(_, trees)| *trees > 0) {
                // The contenders take turns, so that a machine that slows down slows them alike.
                for contender in (0..arguments.starts).flat_map(|_| contenders).filter(|it| it.runs_on(backend)) {
                    eprintln!("{trees} trees, {backend}: {}", contender.name());
                    scale::run(contender, backend, trees, arguments.edits, results).await?;
                }
            }
        }
        Case::Isolation => {
            for contender in contenders.iter().filter(|it| it.is_operator()) {
                eprintln!("slow and waiting neighbours: {}", contender.name());
                isolation::run(contender, results).await?;
            }
        }
        Case::Roots => {
            let libraries = (0..arguments.starts).flat_map(|_| Library::ALL);
            for library in libraries.filter(|it| arguments.has_contender(it.name())) {
                eprintln!("{} roots, {}: {}", arguments.roots, arguments.roots_api, library.name());
                roots::run(library, arguments.roots_api, arguments.roots.get(), arguments.edits, results).await?;
            }
            if arguments.has_contender("floor") {
                roots::idle_actors(arguments.roots_api, arguments.roots.get(), results).await?;
            }
        }
        Case::Growth => {
            for roots in [1, 10].map(|times| times * arguments.roots.get()) {
                let libraries = (0..arguments.starts).flat_map(|_| Library::ALL);
                for library in libraries.filter(|it| arguments.has_contender(it.name())) {
                    eprintln!("{roots} roots, in memory: {}", library.name());
                    roots::start_only(library, roots, results).await?;
                }
            }
        }
        Case::Shards | Case::Rollout | Case::Fleet if !arguments.has_contender(Library::Coppice.name()) => {}
        Case::Shards => {
            eprintln!("{} roots, {}: three shards", arguments.roots, arguments.roots_api);
            roots::sharded(arguments.roots_api, arguments.roots.get(), results).await?;
        }
        Case::Rollout => {
            for trees in arguments.memory.iter().filter(|trees| **trees > 0) {
                eprintln!("a rollout over {trees} trees");
                roots::rollout::run(*trees, results).await?;
            }
        }
        Case::Fleet => {
            eprintln!("a fleet of {} clusters", arguments.clusters);
            fleet::run(arguments.clusters.into(), arguments.edits, results).await?;
        }
        Case::Rendered => each_build(case, arguments, contenders, results, cost::cluster::rendered_configs).await?,
        Case::Nodes => each_build(case, arguments, contenders, results, cost::cluster::nodes).await?,
        Case::Pools => each_build(case, arguments, contenders, results, cost::pools::large_rollout).await?,
        Case::Budget => each_build(case, arguments, contenders, results, cost::pools::budget).await?,
        Case::Headers => each_build(case, arguments, contenders, results, cost::clients::unfinished_headers).await?,
        Case::Overlap => each_build(case, arguments, contenders, results, cost::cluster::overlapping_groups).await?,
        Case::Excludes => each_build(case, arguments, contenders, results, cost::plan::one_more_exclude).await?,
        Case::Files => each_build(case, arguments, contenders, results, cost::plan::large_files).await?,
        Case::Placement => each_build(case, arguments, contenders, results, cost::placement::large_cluster).await?,
    }
    Ok(())
}

async fn each_build(
    case: Case,
    arguments: &Arguments,
    contenders: &[Contender],
    results: &mut Results,
    run: impl AsyncFn(Subject<'_>) -> Result<()>,
) -> Result<()> {
    let builds = (0..arguments.starts).flat_map(|_| contenders).filter_map(|it| Some((it, it.coppice()?)));
    for (contender, binary) in builds {
        eprintln!("{case:?}: {}", contender.name());
        run(Subject { contender, binary, shrink: arguments.shrink.get(), results }).await?;
    }
    Ok(())
}
