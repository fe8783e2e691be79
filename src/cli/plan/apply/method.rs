//! How an object is applied: as the flags say, or as it was the last time.

use std::{cmp::Reverse, fmt};

use serde_json::Value;

use super::{
    client_side::{self, LAST_APPLIED},
    server_side::{self, ARGO_CD, Entry, FLUX, KUBECTL},
};

#[derive(Debug, clap::Args)]
pub(in crate::cli::plan) struct Flags {
    /// Whether the input is applied server-side [default: as each object's field managers show]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    server_side: Option<bool>,
    /// The field manager of a server-side apply [default: the one that applied the object, else kubectl]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field_manager: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::cli::plan) enum Method {
    ClientSide,
    ServerSide { manager: String },
}

impl Flags {
    /// The likeliest way in which `live` is applied, and the others that its field managers show.
    pub(super) fn methods(&self, live: Option<&Value>) -> (Method, Vec<Method>) {
        let server_side = |manager: &str| Method::ServerSide { manager: manager.into() };
        let fallback = match (self.server_side, &self.field_manager) {
            (Some(false), _) => return (Method::ClientSide, Vec::new()),
            (_, Some(manager)) => return (server_side(manager), Vec::new()),
            (Some(true), None) => server_side(KUBECTL),
            (None, None) => Method::ClientSide,
        };
        // A manager that has only ever applied a label or an annotation is not the one that applies the file.
        let has_spec = |entry: &Entry<'_>| !entry.fields["f:spec"].is_null();
        let applies_files = |entry: &Entry<'_>| match entry.is_apply {
            true => has_spec(entry) || [KUBECTL, FLUX, ARGO_CD].contains(&entry.manager),
            false => {
                self.server_side.is_none()
                    && !entry.fields["f:metadata"]["f:annotations"][format!("f:{LAST_APPLIED}")].is_null()
            }
        };
        let mut entries: Vec<_> = live.into_iter().flat_map(server_side::entries).filter(applies_files).collect();
        entries.sort_by_key(|entry| Reverse((has_spec(entry), entry.time, entry.is_apply)));
        let mut methods =
            entries.iter().map(|it| if it.is_apply { server_side(it.manager) } else { Method::ClientSide });
        (methods.next().unwrap_or(fallback), methods.collect())
    }
}

impl Method {
    pub(super) fn applied(&self, live: Option<&Value>, given: &Value) -> Value {
        match self {
            Self::ClientSide => client_side::applied(live, given),
            Self::ServerSide { manager } => server_side::applied(manager, live, given),
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClientSide => f.write_str("client-side"),
            Self::ServerSide { manager } => write!(f, "server-side by {manager}"),
        }
    }
}
