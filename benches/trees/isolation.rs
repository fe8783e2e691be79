//! What slow and waiting groups cost the others, on the real API server behind a gateway.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use tokio::time::{sleep, timeout};

use crate::{
    Result,
    contender::Contender,
    gateway::{Gateway, SLOW_WRITE},
    results::{Backend, Measure, Results},
    site::{Site, exporter},
    trial::{EVENT_DELAY, PATIENCE, Trial},
};

/// An edit that has not arrived by then is recorded as taking longer.
pub(crate) const LIMIT: Duration = Duration::from_secs(20);
const SAMPLES: usize = 9;
/// The second is more than can have a request in flight.
const STUCK: [usize; 2] = [100, 300];
const WAITING_AMONG: usize = 50;
const WAIT: Duration = Duration::from_secs(15);

pub(crate) async fn run(contender: &Contender, results: &mut Results) -> Result<()> {
    let mut record = |trees, measure, value| results.add(Backend::Real, trees, measure, &contender.name(), value);
    let seconds = |took: Option<Duration>| took.map_or(LIMIT.as_secs_f64(), |took| took.as_secs_f64());

    // Both groups are edited at once, and the second is timed.
    let mut pair = start(contender, 2).await?;
    for _ in 0..SAMPLES {
        record(2, Measure::Undisturbed, seconds(pair.edit(0..2, LIMIT).await?));
        pair.settle(&["Progressing", "Available"]).await?;
    }
    gateway(&pair)?.slow_down([exporter(0)]);
    let began = Instant::now();
    for _ in (0..SAMPLES).take_while(|_| began.elapsed() < SLOW_WRITE) {
        record(2, Measure::BesideSlowWrites, seconds(pair.edit(0..2, LIMIT).await?));
        sleep(Duration::from_millis(400)).await;
    }
    gateway(&pair)?.slow_down([]);
    pair.site.start_rollout(0).await?;
    sleep(SLOW_WRITE).await;

    // These mostly wait, so they share the time. Each has a server and a process of its own.
    let mut crowds = Vec::new();
    for stuck in STUCK {
        crowds.push((stuck, start(contender, stuck + 1).await?));
    }
    let mut waiting = start(contender, WAITING_AMONG).await?;
    waiting.edit(0..1, PATIENCE).await?;
    waiting.report_pods(0..1, false).await?;
    waiting.settle(&["Progressing", "Available"]).await?;
    let beside_rollout = pair.edit(1..2, LIMIT);
    let beside_stuck = try_join_all(crowds.iter_mut().zip([1, 3]).map(async |((stuck, crowd), delay)| {
        sleep(Duration::from_secs(delay)).await;
        gateway(crowd)?.slow_down((0..*stuck).map(exporter));
        crowd.site.edit(0..*stuck).await?;
        timeout(PATIENCE, gateway(crowd)?.slowed()).await?;
        crowd.edit(*stuck..*stuck + 1, LIMIT).await
    }));
    let while_waiting = async {
        sleep(EVENT_DELAY).await;
        let before = waiting.requests().await?;
        sleep(WAIT).await;
        Ok(waiting.requests().await? - before)
    };
    let (beside_rollout, beside_stuck, requests) = tokio::try_join!(beside_rollout, beside_stuck, while_waiting)?;
    record(2, Measure::BesideRollout, seconds(beside_rollout));
    for (stuck, took) in STUCK.into_iter().zip(beside_stuck) {
        record(stuck, Measure::BesideStuck, seconds(took));
    }
    record(WAITING_AMONG, Measure::WaitingRequests, requests.all);
    Ok(())
}

async fn start(contender: &Contender, trees: usize) -> Result<Trial> {
    let site = Site::new(Backend::Real, trees).await?;
    let gateway = Gateway::start(site.cluster.client(), Duration::ZERO).await?;
    let mut trial = Trial::start(contender, &[], site, Some(gateway), trees).await?;
    trial.become_available().await?;
    Ok(trial)
}

fn gateway(trial: &Trial) -> Result<&Gateway> {
    trial.gateway.as_ref().ok_or_else(|| "the trial has no gateway".into())
}
