//! Logs, on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// Installs the process's logger. `verbosity` is klog's.
pub(crate) fn install(format: Format, verbosity: u32) {
    let (ours, others) = match verbosity {
        0..4 => (LevelFilter::INFO, LevelFilter::OFF),
        4..8 => (LevelFilter::DEBUG, LevelFilter::OFF),
        8.. => (LevelFilter::TRACE, LevelFilter::DEBUG),
    };
    // What the libraries log as errors reaches us as results, and is logged once, where it is handled.
    let filter = Targets::new().with_default(others).with_target("coppice", ours);
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    if tracing_subscriber::registry().with(layer).with(filter).try_init().is_ok() {
        // Actors survive panics, so one is a log record like any other, and must not break a stream of JSON.
        std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a task panicked")));
    }
}
