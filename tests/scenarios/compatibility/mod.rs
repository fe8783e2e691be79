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
