//! What many node groups cost an operator, measured from outside its process.
//!
//! `docs/performance.md` has the method and the figures.

mod baseline;
mod contender;
mod gateway;
mod isolation;
mod plot;
mod results;
mod scale;
mod site;
mod trial;

use std::{
    fs,
    path::{Path, PathBuf},
};

use clap::Parser;

use self::{
    baseline::{Baseline, Manifests},
    contender::Contender,
    results::{Backend, Results},
};

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T> = std::result::Result<T, Error>;

#[derive(Parser)]
struct Arguments {
    /// The numbers of node groups on the real API server; 0 for none
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "10,100,1000")]
    real: Vec<usize>,
    /// The numbers of node groups on the in-memory API; 0 for none
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1000,10000")]
    memory: Vec<usize>,
    /// Leave out the cases with slow or waiting neighbours
    #[arg(long)]
    no_isolation: bool,
    /// How many edits to time after each cold start
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    edits: u32,
    /// How many cold starts to make at each size
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100))]
    starts: u32,
    /// Another operator's binary to measure on the real API server. It must take the Go operator's flags
    #[arg(long, value_name = "PATH")]
    against: Vec<PathBuf>,
    /// Measure only these: coppice, horizontal, sequential, floor, or the file name of another operator
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Measure nothing, and draw the table and the plot from saved results
    #[arg(long, value_name = "JSON")]
    from: Option<PathBuf>,
    /// Be a baseline, as a child of the benchmark
    #[arg(long, hide = true)]
    serve: Option<Baseline>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

// Two threads, as `coppice` has, since the baselines run in this binary too.
#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(baseline) = arguments.serve {
        return baseline.serve().await;
    }
    if !arguments.bench {
        println!("The benchmark runs only under `cargo bench`.");
        return Ok(());
    }
    let (json, svg) = (arguments.from.clone().unwrap_or(scratch_file("trees.json")), scratch_file("trees.svg"));
    if arguments.from.is_none() {
        measure(&arguments, &json).await?;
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
    let contenders = Contender::choose(&arguments.against, &arguments.only)?;
    Manifests::render()?;
    let real = arguments.real.iter().map(|trees| (Backend::Real, *trees));
    let memory = arguments.memory.iter().map(|trees| (Backend::Memory, *trees));
    let mut results = Results::default();
    results.save(json)?;
    for (backend, trees) in real.chain(memory).filter(|(_, trees)| *trees > 0) {
        // The contenders take turns, so that a machine that slows down slows them alike.
        for contender in (0..arguments.starts).flat_map(|_| &contenders).filter(|it| it.runs_on(backend)) {
            eprintln!("{trees} trees, {backend}: {}", contender.name());
            scale::run(contender, backend, trees, arguments.edits, &mut results).await?;
            results.save(json)?;
        }
    }
    for contender in contenders.iter().filter(|it| it.is_operator() && !arguments.no_isolation) {
        eprintln!("slow and waiting neighbours: {}", contender.name());
        isolation::run(contender, &mut results).await?;
        results.save(json)?;
    }
    Ok(())
}
