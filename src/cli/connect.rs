//! Finds the cluster.

use std::path::PathBuf;

use kube::{
    Client, Config,
    config::{InClusterError, KubeConfigOptions, Kubeconfig, KubeconfigError},
};

#[derive(Debug, clap::Args)]
pub(super) struct Connection {
    /// The kubeconfig [default: $KUBECONFIG, else the pod's ServiceAccount, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectError {
    #[error("cannot load the kubeconfig (set --kubeconfig or KUBECONFIG, or try `coppice demo`)")]
    Kubeconfig(#[from] KubeconfigError),
    #[error("cannot load the pod's ServiceAccount")]
    InCluster(#[from] InClusterError),
    #[error("cannot set up the client")]
    Client(#[from] kube::Error),
}

impl Connection {
    pub(super) async fn client(&self) -> Result<Client, ConnectError> {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match &self.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            None if self.context.is_none() && !is_set("KUBECONFIG") && is_set("KUBERNETES_SERVICE_HOST") => {
                Config::incluster()?
            }
            None => Config::from_kubeconfig(&options).await?,
        };
        // The runtime has its own backoff. A retry hidden in the client would hold a request slot and hide the cause.
        config.default_retry = false;
        let agent = http::HeaderValue::from_static(concat!("coppice/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, agent));
        Ok(Client::try_from(config)?)
    }
}
