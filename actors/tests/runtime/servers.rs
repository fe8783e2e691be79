use std::collections::BTreeMap;

use coppice_actors::{Context, Finalizer, Reconciler, Stop};
use coppice_sandbox::Outside;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Server", namespaced, status = "ServerStatus")]
pub(crate) struct ServerSpec {}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct ServerStatus {
    /// The idempotency key under which the machine was ordered.
    pub(crate) order: Option<String>,
    pub(crate) machine: Option<u32>,
    pub(crate) conditions: Vec<Condition>,
}

pub(crate) struct Servers(pub(crate) Cloud);

impl Reconciler for Servers {
    type Root = Server;
    type Status = ServerStatus;

    async fn reconcile(&self, _: &Server, status: &mut ServerStatus, cx: &Context) -> Result<(), Stop> {
        if status.machine.is_none() {
            let order = status.order.get_or_insert_with(|| cx.root_uid().to_owned()).clone();
            cx.store_state(status).await?;
            status.machine = Some(self.0.create(order).await);
            cx.store_state(status).await?;
        }
        Ok(())
    }

    async fn clean_up(&self, server: &Server, _: &Context) -> Result<(), Stop> {
        if let Some(order) = server.status.as_ref().and_then(|status| status.order.as_ref()) {
            self.0.delete(order).await;
        }
        Ok(())
    }

    fn finalizer(&self) -> Option<Finalizer> {
        Some(Finalizer::new("example.com/delete-machine"))
    }

    fn conditions(status: &mut ServerStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }
}

/// A fake cloud, with its machines by the keys of their orders.
#[derive(Clone, Default)]
pub(crate) struct Cloud(pub(crate) Outside<BTreeMap<String, u32>>);

impl Cloud {
    /// Makes a machine, unless this order has one already.
    async fn create(&self, order: String) -> u32 {
        let create = |machines: &mut BTreeMap<String, u32>| {
            let next = machines.values().max().map_or(1, |last| last + 1);
            *machines.entry(order).or_insert(next)
        };
        self.0.call("create", create).await
    }

    async fn delete(&self, order: &str) {
        self.0.call("delete", |machines| machines.remove(order)).await;
    }
}
