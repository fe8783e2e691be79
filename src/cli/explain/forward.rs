//! One HTTP request to a pod's loopback, through the API server, as by `kubectl port-forward`.

use http::{Request, StatusCode, header::HOST};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use tower::BoxError;

const MOST_BYTES: usize = 32 << 20;

pub(super) async fn get(pods: &Api<Pod>, pod: &str, port: u16, path: &str) -> Result<(StatusCode, Bytes), BoxError> {
    let mut forwarder = pods.portforward(pod, &[port]).await?;
    let (stream, failure) = forwarder.take_stream(port).zip(forwarder.take_error(port)).ok_or("it has no such port")?;
    let exchange = async {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        // It ends with the response, or when the sender is dropped.
        tokio::spawn(connection);
        let response = sender.send_request(Request::get(path).header(HOST, "localhost").body(String::new())?).await?;
        Ok((response.status(), Limited::new(response.into_body(), MOST_BYTES).collect().await?.to_bytes()))
    };
    let response: Result<_, BoxError> = exchange.await;
    forwarder.abort();
    match response {
        // The kubelet says why, as when nothing listens on the port.
        Err(error) => Err(failure.await.map_or(error, Into::into)),
        response => response,
    }
}
