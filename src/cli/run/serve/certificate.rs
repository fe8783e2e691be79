//! The server's certificate, which follows the files on disk.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use crate::cli::crypto::provider;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Certificate {
    folder: PathBuf,
    /// The last one that loaded. It covers the moment when only one of the two files has been replaced.
    key: Arc<CertifiedKey>,
    /// Why the files do not load now. It is kept so as to be logged once, and not at every scrape.
    problem: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot load the metrics certificate from {}", folder.display())]
pub(in crate::cli::run) struct CertificateError {
    folder: PathBuf,
    source: BoxError,
}

impl Certificate {
    /// The one in `folder`, or a self-signed one until there is one.
    pub(super) fn new(folder: &Path) -> Result<Self, CertificateError> {
        let key = if folder.join("tls.crt").exists() { load(folder) } else { self_signed() };
        let key = key.map_err(|source| CertificateError { folder: folder.into(), source })?;
        Ok(Self { folder: folder.into(), key, problem: None })
    }

    pub(super) fn reload(&mut self) -> Arc<CertifiedKey> {
        match load(&self.folder).map_err(|error| error.to_string()) {
            Ok(key) => (self.key, self.problem) = (key, None),
            Err(error) if self.problem.as_ref() != Some(&error) && self.folder.join("tls.crt").exists() => {
                tracing::warn!(folder = %self.folder.display(), error, "cannot reload the metrics certificate");
                self.problem = Some(error);
            }
            Err(_) => {}
        }
        self.key.clone()
    }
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
