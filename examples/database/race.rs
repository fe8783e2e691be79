//! An edit that has more than one right outcome.

use std::future::pending;

use coppice_sandbox::FaultTest;
use kube::CustomResourceExt;

use crate::{
    resource::Database,
    tests::{Outcome, declare, run_pods, secret},
};

/// The new shard takes the only slot while it starts, unless an old one has got its turn first. A kill changes which.
#[tokio::test(start_paused = true)]
async fn one_edit_may_change_the_image_and_add_a_shard() -> Outcome {
    let mut test = FaultTest::new(|client| crate::runtime(client).run(pending()))
        .crds([Database::crd()])
        .faults([])
        .apply(secret())
        .step(async |cluster| declare(cluster, 2, "db:1", "1Gi").await)
        .step(run_pods)
        .step(run_pods)
        .step(async |cluster| declare(cluster, 3, "db:2", "1Gi").await);
    for _ in 0..7 {
        test = test.step(run_pods);
    }
    assert!(test.run().await?.kills > 20);
    Ok(())
}
