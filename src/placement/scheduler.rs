//! The NUMA-aware scheduler, as its resource describes it.

use serde::Serialize;

use crate::{
    api::scheduler::{Informer, NUMAResourcesScheduler, ResyncDetection},
    go_compat::duration::GoDuration,
};

pub(crate) const USUAL_NAME: &str = "topo-aware-scheduler";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Scheduler {
    /// What pods put in `schedulerName`.
    pub(crate) name: String,
    pub(crate) state: State,
    pub(crate) message: String,
    /// Whether a pod of it is available. An older one may be, while the resource is Degraded.
    #[serde(skip)]
    pub(crate) runs: bool,
    /// An older Go operator does not tell its default.
    #[serde(skip)]
    pub(crate) informer: Option<Informer>,
    /// Without its cache it reads each topology as it is, and compares no fingerprint.
    #[serde(skip)]
    pub(crate) caches: bool,
    /// Whether any pod of another scheduler makes it distrust a node, and not only one with exclusive resources.
    #[serde(skip)]
    pub(crate) is_aggressive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum State {
    Available,
    Progressing,
    Degraded,
    Absent,
    Unknown,
}

impl Scheduler {
    fn new(state: State, message: String) -> Self {
        Self {
            name: USUAL_NAME.into(),
            state,
            message,
            runs: false,
            informer: None,
            caches: false,
            is_aggressive: false,
        }
    }

    pub(crate) fn absent() -> Self {
        Self::new(State::Absent, "there is no NUMAResourcesScheduler".into())
    }

    pub(crate) fn unknown(cause: String) -> Self {
        Self::new(State::Unknown, cause)
    }

    pub(crate) fn of(resource: &NUMAResourcesScheduler) -> Self {
        let (spec, status) = (&resource.spec, resource.status.clone().unwrap_or_default());
        let condition = |type_: &str| status.conditions.iter().find(|condition| condition.type_ == type_);
        let holding = |state: State| {
            Some((state, condition(&format!("{state:?}")).filter(|it| it.status == "True")?.message.clone()))
        };
        let found = [State::Degraded, State::Progressing, State::Available].into_iter().find_map(holding);
        let (state, message) = found.unwrap_or((State::Progressing, "it has no status yet".into()));
        let informer = match condition("DedicatedInformerActive").map(|it| it.status.as_str()) {
            Some("True") => Some(Informer::Dedicated),
            Some("False") => Some(Informer::Shared),
            _ => spec.scheduler_informer,
        };
        let period = status.cache_resync_period.as_ref().or(spec.cache_resync_period.as_ref());
        let names = [status.scheduler_name.as_deref().unwrap_or_default(), &spec.scheduler_name];
        Self {
            name: names.into_iter().find(|name| !name.is_empty()).unwrap_or(USUAL_NAME).into(),
            state,
            message,
            runs: state == State::Available,
            informer,
            caches: !period.and_then(|text| text.parse().ok()).is_some_and(|GoDuration(period)| period.is_zero()),
            is_aggressive: spec.cache_resync_detection == Some(ResyncDetection::Aggressive),
        }
    }
}

impl std::fmt::Display for Scheduler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self { state: State::Absent, .. } => write!(f, "Scheduler: none"),
            Self { state: State::Unknown, message, .. } => write!(f, "Scheduler: unknown: {message}"),
            Self { state: State::Available, name, .. } => write!(f, "Scheduler {name}: Available"),
            Self { state, name, message, .. } => write!(f, "Scheduler {name}: {state:?}: {message}"),
        }
    }
}
