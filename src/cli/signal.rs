//! The signals that ask the process to stop.

use tokio::signal::unix::{SignalKind, signal};

/// Starts listening for SIGINT and SIGTERM, and returns a future that completes at the first.
pub(crate) fn shutdown_signal() -> std::io::Result<impl Future<Output = ()> + Send> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
