//! `coppice` without a subcommand: the operator, and the Go operator's modes that print something and exit.

mod render;
mod routes;
mod serve;

use std::{
    pin::pin,
    process::ExitCode,
    sync::{Arc, OnceLock},
    time::Duration,
};

use coppice_actors::{Config, Runtime};
use kube::Client;
use prometheus_client::registry::Registry;
use serde_json::json;
use thiserror_ext::AsReport;

use self::serve::{Server, Tls};
use super::{
    crypto,
    detect::{self, DetectError},
    flags::Flags,
    logging::{self, Format},
    output::{Outcome, print, report},
    signal::shutdown_signal,
};
use crate::{Settings, platform::release};

/// The exit code with which clap refuses a command line.
const USAGE_ERROR: u8 = 2;
const RECONNECT: Duration = Duration::from_secs(2);
/// How often a cluster that is too old is asked for its version again.
const UPGRADE_CHECK: Duration = Duration::from_secs(30);
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The topics by which upstream's end-to-end suite chooses its tests.
const FEATURES: &str = "config nonreg hostlevel resacct cache stall schedrst rtetols overhead wlplacement unsched nonrt \
    taint nodelabel byres tmpol schedattrwatch ngpoolname nganns metrics nrtcrdanns netpols introspection \
    mgselinuxcollect tlscompliance preemption";

pub(super) async fn run(flags: Flags) -> Outcome {
    logging::install(flags.log_format, flags.verbosity);
    if flags.version {
        print(&format!("coppice {VERSION}\n"))?;
    } else if flags.inspect_features {
        let active: Vec<_> = FEATURES.split_whitespace().collect();
        print(&format!("{}\n", json!({"metadata": {"version": VERSION}, "active": active})))?;
    } else if let Some(event) = &flags.handle_lifecycle_event {
        tracing::info!(event, "container lifecycle event");
    } else if flags.detect_platform_only {
        let client = flags.connection.client().await?;
        let platform = flags.operands.platform(&client).await?;
        let version = flags.operands.version(&client, platform).await?;
        print(&format!("platform={platform} version={}\n", version.split('-').next().unwrap_or_default()))?;
    } else if flags.render {
        return render::run(&flags).await;
    } else {
        return operate(&flags).await.or_else(|error| match flags.log_format {
            // A log collector expects every line to be JSON, and this is the one that matters most.
            Format::Json => {
                tracing::error!(error = error.to_report_string(), "cannot start");
                Ok(ExitCode::FAILURE)
            }
            Format::Text => Err(error),
        });
    }
    Ok(ExitCode::SUCCESS)
}

async fn operate(flags: &Flags) -> Outcome {
    let election = flags.leader_elect.then_some(flags.lease.election(&detect::namespace(), identity()?)).transpose();
    let election = match election {
        Ok(election) => election,
        Err(error) => {
            report(&error);
            return Ok(ExitCode::from(USAGE_ERROR));
        }
    };
    let mut shutdown = pin!(shutdown_signal()?);
    for flag in &flags.ignored.0 {
        tracing::info!(flag, "this flag has no effect");
    }
    // The probes come up first and go down last.
    let views = Arc::new(OnceLock::new());
    let probed = views.clone();
    let address = &flags.health_probe_bind_address;
    let _probes =
        Server::start("probes", address, None, move |uri, client| routes::probe(uri, client, probed.get())).await?;

    let client = flags.connection.client().await?;
    let settings = tokio::select! {
        settings = settings(flags, &client) => settings?,
        () = &mut shutdown => return Ok(ExitCode::SUCCESS),
    };
    let (platform, namespace) = (settings.platform, settings.namespace.clone());
    tracing::info!(version = VERSION, %platform, namespace, exporter_image = settings.given_exporter_image(), "starting");
    let mut config = Config::default();
    config.events = true;
    config.election = election;
    let mut runtime = Runtime::with_config(client.clone(), config);
    let upgraded = until_upgraded(flags, client.clone(), is_supported(&settings));
    let groups = crate::add_to(&mut runtime, settings);
    views.get_or_init(|| (runtime.health(), groups));

    let mut _metrics = None;
    if flags.enable_metrics && flags.metrics_bind_address.is_on() {
        let mut registry = Registry::default();
        runtime.register_metrics(&mut registry);
        let profile_source = platform.has_openshift_apis().then_some(client);
        let tls = flags.metrics_secure.then(|| Tls::new(&flags.metrics_cert_dir, profile_source)).transpose()?;
        _metrics = Server::start("metrics", &flags.metrics_bind_address, tls, move |uri, _| {
            routes::metrics(uri.path(), &registry)
        })
        .await?;
    }
    runtime
        .run(async {
            tokio::select! { () = shutdown => (), () = upgraded => () }
        })
        .await;
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}

/// Waits for an API server that cannot be reached. Exiting would put a pod that starts during an outage into the
/// kubelet's backoff, for up to five minutes beyond the outage.
async fn settings(flags: &Flags, client: &Client) -> Result<Settings, DetectError> {
    let mut logged = String::new();
    loop {
        match flags.operands.settings(client, detect::namespace()).await {
            Err(error @ (DetectError::Unreachable(..) | DetectError::Busy(..) | DetectError::Silent(_))) => {
                let error = error.to_report_string();
                if error != logged {
                    tracing::warn!(error, "waiting for the API server");
                    logged = error;
                }
                tokio::time::sleep(RECONNECT).await;
            }
            outcome => return outcome,
        }
    }
}

fn is_supported(settings: &Settings) -> bool {
    settings.version.as_ref().is_none_or(|version| release::check(settings.platform, version).is_ok())
}

/// Ends once a Kubernetes that was too old at the start no longer is. Its version cannot be watched, so the process
/// then exits and is started again.
async fn until_upgraded(flags: &Flags, client: Client, was_supported: bool) {
    if was_supported || flags.operands.platform_version.is_some() {
        return std::future::pending().await;
    }
    while !flags.operands.settings(&client, detect::namespace()).await.is_ok_and(|settings| is_supported(&settings)) {
        tokio::time::sleep(UPGRADE_CHECK).await;
    }
    tracing::info!("the cluster has been upgraded to a supported version; exiting, to be started again");
}

/// `<host>_<uuid>`, as client-go has it. The uuid tells a restarted container from the one before.
fn identity() -> Result<String, rustls::Error> {
    // In a static binary uuid's own source of randomness needs /dev/urandom. This one asks the kernel.
    let mut random = [0; 16];
    crypto::provider().secure_random.fill(&mut random)?;
    let uuid = uuid::Builder::from_random_bytes(random).into_uuid();
    let host = ["PODNAME", "HOSTNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    let host = host.or_else(|| std::fs::read_to_string("/proc/sys/kernel/hostname").ok());
    Ok(format!("{}_{uuid}", host.as_deref().map_or("coppice", str::trim)))
}
