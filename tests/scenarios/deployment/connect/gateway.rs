//! What stands between a client and the API server in these scenarios: certificates, kubeconfigs and a TLS server.

use std::{io, sync::Arc};

use base64::prelude::*;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use rcgen::{CertifiedKey, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer},
    server::WebPkiClientVerifier,
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::{deployment::tools::admin, world::World};

pub(super) type Identity = CertifiedKey<KeyPair>;

pub(super) fn identity() -> Identity {
    rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap()
}

/// Serves as `server`, and takes a client with no certificate or with one of `clients`.
pub(super) fn acceptor(server: &Identity, clients: &[Identity]) -> TlsAcceptor {
    #[allow(deprecated, reason = "it is the provider that the binary has")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(clients.iter().chain([server]).map(|client| client.cert.der().clone()));
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).allow_unauthenticated();
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
    let builder = builder.with_client_cert_verifier(verifier.build().unwrap());
    Arc::new(builder.with_single_cert(vec![server.cert.der().clone()], key).unwrap()).into()
}

pub(super) fn file(content: impl ToString) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, content.to_string()).unwrap();
    file
}

/// The admin's kubeconfig, which trusts `also` too, after a change to its cluster and its user.
pub(super) fn kubeconfig(world: &World, also: &Identity, change: impl FnOnce(&mut Value, &mut Value)) -> NamedTempFile {
    let mut config: Value = serde_json::from_slice(&std::fs::read(admin(world)).unwrap()).unwrap();
    let (mut cluster, mut user) = (config["clusters"][0]["cluster"].take(), config["users"][0]["user"].take());
    let trusted = BASE64_STANDARD.decode(cluster["certificate-authority-data"].as_str().unwrap()).unwrap();
    cluster["certificate-authority-data"] = BASE64_STANDARD.encode([trusted, also.cert.pem().into()].concat()).into();
    cluster["tls-server-name"] = "localhost".into();
    change(&mut cluster, &mut user);
    (config["clusters"][0]["cluster"], config["users"][0]["user"]) = (cluster, user);
    file(config)
}

pub(super) struct Call {
    pub(super) request: Request<Vec<u8>>,
    pub(super) certificate: Option<CertificateDer<'static>>,
}

pub(super) fn unauthorized() -> (u16, Value) {
    (401, json!({"kind": "Status", "status": "Failure", "code": 401, "reason": "Unauthorized", "message": "expired"}))
}

/// Starts a server on loopback and returns its URL. What `answer` does not answer goes to the API as the admin's.
pub(super) async fn serve(
    world: &World,
    acceptor: TlsAcceptor,
    answer: impl Fn(&Call) -> Option<(u16, Value)> + Clone + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, api) = (format!("https://localhost:{}", listener.local_addr().unwrap().port()), world.admin.clone());
    let respond = async move |request: Request<Incoming>, certificate| {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await.map_err(io::Error::other)?.to_bytes().to_vec());
        let mut call = Call { request, certificate };
        if let Some((code, body)) = answer(&call) {
            return Response::builder()
                .status(code)
                .body(body.to_string().into_bytes().into())
                .map_err(io::Error::other);
        }
        call.request.headers_mut().remove("authorization");
        api.send(call.request.map(Body::from)).await.map_err(io::Error::other)
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (handshake, respond) = (acceptor.accept(stream), respond.clone());
            tokio::spawn(async move {
                let Ok(stream) = handshake.await else { return };
                let certificate = stream.get_ref().1.peer_certificates().map(|chain| chain[0].clone());
                let service = service_fn(move |request| {
                    let (respond, certificate) = (respond.clone(), certificate.clone());
                    async move { respond(request, certificate).await }
                });
                let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            });
        }
    });
    url
}
