//! Many small roots, each with one tree and one ConfigMap, on the runtime alone.

mod child;
mod floor;
mod notes;
mod on_actors;
mod on_kube;
mod on_reconciler;
mod resource;
pub(crate) mod rollout;

use std::time::{Duration, Instant};

use tokio::time::sleep;

pub(crate) use self::child::{Child, Library};
use self::{child::Usage, notes::Notes};
use crate::{
    Result,
    results::{Backend, Measure, Results},
};

const EDITS: usize = 200;
const SHARDS: [&str; 3] = ["a", "b", "c"];

/// A cold start, a run of edits, and restarts with and without an edit.
pub(crate) async fn run(
    library: Library,
    backend: Backend,
    roots: usize,
    samples: u32,
    results: &mut Results,
) -> Result<()> {
    let mut record = |measure, value| results.add(backend, roots, measure, library.name(), value);
    let mut notes = Notes::create(backend, roots, &[]).await?;
    let mut process = notes.start(library, &[])?;
    notes.settle([&mut process]).await?;
    let (writes, cpu, passes) = (notes.writes(), process.cpu()?, child::passes(&mut process)?);
    record(Measure::RootsWrites, writes);
    record(Measure::RootsCpu, cpu.as_secs_f64());

    let edits = EDITS.min(roots);
    for edit in 0..edits {
        notes.edit(edit * roots / edits).await?;
    }
    notes.settle([&mut process]).await?;
    record(Measure::RootsEditsCpu, process.cpu()?.saturating_sub(cpu).as_secs_f64());
    record(Measure::RootsEditsPasses, (child::passes(&mut process)? - passes) as f64);
    record(Measure::RootsEditsWrites, notes.writes() - writes);

    // A list is in the order of the names, so this one's first pass comes last.
    let last = (0..roots).max_by_key(usize::to_string).unwrap_or_default();
    let mut copy = notes.follow(last).await?;
    for _ in 0..samples {
        record(Measure::RootsIdleEdit, notes.timed_edit(last, &mut copy).await?.as_secs_f64());
        sleep(Duration::from_millis(300)).await;
    }
    drop(process);
    for _ in 0..samples {
        let mut process = notes.start(library, &[])?;
        child::await_passes(&mut process, roots).await?;
        while !process.is_idle_for(Duration::from_millis(300)).await? {}
        record(Measure::RootsRestartCpu, process.cpu()?.as_secs_f64());
        drop(process);

        let mut process = notes.start(library, &[])?;
        child::await_passes(&mut process, 1).await?;
        record(Measure::RootsRestartEdit, notes.timed_edit(last, &mut copy).await?.as_secs_f64());
        while !process.is_idle_for(Duration::from_millis(300)).await? {}
    }
    drop((copy, notes));

    // Counting slows each allocation, so the heap has a run of its own.
    let notes = Notes::create(backend, roots, &[]).await?;
    let mut process = notes.start(library, &["--count-heap"])?;
    notes.settle([&mut process]).await?;
    let Usage { tasks, heap_bytes } = serde_json::from_slice(&process.finish().await?)?;
    record(Measure::RootTasks, tasks as f64 / roots as f64);
    record(Measure::RootHeap, heap_bytes as f64 / 1024.0 / roots as f64);
    Ok(())
}

pub(crate) async fn idle_actors(backend: Backend, roots: usize, results: &mut Results) -> Result<()> {
    let bytes = tokio::task::spawn_blocking(move || floor::heap_of_an_actor(roots)).await??;
    results.add(backend, roots, Measure::RootHeap, "floor", bytes / 1024.0);
    Ok(())
}

/// A cold start in memory, to compare between sizes.
pub(crate) async fn start_only(library: Library, roots: usize, results: &mut Results) -> Result<()> {
    let mut record = |measure, value| results.add(Backend::Memory, roots, measure, library.name(), value);
    let notes = Notes::create(Backend::Memory, roots, &[]).await?;
    let mut process = notes.start(library, &[])?;
    notes.settle([&mut process]).await?;
    record(Measure::RootsWrites, notes.writes());
    record(Measure::RootsCpu, process.cpu()?.as_secs_f64());
    record(Measure::RootsMemory, process.peak_mebibytes()?);
    Ok(())
}

/// A cold start of three shards, each a process with its own Lease.
pub(crate) async fn sharded(backend: Backend, roots: usize, results: &mut Results) -> Result<()> {
    let mut record = |measure, value| results.add(backend, roots, measure, Library::Coppice.name(), value);
    let (notes, began) = (Notes::create(backend, roots, &SHARDS).await?, Instant::now());
    let mut shards = Vec::new();
    for shard in SHARDS {
        shards.push(notes.start(Library::Coppice, &["--shard", shard])?);
    }
    notes.settle(&mut shards).await?;
    record(Measure::ShardsStart, began.elapsed().as_secs_f64());
    record(Measure::ShardsWrites, notes.writes());
    for shard in &mut shards {
        record(Measure::ShardCpu, shard.cpu()?.as_secs_f64());
        record(Measure::ShardMemory, shard.peak_mebibytes()?);
    }
    Ok(())
}
