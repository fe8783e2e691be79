//! A runtime's settings.

use std::time::Duration;

use crate::Election;

/// The settings of a [`Runtime`](crate::Runtime). Start from `Config::default()` and set what you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Signs writes as their field manager, and Events as their source. By default it is empty. Each controller then
    /// writes under [its own name](crate::Controller::name), so that two programs never share fields, and Events and the
    /// Lease are signed `coppice`.
    pub name: String,
    /// The lease to hold while writing. Default: none, so the runtime acts at once.
    pub election: Option<Election>,
    /// Whether to record Kubernetes Events, which needs `create` on `events.k8s.io`. Default: off.
    pub events: bool,
    /// Whether a read or write that no declared [`Watch`](crate::Watch) covers is [`Error::Undeclared`](crate::Error::Undeclared),
    /// in place of opening a watch on its whole kind. Default: off.
    ///
    /// A controller's watches by label or field then serve it by name too: a name that they lack is looked up on the
    /// server, and an object that exists outside them is that error. Pruning finds the strays that its watches see.
    pub strict_watches: bool,
    /// How often to ask which kinds are served, while a pass depends on [that](crate::Reader::discover). Default: 10 s.
    pub discovery_interval: Duration,
    /// How many prompt requests passes may have in flight. Status writes have as many again, and so have a shard's
    /// claims. Default: 32.
    pub prompt_requests: usize,
    /// How many more may be in flight that have taken over 250 ms, or follow one that did. Default: 128.
    pub slow_requests: usize,
    /// How long one request may take. Default: 30 s.
    pub request_deadline: Duration,
    /// How long one pass or plan may take before it is cancelled and fails. Default: 5 min.
    pub pass_deadline: Duration,
    /// The longest delay between retries, which start at 100 ms and double. Default: 1 min.
    pub max_backoff: Duration,
    /// How long shutdown waits for running passes before it cancels them, and then at most for their states to be
    /// stored. Default: 5 s.
    pub shutdown_grace: Duration,
}

/// The runtime's own name. Format versions 1 and 2 had it as the default field manager of all passes.
const RUNTIME: &str = "coppice";

impl Config {
    /// The name under which Leases, claims and Events are written.
    pub(crate) fn signature(&self) -> &str {
        if self.name.is_empty() { RUNTIME } else { &self.name }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: String::new(),
            election: None,
            events: false,
            strict_watches: false,
            discovery_interval: Duration::from_secs(10),
            prompt_requests: 32,
            slow_requests: 128,
            request_deadline: Duration::from_secs(30),
            pass_deadline: Duration::from_secs(300),
            max_backoff: Duration::from_secs(60),
            shutdown_grace: Duration::from_secs(5),
        }
    }
}
