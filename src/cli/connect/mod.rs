//! Finds the cluster and connects to it, as kubectl would with the same kubeconfig and environment.

mod credentials;
mod error;
mod explain;
mod kubeconfig;
mod no_proxy;
mod proxy;

use std::path::PathBuf;

use kube::{Client, Config, config::Kubeconfig};

pub(super) use self::error::ConnectError;

#[derive(Debug, clap::Args)]
pub(super) struct Connection {
    /// The kubeconfig [default: $KUBECONFIG, else the pod's ServiceAccount, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    pub(super) async fn client(&self) -> Result<Client, ConnectError> {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let context = self.context.as_deref();
        let mut config = match &self.kubeconfig {
            Some(path) => kubeconfig::select(Kubeconfig::read_from(path)?, context)?,
            None if context.is_none() && !is_set("KUBECONFIG") && is_set("KUBERNETES_SERVICE_HOST") => {
                Config::incluster()?
            }
            None => kubeconfig::select(Kubeconfig::read()?, context)?,
        };
        // The runtime has its own backoff. A retry hidden in the client would hold a request slot and hide the cause.
        config.default_retry = false;
        let agent = http::HeaderValue::from_static(concat!("coppice/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, agent));
        let (proxy, has_issuer) = (config.proxy_url.clone(), config.auth_info.auth_provider.is_some());
        let client = credentials::client(config).await?;
        Ok(if proxy.is_some() || has_issuer { explain::failures(client, proxy) } else { client })
    }
}
