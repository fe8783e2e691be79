//! Controllers that make a machine through an outside service, in the short form and in the long one.

use std::{future::pending, sync::Arc};

use coppice_actors::{Context, Controller, Error, Finalizer, Plan, Reader, Reconciler, Stop, Summary, Watch};
use coppice_sandbox::Outside;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::world::World;

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize)]
#[kube(group = "test.coppice.dev", version = "v1", kind = "Rig", namespaced, status = "RigStatus")]
#[kube(schema = "disabled")]
#[serde(default)]
pub(crate) struct RigSpec {
    plan: String,
    then: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct RigStatus {
    machine: Option<u32>,
    zone: String,
    #[serde(default)]
    conditions: Vec<Condition>,
    #[serde(rename = "observedGeneration", skip_serializing_if = "Option::is_none")]
    observed: Option<i64>,
}

/// The same under kinds whose CRDs the scenarios change.
macro_rules! rig_like {
    ($kind:literal, $spec:ident) => {
        #[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
        #[kube(group = "test.coppice.dev", version = "v1", kind = $kind, namespaced, schema = "disabled")]
        pub(crate) struct $spec {}
    };
}
rig_like!("Shed", ShedSpec);
rig_like!("Barn", BarnSpec);

/// Its creates take effect at once, and are answered when the scenario says so.
#[derive(Clone)]
pub(crate) struct Yard {
    pub(crate) namespace: String,
    /// Whether each machine that was ever made still exists.
    pub(crate) machines: Outside<Vec<bool>>,
    pub(crate) answers: Arc<Semaphore>,
}

impl Yard {
    pub(crate) fn new(world: &World) -> Self {
        Self { namespace: world.namespace.clone(), machines: Outside::default(), answers: Arc::new(Semaphore::new(0)) }
    }

    pub(crate) fn answering(world: &World) -> Self {
        let yard = Self::new(world);
        yard.answer();
        yard
    }

    pub(crate) fn answer(&self) {
        self.answers.add_permits(1);
    }

    pub(crate) fn machines(&self) -> Vec<bool> {
        self.machines.inspect(|all| all.clone())
    }

    async fn make(&self, machine: &mut Option<u32>, then: &str, cx: &Context) -> Result<(), Stop> {
        if machine.is_some() {
            return Ok(());
        }
        let create = |all: &mut Vec<bool>| {
            all.push(true);
            all.len()
        };
        let number = self.machines.call("create", create).await;
        drop(self.answers.acquire().await?);
        *machine = Some(number.try_into()?);
        match then {
            "hang" => pending().await,
            "store and panic" => {
                cx.store_state(machine).await?;
                std::panic::resume_unwind(Box::new("as scripted"))
            }
            _ => Ok(()),
        }
    }

    async fn scrap(&self, rig: &Rig) -> Result<(), Stop> {
        if let Some(number) = rig.status.as_ref().and_then(|status| status.machine) {
            self.machines.call("delete", |all| all[number as usize - 1] = false).await;
        }
        Ok(())
    }
}

/// As a `Reconciler`, of any kind.
pub(crate) struct Short<K>(Yard, std::marker::PhantomData<K>);

pub(crate) fn short<K>(yard: &Yard) -> Short<K> {
    Short(yard.clone(), std::marker::PhantomData)
}

impl<K: coppice_actors::Object + Clone> Reconciler for Short<K> {
    type Root = K;
    type Status = RigStatus;

    async fn reconcile(&self, root: &K, status: &mut RigStatus, cx: &Context) -> Result<(), Stop> {
        let then = json!(root)["spec"]["then"].as_str().unwrap_or_default().to_owned();
        if then == "store first" {
            (status.zone, status.observed) = ("ordered".into(), root.meta().generation);
            cx.store_state(status).await?;
        }
        self.0.make(&mut status.machine, &then, cx).await
    }

    fn conditions(status: &mut RigStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<K>().within(&self.0.namespace)]
    }

    fn finalizer(&self) -> Option<Finalizer> {
        Some(Finalizer::new("test.coppice.dev/scrap"))
    }

    async fn clean_up(&self, root: &K, _: &Context) -> Result<(), Stop> {
        self.0.scrap(&serde_json::from_value(json!(root))?).await
    }
}

/// As a `Controller`, whose status knows only of the trees that it is shown.
pub(crate) struct Long(pub(crate) Yard);

impl Controller for Long {
    type Root = Rig;
    type Tree = String;
    type State = Option<u32>;
    type Status = RigStatus;

    async fn plan(&self, rig: &Rig, _: &Reader) -> Result<Plan<String>, Stop> {
        match &*rig.spec.plan {
            "fail" => Err(Stop::fail("as scripted")),
            "pause" => Ok(Plan::paused()),
            _ => Ok(Plan::single(rig.spec.then.clone())),
        }
    }

    async fn reconcile(&self, then: &String, machine: &mut Option<u32>, cx: &Context) -> Result<(), Stop> {
        assert!(matches!(cx.store_state(&"another type").await, Err(Error::Unstored { .. })));
        self.0.make(machine, then, cx).await
    }

    fn status(&self, summary: &Summary<'_, Self>) -> RigStatus {
        let conditions = summary.standard_conditions(summary.stored.map_or(&[], |stored| &stored.conditions));
        RigStatus { machine: summary.trees.first().and_then(|tree| *tree.state), conditions, ..RigStatus::default() }
    }

    fn stored_states(&self, stored: &RigStatus) -> Vec<(String, Option<u32>)> {
        vec![("main".into(), stored.machine)]
    }

    fn watches(&self) -> Vec<Watch> {
        vec![Watch::all::<Rig>().within(&self.0.namespace)]
    }

    fn finalizer(&self) -> Option<Finalizer> {
        Some(Finalizer::new("test.coppice.dev/scrap"))
    }

    async fn clean_up(&self, rig: &Rig, _: &Context) -> Result<(), Stop> {
        self.0.scrap(rig).await
    }
}
