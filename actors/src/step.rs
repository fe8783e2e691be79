//! How a pass ends.

use std::{borrow::Cow, time::Duration};

use thiserror_ext::AsReport;

use crate::NoRetry;

/// The outcome of a pass, as the aggregator and [`Controller::status`](crate::Controller::status) see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The cluster matches the tree.
    Done,
    /// The pass waits for something.
    #[non_exhaustive]
    Ongoing {
        /// One word for programs: the one given, or `<Phase>Pending`.
        reason: Cow<'static, str>,
        /// What it waits for.
        message: String,
        /// When it looks again unprompted. With `None`, only a change to something it read wakes it.
        after: Option<Duration>,
    },
    /// The pass failed.
    #[non_exhaustive]
    Failed {
        /// One word for programs: the one given, or `<Phase>Failed`.
        reason: Cow<'static, str>,
        /// What went wrong.
        message: String,
        /// When it runs again.
        retry: Retry,
    },
}

/// When a failed pass runs again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// After a delay that doubles with each failure in a row, or sooner if something it read changes.
    WithBackoff,
    /// When its tree, or something it read, changes. If the API server refused a write, also within the hour.
    OnChange,
}

impl Step {
    /// Whether this is [`Step::Done`].
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done)
    }

    /// Whether this is [`Step::Failed`].
    pub fn is_failed(&self) -> bool {
        matches!(self, Self::Failed { .. })
    }

    /// The reason, which is `Done` for a finished pass.
    pub fn reason(&self) -> &str {
        match self {
            Self::Done => "Done",
            Self::Ongoing { reason, .. } | Self::Failed { reason, .. } => reason,
        }
    }

    /// The message, which is empty for a finished pass.
    pub fn message(&self) -> &str {
        match self {
            Self::Done => "",
            Self::Ongoing { message, .. } | Self::Failed { message, .. } => message,
        }
    }

    pub(crate) fn edit_message(&mut self, edit: impl FnOnce(&mut String)) {
        if let Self::Ongoing { message, .. } | Self::Failed { message, .. } = self {
            edit(message);
        }
    }

    /// That of a tree whose first pass over its present value has not ended.
    pub(crate) fn pending() -> Self {
        Stop::wait("reconciling").into_step("")
    }

    /// The step that holds the rest back: the first failure, else the wait with the shortest timer, else `Done`.
    pub(crate) fn slowest<'a>(steps: impl IntoIterator<Item = &'a Step>) -> &'a Step {
        let rank = |step: &&Step| match step {
            Self::Failed { .. } => (0, Duration::ZERO),
            Self::Ongoing { after, .. } => (1, after.unwrap_or(Duration::MAX)),
            Self::Done => (2, Duration::ZERO),
        };
        steps.into_iter().min_by_key(rank).unwrap_or(&Self::Done)
    }

    /// The metric label.
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Ongoing { .. } => "ongoing",
            Self::Failed { .. } => "failed",
        }
    }
}

/// Ends a pass early. A pass returns `Ok(())` when it is done, and `Err(Stop)` to wait or to fail.
///
/// `?` converts any error that is `Send` and `Sync`, a box of one, or an `anyhow::Error`. The result is a failure that is
/// retried with backoff, unless the error has a [`NoRetry`] as a source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Stop {
    reason: Option<Cow<'static, str>>,
    pub(crate) message: String,
    next: Next,
    pub(crate) keeps_trees: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    Wait(Option<Duration>),
    Fail(Retry),
}

impl Stop {
    /// Waits until something that the pass read changes. If it read nothing that is watched, it looks again after
    /// [`Config::max_backoff`](crate::Config::max_backoff).
    pub fn wait(message: impl Into<String>) -> Self {
        Self::new(message, Next::Wait(None))
    }

    /// Waits for `delay`, or until something that the pass read changes. Use it for what no watch can see.
    pub fn wait_for(delay: Duration, message: impl Into<String>) -> Self {
        Self::new(message, Next::Wait(Some(delay)))
    }

    /// Fails, and tries again with backoff.
    pub fn retry(message: impl Into<String>) -> Self {
        Self::new(message, Next::Fail(Retry::WithBackoff))
    }

    /// Fails in a way that trying again cannot fix. The pass runs again when its input changes.
    pub fn fail(message: impl Into<String>) -> Self {
        Self::new(message, Next::Fail(Retry::OnChange))
    }

    /// Replaces the phase's default reason. It ends up in conditions, so write one word in `CamelCase`.
    pub fn reason(mut self, reason: impl Into<Cow<'static, str>>) -> Self {
        self.reason = Some(reason.into());
        self
    }

    /// Leaves the root's last trees running, when this ends a [`plan`](crate::Controller::plan). They keep their last
    /// values, and nothing is pruned. After a restart there are none until a plan succeeds.
    pub fn keep_trees(mut self) -> Self {
        self.keeps_trees = true;
        self
    }

    /// The step that it would end a pass with outside any phase, to tell a wait from a failure.
    pub fn to_step(&self) -> Step {
        self.clone().into_step("")
    }

    pub(crate) fn map_message(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        self.message = reword(&self.message);
        self
    }

    /// Gives a timer to a wait that has none.
    pub(crate) fn at_most(mut self, delay: Duration) -> Self {
        if let Next::Wait(timer) = &mut self.next {
            timer.get_or_insert(delay);
        }
        self
    }

    fn new(message: impl Into<String>, next: Next) -> Self {
        Self { reason: None, message: message.into(), next, keeps_trees: false }
    }

    pub(crate) fn into_step(self, phase: &str) -> Step {
        let Self { reason, message, next, .. } = self;
        let reason = |suffix| reason.unwrap_or_else(|| format!("{phase}{suffix}").into());
        match next {
            Next::Wait(after) => Step::Ongoing { reason: reason("Pending"), message, after },
            Next::Fail(retry) => Step::Failed { reason: reason("Failed"), message, retry },
        }
    }
}

impl<'a, E: Into<Box<dyn std::error::Error + Send + Sync + 'a>>> From<E> for Stop {
    fn from(error: E) -> Self {
        let error = &*error.into();
        let message = AsReport::to_report_string(&error);
        match NoRetry::behind(error) {
            Some(no_retry) => no_retry.stop(message),
            None => Self::retry(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phase_names_its_stops_unless_they_name_themselves() {
        assert_eq!(Stop::wait("x").into_step("Image").reason(), "ImagePending");
        assert_eq!(Stop::retry("x").into_step("Image").reason(), "ImageFailed");
        assert_eq!(Stop::fail("x").reason("NoDisk").into_step("Image").reason(), "NoDisk");
    }

    #[test]
    fn a_wrapped_error_keeps_its_causes_and_its_verdict() {
        let object = crate::ObjectName { kind: "Job".into(), key: "j".into(), cluster: None };
        let refusal = || crate::Error::Terminating { object: object.clone(), no_retry: NoRetry::Terminating };
        let boxed: Box<dyn std::error::Error + Send + Sync> = refusal().into();
        assert_eq!(Stop::from(boxed), Stop::from(refusal()));
        let step = Stop::from(anyhow::Error::from(refusal()).context("migrating")).to_step();
        assert_eq!(step.reason(), "Replacing");
        assert_eq!(step.message(), "migrating: Job j is being deleted: it is made again once it has gone");
        assert_eq!(Stop::from(anyhow::anyhow!("no quota")), Stop::retry("no quota"));
    }

    #[test]
    fn a_wait_without_a_timer_never_hides_one_with_a_timer() {
        let wait = |seconds, text| Stop::wait_for(Duration::from_secs(seconds), text).into_step("");
        let steps = [Step::Done, Stop::wait("event").into_step(""), wait(60, "slow"), wait(5, "a"), wait(5, "b")];
        assert_eq!(Step::slowest(&steps).message(), "a");
        let failures = [Stop::fail("first").into_step(""), Stop::retry("second").into_step("")];
        assert_eq!(Step::slowest(steps.iter().chain(&failures)).message(), "first");
        assert!(Step::slowest([]).is_done());
    }
}
