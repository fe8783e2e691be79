//! One operator process, with a fault proxy in front of it and a second proxy that logs what got through.

use coppice_actors::{Election, Runtime};
use coppice_sandbox::Proxy;
use tokio::{sync::oneshot, task::JoinHandle, time::Instant};

use crate::world::{NAMESPACE, World};

pub(super) struct Replica {
    pub(super) name: &'static str,
    pub(super) faults: Proxy,
    pub(super) delivered: Proxy,
    pub(super) starts: Vec<Instant>,
    elects: bool,
    process: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Replica {
    pub(super) fn new(api: kube::Client, name: &'static str, elects: bool) -> Self {
        let delivered = Proxy::new(api);
        Self { name, faults: Proxy::new(delivered.client()), delivered, starts: Vec::new(), elects, process: None }
    }

    pub(super) fn start(&mut self, world: &World) {
        self.starts.push(Instant::now());
        let mut config = world.config.clone();
        let identity = format!("{}_{}", self.name, self.starts.len());
        config.election = self.elects.then(|| Election::new(NAMESPACE, "operator", identity));
        let mut runtime = Runtime::with_config(self.faults.client(), config);
        coppice_operator::add_to(&mut runtime, world.settings.clone());
        let (stop, stopped) = oneshot::channel();
        self.process = Some((stop, tokio::spawn(runtime.run(async { drop(stopped.await) }))));
    }

    /// Ends the process as SIGKILL would.
    pub(super) async fn kill(&mut self) {
        let (_still_running, task) = self.process.take().unwrap();
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled(), "{} ended by itself", self.name);
    }

    /// Ends the process as SIGTERM would.
    pub(super) async fn stop(&mut self) {
        let (stop, task) = self.process.take().unwrap();
        drop(stop);
        task.await.unwrap();
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.process.take().inspect(|(_, task)| task.abort());
    }
}
