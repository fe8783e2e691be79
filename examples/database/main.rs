//! An operator for a sharded database. With the argument `crd`, it prints its CustomResourceDefinition.

mod controller;
#[cfg(test)]
mod histories;
mod objects;
mod resource;
#[cfg(test)]
mod tests;

use coppice_actors::{Config, Runtime};
use kube::{Client, CustomResourceExt};

fn runtime(client: Client) -> Runtime {
    let mut config = Config::default();
    config.name = "database-operator".into();
    config.strict_watches = true;
    let mut runtime = Runtime::with_config(client, config);
    runtime.add(controller::Databases);
    runtime
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => {
            tracing_subscriber::fmt().init();
            let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
            runtime(Client::try_default().await?).run(async { _ = terminate.recv().await }).await;
        }
        [command] if command == "crd" => println!("{:#}", serde_json::json!(resource::Database::crd())),
        other => return Err(format!("unexpected arguments {other:?}: the only one is crd").into()),
    }
    Ok(())
}

// The tutorial ends here.
#[cfg(test)]
mod comparison;
#[cfg(test)]
mod race;
#[cfg(test)]
mod tutorial;
