//! The heap of a supervised ractor actor that has no state, which is the least that a tree can cost.

use ractor::{Actor, ActorProcessingErr, ActorRef};

use crate::Result;

struct Idle;

#[ractor::actor(message = (), state = (), arguments = ())]
impl Idle {
    async fn pre_start(&self, _: ActorRef<()>, (): ()) -> std::result::Result<(), ActorProcessingErr> {
        Ok(())
    }
}

/// In bytes for each of that many actors. It must not be called from a task.
pub(super) fn heap_of_an_actor(actors: usize) -> Result<f64> {
    let (runtime, mut outcome) = (tokio::runtime::Builder::new_current_thread().build()?, Ok(()));
    let spawn = async {
        let (parent, _) = Actor::spawn(None, Idle, ()).await?;
        for _ in 0..actors {
            Actor::spawn_linked(None, Idle, (), parent.get_cell()).await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    };
    let heap = mockalloc::record_allocs(|| outcome = runtime.block_on(spawn));
    outcome.map(|()| heap.mem_leaked() as f64 / actors as f64)
}
