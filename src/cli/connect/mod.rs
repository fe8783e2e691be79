//! Finds the cluster and connects to it, as kubectl would with the same kubeconfig and environment.
//!
//! kube parses and merges the files, and does TLS, plugins, OIDC and the proxy protocols. Each module here covers one
//! point in which it differs from kubectl, and says which.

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
    /// The kubeconfig [default: $KUBECONFIG, else ~/.kube/config, else the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    pub(super) async fn client(&self) -> Result<Client, ConnectError> {
        let context = self.context.as_deref().filter(|name| !name.is_empty());
        let file = self.kubeconfig.as_ref().map_or_else(kubeconfig::find, |path| Ok(Kubeconfig::read_from(path)?));
        let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty());
        let mut config = match file {
            Err(ConnectError::NoKubeconfig(_)) if is_in_pod && context.is_none() => Config::incluster()?,
            file => kubeconfig::select(file?, context)?,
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
