//! Credentials that run out while the operator runs, and those that it cannot use.

use std::sync::Arc;

use base64::prelude::*;
use coppice_sandbox::scenario;
use k8s_openapi::jiff::SignedDuration;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::gateway::{Call, Identity, acceptor, file, identity, kubeconfig, serve, unauthorized};
use crate::{
    deployment::{
        process::{OPENSHIFT, Process},
        tools::{coppice, run},
    },
    world::World,
};

fn bearer(call: &Call) -> &str {
    call.request
        .headers()
        .get("authorization")
        .map_or("", |value| value.to_str().unwrap().trim_start_matches("Bearer "))
}

#[scenario(real)]
async fn a_plugin_is_asked_again_when_its_credentials_expire_or_are_refused(world: World) {
    let (server, clients) = (identity(), [identity(), identity()]);
    let certificates = clients.each_ref().map(|client| Some(client.cert.der().clone()));
    // Who called last, and who is refused. Certificates go by their index.
    let (last, refused) = (Arc::new(Mutex::new(String::new())), Arc::new(Mutex::new("")));
    let (seen, banned) = (last.clone(), refused.clone());
    let url = serve(&world, acceptor(&server, &clients), move |call| {
        let index = certificates.iter().position(|known| *known == call.certificate);
        let caller = index.map_or_else(|| bearer(call).to_owned(), |index| index.to_string());
        seen.lock().clone_from(&caller);
        (caller == *banned.lock()).then(unauthorized)
    })
    .await;

    let folder = tempfile::tempdir().unwrap();
    let (output, version) = (folder.path().join("credential"), "client.authentication.k8s.io/v1");
    let offer = |status: Value| {
        let credential = file(json!({"apiVersion": version, "kind": "ExecCredential", "status": status}));
        credential.persist(&output).unwrap();
    };
    let certificate = |client: &Identity, seconds| {
        json!({
            "clientCertificateData": client.cert.pem(),
            "clientKeyData": client.signing_key.serialize_pem(),
            "expirationTimestamp": (coppice_clock::now() + SignedDuration::from_secs(seconds)).to_string(),
        })
    };
    let config = kubeconfig(&world, &server, |cluster, user| {
        cluster["server"] = url.into();
        *user = json!({"exec": {"apiVersion": version, "command": "/bin/cat", "args": [output]}});
    });
    offer(certificate(&clients[0], 6));
    let process = Process::start("operator", config.path(), OPENSHIFT);
    world.until(async || last.lock().clone(), "0").await;
    offer(certificate(&clients[1], 86_400));
    world.until(async || last.lock().clone(), "1").await;

    // Neither of these would ever be renewed by its expiry.
    for (revoked, token) in [("1", "first token"), ("first token", "second token")] {
        offer(json!({"token": token}));
        *refused.lock() = revoked;
        world.until(async || last.lock().clone(), token).await;
    }
    process.until_ready(&world).await;
}

#[scenario(real)]
async fn an_oidc_token_is_refreshed_with_the_latest_refresh_token(world: World) {
    let server = identity();
    // The ID tokens so far. Each comes with the refresh token `refresh-<how many there are>`, which works once.
    let issued = Arc::new(Mutex::new(Vec::<String>::new()));
    let tokens = issued.clone();
    let url = serve(&world, acceptor(&server, &[]), move |call| {
        let (mut tokens, body) = (tokens.lock(), String::from_utf8_lossy(call.request.body()));
        match call.request.uri().path() {
            "/.well-known/openid-configuration" => {
                let host = call.request.headers()["host"].to_str().unwrap();
                Some((200, json!({"token_endpoint": format!("https://{host}/token")})))
            }
            "/token" if body.split('&').any(|pair| pair == format!("refresh_token=refresh-{}", tokens.len())) => {
                // The first two are about to expire.
                let lifetime = if tokens.len() < 2 { 5 } else { 86_400 };
                let claims = json!({"exp": coppice_clock::now().as_second() + lifetime, "jti": tokens.len()});
                tokens.push(format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())));
                Some((200, json!({"id_token": tokens.last(), "refresh_token": format!("refresh-{}", tokens.len())})))
            }
            _ => (!tokens.iter().any(|token| token == bearer(call))).then(unauthorized),
        }
    })
    .await;
    // A public client, which has no secret, and no ID token yet.
    let config = kubeconfig(&world, &server, |cluster, user| {
        let settings = json!({"idp-issuer-url": format!("{url}/"), "client-id": "cli", "refresh-token": "refresh-0"});
        (cluster["server"], *user) = (url.into(), json!({"auth-provider": {"name": "oidc", "config": settings}}));
    });

    let (trusted, other) = (file(server.cert.pem()), file(identity().cert.pem()));
    let failed = run(coppice(config.path()).env("SSL_CERT_FILE", other.path()).arg("status"), "").await;
    assert!(
        failed.stderr.contains("SSL_CERT_FILE") && failed.stderr.contains("invalid peer certificate"),
        "{failed:?}"
    );

    let mut command = coppice(config.path());
    command.env("SSL_CERT_FILE", trusted.path());
    Process::spawn("operator", command, OPENSHIFT).until_ready(&world).await;
    assert_eq!(issued.lock().len(), 3);
}

#[scenario(real)]
async fn a_version_1_certificate_is_named_as_the_cause(world: World) {
    // Version 1 is a certificate without the field `version`, inside two sequences whose lengths then shrink.
    let client = identity();
    let mut der = client.cert.der().to_vec();
    let version = der.windows(5).position(|bytes| bytes == [0xa0, 3, 2, 1, 2]).unwrap();
    der.drain(version..version + 5);
    let outer = u16::from_be_bytes([der[2], der[3]]) - 5;
    der[2..4].copy_from_slice(&outer.to_be_bytes());
    der[version - 1] -= 5;
    let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
    let (certificate, key) = (file(pem), file(client.signing_key.serialize_pem()));
    let config = kubeconfig(&world, &client, |_, user| {
        *user = json!({"client-certificate": certificate.path(), "client-key": key.path()});
    });
    let failed = run(coppice(config.path()).arg("status"), "").await;
    assert!(failed.code == 1 && failed.stderr.contains("the client certificate is X.509 version 1"), "{failed:?}");
}
