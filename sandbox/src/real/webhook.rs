//! Serves a mutating webhook on loopback, and registers it with a real API server.

use std::{
    io,
    net::Ipv4Addr,
    sync::{Arc, Weak},
    time::Duration,
};

use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::ConfigMap},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::credentials::random_hex;
use crate::{Error, webhook::Mutation};

const REGISTER_DEADLINE: Duration = Duration::from_secs(60);
const REGISTER_POLL: Duration = Duration::from_millis(20);

/// Returns once the API server calls the webhook. When its task has ended, the server's calls fail and are ignored.
pub(crate) async fn serve(client: Client, mutation: &Arc<Mutation>) -> Result<AbortOnDropHandle<()>, Error> {
    let listen = async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        Ok((listener.local_addr()?, listener, tls().map_err(io::Error::other)?, random_hex()?))
    };
    let (address, listener, (acceptor, certificate), name) = listen.await.map_err(Error::io("serve a webhook"))?;
    let server =
        AbortOnDropHandle::new(tokio::spawn(accept(listener, acceptor, Arc::downgrade(mutation), name.clone())));

    let resources = [mutation.resource.as_str(), "configmaps"];
    let rule =
        json!({"operations": ["CREATE", "UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": resources});
    let webhook = json!({
        "name": "mutate.sandbox.coppice.dev",
        "clientConfig": {"url": format!("https://{address}/"), "caBundle": ByteString(certificate.into())},
        "rules": [rule],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 30,
    });
    let register = async {
        let configuration = serde_json::from_value(json!({"metadata": {"name": name}, "webhooks": [webhook]}));
        let configurations = Api::<MutatingWebhookConfiguration>::all(client.clone());
        configurations.create(&PostParams::default(), &configuration.map_err(kube::Error::SerdeError)?).await?;
        // The server learns of it through a watch. A ConfigMap with the webhook's name comes back labelled once it has.
        let probe =
            ConfigMap { metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() }, ..ConfigMap::default() };
        let (maps, dry_run) = (Api::default_namespaced(client), PostParams { dry_run: true, field_manager: None });
        while maps.create(&dry_run, &probe).await?.labels().is_empty() {
            sleep(REGISTER_POLL).await;
        }
        Ok(())
    };
    let registered = timeout(REGISTER_DEADLINE, register).await;
    let registered = registered.map_err(|_| Error::Timeout { awaited: "the webhook to be called".into() })?;
    registered.map(|()| server).map_err(Error::api("register a webhook"))
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, which a test's webhook does not need")]
fn tls() -> Result<(TlsAcceptor, String), BoxError> {
    let signed = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?;
    let key = PrivateKeyDer::Pkcs8(signed.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![signed.cert.der().clone()], key)?;
    Ok((Arc::new(config).into(), signed.cert.pem()))
}

async fn accept(listener: TcpListener, acceptor: TlsAcceptor, mutation: Weak<Mutation>, name: String) {
    let mut connections = JoinSet::<Result<(), BoxError>>::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let (handshake, mutation, name) = (acceptor.accept(stream), mutation.clone(), name.clone());
        connections.spawn(async move {
            let service = service_fn(|request| review(request, mutation.upgrade(), &name));
            Ok(http1::Builder::new().serve_connection(TokioIo::new(handshake.await?), service).await?)
        });
    }
}

async fn review(
    request: http::Request<Incoming>,
    mutation: Option<Arc<Mutation>>,
    probe: &str,
) -> Result<http::Response<String>, BoxError> {
    let review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let (request, before) = (&review["request"], &review["request"]["object"]);
    let mut after = before.clone();
    if request["name"] == probe {
        after["metadata"]["labels"] = json!({"seen": "true"});
    } else if let Some(mutation) = mutation.filter(|it| request["resource"]["resource"] == it.resource) {
        (mutation.mutate)(&mut after);
    }
    let fields = |object: &Value| object.as_object().cloned().unwrap_or_default();
    let removed = fields(before).into_iter().filter(|(field, _)| after.get(field).is_none());
    let removed = removed.map(|(field, _)| json!({"op": "remove", "path": format!("/{field}")}));
    let set = fields(&after)
        .into_iter()
        .map(|(field, value)| json!({"op": "add", "path": format!("/{field}"), "value": value}));
    let patch = ByteString(removed.chain(set).collect::<Value>().to_string().into());
    let response = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    let answer = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(http::Response::builder().header(http::header::CONTENT_TYPE, "application/json").body(answer.to_string())?)
}
