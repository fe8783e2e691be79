//! Turns the server's refusals into errors.

use std::time::Duration;

use http::{header::RETRY_AFTER, response::Parts};
use kube::core::{Status, response::StatusCause};

use crate::{Error, FieldConflict, NoRetry, ObjectName, error::is_too_large};

/// A webhook or a proxy writes the message, and it ends up in a status.
const MESSAGE_LIMIT: usize = 4096;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);
const MOST_CONFLICTS: usize = 32;

/// A refusal has no code for an immutable field, so the wording tells. The first is that of most validations and the
/// convention for CRDs' rules, and the second that of such a rule without a message. The others are those of
/// StatefulSets, Pods, Services, role bindings, and storage and priority classes.
const IMMUTABLE: [&str; 8] = [
    "immutable",
    " == oldSelf",
    "updates to statefulset spec for fields other than",
    "pod updates may not change fields other than",
    "may not change once set",
    "cannot change roleRef",
    "Forbidden: updates to ",
    "may not be changed in an update",
];

/// What the server's validation puts before the value that it refuses.
const BEFORE_VALUE: [&str; 4] = ["Invalid value: ", "Unsupported value: ", "Duplicate value: ", ": Not found: "];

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
    let Status { code, message, details, .. } = status;
    let causes = details.iter().flat_map(|details| &details.causes);
    let conflicts: Vec<_> = causes.filter_map(conflict).take(MOST_CONFLICTS).collect();
    if code == 409 && !conflicts.is_empty() {
        return Error::Conflict { object, conflicts, no_retry: NoRetry::Conflict };
    }
    let no_retry = no_retry(code, &message).filter(|_| matches!(verb, "create" | "patch"));
    let mut message = without_values(&message);
    if message.len() > MESSAGE_LIMIT {
        message = format!("{}…", &message[..message.floor_char_boundary(MESSAGE_LIMIT)]);
    }
    let seconds = header.or(details.map(|details| details.retry_after_seconds.into())).filter(|seconds| *seconds > 0);
    let retry_after = seconds.map(|seconds| Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER));
    Error::Refused { verb, object, code, message, retry_after, no_retry }
}

/// A refusal's fields and causes, without the values that it quotes. One of those can be a whole pod template, with
/// whatever was copied into it.
fn without_values(message: &str) -> String {
    let mut rest = message;
    // The refusal of an edit to a pod goes on with a diff.
    if let Some((first, _)) = message.split_once('\n').filter(|(first, _)| first.contains(" is invalid: ")) {
        rest = first;
    }
    let mut kept = String::new();
    while let Some(end) = BEFORE_VALUE.iter().filter_map(|words| Some(rest.find(words)? + words.len())).min() {
        let end = end - ": ".len();
        kept.push_str(&rest[..end]);
        rest = after_value(&rest[end + ": ".len()..]).unwrap_or(&rest[end..]);
    }
    kept + rest
}

/// Skips a value in the syntax of Go or of JSON. `None` if the server has left it out, and the text is words.
fn after_value(text: &str) -> Option<&str> {
    let (mut depth, mut is_quoted, mut is_escaped) = (0usize, false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'{' | b'[' | b'(' => depth += 1,
            b'}' | b']' | b')' if depth > 0 => depth -= 1,
            b']' => return Some(&text[at..]),
            b':' | b',' if depth == 0 && text[at + 1..].starts_with(' ') => return Some(&text[at..]),
            b' ' if depth == 0 && !text[..at].ends_with("interface") => return None,
            _ => {}
        }
    }
    Some("")
}

/// The cause reads `conflict with "manager"`, and may go on with a subresource, a version and a time.
fn conflict(cause: &StatusCause) -> Option<FieldConflict> {
    let cut = |text: &str| text[..text.floor_char_boundary(256)].to_owned();
    let manager = cause.message.split('"').nth(1).unwrap_or(&cause.message);
    (cause.reason == "FieldManagerConflict").then(|| FieldConflict { field: cut(&cause.field), manager: cut(manager) })
}

/// What a policy or a webhook denies, or what others have allocated, can change with no event that would tell us.
fn no_retry(code: u16, message: &str) -> Option<NoRetry> {
    // The object's name comes before this, and may be any word.
    let problems = message.split_once(" is invalid: ").map(|(_, problems)| problems).filter(|_| code == 422);
    match problems {
        Some(problems) if says_immutable(problems) => Some(NoRetry::Immutable),
        Some(_) if message.contains("admission webhook") || is_allocation(message) => None,
        Some(_) => Some(NoRetry::Invalid),
        None => is_too_large(code, message).then_some(NoRetry::Invalid),
    }
}

fn says_immutable(problems: &str) -> bool {
    // Values are quoted, and may be any word too. A wording that ends the text holds even after an unpaired quote.
    let mut unquoted = problems.split('"').step_by(2).chain(problems.rsplit('"').next());
    unquoted.any(|text| IMMUTABLE.iter().any(|wording| text.contains(wording)))
}

/// Whether a Service asks for an address or a port that is taken.
pub(crate) fn is_allocation(message: &str) -> bool {
    message.contains("already allocated") || message.contains("failed to allocate")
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
    fn only_a_refusal_of_the_object_itself_is_final() {
        let of = |problem: &str| no_retry(422, &format!(r#"Service "immutable" is invalid: {problem}"#));
        assert_eq!(
            of(r#"spec.clusterIPs[0]: Invalid value: ["None"]: may not change once set"#),
            Some(NoRetry::Immutable)
        );
        assert_eq!(
            of(r#"spec.type: Unsupported value: "immutable": supported values: "NodePort""#),
            Some(NoRetry::Invalid)
        );
        assert_eq!(of("spec.ports[0].nodePort: Invalid value: 30000: provided port is already allocated"), None);
        assert_eq!(no_retry(422, r#"services "s" is forbidden: ValidatingAdmissionPolicy 'p' denied request"#), None);
        assert_eq!(
            no_retry(422, r#"admission webhook "w" denied the request: Service "s" is invalid: no quota"#),
            None
        );
    }

    #[test]
    fn a_refusal_keeps_its_fields_and_causes_and_loses_its_values() {
        for (given, kept) in [
            (
                r#"a: Invalid value: core.Pod{Env:[]core.EnvVar{Value:"x\": }"}, P:(*int)(nil)}: no"#,
                "a: Invalid value: no",
            ),
            (r#"a: Invalid value: {"env":[{"value":"x"}]}: immutable"#, "a: Invalid value: immutable"),
            (r#"[a: Duplicate value: "x", b: Not found: "é"]"#, "[a: Duplicate value, b: Not found]"),
            (r#"a: Unsupported value: "x": supported values: "y""#, r#"a: Unsupported value: supported values: "y""#),
            (r#"a: Invalid value: map[string]interface {}{"b":"x"}: no"#, "a: Invalid value: no"),
            ("a: Invalid value: field is immutable", "a: Invalid value: field is immutable"),
            ("a: Invalid value: -1: too low", "a: Invalid value: too low"),
            (r#"a: Invalid value: "cut sh"#, "a: Invalid value"),
            ("spec: Forbidden: no updates\n- Value: \"x\"", "spec: Forbidden: no updates"),
        ] {
            assert_eq!(without_values(&format!("Job j is invalid: {given}")), format!("Job j is invalid: {kept}"));
        }
    }

    #[test]
    fn a_long_message_is_cut() {
        assert!(refusal("1", &"é".repeat(700_000)).to_string().len() < MESSAGE_LIMIT + 50);
    }
}
