//! What the probes and the metrics answer.

use coppice_actors::Health;
use http::{Response, StatusCode, header::CONTENT_TYPE};
use prometheus_client::{encoding::prometheus_text, registry::Registry};

fn plain(status: StatusCode, body: impl Into<String>) -> Response<String> {
    typed(status, "text/plain; charset=utf-8", body.into())
}

fn typed(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    response
}

/// `/healthz` is always fine, since a restart mends nothing that the runtime does not. `/readyz` names each
/// required watch that has not been listed or is failing. `health` is `None` until the runtime exists.
pub(super) fn probe(path: &str, health: Option<&Health>) -> Response<String> {
    match (path.trim_end_matches('/'), health) {
        ("/healthz", _) => plain(StatusCode::OK, "ok"),
        ("/readyz", None) => plain(StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
        ("/readyz", Some(health)) => {
            let down = health.watches().into_iter().filter(|watch| watch.required && !watch.is_up());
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
