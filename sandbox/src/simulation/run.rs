//! One history in progress.

use std::{fmt, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::{
    Action, Disturbance, History, Model, Outcome, SimulatedCluster,
    deployment::{Deployment, KillPoint},
    link::REQUEST_LIMIT,
    replica::Start,
};

/// A controller does not fall silent if it writes for this many times the silence that is asked for.
const PATIENCE: u32 = 24;

/// A history in progress, which [`Model::finish`] brings to its end. Its wall clock starts at 2030-01-07T00:00:00Z.
pub struct Run<M> {
    /// The model, which is told of all that happens while this waits.
    pub model: M,
    /// The cluster.
    pub cluster: SimulatedCluster,
    deployment: Deployment,
    /// When the model wants to react next.
    due: Option<Instant>,
    /// Of the last change of anything but a Lease.
    last_change: Instant,
}

impl<M: Model> Run<M> {
    /// Starts the replicas. None of them runs before the next await.
    pub(crate) fn start(start: &Start, history: &History<M::Step>, cluster: SimulatedCluster) -> Self {
        let deployment = Deployment::start(start, history, &cluster);
        Self { model: M::default(), cluster, deployment, due: None, last_change: Instant::now() }
    }

    /// Carries out a step, a wait or a disturbance.
    pub async fn play(&mut self, action: &Action<M::Step>) -> Outcome {
        self.check()?;
        match action {
            Action::Wait(milliseconds) => return self.wait(Duration::from_millis(*milliseconds)).await,
            Action::Step(step) => {
                self.cluster.note(format_args!("{step:?}"));
                self.model.play(step, &self.cluster).await?;
            }
            Action::Disturb(disturbance) => {
                self.cluster.note(format_args!("{disturbance:?}"));
                if self.deployment.disturb(disturbance, &self.cluster).await? {
                    self.check()?;
                    self.model.notice(disturbance, &self.cluster)?;
                }
            }
        }
        self.check()
    }

    /// Lets time pass.
    pub async fn wait(&mut self, time: Duration) -> Outcome {
        let end = Instant::now() + time;
        loop {
            self.check()?;
            self.due = self.model.react(&self.cluster).await?;
            if Instant::now() >= end {
                return self.check();
            }
            tokio::select! {
                biased;
                () = self.cluster.changed() => {}
                () = sleep_until(self.due.map_or(end, |due| due.min(end))) => {}
            }
        }
    }

    /// Lets time pass until the controller has written nothing for `silence`, and the model has nothing left to react
    /// to. Make `silence` longer than the controller's longest retry.
    pub async fn settle(&mut self, silence: Duration) -> Outcome {
        let began = Instant::now();
        let mut since = began;
        loop {
            self.wait((since + silence).saturating_duration_since(Instant::now())).await?;
            let mut traffic = self.deployment.link.traffic.lock();
            let last = traffic.last_write.max(self.due).filter(|last| *last > since);
            if traffic.writes > REQUEST_LIMIT || last.is_some_and(|last| last > began + silence * PATIENCE) {
                let (count, time) = (traffic.writes, began.elapsed());
                return Err(format!("the controller does not fall silent: {count} writes in {time:?}").into());
            }
            if traffic.burst > REQUEST_LIMIT {
                return Err(format!("the controller does not fall silent: {} requests at once", traffic.burst).into());
            }
            let Some(last) = last else {
                traffic.writes = 0;
                return Ok(());
            };
            since = last;
        }
    }

    /// Settles, and then checks that waiting costs nothing: for `silence`, unless the cluster changes, the controller
    /// sends no request but those that keep its Lease and its watches.
    pub async fn settle_without_requests(&mut self, silence: Duration) -> Outcome {
        loop {
            self.settle(silence).await?;
            let began = Instant::now();
            self.wait(silence).await?;
            let last = self.deployment.link.traffic.lock().last_request.clone();
            let request = last.filter(|(at, _)| *at > began);
            if let Some((at, _)) = request {
                // One that was sent at the last moment has yet to show what it changes.
                self.wait((at + Duration::from_secs(1)).saturating_duration_since(Instant::now())).await?;
            }
            match request {
                _ if self.last_change >= began => {}
                Some((_, request)) => {
                    return Err(format!("the controller sends requests while nothing changes: {request}").into());
                }
                None => return Ok(()),
            }
        }
    }

    fn check(&mut self) -> Outcome {
        for change in self.cluster.take_changes() {
            self.cluster.log.change(&change);
            if change.resource() != "leases" {
                self.last_change = change.at();
            }
            self.model.check(&change)?;
        }
        Ok(())
    }

    pub(super) async fn play_all(&mut self, actions: &[Action<M::Step>]) -> Outcome {
        for action in actions {
            self.play(action).await?;
        }
        self.play(&Action::Disturb(Disturbance::Lift)).await?;
        M::finish(self).await
    }

    /// The armed kill or failure in words, once it has struck.
    pub(crate) fn struck(&self) -> Option<String> {
        self.deployment.link.traffic.lock().struck.clone()
    }

    pub(crate) fn kill_point(&self) -> KillPoint {
        self.deployment.kill_point()
    }

    /// What the running processes say about a problem.
    pub(super) fn explain(&self, problem: &str) -> String {
        self.deployment.explain(problem)
    }

    /// The last `lines` of the timeline, or of the trace if that is what is kept.
    pub(crate) fn log(&self, lines: usize) -> String {
        self.cluster.log.text(lines)
    }
}

impl<M> fmt::Debug for Run<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}
