//! Finds the kubeconfig, and makes a client's configuration of one of its contexts.

use std::{env, io::ErrorKind};

use kube::{
    Config,
    config::{AuthProviderConfig, ExecAuthCluster, Kubeconfig, KubeconfigError},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{error::ConnectError, proxy};

/// A JWT with no header and the claims `{"exp":0}`.
const EXPIRED_TOKEN: &str = "e30.eyJleHAiOjB9.";

/// Merges the files that `KUBECONFIG` lists, or reads `~/.kube/config`. Unlike `Kubeconfig::read`, and like kubectl, it
/// passes over a file that is missing and a current context that is empty.
pub(super) fn find() -> Result<Kubeconfig, ConnectError> {
    let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let list = listed.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".kube/config").into());
    let mut merged = Kubeconfig::default();
    for path in env::split_paths(&list) {
        let mut file = match Kubeconfig::read_from(&path) {
            Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == ErrorKind::NotFound => continue,
            file => file.map_err(|error| ConnectError::File(path, error.into()))?,
        };
        file.current_context.take_if(|name| name.is_empty());
        merged = merged.merge(file)?;
    }
    if merged.contexts.is_empty() { Err(ConnectError::NoKubeconfig(list)) } else { Ok(merged) }
}

/// This is `Config::from_custom_kubeconfig` but for the proxy. That one reads the proxy's variables by other rules
/// than kubectl, and fails on a `NO_PROXY` that ends in a comma.
pub(super) fn select(file: Kubeconfig, context: Option<&str>) -> Result<Config, ConnectError> {
    let name = context.or(file.current_context.as_deref()).ok_or(KubeconfigError::CurrentContextNotSet)?;
    let context = file.contexts.into_iter().find(|context| context.name == name).and_then(|named| named.context);
    let context = context.ok_or_else(|| KubeconfigError::LoadContext(name.into()))?;
    let cluster = file.clusters.into_iter().find(|cluster| cluster.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster);
    let cluster = cluster.ok_or(KubeconfigError::LoadClusterOfContext(context.cluster))?;
    let user = file.auth_infos.into_iter().find(|user| Some(&user.name) == context.user.as_ref());

    let server = cluster.server.as_deref().ok_or(KubeconfigError::MissingClusterUrl)?;
    let mut config = Config::new(server.parse().map_err(KubeconfigError::ParseClusterUrl)?);
    if let Some(namespace) = context.namespace.filter(|name| !name.is_empty()) {
        config.default_namespace = namespace;
    }
    let loaded = ExecAuthCluster::try_from(&cluster)?;
    let authorities = |pem| CertificateDer::pem_slice_iter(pem).map(|der| Ok(der?.to_vec())).collect();
    let authorities = loaded.certificate_authority_data.as_deref().map(authorities);
    config.root_cert = authorities.transpose().map_err(ConnectError::Authority)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name;
    config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url, |name| std::env::var(name).ok())?;
    config.auth_info = user.and_then(|named| named.auth_info).unwrap_or_default();
    if let Some(plugin) = &mut config.auth_info.exec {
        plugin.cluster = Some(loaded);
    }
    if let Some(provider) = config.auth_info.auth_provider.as_mut().filter(|provider| provider.name == "oidc") {
        complete_oidc(provider);
    }
    Ok(config)
}

/// Fills in what kube needs for a refresh and kubectl does not.
fn complete_oidc(provider: &mut AuthProviderConfig) {
    let settings = &mut provider.config;
    settings.retain(|_, value| !value.is_empty());
    settings.entry("client-secret".into()).or_default();
    settings.entry("id-token".into()).or_insert_with(|| EXPIRED_TOKEN.into());
    settings.entry("idp-issuer-url".into()).and_modify(|url| *url = url.trim_end_matches('/').into());
}
