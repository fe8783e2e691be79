//! etcd is restored from a snapshot under a running operator.

use std::time::Duration;

use coppice_actors::Election;
use coppice_operator::Platform;
use coppice_sandbox::scenario;
use tokio::time::sleep;

use crate::{
    harness::crds,
    kinds::MACHINE_CONFIG,
    stage::{custom, plain, with_period},
    world::{NAMESPACE, World},
};

#[scenario(memory)]
async fn it_leads_again_and_acts_on_the_restored_resource(mut world: World) {
    world.config.election = Some(Election::new(NAMESPACE, "operator", "only"));
    world.add_pools(&["a", "b"]).await;
    world.set_groups([custom("a"), plain("b")]).await;
    world.start();
    world.converge(&["a", "b"]).await;
    let snapshot = world.cluster.snapshot().await.unwrap();
    // The spec that is about to be lost would reboot both pools of the restored cluster.
    world.set_groups([plain("a"), custom("b")]).await;
    world.prove("a", "container_device_plugin_t").await;
    world.until(async || world.writes(MACHINE_CONFIG).len(), 3).await;
    world.converge(&["a", "b"]).await;
    if world.cluster.kubeconfig().is_none() {
        sleep(Duration::from_secs(600)).await;
    }

    world.cluster.restore(&snapshot).await.unwrap();
    world.admin = world.cluster.client();
    world.proxy.clear();
    world.set_groups([custom("a"), with_period(plain("b"), "20s")]).await;
    world.until_period("b", "20s").await;
    world.converge(&["a", "b"]).await;
    assert_eq!(world.child_writes(), ["Patch numaresourcesoperator-b"]);
}

#[scenario(real(bare))]
async fn on_a_real_etcd_too(world: World) {
    world.cluster.install_crds(crds(Platform::OpenShift)).await.unwrap();
    world.cluster.create_namespace(NAMESPACE).await.unwrap();
    it_leads_again_and_acts_on_the_restored_resource(world).await;
}
