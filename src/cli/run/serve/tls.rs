//! The TLS handshake, with the certificate and the profile of the moment.

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use rustls::{
    ServerConfig, SupportedCipherSuite,
    crypto::{CryptoProvider, ring},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{
    certificate::{Certificate, CertificateError},
    profile::ClusterProfile,
};
use crate::{
    cli::crypto::provider,
    platform::tls::{TlsProfile, TlsVersion},
};

pub(in crate::cli::run) struct Tls {
    certificate: Mutex<Certificate>,
    profile: ClusterProfile,
}

impl Tls {
    /// Serves the certificate in `folder`. With `cluster`, it follows that cluster's TLS profile.
    pub(in crate::cli::run) fn new(folder: &Path, cluster: Option<kube::Client>) -> Result<Self, CertificateError> {
        Ok(Self { certificate: Mutex::new(Certificate::new(folder)?), profile: ClusterProfile::follow(cluster) })
    }

    /// Scrapes are seconds apart, so the configuration is simply built for each connection.
    pub(super) async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let certificate = self.certificate.lock().unwrap_or_else(PoisonError::into_inner).reload();
        let config = configuration(&self.profile.latest(), certificate).map_err(io::Error::other)?;
        TlsAcceptor::from(Arc::new(config)).accept(stream).await
    }
}

/// rustls has nothing older than TLS 1.2 with ECDHE and AEAD ciphers, so under a laxer profile this is stricter.
fn configuration(profile: &TlsProfile, certificate: Arc<CertifiedKey>) -> Result<ServerConfig, rustls::Error> {
    let allowed = |suite: &SupportedCipherSuite| {
        suite.tls13().is_some() || suite.suite().as_str().is_some_and(|name| profile.ciphers.contains(&name))
    };
    let cipher_suites = ring::ALL_CIPHER_SUITES.iter().copied().filter(allowed).collect();
    let provider = CryptoProvider { cipher_suites, ..provider() };
    let versions = if profile.min_version == TlsVersion::V13 { &[&TLS13][..] } else { &[&TLS13, &TLS12] };
    let builder = ServerConfig::builder_with_provider(Arc::new(provider)).with_protocol_versions(versions)?;
    Ok(builder.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(certificate))))
}
