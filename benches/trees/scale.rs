//! A cold start at one size, and then edits to one group at a time.

use std::time::Instant;

use tokio::time::sleep;

use crate::{
    Result,
    contender::{Contender, passes},
    gateway::{Gateway, LATENCY},
    results::{Backend, Measure, Results},
    site::Site,
    trial::{EVENT_DELAY, PATIENCE, Trial},
};

pub(crate) async fn run(
    contender: &Contender,
    backend: Backend,
    trees: usize,
    edits: u32,
    results: &mut Results,
) -> Result<()> {
    let mut record = |measure, value| results.add(backend, trees, measure, &contender.name(), value);
    let site = Site::new(backend, trees).await?;
    let gateway = match backend {
        Backend::Real => None,
        Backend::Memory => Some(Gateway::start(site.cluster.client(), LATENCY).await?),
    };
    let began = Instant::now();
    let mut trial = Trial::start(contender, &[], site, gateway, trees).await?;
    record(Measure::ColdStart, trial.cold_start.as_secs_f64());
    if !contender.is_operator() {
        return Ok(());
    }
    trial.become_available().await?;
    // Events about a long start come late, and would be put down to the first edit.
    if began.elapsed() > EVENT_DELAY {
        sleep(EVENT_DELAY).await;
    }
    let mut requests = trial.requests().await?;
    record(Measure::ColdStartRequests, requests.all);
    record(Measure::ColdStartWrites, requests.writes);
    record(Measure::ColdStartCpu, trial.process.cpu()?.as_secs_f64());

    for edit in 0..edits as usize {
        // Spread evenly, since an operator that walks the groups in order reaches the later ones later.
        let group = (2 * edit + 1) * trees / (2 * edits as usize);
        let (passed, cpu) = (passes(trial.metrics).await?, trial.process.cpu()?);
        let took = trial.edit(group..group + 1, PATIENCE).await?.ok_or("an edit did not reach its DaemonSet")?;
        record(Measure::Edit, took.as_secs_f64());
        // A real pod takes long enough to start for the status to say so in between.
        trial.settle(&["Progressing", "Available"]).await?;
        let before_scrape = trial.process.cpu()?;
        if let Some((before, after)) = passed.zip(passes(trial.metrics).await?) {
            record(Measure::EditPasses, after - before);
        }
        // Serving the metrics is no part of the edit.
        let cpu = cpu + trial.process.cpu()?.saturating_sub(before_scrape);
        trial.report_pods(group..group + 1, true).await?;
        trial.settle(&["Available"]).await?;
        record(Measure::EditCpu, trial.process.cpu()?.saturating_sub(cpu).as_secs_f64());
        let earlier = std::mem::replace(&mut requests, trial.requests().await?);
        record(Measure::EditRequests, (requests - earlier).all);
        record(Measure::EditWrites, (requests - earlier).writes);
    }
    record(Measure::PeakMemory, trial.process.peak_mebibytes()?);
    Ok(())
}
