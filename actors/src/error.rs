//! What can go wrong when a pass reads or writes.

use std::time::Duration;

use crate::ObjectName;

/// A failed read or write. `?` turns it into a [`Stop`](crate::Stop) that is retried with backoff.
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
    /// The pass works for a plan that has been replaced, or its runtime is stopping. Its outcome will be ignored.
    #[error("the pass has been superseded")]
    Superseded,
}

impl Error {
    /// The HTTP status code, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    /// Whether the API server or etcd refused an object for its size. They have three ways to say so.
    pub(crate) fn is_too_large(&self) -> bool {
        matches!(self, Self::Refused { code, message, .. }
            if *code == 413 || message.contains("request is too large") || message.contains("larger than max"))
    }
}

/// The text of a caught panic.
pub(crate) fn panic_text(payload: &(dyn std::any::Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
