//! The child process, which runs one controller. It answers each line on its standard input with its count of passes,
//! and prints what it holds when that closes.

use std::{
    alloc::System,
    io,
    process::{Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use coppice_actors::Shard;
use kube::Client;
use mockalloc::Mockalloc;
use serde::{Deserialize, Serialize};
use tokio::{runtime::Runtime, time::sleep};

use super::{on_actors, on_kube, on_reconciler, rollout};
use crate::{Result, gateway::Gateway, process::Process, runtime, trial::PATIENCE};

static PASSES: AtomicUsize = AtomicUsize::new(0);

/// It counts only on a thread that asks. Elsewhere, as in the baselines, it adds one test of a thread-local flag.
#[global_allocator]
static ALLOCATOR: Mockalloc<System> = Mockalloc(System);

/// What the controller is written on.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Library {
    Coppice,
    Reconciler,
    Kube,
}

/// The flags that make the benchmark such a child.
#[derive(clap::Args)]
pub(crate) struct Child {
    /// Be the controller of the small roots
    #[arg(long, hide = true)]
    pub(crate) serve_roots: Option<Library>,
    /// Print the tasks and the heap at the end
    #[arg(long, hide = true)]
    count_heap: bool,
    /// Be this shard
    #[arg(long, hide = true)]
    shard: Option<String>,
    /// Keep this many copies of each root, under a budget
    #[arg(long, hide = true)]
    copies: Option<usize>,
}

/// All that the process holds, its client's connections included.
#[derive(Deserialize, Serialize)]
pub(super) struct Usage {
    pub(super) tasks: usize,
    pub(super) heap_bytes: u64,
}

impl Library {
    pub(crate) const ALL: [Self; 3] = [Self::Coppice, Self::Reconciler, Self::Kube];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Coppice => "coppice",
            Self::Reconciler => "reconciler",
            Self::Kube => "kube",
        }
    }
}

impl Child {
    pub(crate) fn serve(&self, library: Library) -> Result<()> {
        if !self.count_heap {
            return self.run_on(library, &runtime()?);
        }
        // The count is of one thread's allocations. The tasks outlive `run_on`, and so are still in it at the end.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut outcome = Ok(());
        let heap = mockalloc::record_allocs(|| outcome = self.run_on(library, &runtime));
        outcome?;
        let usage = Usage { tasks: runtime.metrics().num_alive_tasks(), heap_bytes: heap.mem_leaked() };
        Ok(serde_json::to_writer(io::stdout(), &usage)?)
    }

    fn run_on(&self, library: Library, runtime: &Runtime) -> Result<()> {
        let shard = self.shard.as_deref().map(Shard::named).transpose()?;
        runtime.block_on(async {
            let client = Client::try_default().await?;
            match (library, self.copies) {
                (Library::Coppice, Some(copies)) => tokio::spawn(rollout::serve(client, copies)),
                (Library::Coppice, None) => tokio::spawn(on_actors::run(client, shard)),
                (Library::Reconciler, _) => tokio::spawn(on_reconciler::run(client)),
                (Library::Kube, _) => tokio::spawn(on_kube::run(client)),
            };
            let answer = || io::stdin().lines().for_each(|_| println!("{}", PASSES.load(Ordering::Relaxed)));
            Ok(tokio::task::spawn_blocking(answer).await?)
        })
    }
}

pub(super) fn count_pass() {
    PASSES.fetch_add(1, Ordering::Relaxed);
}

pub(super) fn start(library: Library, flags: &[&str], gateway: &Gateway) -> Result<Process> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--serve-roots", library.name()]).args(flags);
    command.env("KUBECONFIG", gateway.kubeconfig()).stdin(Stdio::piped()).stdout(Stdio::piped());
    Process::start(library.name(), command)
}

pub(super) fn passes(child: &mut Process) -> Result<usize> {
    Ok(child.ask()?.trim().parse()?)
}

pub(super) async fn await_passes(child: &mut Process, least: usize) -> Result<()> {
    // Each answer costs the child some CPU time, so only the very first pass is looked for closely.
    let (began, pause) = (Instant::now(), Duration::from_millis(if least == 1 { 1 } else { 200 }));
    while passes(child)? < least {
        if began.elapsed() > PATIENCE {
            return Err(format!("the controller did not make {least} passes").into());
        }
        sleep(pause).await;
    }
    Ok(())
}
