//! Turns the server's refusals into errors.

use std::time::Duration;

use http::{header::RETRY_AFTER, response::Parts};
use kube::core::Status;

use crate::{Error, ObjectName};

/// A webhook or a proxy writes the message, and it ends up in a status.
const MESSAGE_LIMIT: usize = 4096;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);

/// Priority and Fairness answers in plain text, and gives its delay in the header alone.
pub(super) fn of_response(verb: &'static str, object: ObjectName, head: &Parts, body: &str) -> Error {
    let status = serde_json::from_str::<Status>(body).ok().filter(|status| !status.message.is_empty());
    let status = status.unwrap_or_else(|| Status::failure(body.trim(), ""));
    let header = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
    refused(verb, object, status.with_code(head.status.as_u16()), header)
}

pub(crate) fn of_event(object: ObjectName, status: Status) -> Error {
    refused("watch", object, status, None)
}

fn refused(verb: &'static str, object: ObjectName, status: Status, header: Option<u64>) -> Error {
    let Status { code, mut message, details, .. } = status;
    if message.len() > MESSAGE_LIMIT {
        message = format!("{}…", &message[..message.floor_char_boundary(MESSAGE_LIMIT)]);
    }
    let seconds = header.or(details.map(|details| details.retry_after_seconds.into())).filter(|seconds| *seconds > 0);
    let retry_after = seconds.map(|seconds| Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER));
    Error::Refused { verb, object, code, message, retry_after }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;

    use super::*;
    use crate::object::Kind;

    fn refusal(retry_after: &str, body: &str) -> Error {
        let response = http::Response::builder().status(429).header(RETRY_AFTER, retry_after).body(()).unwrap();
        of_response("get", Kind::of::<Node>().object(&"n".into()), &response.into_parts().0, body)
    }

    #[test]
    fn the_delay_comes_from_the_header_or_the_body_and_has_a_limit() {
        let seconds = |header, body| refusal(header, body).retry_after().map(|delay| delay.as_secs());
        assert_eq!(seconds("10", "Too many requests"), Some(10));
        assert_eq!(seconds("soon", r#"{"message":"busy","details":{"retryAfterSeconds":3}}"#), Some(3));
        assert_eq!(seconds("18446744073709551615", ""), Some(120));
        assert_eq!(seconds("-1", ""), None);
    }

    #[test]
    fn a_long_message_is_cut() {
        assert!(refusal("1", &"é".repeat(700_000)).to_string().len() < MESSAGE_LIMIT + 50);
    }
}
