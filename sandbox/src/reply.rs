//! HTTP responses in the API server's shape, for the services that answer in process.

use std::fmt::Display;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use serde_json::{Value, json};
use tower::BoxError;

pub(crate) type Body = UnsyncBoxBody<Bytes, BoxError>;
pub(crate) type Reply = http::Response<Body>;

pub(crate) fn json(code: u16, text: impl Into<Bytes>) -> Reply {
    with_body(code, Full::new(text.into()).map_err(BoxError::from).boxed_unsync())
}

pub(crate) fn stream(chunks: impl Stream<Item = Result<Bytes, BoxError>> + Send + 'static) -> Reply {
    with_body(200, StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data))).boxed_unsync())
}

fn with_body(code: u16, body: Body) -> Reply {
    let mut reply = Reply::new(body);
    *reply.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

/// A refusal, which goes out as a `Status` object.
#[derive(Debug)]
pub(crate) struct Refusal {
    code: u16,
    reason: &'static str,
    message: String,
    details: Option<Box<Value>>,
}

impl Refusal {
    /// A refusal with the reason that usually goes with `code`.
    pub(crate) fn new(code: u16, message: impl Display) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            500 => "InternalError",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "",
        };
        Self { code, reason, message: message.to_string(), details: None }
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(400, message)
    }

    pub(crate) fn reason(self, reason: &'static str) -> Self {
        Self { reason, ..self }
    }

    pub(crate) fn details(self, details: Value) -> Self {
        Self { details: Some(Box::new(details)), ..self }
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    fn status(&self) -> Value {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "reason": self.reason, "code": self.code,
        });
        if let Some(details) = &self.details {
            status["details"] = Value::clone(details);
        }
        status
    }

    pub(crate) fn reply(&self) -> Reply {
        json(self.code, self.status().to_string())
    }

    /// The line that ends a watch with this refusal.
    pub(crate) fn event(&self) -> Bytes {
        format!("{}\n", json!({"type": "ERROR", "object": self.status()})).into()
    }
}
