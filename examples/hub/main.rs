//! A control plane in one process: the NUMA operator as a library, beside controllers that provision clusters.
//!
//! `cargo run --example hub` shows it on the in-memory API, and `-- --real` on real API servers.

mod agent;
mod deployment;
mod install;
mod kinds;
mod samples;
mod site;
#[cfg(test)]
mod tests;
mod tour;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    use std::process::ExitCode;
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<(), Failure> {
    use coppice_sandbox::Cluster;
    let (hub, spoke) = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => (Cluster::memory(), Cluster::memory()),
        [flag] if flag == "--real" => (Cluster::real().await?, Cluster::real().await?),
        other => return Err(format!("unexpected arguments {other:?}: the only one is --real").into()),
    };
    kinds::install(&hub, &spoke).await?;
    tour::run(&hub, &spoke, install::COOL_DOWN).await
}
