//! What can go wrong in setting a cluster up.

use std::io;

/// A failure to start or to prepare a [`Cluster`](crate::Cluster).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The binaries of a real server were not found and could not be installed.
    #[error(
        "no real Kubernetes API server is available: {reason}. Put etcd and kube-apiserver on PATH or in the folder \
         that KUBEBUILDER_ASSETS names, or put micromamba, mamba or conda on PATH to have them installed"
    )]
    Unavailable {
        /// What was tried.
        reason: String,
    },
    /// A server exited, or did not become ready in time.
    #[error("{program} did not start ({outcome}). Its log ends:\n{log}")]
    Start {
        /// The server's name, such as `etcd`.
        program: &'static str,
        /// How it ended.
        outcome: String,
        /// The last lines that it printed.
        log: String,
    },
    /// The operating system refused a file, a port or a process.
    #[error("cannot {action}: {source}")]
    Io {
        /// What was being done.
        action: String,
        /// The cause.
        source: io::Error,
    },
    /// A request to the API failed.
    #[error("cannot {action}: {source}")]
    Api {
        /// What was being done, and to which object.
        action: String,
        /// The cause.
        source: Box<kube::Error>,
    },
    /// The value given to [`Cluster::apply`](crate::Cluster::apply) is not a Kubernetes object.
    #[error("cannot apply an object without {field}")]
    Incomplete {
        /// The missing field.
        field: &'static str,
    },
    /// The API did not reach the expected state in time.
    #[error("timed out waiting for {awaited}")]
    Timeout {
        /// The state that was not reached.
        awaited: String,
    },
}

impl Error {
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io { action: action.into(), source }
    }

    pub(crate) fn api(action: impl Into<String>) -> impl FnOnce(kube::Error) -> Self {
        |source| Self::Api { action: action.into(), source: Box::new(source) }
    }
}
