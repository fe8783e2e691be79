//! How an object is applied: as the flags say, or as it was the last time.

use std::{cmp::Reverse, fmt};

use serde_json::Value;

use super::{
    client_side::{self, LAST_APPLIED},
    helm::RELEASE_NAME,
    server_side::{self, ARGO_CD, Entry, FLUX, KUBECTL},
};

#[derive(Debug, clap::Args)]
pub(in crate::cli::plan) struct Flags {
    /// Whether the input is applied server-side [default: as each object's field managers show]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    server_side: Option<bool>,
    /// The field manager that applies the input [default: the one that applied the object, else kubectl]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field_manager: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::cli::plan) enum Method {
    ClientSide,
    /// Client-side too, but against what the chart had and not against an annotation.
    Helm {
        previous: Value,
    },
    Replace,
    /// An ACM policy replaces the object with what it has made of it.
    Policy,
    ServerSide {
        manager: String,
    },
}

impl Flags {
    /// The likeliest way in which `given` is applied over `live`, and the others that its field managers show.
    /// `released` is the object in its Helm release.
    pub(super) fn methods(
        &self,
        live: Option<&Value>,
        given: &Value,
        released: Option<&Value>,
    ) -> (Method, Vec<Method>) {
        let server_side = |manager: &str| Method::ServerSide { manager: manager.into() };
        let options = given["metadata"]["annotations"]["argocd.argoproj.io/sync-options"].as_str().unwrap_or_default();
        match (self.server_side, &self.field_manager) {
            _ if options.contains("Replace=true") && live.is_some() => return (Method::Replace, Vec::new()),
            (Some(true) | None, Some(manager)) => return (server_side(manager), Vec::new()),
            _ => {}
        }
        let live = live.unwrap_or(&Value::Null);
        let has_release = live["metadata"]["annotations"][RELEASE_NAME].is_string();
        let is_helm =
            |entry: &Entry<'_>| has_release && (entry.manager.contains("helm") || entry.annotates(RELEASE_NAME));
        // Without the release, the chart had what Helm still owns, and perhaps what has been edited by hand since.
        let helm = || match released {
            Some(previous) => vec![Method::Helm { previous: previous.clone() }],
            None => [false, true]
                .map(|edits| server_side::owned(live, |it| is_helm(it) || (edits && it.manager.starts_with(KUBECTL))))
                .map(|previous| Method::Helm { previous })
                .into(),
        };
        let used_by = |entry: &Entry<'_>| match entry.is_apply {
            _ if self.server_side.is_some_and(|wanted| wanted != entry.is_apply) => Vec::new(),
            // A manager that has only ever applied a label or an annotation is not the one that applies the file.
            true if entry.has_content() || [KUBECTL, FLUX, ARGO_CD].contains(&entry.manager) => {
                vec![server_side(entry.manager)]
            }
            false if entry.annotates(LAST_APPLIED) => vec![Method::ClientSide],
            false if is_helm(entry) => helm(),
            false if entry.has_content() && ["kubectl-replace", ARGO_CD].contains(&entry.manager) => {
                vec![Method::Replace]
            }
            _ => Vec::new(),
        };
        let mut entries: Vec<_> = server_side::entries(live).collect();
        entries.sort_by_key(|entry| Reverse((entry.has_content(), entry.time, entry.is_apply)));
        entries.retain(|entry| self.field_manager.as_ref().is_none_or(|name| name == entry.manager));
        let mut methods: Vec<_> = entries.iter().flat_map(used_by).collect();
        if methods.is_empty() {
            methods = match (self.server_side, &self.field_manager) {
                (Some(true), _) => vec![server_side(KUBECTL)],
                (_, name) if has_release && name.as_ref().is_none_or(|name| name.contains("helm")) => helm(),
                _ => Vec::new(),
            };
        }
        let mut methods = methods.into_iter();
        (methods.next().unwrap_or(Method::ClientSide), methods.collect())
    }
}

impl Method {
    pub(super) fn applied(&self, live: Option<&Value>, given: &Value) -> Value {
        match self {
            Self::ClientSide => client_side::applied(live, given),
            Self::Helm { previous } => client_side::patched(live, previous.clone(), given),
            Self::Replace | Self::Policy => client_side::patched(live, live.cloned().unwrap_or_default(), given),
            Self::ServerSide { manager } => server_side::applied(manager, live, given),
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClientSide => f.write_str("client-side"),
            Self::Helm { .. } => f.write_str("client-side by Helm"),
            Self::Replace => f.write_str("by replacing it"),
            Self::Policy => f.write_str("by its policy"),
            Self::ServerSide { manager } => write!(f, "server-side by {manager}"),
        }
    }
}
