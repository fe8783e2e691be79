//! After the story: someone else's change to a pool waits for its turn.

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{error::DemoError, stage::Stage};
use crate::{
    api::{
        machine_config::{MachineConfig, MachineConfigPool, ROLE_LABEL},
        operator::{NAME, NUMAResourcesOperator},
    },
    cli::{approve, table::Overview},
    platform::hold,
};

pub(super) struct OthersChange {
    pool: &'static str,
    next: Move,
}

#[derive(Clone, Copy, PartialEq)]
enum Move {
    Govern,
    Change,
    Approve,
    Release,
    /// The status has yet to be about this generation.
    End(Option<i64>),
    None,
}

impl OthersChange {
    pub(super) fn new(pool: &'static str) -> Self {
        Self { pool, next: Move::Govern }
    }

    pub(super) fn is_over(&self) -> bool {
        self.next == Move::None
    }

    /// Makes the next move if its moment has come, and tells of it.
    pub(super) async fn advance(
        &mut self,
        now: &Overview,
        is_quiet: bool,
        stage: &Stage,
    ) -> Result<Option<String>, DemoError> {
        let pool = self.pool;
        let is_held =
            async || Api::<MachineConfigPool>::all(stage.client.clone()).get(pool).await.map(|it| hold::is_ours(&it));
        let (next, line) = match self.next {
            Move::Govern if is_quiet => {
                set_governs("AllChanges".into(), stage).await?;
                (Move::Change, "The admin sets governs: AllChanges, and Coppice pauses the pools.".into())
            }
            Move::Change if is_held().await? => {
                let (MachineConfig { api_version, kind, .. }, name) =
                    (MachineConfig::default(), format!("50-performance-{pool}"));
                let (metadata, spec) =
                    (json!({"name": name, "labels": {ROLE_LABEL: pool}}), json!({"kernelArguments": ["nosmt"]}));
                stage
                    .cluster
                    .apply(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}))
                    .await?;
                (Move::Approve, format!("Another team's PerformanceProfile brings MachineConfig {name}."))
            }
            Move::Approve if now.turns.iter().any(|turn| turn.approval.is_some()) => {
                approve::annotate(&now.turns, &stage.client).await?;
                (Move::Release, format!("It has waited for its turn. The admin runs: coppice approve {pool}"))
            }
            Move::Release if is_quiet => {
                let generation = set_governs(Value::Null, stage).await?;
                (Move::End(generation), "The admin takes governs out, and Coppice releases the pools.".into())
            }
            Move::End(generation) if now.observed_generation >= generation => {
                self.next = Move::None;
                return Ok(None);
            }
            _ => return Ok(None),
        };
        self.next = next;
        Ok(Some(line))
    }
}

/// Returns the resource's new generation.
async fn set_governs(governs: Value, stage: &Stage) -> Result<Option<i64>, kube::Error> {
    let (roots, patch) =
        (Api::<NUMAResourcesOperator>::all(stage.client.clone()), json!({"spec": {"rollout": {"governs": governs}}}));
    Ok(roots.patch(NAME, &PatchParams::default(), &Patch::Merge(patch)).await?.metadata.generation)
}
