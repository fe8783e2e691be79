//! Why there is no connection.

use std::{ffi::OsString, path::PathBuf};

use kube::{
    client::RustlsTlsError,
    config::{InClusterError, KubeconfigError},
};
use rustls::CertificateError;

use super::proxy::InvalidProxy;

#[derive(Debug, thiserror::Error)]
pub(in crate::cli) enum ConnectError {
    #[error("cannot load the kubeconfig (set --kubeconfig or KUBECONFIG, or try `coppice demo`)")]
    Kubeconfig(#[from] KubeconfigError),
    #[error("cannot load the kubeconfig {0:?}")]
    File(PathBuf, #[source] Box<KubeconfigError>),
    #[error(
        "cannot load the kubeconfig (set --kubeconfig or KUBECONFIG, or try `coppice demo`): {0:?} is missing or has \
         no context"
    )]
    NoKubeconfig(OsString),
    #[error("cannot read the kubeconfig's certificate authority")]
    Authority(#[source] rustls::pki_types::pem::Error),
    #[error("cannot load the pod's ServiceAccount")]
    InCluster(#[from] InClusterError),
    #[error(transparent)]
    Proxy(#[from] InvalidProxy),
    #[error(
        "the client certificate is X.509 version 1, and only version 3 is supported; issue it again with any \
         extension, such as extendedKeyUsage=clientAuth, or use a token"
    )]
    CertificateVersion,
    #[error("cannot set up the client")]
    Client(#[source] kube::Error),
    #[error("cannot load the credentials")]
    Interrupted(#[from] tokio::task::JoinError),
}

impl From<kube::Error> for ConnectError {
    fn from(error: kube::Error) -> Self {
        match &error {
            // kube blames the key. rustls gives the cause only in a type that it does not export.
            kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(rustls::Error::InvalidCertificate(
                CertificateError::Other(cause),
            ))) if cause.to_string() == "UnsupportedCertVersion" => Self::CertificateVersion,
            _ => Self::Client(error),
        }
    }
}
