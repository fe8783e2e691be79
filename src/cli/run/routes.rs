//! What the probes and the metrics answer.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use coppice_actors::{Handle, Health, Step, TreeState};
use http::{Response, StatusCode, Uri, header::CONTENT_TYPE};
use prometheus_client::{encoding::prometheus_text, registry::Registry};
use serde_json::json;

/// How many node groups `/explain` tells of when it is asked for none.
const MOST_EXPLAINED: usize = 100;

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
/// required watch that has not been listed or is failing. `views` is `None` until the runtime exists.
pub(super) fn probe(uri: &Uri, client: IpAddr, views: Option<&(Health, Handle)>) -> Response<String> {
    match (uri.path().trim_end_matches('/'), views) {
        ("/explain", Some((_, groups))) if is_in_pod(client) => explain(uri.query().unwrap_or_default(), groups),
        ("/healthz", _) => plain(StatusCode::OK, "ok"),
        ("/readyz", None) => plain(StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
        ("/readyz", Some((health, _))) => {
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

/// A forwarded port connects from inside the pod, so RBAC decides who gets this far. A service mesh passes the network's
/// requests on from another loopback address, 127.0.0.6.
fn is_in_pod(client: IpAddr) -> bool {
    [Ipv4Addr::LOCALHOST.into(), IpAddr::from(Ipv6Addr::LOCALHOST)].contains(&client.to_canonical())
}

/// What `coppice explain` shows, as text and as data.
fn explain(query: &str, groups: &Handle) -> Response<String> {
    let mut trees = groups.snapshot();
    if let Some((_, wanted)) = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "group") {
        let names: Vec<_> = trees.iter().take(MOST_EXPLAINED).map(|it| it.tree.clone()).collect();
        // A group is named after its pools.
        trees.retain(|it| it.tree == wanted || it.tree.split(',').any(|pool| pool == wanted));
        if trees.is_empty() {
            return plain(StatusCode::NOT_FOUND, format!("there is no node group {wanted:?}, only {names:?}\n"));
        }
    }
    trees.sort_by_key(|it| it.step.as_ref().is_some_and(Step::is_done));
    let explain = |TreeState { root, tree, .. }: &TreeState| groups.explain(root, tree);
    let explained: Vec<_> = trees.iter().take(MOST_EXPLAINED).filter_map(explain).collect();
    let mut texts: Vec<_> = explained.iter().map(ToString::to_string).collect();
    match trees.len() {
        0 => texts.push("The leader has no node groups.\n".into()),
        1..=MOST_EXPLAINED => {}
        count => texts.push(format!("{} more node groups are left out.\n", count - MOST_EXPLAINED)),
    }
    typed(StatusCode::OK, "application/json", json!({"text": texts.join("\n"), "groups": explained}).to_string())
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

#[cfg(test)]
mod tests {
    use coppice_actors::Runtime;
    use coppice_sandbox::Cluster;

    use super::*;

    #[tokio::test]
    async fn only_a_client_inside_the_pod_gets_explanations() {
        let views = (Runtime::new(Cluster::memory().client()).health(), Handle::default());
        let status =
            |client: &str| probe(&Uri::from_static("/explain"), client.parse().unwrap(), Some(&views)).status();
        assert_eq!(["127.0.0.1", "::1", "::ffff:127.0.0.1"].map(status), [StatusCode::OK; 3]);
        assert_eq!(["10.0.0.1", "127.0.0.6", "::ffff:10.0.0.1", "fd00::1"].map(status), [StatusCode::NOT_FOUND; 4]);
    }
}
