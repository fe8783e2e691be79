//! Churn on a real API server, which is killed twice, while the operator's use of resources is sampled.
//!
//! It reads `/proc`, so it needs Linux, and it measures the whole process, so it must run alone.

use std::time::Duration;

use coppice_actors::{Election, Runtime};
use coppice_sandbox::scenario;
use prometheus_client::{encoding::text, registry::Registry};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::setting;
use crate::{
    kinds::DAEMON_SET,
    stage::{NODES, custom, plain, with_period},
    world::{NAMESPACE, World},
};

const TREES: usize = 200;
const ROUNDS: u32 = 10;

#[derive(Clone, Copy, Debug)]
struct Usage {
    resident_kib: usize,
    tasks: usize,
    sockets: usize,
    subscriptions: usize,
}

fn usage(registry: &Registry) -> Usage {
    let number = |text: &str, name: &str| -> usize {
        text.lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    let mut metrics = String::new();
    text::encode(&mut metrics, registry).unwrap();
    let targets = std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    Usage {
        resident_kib: number(&std::fs::read_to_string("/proc/self/status").unwrap(), "VmRSS:"),
        tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
        sockets: targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count(),
        subscriptions: number(&metrics, "coppice_subscriptions "),
    }
}

/// Finishes the rollouts of these pools, and of all pods, until the resource is Available.
async fn settle(world: &World, rolling: &[&str]) {
    let advance = async || {
        for pool in rolling {
            world.settle_pool(pool).await;
        }
        for set in world.list(DAEMON_SET).await {
            if set["status"]["observedGeneration"] != set["metadata"]["generation"] {
                let name = set["metadata"]["name"].as_str().unwrap();
                world.report_pods(name.trim_start_matches("numaresourcesoperator-"), NODES, NODES).await;
            }
        }
        sleep(Duration::from_millis(500)).await;
        world.verdict().await
    };
    world.until(advance, "Available").await;
}

#[scenario(real(needs = "COPPICE_TEST_SOAK_MINUTES"))]
async fn resources_stay_flat_under_churn_and_outages(mut world: World) {
    let pools: Vec<_> = (0..TREES).map(|number| format!("pool-{number}")).collect();
    for pool in &pools {
        world.add_bare_pool(pool).await;
    }
    let base: Vec<Value> = pools.iter().map(|pool| plain(pool)).collect();
    world.set_groups(base.clone()).await;
    // Not behind the proxy, whose log would grow.
    world.config.election = Some(Election::new(NAMESPACE, "operator", "only"));
    let (mut runtime, mut registry) =
        (Runtime::with_config(world.cluster.client(), world.config.clone()), Registry::default());
    coppice_operator::add_to(&mut runtime, world.settings.clone());
    runtime.register_metrics(&mut registry);
    let operator = tokio::spawn(runtime.run(std::future::pending()));
    settle(&world, &[]).await;

    let round_length = Duration::from_secs(60 * setting("COPPICE_TEST_SOAK_MINUTES").unwrap()) / ROUNDS;
    let (mut rng, mut samples, mut edits) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
    for round in 1..=ROUNDS {
        let (end, mut kill) = (Instant::now() + round_length, [3, 7].contains(&round));
        while Instant::now() < end {
            let (mut groups, rebooted) = (base.clone(), rng.usize(..4));
            groups[rebooted] = custom(&pools[rebooted]);
            for _ in 0..5 {
                let edited = rng.usize(..TREES);
                groups[edited] = with_period(groups[edited].take(), &format!("{}s", rng.u8(1..)));
            }
            groups.swap_remove(rng.usize(4..TREES));
            for groups in [groups, base.clone()] {
                world.set_groups(groups).await;
                if std::mem::take(&mut kill) {
                    world.cluster.restart().await.unwrap();
                }
                settle(&world, &[&pools[rebooted]]).await;
                edits += 1;
            }
        }
        samples.push(usage(&registry));
        eprintln!("round {round}, after {edits} edits: {:?}", samples.last().unwrap());
    }
    assert!(!operator.is_finished());

    // The first rounds warm up the allocator and the connection pool, and the rest may not exceed them by much.
    let (early, late) = samples.split_at(4);
    let peak = |samples: &[Usage], value: fn(&Usage) -> usize| samples.iter().map(value).max().unwrap();
    let grew = |value| peak(late, value) > peak(early, value) * 11 / 10 + 8;
    assert!(
        !grew(|usage| usage.resident_kib) && !grew(|usage| usage.tasks) && !grew(|usage| usage.sockets),
        "{samples:#?}"
    );
    assert!(samples.iter().all(|usage| usage.subscriptions.abs_diff(samples[0].subscriptions) <= 8), "{samples:#?}");
}
