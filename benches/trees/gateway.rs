//! A plain HTTP port on loopback in front of either API, which counts requests and delays some.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::{net::TcpListener, sync::Notify, task::JoinSet, time::sleep};

use crate::{Result, site::Requests};

/// Added to each request to the in-memory API.
pub(crate) const LATENCY: Duration = Duration::from_millis(2);
/// How long a slow write is held.
pub(crate) const SLOW_WRITE: Duration = Duration::from_secs(5);

pub(crate) struct Gateway {
    shared: Arc<Shared>,
    kubeconfig: NamedTempFile,
    _server: JoinSet<()>,
}

struct Shared {
    upstream: Client,
    latency: Duration,
    /// The names of the objects whose writes are slow.
    slow: Mutex<Vec<String>>,
    slowed: Notify,
    requests: AtomicU64,
    writes: AtomicU64,
}

impl Gateway {
    /// Every request waits for `latency` before it is passed on.
    pub(crate) async fn start(upstream: Client, latency: Duration) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
            "users": [{"name": "it", "user": {}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        });
        let kubeconfig = NamedTempFile::new()?;
        std::fs::write(&kubeconfig, config.to_string())?;
        let (slow, slowed, requests, writes) = Default::default();
        let shared = Arc::new(Shared { upstream, latency, slow, slowed, requests, writes });
        let mut server = JoinSet::new();
        server.spawn(accept(listener, shared.clone()));
        Ok(Self { shared, kubeconfig, _server: server })
    }

    pub(crate) fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    pub(crate) fn requests(&self) -> Requests {
        let count = |counter: &AtomicU64| counter.load(Ordering::Relaxed) as f64;
        Requests { all: count(&self.shared.requests), writes: count(&self.shared.writes) }
    }

    /// From now on, each update or patch of an object with one of these names takes [`SLOW_WRITE`].
    pub(crate) fn slow_down(&self, names: impl IntoIterator<Item = String>) {
        *self.shared.slow.lock() = names.into_iter().collect();
    }

    /// Waits until a write has been held.
    pub(crate) async fn slowed(&self) {
        self.shared.slowed.notified().await;
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let _ = stream.set_nodelay(true);
        let shared = shared.clone();
        let service = service_fn(move |request| shared.clone().forward(request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

impl Shared {
    async fn forward(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        head.headers.remove(header::HOST);
        self.requests.fetch_add(1, Ordering::Relaxed);
        let mut delay = self.latency;
        if head.method != Method::GET {
            self.writes.fetch_add(1, Ordering::Relaxed);
            let name = head.uri.path().rsplit('/').next().unwrap_or_default();
            if self.slow.lock().iter().any(|slow| slow == name) {
                self.slowed.notify_one();
                delay += SLOW_WRITE;
            }
        }
        if !delay.is_zero() {
            sleep(delay).await;
        }
        Ok(self.upstream.send(Request::from_parts(head, body.into())).await?)
    }
}
