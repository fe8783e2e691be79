//! The HTTP endpoints: probes and metrics.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use coppice_actors::Health;
use http::{Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prometheus_client::{encoding::prometheus_text, registry::Registry};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::serve_tls::Tls;
use crate::cli::bind_address::BindAddress;

/// A client gets one request in this long, and the oldest of `MAX_CONNECTIONS` is dropped for a new one. So clients
/// that say nothing can neither use up the process's memory nor lock the kubelet's probes out.
const CONNECTION_DEADLINE: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 128;

#[derive(Debug, thiserror::Error)]
#[error("cannot serve {purpose} on {host}:{port}")]
pub(super) struct BindError {
    purpose: &'static str,
    host: String,
    port: u16,
    source: io::Error,
}

type Answer = Arc<dyn Fn(&str) -> Response<String> + Send + Sync>;

/// A listening server, which stops when dropped.
pub(super) struct Server {
    _task: JoinSet<()>,
}

impl Server {
    /// Answers each request by its path, unless `address` says not to serve at all.
    pub(super) async fn start(
        purpose: &'static str,
        address: &BindAddress,
        tls: Option<Tls>,
        answer: impl Fn(&str) -> Response<String> + Send + Sync + 'static,
    ) -> Result<Option<Self>, BindError> {
        let Some((host, port)) = address.0.clone() else { return Ok(None) };
        let listener = match host.as_str() {
            // The IPv6 wildcard takes IPv4 too, but a host may have IPv6 turned off.
            "" => match TcpListener::bind(("::", port)).await {
                Err(_) => TcpListener::bind(("0.0.0.0", port)).await,
                listener => listener,
            },
            host => TcpListener::bind((host, port)).await,
        };
        let bound = listener.and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|source| BindError { purpose, host, port, source })?;
        tracing::info!(purpose, %address, "listening");
        let mut task = JoinSet::new();
        task.spawn(accept(listener, tls.map(Arc::new), Arc::new(answer)));
        Ok(Some(Self { _task: task }))
    }
}

async fn accept(listener: TcpListener, tls: Option<Arc<Tls>>, answer: Answer) {
    let (mut connections, mut by_age) = (JoinSet::new(), std::collections::VecDeque::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        by_age.retain(|connection: &tokio::task::AbortHandle| !connection.is_finished());
        if by_age.len() >= MAX_CONNECTIONS {
            by_age.pop_front().inspect(tokio::task::AbortHandle::abort);
        }
        let connection = connect(stream, tls.clone(), answer.clone());
        by_age.push_back(connections.spawn(tokio::time::timeout(CONNECTION_DEADLINE, connection)));
    }
}

async fn connect(stream: TcpStream, tls: Option<Arc<Tls>>, answer: Answer) {
    match tls {
        None => respond(stream, answer).await,
        Some(tls) => match tls.accept(stream).await {
            Ok(stream) => respond(stream, answer).await,
            Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
        },
    }
}

async fn respond(stream: impl AsyncRead + AsyncWrite + Unpin, answer: Answer) {
    let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(request.uri().path()))));
    if let Err(error) = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!(%error, "a connection failed");
    }
}

fn plain(status: StatusCode, body: impl Into<String>) -> Response<String> {
    typed(status, "text/plain; charset=utf-8", body.into())
}

fn typed(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    response
}

/// `/healthz` is always fine, since a restart mends nothing that the runtime does not. `/readyz` names each watch
/// that has not been listed or is failing. `health` is `None` until the runtime exists.
pub(super) fn probe(path: &str, health: Option<&Health>) -> Response<String> {
    match (path.trim_end_matches('/'), health) {
        ("/healthz", _) => plain(StatusCode::OK, "ok"),
        ("/readyz", None) => plain(StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
        ("/readyz", Some(health)) => {
            let down = health.watches().into_iter().filter(|watch| !watch.is_up());
            let line = |watch: coppice_actors::WatchHealth| {
                format!("watch {}: {}\n", watch.watch, watch.failure.as_deref().unwrap_or("not listed yet"))
            };
            match down.map(line).collect::<String>() {
                problems if problems.is_empty() => plain(StatusCode::OK, "ok"),
                problems => plain(StatusCode::SERVICE_UNAVAILABLE, problems),
            }
        }
        _ => plain(StatusCode::NOT_FOUND, "not found; try /healthz or /readyz\n"),
    }
}

/// Prometheus's own text format, which the Go operator serves and which, unlike OpenMetrics, every tool reads.
pub(super) fn metrics(path: &str, registry: &Registry) -> Response<String> {
    if path != "/metrics" {
        return plain(StatusCode::NOT_FOUND, "not found; try /metrics\n");
    }
    let mut body = String::new();
    match prometheus_text::encode(&mut body, registry) {
        Ok(()) => typed(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", body),
        Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}
