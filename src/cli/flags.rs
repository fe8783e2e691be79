//! The operator's flags, which are the Go operator's and a few more.

use std::{ffi::OsString, path::PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, ValueEnum, builder::TypedValueParser};

use super::{bind_address::BindAddress, connect::Connection, lease::LeaseTimings, logging::Format};
use crate::{Platform, PlatformVersion, platform::selector};

pub(super) const DEFAULT_NAMESPACE: &str = "numaresources-operator";

pub(super) const ENVIRONMENT: &str = "Environment:
  NAMESPACE                    Namespace of the operands and the lease [default: numaresources-operator]
  EXPORTER_IMAGE_RESTRICTION   \"false\" allows spec.imageSpec in the NUMAResourcesOperator
  SCHEDULER_IMAGE_VALIDATION   \"false\" allows any scheduler image
  SCHEDULER_IMAGE_DIGESTS      More scheduler image digests to trust, separated by commas";

/// Defines a struct of flags, in which a `bool` may be bare or have `=true` or `=false` and never takes the next word.
macro_rules! go_flags {
    ($(#[$attribute:meta])* struct $name:ident { switches { $($(#[$help:meta])* $switch:ident = $default:literal,)* } $($rest:tt)* }) => {
        $(#[$attribute])*
        #[derive(Debug, Args)]
        pub(super) struct $name {
            $($rest)*
            $(
                $(#[$help])*
                #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
                #[arg(default_value = $default, default_missing_value = "true", value_parser = go_bool)]
                pub(super) $switch: bool,
            )*
        }
    };
}

go_flags! {
    struct Flags {
        switches {
            /// Write only while holding the lease, which the Go operator uses too
            leader_elect = "true",
            /// Serve metrics
            enable_metrics = "true",
            /// Serve metrics over HTTPS; false serves them over plain HTTP
            metrics_secure = "true",
            /// Print the version and exit
            version = "false",
            /// Print the supported features as JSON and exit
            inspect_features = "false",
            /// Print the platform and its version and exit
            detect_platform_only = "false",
            /// Print the operands' manifests and exit
            render = "false",
            /// With --render, print only the NodeResourceTopology CRD
            render_nrt_crd = "false",
        }
        #[command(flatten)]
        pub(super) connection: Connection,
        #[command(flatten)]
        pub(super) operands: Operands,
        #[command(flatten)]
        pub(super) lease: LeaseTimings,
        /// Where to serve /healthz and /readyz; 0 turns them off
        #[arg(long, default_value = ":8081", value_name = "ADDRESS")]
        pub(super) health_probe_bind_address: BindAddress,
        /// Where to serve /metrics; 0 turns it off
        #[arg(long, default_value = ":8080", value_name = "ADDRESS")]
        pub(super) metrics_bind_address: BindAddress,
        /// The folder with the metrics' tls.crt and tls.key; without them a certificate is self-signed
        #[arg(long, default_value = "/certs", value_name = "FOLDER")]
        pub(super) metrics_cert_dir: PathBuf,
        /// How much to log: 4 adds every pass
        #[arg(long = "v", default_value_t = 0, value_name = "LEVEL")]
        pub(super) verbosity: u32,
        /// How to write logs
        #[arg(long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
        pub(super) log_format: Format,
        /// Log a container lifecycle event and exit
        #[arg(long, value_parser = ["postStart", "preStop"], value_name = "EVENT")]
        pub(super) handle_lifecycle_event: Option<String>,
        /// With --render, the operands' namespace
        #[arg(long, default_value = DEFAULT_NAMESPACE, value_name = "NAMESPACE")]
        pub(super) render_namespace: String,
        /// With --render, the exporter's image
        #[arg(long, default_value = "", hide_default_value = true, value_name = "IMAGE")]
        pub(super) render_image: String,
        /// With --render, the scheduler's image
        #[arg(long, default_value = "", hide_default_value = true, value_name = "IMAGE")]
        pub(super) render_image_scheduler: String,
        #[command(flatten)]
        pub(super) ignored: Ignored,
    }
}

go_flags! {
    /// The flags that decide what the operator writes.
    struct Operands {
        switches {
            /// Run the NUMAResourcesScheduler controller
            enable_scheduler = "true",
            /// Copy each pool's conditions into the status
            enable_mcp_conds_fwd = "false",
        }
        /// The kind of cluster [default: detected]
        #[arg(long, ignore_case = true, value_parser = clap::value_parser!(PlatformName).map(PlatformName::platform))]
        pub(super) platform: Option<Platform>,
        /// The version of OpenShift or Kubernetes, such as 4.20 [default: the cluster's, followed across upgrades]
        #[arg(long, value_name = "VERSION")]
        pub(super) platform_version: Option<PlatformVersion>,
        /// The exporter's image [default: the one that the exporters run already, else upstream's]
        #[arg(long, default_value = "", hide_default_value = true, value_name = "IMAGE")]
        pub(super) image_exporter: String,
        /// The Secrets with which the exporters' and the scheduler's images are pulled, separated by commas
        #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = secret_name)]
        pub(super) image_pull_secrets: Vec<String>,
        /// On plain Kubernetes, the node label whose value a group's poolName is [default: node-pool]
        #[arg(long, value_name = "LABEL", value_parser = label_key)]
        pub(super) pool_label: Option<String>,
        /// On plain Kubernetes, the kubelet's configuration on the nodes [default: /var/lib/kubelet/config.yaml]
        #[arg(long, value_name = "PATH", value_parser = node_path)]
        pub(super) kubelet_config_file: Option<String>,
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum PlatformName {
    Kubernetes,
    Openshift,
    Hypershift,
}

impl PlatformName {
    fn platform(self) -> Platform {
        match self {
            Self::Kubernetes => Platform::Kubernetes,
            Self::Openshift => Platform::OpenShift,
            Self::Hypershift => Platform::HyperShift,
        }
    }
}

fn go_bool(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("possible values: true, false"),
    }
}

fn label_key(text: &str) -> Result<String, &'static str> {
    if selector::is_label_key(text) { Ok(text.to_owned()) } else { Err("not a label key such as example.com/pool") }
}

/// A template with nothing to fill in gives an empty one.
fn secret_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    if name.is_empty() || selector::is_object_name(name) {
        Ok(name.to_owned())
    } else {
        Err("not the name of a Secret")
    }
}

fn node_path(text: &str) -> Result<String, &'static str> {
    let valid = text.starts_with('/') && text.split('/').all(|part| part != "..");
    if valid { Ok(text.to_owned()) } else { Err("not an absolute path such as /etc/kubernetes/kubelet/config.json") }
}

/// Those of the Go operator's flags that were given and mean nothing here: there is no webhook, and no klog.
#[derive(Debug)]
pub(super) struct Ignored(pub(super) Vec<&'static str>);

const IGNORED_SWITCHES: [&str; 8] = [
    "enable-webhooks",
    "enable-http2",
    "logtostderr",
    "alsologtostderr",
    "add_dir_header",
    "skip_headers",
    "skip_log_headers",
    "one_output",
];
const IGNORED_VALUES: [&str; 8] = [
    "image-scheduler",
    "webhook-port",
    "vmodule",
    "stderrthreshold",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "log_backtrace_at",
];

impl Args for Ignored {
    fn augment_args(command: clap::Command) -> clap::Command {
        let flag = |name| Arg::new(name).long(name).hide(true);
        let switch =
            |name| flag(name).num_args(0..=1).require_equals(true).default_missing_value("true").value_parser(go_bool);
        command.args(IGNORED_SWITCHES.map(switch)).args(IGNORED_VALUES.map(flag))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Ignored {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(IGNORED_SWITCHES.into_iter().chain(IGNORED_VALUES).filter(|name| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|ignored| *self = ignored)
    }
}

/// Gives each flag with one dash a second, as Go takes either. The subcommands have the usual syntax.
pub(super) fn from_go_syntax(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<_> = arguments.into_iter().collect();
    if arguments.get(1).is_some_and(|first| first.as_encoded_bytes().starts_with(b"-")) {
        for argument in &mut arguments[1..] {
            if matches!(argument.as_encoded_bytes(), [b'-', b'a'..=b'z', ..]) && argument != "-h" {
                *argument = [OsString::from("-"), argument.clone()].into_iter().collect();
            }
        }
        // To the Go operator these mean the default, and a template with nothing to fill in gives them.
        arguments.retain(|argument| argument != "--platform=" && argument != "--platform-version=");
    }
    arguments
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use proptest::prelude::*;

    use super::*;
    use crate::cli::Cli;

    fn parse(line: &str) -> Result<Flags, clap::Error> {
        let arguments = ["coppice"].into_iter().chain(line.split_whitespace()).map(OsString::from);
        Cli::try_parse_from(from_go_syntax(arguments)).map(|cli| cli.flags)
    }

    #[test]
    fn the_go_operators_command_lines_parse() {
        let flags =
            parse("-v=4 -handle-lifecycle-event postStart --leader-elect=false -render -platform OpenShift").unwrap();
        assert_eq!((flags.verbosity, flags.leader_elect, flags.render), (4, false, true));
        assert_eq!(flags.handle_lifecycle_event.as_deref(), Some("postStart"));
        assert_eq!(flags.operands.platform, Some(Platform::OpenShift));
        assert_eq!(parse("-platform= --platform-version=").unwrap().operands.platform, None);
        assert_eq!(parse("--image-pull-secrets a,b").unwrap().operands.image_pull_secrets, ["a", "b"]);
        assert_eq!(parse("-v 2 -v 6").unwrap().verbosity, 6);
        assert_eq!(parse("-logtostderr -webhook-port 9443").unwrap().ignored.0, ["logtostderr", "webhook-port"]);
    }

    #[test]
    fn a_misspelt_value_is_a_usage_error_that_lists_the_right_ones() {
        for (line, hint) in [
            ("--platform=openshfit", "kubernetes, openshift, hypershift"),
            ("-handle-lifecycle-event poststart", "postStart, preStop"),
            ("--leader-elect=no", "true, false"),
            ("--platform-version=four", "such as 4.20"),
            ("--image-pull-secrets=a,My_Secret", "not the name of a Secret"),
            ("--metrics-bind-address=8080", "such as :8080"),
            ("-leader-elect-retry-period 2", "such as 30s"),
            ("--leader-elect false", "false"),
        ] {
            let error = parse(line).unwrap_err();
            assert!(error.exit_code() == 2 && error.to_string().contains(hint), "{line}: {error}");
        }
    }

    proptest! {
        #[test]
        fn every_spelling_of_a_flag_means_the_same(dashes in "--?", joiner in "[= ]", level: u32, on: bool) {
            let flags = parse(&format!("{dashes}leader-elect={on} {dashes}v{joiner}{level} {dashes}render")).unwrap();
            prop_assert_eq!((flags.leader_elect, flags.verbosity, flags.render), (on, level, true));
        }
    }
}
