//! The keys, certificates and token of one server, made afresh for each.

use std::{fs, io, net::Ipv4Addr, path::Path};

use k8s_openapi::ByteString;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

pub(super) const SERVING_CERT: &str = "serving.crt";
pub(super) const SERVING_KEY: &str = "serving.key";
pub(super) const SIGNING_KEY: &str = "service-account.key";
pub(super) const VERIFYING_KEY: &str = "service-account.pub";
pub(super) const TOKENS: &str = "tokens.csv";

/// What a client needs.
pub(super) struct Credentials {
    authority: rcgen::Certificate,
    token: String,
}

impl Credentials {
    /// Writes what the servers need into `folder`.
    pub(super) fn issue(folder: &Path) -> io::Result<Self> {
        let (authority, keys) = generate().map_err(io::Error::other)?;
        let token = random_hex()?;
        fs::write(folder.join(TOKENS), format!("{token},admin,admin,system:masters\n"))?;
        for (name, pem) in keys {
            fs::write(folder.join(name), pem)?;
        }
        Ok(Self { authority, token })
    }

    /// Built field by field, because loading a kubeconfig would also adopt the environment's HTTPS proxy.
    pub(super) fn config(&self, port: u16) -> io::Result<kube::Config> {
        let mut config = kube::Config::new(url(port).parse().map_err(io::Error::other)?);
        config.root_cert = Some(vec![self.authority.der().to_vec()]);
        config.auth_info.token = Some(self.token.clone().into());
        config.default_retry = false;
        Ok(config)
    }

    pub(super) fn kubeconfig(&self, port: u16) -> Value {
        let authority = ByteString(self.authority.pem().into_bytes());
        let cluster = json!({"server": url(port), "certificate-authority-data": authority});
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
            "current-context": "sandbox",
        })
    }
}

/// File names, each with its PEM text.
type KeyFiles = [(&'static str, String); 4];

/// The keys are elliptic-curve ones, which take far less time to make than the RSA keys the server would choose.
fn generate() -> Result<(rcgen::Certificate, KeyFiles), rcgen::Error> {
    // Signatures on the default curve, P-384, take many times as long to check as those of a real cluster.
    let key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "coppice-sandbox authority");
    let authority = CertifiedIssuer::self_signed(authority, key()?)?;

    let serving_key = key()?;
    let serving = CertificateParams::new([Ipv4Addr::LOCALHOST.to_string(), "localhost".to_owned()])?;
    let signing_key = key()?;
    let files = [
        (SERVING_CERT, serving.signed_by(&serving_key, &authority)?.pem()),
        (SERVING_KEY, serving_key.serialize_pem()),
        (SIGNING_KEY, signing_key.serialize_pem()),
        (VERIFYING_KEY, signing_key.public_key_pem()),
    ];
    Ok((authority.as_ref().clone(), files))
}

fn url(port: u16) -> String {
    format!("https://{}:{port}", Ipv4Addr::LOCALHOST)
}

pub(super) fn random_hex() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::getrandom(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
