//! What a controller says about reaching another cluster.

use kube::Client;

use crate::{Key, Stop, Watch};

/// How to reach another cluster. It is the answer of [`Controller::access`](crate::Controller::access).
#[derive(Clone)]
#[must_use]
pub struct Access {
    pub(crate) source: Source,
    pub(crate) watches: Vec<Watch>,
    pub(crate) is_trusted: bool,
}

#[derive(Clone)]
pub(crate) enum Source {
    Secret { secret: Key, field: String },
    Client { client: Client, version: String },
}

impl Access {
    /// By Cluster API's convention: the key `value` of the Secret `<name>-kubeconfig` in the cluster's namespace.
    ///
    /// It fails for another namespace than that of a namespaced `root`, so that no tenant can use another's clusters.
    pub fn cluster_api(cluster: &Key, root: &Key) -> Result<Self, Stop> {
        let problem = match (cluster.namespace(), root.namespace()) {
            (None, _) => "its name needs the namespace of its kubeconfig's Secret".to_owned(),
            (Some(its), Some(own)) if its != own => format!("{root} may use only the clusters of its own namespace"),
            (Some(its), _) => return Ok(Self::secret((its, format!("{}-kubeconfig", cluster.name())), "value")),
        };
        Err(Stop::fail(problem))
    }

    /// By the current context of the kubeconfig under this key of a Secret. A change to it takes effect by itself.
    ///
    /// The kubeconfig must hold its credentials itself. One with an exec plugin, an auth provider or a path to a file is
    /// refused, since whoever writes the Secret could otherwise run a program here, or be sent this process's token.
    pub fn secret(secret: impl Into<Key>, key: impl Into<String>) -> Self {
        Self::by(Source::Secret { secret: secret.into(), field: key.into() })
    }

    /// By a client of your own. The first one stays in use until you give another `version`.
    pub fn client(client: Client, version: impl Into<String>) -> Self {
        Self::by(Source::Client { client, version: version.into() })
    }

    /// Allows exec plugins, auth providers and files in the kubeconfig. Whoever can write the Secret can then act as this
    /// process.
    pub fn trusted(mut self) -> Self {
        self.is_trusted = true;
        self
    }

    /// What [`Controller::watches`](crate::Controller::watches) is for the runtime's own cluster. Use it where the
    /// credentials reach only some namespaces, or to cache less.
    pub fn watches(mut self, watches: impl IntoIterator<Item = Watch>) -> Self {
        self.watches = watches.into_iter().flat_map(Watch::split).collect();
        self
    }

    fn by(source: Source) -> Self {
        Self { source, watches: Vec::new(), is_trusted: false }
    }
}
