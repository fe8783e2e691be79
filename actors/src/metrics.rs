//! Prometheus metrics. Labels hold kinds, verbs and phases, and never the name of a root, a tree or a cluster.

use std::{borrow::Cow, time::Duration};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{Cause, Error, ObjectName, Retry, Step, object::Kind};

type Labels<const N: usize> = [(&'static str, Cow<'static, str>); N];

/// A budget's name, and how many of its turns are held, queued, unapproved and early, and how many things are disrupted.
pub(crate) type TurnCounts = (&'static str, [usize; 5]);

struct Durations<const N: usize>(Family<Labels<N>, Histogram>);

impl<const N: usize> Default for Durations<N> {
    /// From a millisecond to about four minutes.
    fn default() -> Self {
        Self(Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 10))))
    }
}

impl<const N: usize> Durations<N> {
    fn observe(&self, labels: Labels<N>, took: Duration) {
        self.0.get_or_create(&labels).observe(took.as_secs_f64());
    }
}

#[derive(Default)]
pub(crate) struct Metrics {
    trees: Family<Labels<2>, Gauge>,
    turns: Family<Labels<3>, Gauge>,
    passes: Durations<3>,
    causes: Family<Labels<2>, Counter>,
    phases: Durations<2>,
    elsewhere: Family<Labels<1>, Gauge>,
    retries: Family<Labels<1>, Counter>,
    restarts: Family<Labels<2>, Counter>,
    requests: Family<Labels<3>, Counter>,
    request_durations: Durations<1>,
    status_writes: Family<Labels<2>, Counter>,
    watch_failures: Family<Labels<1>, Counter>,
    pub(crate) restores: Counter,
    pub(crate) leader: Gauge,
}

fn controller(kind: &Kind) -> (&'static str, Cow<'static, str>) {
    ("controller", kind.name.clone())
}

fn result(error: Option<&Error>) -> (&'static str, Cow<'static, str>) {
    ("result", result_of(error))
}

/// How a request ended, in a word.
pub(crate) fn result_of(error: Option<&Error>) -> Cow<'static, str> {
    match error {
        None => "ok".into(),
        Some(Error::Refused { code, .. }) => code.to_string().into(),
        Some(Error::Deadline { .. }) => "deadline".into(),
        Some(_) => "error".into(),
    }
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        registry.register("trees", "Trees by the state of their latest pass", self.trees.clone());
        registry.register(
            "turns",
            "Turns that are held, or wait for a slot, an approval or a time, and what is seen to be disrupted",
            self.turns.clone(),
        );
        registry.register("pass_duration_seconds", "Time taken by passes", self.passes.0.clone());
        registry.register("pass_causes", "Passes by each kind of cause that they had", self.causes.clone());
        registry.register("phase_duration_seconds", "Time taken by the phases of passes", self.phases.0.clone());
        registry.register("roots_managed_elsewhere", "Roots left to another installation", self.elsewhere.clone());
        registry.register("retries", "Passes that failed and will be retried with backoff", self.retries.clone());
        registry.register("actor_restarts", "Actors restarted after a panic or a deadline", self.restarts.clone());
        registry.register("api_requests", "Requests to the API server", self.requests.clone());
        let durations = self.request_durations.0.clone();
        registry.register("api_request_duration_seconds", "Time until the API server answered", durations);
        registry.register("status_writes", "Writes of a root's status", self.status_writes.clone());
        registry.register("watch_failures", "Lists and watches that failed or expired", self.watch_failures.clone());
        registry.register(
            "restores",
            "Times that resource versions were found to have gone back",
            self.restores.clone(),
        );
        registry.register("leader", "1 while this runtime acts, 0 while it stands by", self.leader.clone());
    }

    /// Publishes a controller's series at zero, so that their first change shows as a rate.
    pub(crate) fn introduce(&self, kind: &Kind) {
        for state in ["done", "ongoing", "failed"] {
            self.trees.get_or_create(&[controller(kind), ("state", state.into())]).get();
        }
        for cause in ["Panicked", "DeadlineExceeded"] {
            self.restarts.get_or_create(&[controller(kind), ("cause", cause.into())]).get();
        }
        self.retries.get_or_create(&[controller(kind)]).get();
        self.elsewhere(kind).get();
        self.status_writes.get_or_create(&[controller(kind), result(None)]).get();
    }

    pub(crate) fn elsewhere(&self, kind: &Kind) -> Gauge {
        self.elsewhere.get_or_create(&[controller(kind)]).clone()
    }

    pub(crate) fn tree_moved(&self, kind: &Kind, from: Option<&'static str>, to: Option<&'static str>) {
        for (state, by) in [(from, -1), (to, 1)] {
            if let Some(state) = state.filter(|_| from != to) {
                self.trees.get_or_create(&[controller(kind), ("state", state.into())]).inc_by(by);
            }
        }
    }

    /// Replaces one root's counts, which are by budget.
    pub(crate) fn turns_moved(&self, kind: &Kind, from: &[TurnCounts], to: &[TurnCounts]) {
        for ((budget, counts), sign) in to.iter().map(|it| (it, 1)).chain(from.iter().map(|it| (it, -1))) {
            for (state, count) in ["held", "queued", "unapproved", "early", "disrupted"].into_iter().zip(counts) {
                let labels = [controller(kind), ("budget", (*budget).into()), ("state", state.into())];
                self.turns.get_or_create(&labels).inc_by(sign * *count as i64);
            }
        }
    }

    pub(crate) fn pass(&self, kind: &Kind, work: &'static str, step: &Step, took: Duration) {
        self.passes.observe([controller(kind), ("work", work.into()), ("state", step.label().into())], took);
        if let Step::Failed { retry: Retry::WithBackoff, .. } = step {
            self.retries.get_or_create(&[controller(kind)]).inc();
        }
    }

    pub(crate) fn causes(&self, kind: &Kind, causes: &[Cause]) {
        for (at, cause) in causes.iter().enumerate() {
            if causes[..at].iter().all(|earlier| earlier.label() != cause.label()) {
                self.causes.get_or_create(&[controller(kind), ("cause", cause.label().into())]).inc();
            }
        }
    }

    pub(crate) fn phase(&self, kind: &Kind, phase: &'static str, took: Duration) {
        self.phases.observe([controller(kind), ("phase", phase.into())], took);
    }

    pub(crate) fn restart(&self, kind: &Kind, cause: &str) {
        self.restarts.get_or_create(&[controller(kind), ("cause", cause.to_owned().into())]).inc();
    }

    pub(crate) fn request(&self, verb: &'static str, kind: Cow<'static, str>, error: Option<&Error>, took: Duration) {
        self.requests.get_or_create(&[("verb", verb.into()), ("kind", kind), result(error)]).inc();
        self.request_durations.observe([("verb", verb.into())], took);
    }

    pub(crate) fn status_write(&self, kind: &Kind, error: Option<&Error>) {
        self.status_writes.get_or_create(&[controller(kind), result(error)]).inc();
    }

    pub(crate) fn watch_failed(&self, watch: &ObjectName) {
        let watch = match watch.cluster {
            Some(_) => format!("{} in another cluster", watch.kind),
            None => watch.to_string(),
        };
        self.watch_failures.get_or_create(&[("watch", watch.into())]).inc();
    }
}
