//! TLS for the metrics server, following both the certificate on disk and the cluster's TLS profile.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use coppice_actors::{Context, Controller, Plan, Reader, Runtime, Stop, Summary, Watch};
use rustls::{
    ServerConfig, SupportedCipherSuite,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tokio::{net::TcpStream, sync::watch, task::JoinSet};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tracing::{instrument::WithSubscriber, subscriber::NoSubscriber};

use crate::{
    api::openshift::APIServer,
    platform::{
        cluster::SINGLETON,
        tls::{TlsProfile, TlsVersion},
    },
};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Tls {
    folder: PathBuf,
    certificate: Mutex<Certificate>,
    profile: watch::Receiver<TlsProfile>,
    _follower: JoinSet<()>,
}

struct Certificate {
    /// The last one that loaded. It covers the moment when only one of the two files has been replaced.
    key: Arc<CertifiedKey>,
    /// Why the files do not load now. It is kept so as to be logged once, and not at every scrape.
    problem: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot load the metrics certificate from {}", folder.display())]
pub(super) struct CertificateError {
    folder: PathBuf,
    source: BoxError,
}

impl Tls {
    /// Serves the certificate in `folder`, or a self-signed one until there is one. With `cluster`, it follows that
    /// cluster's TLS profile.
    pub(super) fn new(folder: &Path, cluster: Option<kube::Client>) -> Result<Self, CertificateError> {
        let certificate = if folder.join("tls.crt").exists() { load(folder) } else { self_signed() };
        let key = certificate.map_err(|source| CertificateError { folder: folder.into(), source })?;
        let certificate = Mutex::new(Certificate { key, problem: None });
        let (sender, profile) = watch::channel(TlsProfile::default());
        let mut follower = JoinSet::new();
        if let Some(client) = cluster {
            // A runtime of its own, without an election, because a standby serves metrics too.
            let mut runtime = Runtime::new(client);
            runtime.add(ProfileFollower(sender));
            // Its "starting the controllers" would make a standby's log read like a leader's.
            follower.spawn(runtime.run(std::future::pending()).with_subscriber(NoSubscriber::new()));
        }
        Ok(Self { folder: folder.into(), certificate, profile, _follower: follower })
    }

    /// Scrapes are seconds apart, so the configuration is simply built for each connection.
    pub(super) async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let certificate = self.certificate();
        let config = configuration(&self.profile.borrow(), certificate).map_err(io::Error::other)?;
        TlsAcceptor::from(Arc::new(config)).accept(stream).await
    }

    fn certificate(&self) -> Arc<CertifiedKey> {
        let mut last = self.certificate.lock().unwrap_or_else(PoisonError::into_inner);
        match load(&self.folder).map_err(|error| error.to_string()) {
            Ok(key) => *last = Certificate { key, problem: None },
            Err(error) if last.problem.as_ref() != Some(&error) && self.folder.join("tls.crt").exists() => {
                tracing::warn!(folder = %self.folder.display(), error, "cannot reload the metrics certificate");
                last.problem = Some(error);
            }
            Err(_) => {}
        }
        last.key.clone()
    }
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is the client's provider too, and builds quickly"
)]
pub(super) fn provider() -> CryptoProvider {
    ring::default_provider()
}

fn load(folder: &Path) -> Result<Arc<CertifiedKey>, BoxError> {
    let chain = CertificateDer::pem_file_iter(folder.join("tls.crt"))?.collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_file(folder.join("tls.key"))?;
    Ok(Arc::new(CertifiedKey::from_der(chain, key, &provider())?))
}

fn self_signed() -> Result<Arc<CertifiedKey>, BoxError> {
    let signed = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let key = PrivateKeyDer::Pkcs8(signed.signing_key.serialize_der().into());
    Ok(Arc::new(CertifiedKey::from_der(vec![signed.cert.der().clone()], key, &provider())?))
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

/// A controller that writes nothing, and passes the cluster's TLS profile on.
struct ProfileFollower(watch::Sender<TlsProfile>);

impl Controller for ProfileFollower {
    type Root = APIServer;
    type Tree = TlsProfile;
    type State = ();
    type Status = ();

    async fn plan(&self, server: &APIServer, _: &Reader) -> Result<Plan<TlsProfile>, Stop> {
        TlsProfile::of(server).map(Plan::single).map_err(|error| Stop::fail(error.to_string()))
    }

    async fn reconcile(&self, profile: &TlsProfile, (): &mut (), _: &Context) -> Result<(), Stop> {
        self.0.send_replace(profile.clone());
        Ok(())
    }

    fn status(&self, _: &Summary<'_, Self>) {}

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<APIServer>().named(SINGLETON)]
    }
}
