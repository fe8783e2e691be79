use std::sync::Arc;

use coppice_actors::{ApplyOptions, Budget, Context, Controller, Key, Plan, Reader, Stop, Summary};
use k8s_openapi::api::apps::v1::Deployment;

use crate::resource::{Release, ReleaseStatus};

pub(crate) struct Releases;

#[derive(PartialEq)]
pub(crate) struct Target {
    cluster: String,
    manifest: Arc<Deployment>,
}

impl Controller for Releases {
    type Root = Release;
    type Tree = Target;
    type State = ();
    type Status = ReleaseStatus;

    async fn plan(&self, release: &Release, _: &Reader) -> Result<Plan<Target>, Stop> {
        let manifest = Arc::new(release.spec.manifest.clone());
        let target = |cluster: &String| Target { cluster: cluster.clone(), manifest: manifest.clone() };
        let budget = Budget::new(release.spec.at_once.unwrap_or(3).into()).stop_at_failure();
        Ok(Plan::trees(release.spec.clusters.iter().map(|cluster| (cluster, target(cluster)))).budget(budget))
    }

    async fn reconcile(&self, Target { cluster, manifest }: &Target, _: &mut (), cx: &Context) -> Result<(), Stop> {
        let (there, options) = (cx.cluster(cluster).await?, ApplyOptions::default().force());
        if there.would_apply(&**manifest, &options).await? {
            cx.turn().await?;
        }
        let deployment = there.apply_with(&**manifest, &options).await?;
        check_rollout(&deployment, cluster)?;
        // The manifest may have had another name before.
        there.prune::<Deployment>(None, [Key::of(&deployment).to_string()]).await?;
        Ok(())
    }

    fn status(&self, summary: &Summary<'_, Self>) -> ReleaseStatus {
        ReleaseStatus {
            updated: summary.trees.iter().filter(|tree| tree.step.is_done()).count(),
            conditions: summary.standard_conditions(summary.stored.map_or(&[], |stored| &stored.conditions)),
        }
    }
}

fn check_rollout(deployment: &Deployment, cluster: &str) -> Result<(), Stop> {
    let status = deployment.status.as_ref().filter(|it| it.observed_generation == deployment.metadata.generation);
    let has_reason = |reason| {
        let mut conditions = status.into_iter().flat_map(|status| &status.conditions).flatten();
        conditions.any(|condition| condition.reason.as_deref() == Some(reason))
    };
    let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
    let counts = status.map(|it| [it.replicas, it.updated_replicas, it.available_replicas].map(|it| it.unwrap_or(0)));
    if counts == Some([wanted; 3]) {
        Ok(())
    } else if has_reason("ProgressDeadlineExceeded") {
        Err(Stop::fail(format!("the Deployment in {cluster} does not come up")).reason("RolloutFailed"))
    } else {
        Err(Stop::wait(format!("{cluster} is rolling out")))
    }
}
