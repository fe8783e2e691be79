//! Seeded histories of edits and faults.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
};

use coppice_sandbox::Failure;
use sha2::{Digest, Sha256};

use crate::site::simulation;

#[test]
fn every_history_keeps_the_promises() -> Result<(), Failure> {
    simulation().search(60)
}

fn seeds() -> std::ops::Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = setting("COPPICE_TEST_SEED").unwrap_or(0);
    first..first.saturating_add(setting("COPPICE_TEST_HISTORIES").unwrap_or(10))
}

/// Goes on after a failure, to show how common each is.
#[test]
#[ignore = "it is for looking into failures, and repeats the search"]
fn count_the_seeds_that_break_each_promise() {
    let (simulation, began, mut broken) = (simulation(), std::time::Instant::now(), BTreeMap::<_, Vec<_>>::new());
    for seed in seeds() {
        if let Some(problem) = simulation.problem(&simulation.history(seed)) {
            broken.entry(problem.split(':').next().unwrap().to_owned()).or_default().push(seed);
        }
    }
    println!("seeds {:?} took {:.1?}", seeds(), began.elapsed());
    for (promise, seeds) in &broken {
        println!("{} times, first {:?}: {promise}", seeds.len(), &seeds[..seeds.len().min(8)]);
    }
    assert!(broken.is_empty());
}

/// Each line ends with the promise that the history breaks, if any, so a long comparison is also a search.
fn digests(seeds: impl Iterator<Item = u64>) -> BTreeSet<String> {
    let simulation = simulation();
    let digest = |seed| {
        let trace = simulation.trace(&simulation.history(seed));
        format!("trace {seed} {:x} {}", Sha256::digest(&trace), trace.rsplit('\n').next().unwrap_or_default())
    };
    seeds.map(|seed| digest(seed).trim_end().to_owned()).collect()
}

/// The other process plays the seeds in the opposite order, so that no history can depend on those before it.
#[test]
fn a_seed_gives_the_same_requests_in_another_process() {
    let mut other = Command::new(std::env::current_exe().unwrap());
    other.args(["--exact", "random::print_the_traces", "--ignored", "--nocapture"]);
    let other = std::thread::spawn(move || other.output().unwrap());
    let (ours, theirs) = (digests(seeds()), String::from_utf8(other.join().unwrap().stdout).unwrap());
    let theirs: BTreeSet<_> = theirs.lines().map(str::to_owned).collect();
    assert_eq!(Vec::from_iter(ours.difference(&theirs)), [""; 0]);
    println!("{} seeds replay", ours.len());
    assert_eq!(Vec::from_iter(ours.iter().filter(|line| line.split(' ').count() > 3)), [""; 0]);
}

#[test]
#[ignore = "another test runs it as a child process"]
fn print_the_traces() {
    digests(seeds().rev()).iter().for_each(|line| println!("\n{line}"));
}
