//! Rolls one manifest out to a fleet of clusters. With the argument `crd`, it prints its CustomResourceDefinition.

mod controller;
mod resource;

use coppice_actors::Runtime;
use kube::{Client, CustomResourceExt};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => {
            let mut runtime = Runtime::new(Client::try_default().await?);
            runtime.add(controller::Releases);
            runtime.run(async { _ = tokio::signal::ctrl_c().await }).await;
        }
        [command] if command == "crd" => println!("{:#}", serde_json::json!(resource::Release::crd())),
        other => return Err(format!("unexpected arguments {other:?}: the only one is crd").into()),
    }
    Ok(())
}

// The tutorial ends here.
#[cfg(test)]
mod tests;
