//! The namespace and the settings to plan for. A plan for any others than the operator's would be wrong throughout,
//! so they come from the cluster wherever the admin has not given them.

use clap::Parser;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, Namespace},
};
use kube::{Client, ResourceExt};
use serde_json::Value;

use super::{
    error::{PlanError, WrongNamespace},
    live::{self, ReadError},
};
use crate::{
    Settings,
    cli::flags::{DEFAULT_NAMESPACE, Flags, Operands, from_go_syntax},
    platform::selector,
};

/// The label on the Deployment in `deploy/`.
const INSTALLED: &str = "app.kubernetes.io/name=coppice";

/// The command line in that Deployment.
#[derive(Parser)]
#[command(args_override_self = true)]
struct Installed {
    #[command(flatten)]
    flags: Flags,
}

pub(super) struct Target {
    pub(super) settings: Settings,
    /// What was assumed.
    pub(super) notes: Vec<String>,
}

impl Target {
    pub(super) async fn find(
        client: &Client,
        given: Option<String>,
        mut operands: Operands,
        roots: &[&Value],
    ) -> Result<Self, PlanError> {
        let mut notes = Vec::new();
        let deployments = match live::list::<Deployment>(client, INSTALLED).await {
            Err(ReadError::Forbidden(..)) => {
                notes.push("You may not list Deployments, so give this command the operator's flags.".into());
                Vec::new()
            }
            listed => listed?,
        };
        let given = given.or_else(|| variable("NAMESPACE"));
        let in_use = roots.iter().find_map(|root| recorded_namespace(root));
        let known: Vec<_> =
            in_use.map_or_else(|| deployments.iter().filter_map(|d| d.namespace()).collect(), |n| vec![n]);
        let namespace = match (given, known.first().cloned()) {
            (Some(given), Some(actual)) if !known.contains(&given) => Err(WrongNamespace::Elsewhere { given, actual })?,
            (Some(given), _) if !selector::is_object_name(&given) => Err(WrongNamespace::Malformed(given))?,
            (Some(given), None) if matches!(live::get::<Namespace>(client, &given).await, Ok(None)) => {
                Err(WrongNamespace::Missing(given))?
            }
            (Some(namespace), _) | (None, Some(namespace)) => namespace,
            (None, None) => {
                notes.push(format!("No operator has run here, so namespace {DEFAULT_NAMESPACE} is a guess; see -n."));
                DEFAULT_NAMESPACE.into()
            }
        };

        let deployment = deployments.iter().find(|deployment| deployment.namespace().as_ref() == Some(&namespace));
        let container = deployment.and_then(|found| found.spec.as_ref()?.template.spec.as_ref()?.containers.first());
        if let Some((deployment, container)) = deployment.zip(container) {
            let name = deployment.name_any();
            let arguments = ["coppice"].into_iter().chain(container.args.iter().flatten().map(String::as_str));
            notes.push(match Installed::try_parse_from(from_go_syntax(arguments.map(Into::into))) {
                Ok(installed) => {
                    operands = fill_in(operands, installed.flags.operands);
                    format!("Settings that were not given are those of Deployment {name}.")
                }
                Err(_) => format!("This version does not know the flags of Deployment {name}, so they are left out."),
            });
        }
        let mut settings = operands.settings(client, namespace).await?;
        container.inspect(|container| adopt_environment(&mut settings, container));
        Ok(Self { settings, notes })
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Both operators record their namespace in the status.
fn recorded_namespace(root: &Value) -> Option<String> {
    let mut related = root["status"]["relatedObjects"].as_array().into_iter().flatten();
    let named = related.find(|object| object["resource"] == "namespaces").map(|object| &object["name"]);
    let owned = ["/status/daemonsets/0/namespace", "/status/deployment/namespace"].map(|path| root.pointer(path));
    named
        .into_iter()
        .chain(owned.into_iter().flatten())
        .find_map(|name| name.as_str().filter(|name| !name.is_empty()))
        .map(Into::into)
}

fn fill_in(given: Operands, installed: Operands) -> Operands {
    Operands {
        platform: given.platform.or(installed.platform),
        platform_version: given.platform_version.or(installed.platform_version),
        image_exporter: if given.image_exporter.is_empty() { installed.image_exporter } else { given.image_exporter },
        image_pull_secrets: if given.image_pull_secrets.is_empty() {
            installed.image_pull_secrets
        } else {
            given.image_pull_secrets
        },
        pool_label: given.pool_label.or(installed.pool_label),
        kubelet_config_file: given.kubelet_config_file.or(installed.kubelet_config_file),
        enable_scheduler: given.enable_scheduler && installed.enable_scheduler,
        enable_mcp_conds_fwd: given.enable_mcp_conds_fwd || installed.enable_mcp_conds_fwd,
    }
}

fn adopt_environment(settings: &mut Settings, container: &Container) {
    for entry in container.env.iter().flatten().filter(|entry| variable(&entry.name).is_none()) {
        let value = entry.value.as_deref().unwrap_or_default();
        match entry.name.as_str() {
            "EXPORTER_IMAGE_RESTRICTION" => settings.allow_image_spec = value == "false",
            "SCHEDULER_IMAGE_VALIDATION" => settings.validate_scheduler_image = value != "false",
            "SCHEDULER_IMAGE_DIGESTS" => {
                let digests = value.split(',').map(str::trim).filter(|digest| !digest.is_empty());
                settings.scheduler_digests = digests.map(Into::into).collect();
            }
            _ => {}
        }
    }
}
