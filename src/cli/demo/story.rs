//! The demo's own input, and the admin's moves. Each move waits for a state of the trees, never for a time.

use std::time::Duration;

use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::stage::Input;
use crate::{
    api::{
        machine_config::MachineConfigPool,
        operator::{NAME, NUMAResourcesOperator},
    },
    cli::table::{Overview, Phase},
    simulated::Pool,
};

const SLOW: &str = "compute";
const EDITED: &str = "web";
const PAUSED: &str = "storage";
const QUICK: &str = "edge";
/// Beyond the four above, one group in so many has the custom policy.
const CUSTOM_EVERY: usize = 10;

pub(super) struct Story {
    groups: Vec<Value>,
    next: Act,
}

#[derive(Clone, Copy)]
enum Act {
    Edit,
    AwaitEdit { generation: Option<i64>, since: Instant },
    Resume,
    Over,
}

pub(super) fn input(trees: usize) -> (Input, Story) {
    let cast = [
        (SLOW, Pool::new(SLOW, 10).reboot_time(Duration::from_secs(1)), true),
        (EDITED, Pool::new(EDITED, 3), false),
        (PAUSED, Pool::new(PAUSED, 4).paused(), true),
        (QUICK, Pool::new(QUICK, 4).max_unavailable("50%"), true),
    ];
    let extras = (cast.len() + 1..).map(|number| {
        let name = format!("pool-{number}");
        (name.clone(), Pool::new(name, 1), number % CUSTOM_EVERY == 0)
    });
    let (mut scenery, mut groups) = (Vec::new(), Vec::new());
    for (name, pool, custom) in cast.map(|it| (it.0.to_owned(), it.1, it.2)).into_iter().chain(extras).take(trees) {
        scenery.extend(pool.objects());
        groups.push(match custom {
            true => json!({"poolName": name, "annotations": {"config.node.openshift-kni.io/selinux-policy": "custom"}}),
            false => json!({"poolName": name}),
        });
    }
    let NUMAResourcesOperator { api_version, kind, .. } = NUMAResourcesOperator::default();
    let resource =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": NAME}, "spec": {"nodeGroups": groups}});
    (Input { scenery, resource, notes: Vec::new() }, Story { groups, next: Act::Edit })
}

impl Story {
    fn has(&self, pool: &str) -> bool {
        self.groups.iter().any(|group| group["poolName"] == pool)
    }

    pub(super) fn opening(&self) -> Option<&'static str> {
        self.has(PAUSED).then_some("An SELinux policy needs reboots. compute is slow, storage is paused.")
    }

    pub(super) fn is_over(&self) -> bool {
        matches!(self.next, Act::Over)
    }

    /// Makes the next move if its moment has come, and tells of it.
    pub(super) async fn advance(&mut self, now: &Overview, client: &Client) -> Result<Option<String>, kube::Error> {
        let row = |pool: &str| now.trees.iter().find(|row| row.name == pool);
        let is = |pool, phase| row(pool).is_some_and(|row| row.phase == phase);
        let params = PatchParams::default();
        let (next, line) = match self.next {
            Act::Edit if !self.has(EDITED) => (Act::Over, None),
            Act::Edit if is(EDITED, Phase::Available) && (!self.has(QUICK) || is(QUICK, Phase::Available)) => {
                for group in self.groups.iter_mut().filter(|group| group["poolName"] == EDITED) {
                    group["config"] = json!({"infoRefreshPeriod": "30s"});
                }
                let (since, patch) = (Instant::now(), Patch::Merge(json!({"spec": {"nodeGroups": self.groups}})));
                let edited = Api::<NUMAResourcesOperator>::all(client.clone()).patch(NAME, &params, &patch).await?;
                let line = format!("The admin edits {EDITED}: infoRefreshPeriod is now 30s.");
                (Act::AwaitEdit { generation: edited.metadata.generation, since }, Some(line))
            }
            Act::AwaitEdit { generation, since }
                if now.observed_generation >= generation && is(EDITED, Phase::Available) =>
            {
                let slow = row(SLOW).filter(|row| row.phase == Phase::Rebooting);
                let meanwhile = slow.map(|_| format!(", without waiting for {SLOW}")).unwrap_or_default();
                let line =
                    format!("{EDITED} rolled the edit out in {:.1} s{meanwhile}.", since.elapsed().as_secs_f64());
                (if self.has(PAUSED) { Act::Resume } else { Act::Over }, Some(line))
            }
            Act::Resume if is(PAUSED, Phase::Paused) => {
                let patch = Patch::Merge(json!({"spec": {"paused": false}}));
                Api::<MachineConfigPool>::all(client.clone()).patch(PAUSED, &params, &patch).await?;
                (Act::Over, Some(format!("The admin resumes {PAUSED}.")))
            }
            waiting => (waiting, None),
        };
        self.next = next;
        Ok(line)
    }
}
