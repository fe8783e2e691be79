//! A client that shows some objects as they would be, so that the controllers can be previewed on a cluster that does
//! not exist yet.

use std::{collections::BTreeMap, sync::Arc};

use http::{Method, Request, Response, StatusCode};
use http_body_util::{Either, StreamBody};
use hyper::body::{Bytes, Frame};
use kube::{Client, client::Body};
use serde_json::{Value, json};

type Silence = StreamBody<futures::stream::Pending<Result<Frame<Bytes>, kube::Error>>>;

/// Objects by the path of their collection and by their name. A deleted one is `null`.
#[derive(Clone, Default)]
pub(super) struct Overlay(BTreeMap<String, BTreeMap<String, Arc<Value>>>);

impl Overlay {
    pub(super) fn insert(&mut self, collection: &str, object: Value) {
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        self.0.entry(collection.into()).or_default().insert(name, object.into());
    }

    pub(super) fn delete(&mut self, collection: &str, name: &str) {
        self.0.entry(collection.into()).or_default().insert(name.into(), Value::Null.into());
    }

    pub(super) fn over(&self, client: &Client) -> Client {
        let (overlay, inner) = (Arc::new(self.clone()), client.clone());
        let service = tower::service_fn(move |request| {
            let (overlay, inner) = (overlay.clone(), inner.clone());
            async move { overlay.answer(&inner, request).await }
        });
        Client::new(service, client.default_namespace())
    }

    async fn answer(&self, client: &Client, request: Request<Body>) -> kube::Result<Response<Either<Body, Silence>>> {
        let json = |value: &Value| Response::new(Either::Left(value.to_string().into_bytes().into()));
        let path = Some(request.uri().path()).filter(|_| request.method() == Method::GET).unwrap_or_default();
        if let Some(object) = path.rsplit_once('/').and_then(|(collection, name)| self.0.get(collection)?.get(name)) {
            if !object.is_null() {
                return Ok(json(object));
            }
            let mut response = json(&json!({"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}));
            *response.status_mut() = StatusCode::NOT_FOUND;
            return Ok(response);
        }
        let Some(objects) = self.0.get(path) else { return Ok(client.send(request).await?.map(Either::Left)) };
        let query = request.uri().query().unwrap_or_default().to_owned();
        let has = |start| query.split('&').any(|pair| pair.starts_with(start));
        // An event would bring the real object back.
        if has("watch=true") {
            return Ok(Response::new(Either::Right(StreamBody::new(futures::stream::pending()))));
        }
        let is_first_page = !has("continue=");
        let response = client.send(request).await?;
        if !response.status().is_success() {
            return Ok(response.map(Either::Left));
        }
        let body = response.into_body().collect_bytes().await?;
        let mut page: Value = serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?;
        if let Some(items) = page.get_mut("items").and_then(Value::as_array_mut) {
            items.retain(|item| !objects.contains_key(item["metadata"]["name"].as_str().unwrap_or_default()));
            items.extend(
                objects.values().filter(|it| is_first_page && !it.is_null()).map(|object| Value::clone(object)),
            );
        }
        Ok(json(&page))
    }
}
