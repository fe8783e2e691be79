//! The child process, which runs one controller until its standard input closes and then prints what it holds.

use std::{alloc::System, io};

use kube::Client;
use mockalloc::Mockalloc;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use super::{on_actors, on_kube};
use crate::{Result, runtime};

/// It counts only on a thread that asks. Elsewhere, as in the baselines, it adds one test of a thread-local flag.
#[global_allocator]
static ALLOCATOR: Mockalloc<System> = Mockalloc(System);

/// What the controller is written on.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Library {
    Coppice,
    Kube,
}

/// All that the process holds, its client's connections included.
#[derive(Deserialize, Serialize)]
pub(super) struct Usage {
    pub(super) tasks: usize,
    pub(super) heap_bytes: u64,
}

impl Library {
    pub(crate) const ALL: [Self; 2] = [Self::Coppice, Self::Kube];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Coppice => "coppice",
            Self::Kube => "kube",
        }
    }

    pub(crate) fn serve(self, count_heap: bool) -> Result<()> {
        if !count_heap {
            return self.run_on(&runtime()?);
        }
        // The count is of one thread's allocations. The tasks outlive `run_on`, and so are still in it at the end.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut outcome = Ok(());
        let heap = mockalloc::record_allocs(|| outcome = self.run_on(&runtime));
        outcome?;
        let usage = Usage { tasks: runtime.metrics().num_alive_tasks(), heap_bytes: heap.mem_leaked() };
        Ok(serde_json::to_writer(io::stdout(), &usage)?)
    }

    fn run_on(self, runtime: &Runtime) -> Result<()> {
        runtime.block_on(async {
            let client = Client::try_default().await?;
            match self {
                Self::Coppice => tokio::spawn(on_actors::run(client)),
                Self::Kube => tokio::spawn(on_kube::run(client)),
            };
            tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await??;
            Ok(())
        })
    }
}
