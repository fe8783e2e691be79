//! What can go wrong when a pass reads or writes.

use std::{fmt, time::Duration};

use crate::{ObjectName, Stop};

/// A failed read or write. `?` turns it into a [`Stop`](crate::Stop) that is retried with backoff, unless
/// there is a [`NoRetry`] among its sources.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The API server answered with an error.
    #[error("cannot {verb} {object}: {message}")]
    #[non_exhaustive]
    Refused {
        /// What was asked, such as `create`.
        verb: &'static str,
        /// What it was asked of.
        object: ObjectName,
        /// The HTTP status code.
        code: u16,
        /// The server's explanation.
        message: String,
        /// How long the server asked to be left alone, up to 2 min. The tree's next request waits for that.
        retry_after: Option<Duration>,
        /// Set if the same request would be refused again.
        #[source]
        no_retry: Option<NoRetry>,
    },
    /// An [`apply`](crate::Context::apply) would change fields that other field managers own, and was not
    /// [forced](crate::ApplyOptions::force). Nothing was stored.
    #[error("cannot apply {object}: {}", conflicts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))]
    #[non_exhaustive]
    Conflict {
        /// The object.
        object: ObjectName,
        /// The fields and their managers, at most 32.
        conflicts: Vec<FieldConflict>,
        /// Always [`NoRetry::Conflict`].
        #[source]
        no_retry: NoRetry,
    },
    /// An object that [`apply`](crate::Context::apply) is to [replace](crate::ApplyOptions::replace) has yet to go.
    #[error("{object} is being deleted")]
    #[non_exhaustive]
    Terminating {
        /// The object.
        object: ObjectName,
        /// Always [`NoRetry::Terminating`].
        #[source]
        no_retry: NoRetry,
    },
    /// With [`Config::strict_watches`](crate::Config::strict_watches), no declared watch covers this read or write.
    #[error("no declared watch covers {object}; add `{declaration}`, or a wider one, to Controller::watches")]
    #[non_exhaustive]
    Undeclared {
        /// What was asked for.
        object: ObjectName,
        /// The narrowest watch that would do, as Rust code.
        declaration: String,
        /// Always [`NoRetry::Undeclared`].
        #[source]
        no_retry: NoRetry,
    },
    /// The request or its answer was lost. A write may still have taken effect.
    #[error("cannot {verb} {object}")]
    #[non_exhaustive]
    Transport {
        /// What was asked.
        verb: &'static str,
        /// What it was asked of.
        object: ObjectName,
        /// The client's error.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// No answer came in time. A write may still take effect.
    #[error("cannot {verb} {object}: no answer within {deadline:?}")]
    #[non_exhaustive]
    Deadline {
        /// What was asked.
        verb: &'static str,
        /// What it was asked of.
        object: ObjectName,
        /// How long the runtime waited.
        deadline: Duration,
    },
    /// The kind has never been listed, so nothing is known about its objects. They may well exist.
    #[error("cannot read {object}: {cause}")]
    #[non_exhaustive]
    Unsynced {
        /// The watch that has not synced.
        object: ObjectName,
        /// Why it has not.
        cause: String,
    },
    /// The object exists but does not fit the Rust type.
    #[error("cannot decode {object}: {field}: {problem}")]
    #[non_exhaustive]
    Undecodable {
        /// The object.
        object: ObjectName,
        /// The path to the field at fault.
        field: String,
        /// What is wrong with its value.
        problem: String,
    },
    /// The call cannot be right, so nothing was sent: a missing namespace, say, or a change that renames the object.
    #[error("{object}: {problem}")]
    #[non_exhaustive]
    Invalid {
        /// The object.
        object: ObjectName,
        /// What is wrong.
        problem: String,
    },
    /// Another writer keeps undoing this write, so it was not sent. The tree fails with the reason `Contested`, and
    /// tries again after 5 s, doubling up to 1 min.
    #[error("{message}")]
    #[non_exhaustive]
    Contested {
        /// The object.
        object: ObjectName,
        /// The path to the field. It is empty if the other writer creates or deletes the object.
        field: String,
        /// The same in words, with the other writer's field manager where the server tells it.
        message: String,
    },
    /// The server stored the object without a field that [`ensure_admitted`](crate::Context::ensure_admitted) requires.
    /// The tree fails with the reason `AlteredByAdmission`, and tries again as for [`Contested`](Self::Contested).
    #[error("{object}: admission undoes {field}; look for a mutating webhook or policy")]
    #[non_exhaustive]
    AlteredByAdmission {
        /// The object.
        object: ObjectName,
        /// The path to the field.
        field: String,
    },
    /// The pass's state is not in the root's status. See [`store_state`](crate::Context::store_state).
    #[error("cannot store the state of {object}: {cause}")]
    #[non_exhaustive]
    Unstored {
        /// The root.
        object: ObjectName,
        /// Why not.
        cause: String,
    },
    /// The pass works for a plan that has been replaced, or its runtime is stopping. Its step will be ignored, and its
    /// state kept.
    #[error("the pass has been superseded")]
    Superseded,
}

/// Why sending the same request again cannot help.
///
/// It is the source of such an [`Error`], so `?` finds it inside your own error types too. The pass then runs again
/// when its tree or something that it read changes, the refused object included. What the server refused is also sent
/// again within the hour, since no event tells that its CRD has been upgraded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoRetry {
    /// The write changes an immutable field. The pass fails with the reason `ImmutableField`.
    #[error("no retry can fix this; undo the change, or delete the object to have it made again")]
    Immutable,
    /// The object fails the server's own validation, or is too large. The pass fails with its phase's reason.
    #[error("no retry can fix this")]
    Invalid,
    /// See [`Error::Conflict`]. The pass fails with the reason `FieldConflict`.
    #[error("no retry can fix this; the other manager must give way, or the apply be forced")]
    Conflict,
    /// See [`Error::Undeclared`]. The pass fails with the reason `WatchUndeclared`.
    #[error("no retry can fix this")]
    Undeclared,
    /// See [`Error::Terminating`]. The pass waits, with the reason `Replacing`.
    #[error("it is made again once it has gone")]
    Terminating,
}

impl NoRetry {
    pub(crate) fn stop(self, message: String) -> Stop {
        match self {
            Self::Immutable => Stop::fail(message).reason("ImmutableField"),
            Self::Invalid => Stop::fail(message),
            Self::Conflict => Stop::fail(message).reason("FieldConflict"),
            Self::Undeclared => Stop::fail(message).reason("WatchUndeclared"),
            Self::Terminating => Stop::wait(message).reason("Replacing"),
        }
    }

    pub(crate) fn behind(error: &dyn std::error::Error) -> Option<Self> {
        std::iter::successors(error.source(), |cause| cause.source()).find_map(|cause| cause.downcast_ref().copied())
    }
}

/// One field of an [`Error::Conflict`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FieldConflict {
    /// The path as the server writes it, such as `.spec.replicas`.
    pub field: String,
    /// The field manager that owns it.
    pub manager: String,
}

impl fmt::Display for FieldConflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} belongs to the field manager {:?}", self.field, self.manager)
    }
}

impl Error {
    /// Why sending the same request again cannot help, if that is so.
    pub fn no_retry(&self) -> Option<NoRetry> {
        NoRetry::behind(self)
    }

    /// The HTTP status code, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Conflict { .. } => Some(409),
            _ => None,
        }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    pub(crate) fn is_too_large(&self) -> bool {
        matches!(self, Self::Refused { code, message, .. } if is_too_large(*code, message))
    }
}

/// Whether the API server or etcd refused an object for its size. They have three ways to say so.
pub(crate) fn is_too_large(code: u16, message: &str) -> bool {
    code == 413 || message.contains("request is too large") || message.contains("larger than max")
}

/// The text of a caught panic.
pub(crate) fn panic_text(payload: &(dyn std::any::Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
