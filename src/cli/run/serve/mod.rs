//! An HTTP server whose cost is bounded whatever its clients do.

mod certificate;
mod profile;
mod tls;

use std::{convert::Infallible, io, net::IpAddr, sync::Arc, time::Duration};

use http::{Response, Uri};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

pub(super) use self::tls::Tls;
use crate::cli::bind_address::BindAddress;

/// A client gets one request in this long, and the oldest of `MAX_CONNECTIONS` is dropped for a new one. So clients
/// that say nothing can neither use up the process's memory nor lock the kubelet's probes out.
const CONNECTION_DEADLINE: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 128;
/// A request whose line and headers are longer gets 431. A scrape with a bearer token has about 2 KiB.
const MAX_HEAD_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
#[error("cannot serve {purpose} on {host}:{port}")]
pub(super) struct BindError {
    purpose: &'static str,
    host: String,
    port: u16,
    source: io::Error,
}

/// It gets a request's URI and the client's address.
type Router = Arc<dyn Fn(&Uri, IpAddr) -> Response<String> + Send + Sync>;

/// A listening server, which stops when dropped.
pub(super) struct Server {
    _task: JoinSet<()>,
}

impl Server {
    /// Answers each request by its URI, unless `address` says not to serve at all.
    pub(super) async fn start(
        purpose: &'static str,
        address: &BindAddress,
        tls: Option<Tls>,
        answer: impl Fn(&Uri, IpAddr) -> Response<String> + Send + Sync + 'static,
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

async fn accept(listener: TcpListener, tls: Option<Arc<Tls>>, answer: Router) {
    let (mut connections, mut by_age) = (JoinSet::new(), std::collections::VecDeque::new());
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        by_age.retain(|connection: &tokio::task::AbortHandle| !connection.is_finished());
        if by_age.len() >= MAX_CONNECTIONS {
            by_age.pop_front().inspect(tokio::task::AbortHandle::abort);
        }
        let connection = connect(stream, client.ip(), tls.clone(), answer.clone());
        by_age.push_back(connections.spawn(tokio::time::timeout(CONNECTION_DEADLINE, connection)));
    }
}

async fn connect(stream: TcpStream, client: IpAddr, tls: Option<Arc<Tls>>, answer: Router) {
    match tls {
        None => respond(stream, client, answer).await,
        Some(tls) => match tls.accept(stream).await {
            Ok(stream) => respond(stream, client, answer).await,
            Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
        },
    }
}

async fn respond(stream: impl AsyncRead + AsyncWrite + Unpin, client: IpAddr, answer: Router) {
    let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(request.uri(), client))));
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).max_buf_size(MAX_HEAD_BYTES);
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!(%error, "a connection failed");
    }
}
