//! On a release that is too old nothing changes.

use coppice_operator::Platform;
use coppice_sandbox::scenario;
use serde_json::json;

use super::{super::moves::*, start_over};
use crate::{compatibility::takeover::inherit, stage::plain, world::World};

#[scenario(memory, real)]
async fn an_older_cluster_is_told_why_and_left_alone_until_its_upgrade(mut world: World) {
    for (platform, product, version, oldest) in [
        (Platform::OpenShift, "OpenShift", "4.15.60", "4.16"),
        (Platform::HyperShift, "OpenShift", "4.14.0", "4.16"),
        (Platform::Kubernetes, "Kubernetes", "1.28.15", "1.29"),
    ] {
        world.settings.platform = platform;
        world.settings.version = (platform == Platform::Kubernetes).then(|| version.parse().unwrap());
        set_version(&world, version).await;
        inherit(&world).await;
        // On a supported release these would delete the inherited objects, and restart the scheduler.
        world.set_groups([]).await;
        set_scheduler(&world, json!({"schedulerInformer": "Shared", "logLevel": "Debug"})).await;
        world.start();
        let refusal = format!(
            "Degraded/UnsupportedRelease: {product} {version} is not supported, so Coppice changes nothing; it needs {oldest} or later"
        );
        world.until_verdict(&refusal).await;
        until_scheduler(&world, &refusal).await;
        world.quiet().await;
        for write in world.proxy.writes() {
            assert_eq!(write.subresource.as_deref(), Some("status"), "{write:?}");
        }

        if platform == Platform::OpenShift {
            world.add_pools(&["a"]).await;
            world.set_groups([plain("a")]).await;
            set_version(&world, "4.16.0").await;
            world.converge(&["a", "edge"]).await;
            converge_scheduler(&world).await;
        }
        start_over(&mut world).await;
    }
}
