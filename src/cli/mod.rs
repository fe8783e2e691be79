//! The `coppice` command. Its flags are the interface; nothing here is for other crates.

#![allow(clippy::disallowed_types, clippy::disallowed_methods, reason = "no simulation runs the commands")]

mod approve;
mod bind_address;
mod completions;
mod connect;
mod crypto;
#[cfg(feature = "demo")]
mod demo;
mod detect;
mod escape;
mod explain;
mod flags;
mod gather;
mod history;
mod input;
mod lease;
pub(crate) mod logging;
mod output;
mod placement;
mod plan;
mod run;
mod signal;
mod status;
mod survey;
pub(crate) mod table;

use std::process::ExitCode;

use clap::Parser;

/// Puts a NUMA topology exporter on each group of nodes, each group at its own pace.
///
/// With no subcommand it runs the operator, and takes flags in Go's syntax too: -v=4, -platform openshift,
/// --leader-elect=false.
#[derive(Debug, Parser)]
#[command(name = "coppice", args_conflicts_with_subcommands = true, args_override_self = true, after_help = flags::ENVIRONMENT)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: flags::Flags,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run the operator on a simulated cluster, and watch each node group advance
    #[cfg(feature = "demo")]
    Demo(demo::Command),
    /// Show the state of each node group of a live cluster
    Status(status::Command),
    /// Tell why a node group's last passes ran, what they wrote, and what it waits for
    Explain(explain::Command),
    /// Tell whether a pod fits a node's NUMA zones, why not, and what would help
    Why(placement::why::Command),
    /// Show what each NUMA zone has free, and the largest pod that still fits each pool
    Zones(placement::zones::Command),
    /// Tell whether this cluster can align pods, and how to fix what keeps it from that
    Check(placement::check::Command),
    /// Show what applying a resource would change and which pools would reboot, writing nothing
    Plan(Box<plan::Command>),
    /// Write an archive for a bug report: the resources, pools, objects, Events and logs, and no Secret
    Gather(gather::Command),
    /// Print a shell's completion script
    Completions(completions::Command),
    /// Let a pool's reboot go that waits for an approval, and show what it reboots
    Approve(approve::Command),
    /// List the last reboots under spec.rollout: what changed, and when each was approved, began and ended
    History(history::Command),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let cli = Cli::parse_from(flags::from_go_syntax(std::env::args_os()));
    crypto::install_for_clients();
    // Two threads keep a long plan from delaying the lease, and more would only cost memory on a large node.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(async {
            match cli.command {
                #[cfg(feature = "demo")]
                Some(Command::Demo(command)) => command.run().await,
                Some(Command::Status(command)) => command.run().await,
                Some(Command::Explain(command)) => command.run().await,
                Some(Command::Why(command)) => command.run().await,
                Some(Command::Zones(command)) => command.run().await,
                Some(Command::Check(command)) => command.run().await,
                Some(Command::Plan(command)) => command.run().await,
                Some(Command::Gather(command)) => command.run().await,
                Some(Command::Completions(command)) => command.run(),
                Some(Command::Approve(command)) => command.run().await,
                Some(Command::History(command)) => command.run().await,
                None => run::run(cli.flags).await,
            }
        });
        // A name lookup that hangs must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        output::report(&*error);
        ExitCode::FAILURE
    })
}
