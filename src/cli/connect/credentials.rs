//! A client whose credentials stay valid.
//!
//! kube renews tokens that state their expiry. A certificate is part of its TLS configuration, so renewing one takes a
//! new client, and so does replacing a plugin's token that the server has stopped accepting.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Request, Response, StatusCode};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Client, Config, client::Body};
use tokio::{sync::Mutex, task::spawn_blocking};
use tower::{BoxError, service_fn};

use super::error::ConnectError;

/// How long before its expiry a certificate is renewed, so that no request arrives with an expired one.
const MARGIN: SignedDuration = SignedDuration::from_secs(5);
/// The least time between two renewals, for a plugin that fails or gives the same credentials again.
const PAUSE: Duration = Duration::from_secs(2);

struct Session {
    config: Config,
    client: Client,
    loaded: Instant,
    /// The server has answered 401 to these credentials.
    refused: bool,
}

pub(super) async fn client(config: Config) -> Result<Client, ConnectError> {
    let user = &config.auth_info;
    // A new client would go back to the kubeconfig's OIDC refresh token, which the issuer may have replaced.
    let is_renewable = user.auth_provider.is_none() && (user.exec.is_some() || user.client_certificate.is_some());
    // A plugin may wait for its user to log in.
    let (client, config) = spawn_blocking(|| (Client::try_from(config.clone()), config)).await?;
    if !is_renewable {
        return Ok(client?);
    }
    let namespace = config.default_namespace.clone();
    let session = Arc::new(Mutex::new(Session { config, client: client?, loaded: Instant::now(), refused: false }));
    Ok(Client::new(service_fn(move |request| send(session.clone(), request)), namespace))
}

async fn send(shared: Arc<Mutex<Session>>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
    let mut session = shared.clone().lock_owned().await;
    if session.is_due() {
        // The lock goes along, so the renewal counts even if this request is given up meanwhile.
        session = spawn_blocking(|| session.renew().map(|()| session)).await??;
    }
    let (client, loaded) = (session.client.clone(), session.loaded);
    drop(session);
    let response = client.send(request).await?;
    if response.status() == StatusCode::UNAUTHORIZED {
        let mut session = shared.lock().await;
        session.refused |= session.loaded == loaded;
    }
    Ok(response)
}

impl Session {
    fn is_due(&self) -> bool {
        let expires = self.client.valid_until().is_some_and(|end| end.duration_since(Timestamp::now()) < MARGIN);
        (expires || self.refused) && self.loaded.elapsed() >= PAUSE
    }

    fn renew(&mut self) -> Result<(), ConnectError> {
        let client = Client::try_from(self.config.clone());
        self.loaded = Instant::now();
        (self.client, self.refused) = (client?, false);
        tracing::debug!("renewed the credentials");
        Ok(())
    }
}
