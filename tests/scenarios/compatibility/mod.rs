//! All else that replacing the Go operator takes: its other controllers, platforms and command line, and a takeover.

mod command_line;
mod defaults;
mod exporter_config;
mod golden;
mod moves;
mod platforms;
mod releases;
mod samples;
mod scheduler;
mod scheduler_replicas;
mod selinux;
mod takeover;

use crate::harness::Scenario;

pub(crate) fn all() -> Vec<Scenario> {
    let parts = [
        scheduler::all(),
        scheduler_replicas::all(),
        exporter_config::all(),
        platforms::all(),
        takeover::all(),
        releases::all(),
        defaults::all(),
        command_line::all(),
        golden::all(),
        samples::all(),
        selinux::all(),
    ];
    parts.into_iter().flatten().collect()
}
