//! A file means what its applier makes of it.

use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::user::{PAUSE, Reader, column, documents, file, paused, resource};
use crate::{
    deployment::tools::{admin, kubectl},
    kinds::OPERATOR,
    stage::{custom, plain},
    world::{NAMESPACE, ROOT, World},
};

async fn apply_as(world: &World, manager: &str, resource: &Value) {
    let command = format!("apply --server-side --force-conflicts --field-manager={manager} -f -");
    kubectl(world, &command, &documents([resource])).await.ok();
}

async fn is_paused(world: &World) -> bool {
    !world.get(OPERATOR, ROOT).await["metadata"]["annotations"][PAUSE].is_null()
}

#[scenario(real)]
async fn a_server_side_apply_drops_the_pause_that_its_manager_set(world: World) {
    let (reader, admin) = (Reader::of(&world, &["*"]).await, Reader(admin(&world).into()));
    world.add_pools(&["a"]).await;
    let mut first = paused(resource([custom("a")]));
    first["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"] = "site".into();
    apply_as(&world, "argocd-controller", &first).await;
    let version = world.field(OPERATOR, ROOT, "/metadata/resourceVersion").await;

    // The admin gets the server's dry run, and the reader must get the same without it.
    for who in [&admin, &reader] {
        let plan = who.changes("-f -", &file([custom("a")])).await;
        assert_eq!(
            column(&plan["resources"][0]["fields"], &["path", "to"]),
            [format!("metadata.annotations[\\{PAUSE}\\] null")]
        );
        assert_eq!((&plan["rebootedNodes"], &plan["held"]), (&json!(3), &json!([])));
    }
    let plan = admin.gate("reboot --server-side=false", &file([custom("a")])).await.1;
    assert_eq!((&plan["rebootedNodes"], &plan["laterRebootedNodes"]), (&json!(0), &json!(3)));
    assert_eq!(world.field(OPERATOR, ROOT, "/metadata/resourceVersion").await, version);
    apply_as(&world, "argocd-controller", &resource([custom("a")])).await;
    assert!(!is_paused(&world).await);
}

#[scenario(real)]
async fn the_field_managers_tell_whose_annotation_goes(world: World) {
    let (reader, admin) = (Reader::of(&world, &["*"]).await, Reader(admin(&world).into()));
    world.add_pools(&["a"]).await;
    let (given, input) = (resource([custom("a")]), file([custom("a")]));
    let annotate = format!("annotate numaresop {ROOT} {PAUSE}=enabled");
    let nodes = async |flags: &str| {
        let mut found = Vec::new();
        for who in [&admin, &reader] {
            let plan = who.gate(&format!("reboot {flags}"), &input).await.1;
            found.push(json!([
                plan["rebootedNodes"],
                plan["laterRebootedNodes"],
                column(&plan["unknownReboots"], &["pools"])
            ]));
        }
        assert_eq!(found[0], found[1]);
        found.remove(0)
    };

    // Another manager's annotation stays.
    apply_as(&world, "site", &given).await;
    kubectl(&world, &annotate, "").await.ok();
    assert_eq!(nodes("").await, json!([0, 3, []]));
    apply_as(&world, "site", &given).await;
    assert!(is_paused(&world).await);
    // Flux takes over what kubectl set.
    assert_eq!(nodes("--field-manager=kustomize-controller").await, json!([3, 0, []]));

    // So does kubectl, from its own client-side apply.
    world.delete(OPERATOR, ROOT).await;
    kubectl(&world, "apply -f -", &documents([&paused(given.clone())])).await.ok();
    assert_eq!(nodes("--server-side").await, json!([3, 0, []]));
    apply_as(&world, "kubectl", &given).await;
    assert!(!is_paused(&world).await);

    // Of two appliers only the earlier would drop it.
    world.delete(OPERATOR, ROOT).await;
    apply_as(&world, "argocd-controller", &paused(resource([plain("a")]))).await;
    let mut second = given.clone();
    second["spec"]["logLevel"] = "Debug".into();
    apply_as(&world, "site", &second).await;
    assert_eq!(nodes("").await, json!([0, 3, ["[a]"]]));
    assert_eq!(nodes("--field-manager=site").await, json!([0, 3, []]));
}

#[scenario(real)]
async fn the_dry_run_shows_what_the_server_refuses(world: World) {
    world.add_pools(&["a"]).await;
    let mut given = resource([plain("a")]);
    given["metadata"]["labels"] = json!({"not a key": "x"});
    let planned = Reader(admin(&world).into()).plan("-f -", &documents([&given])).await;
    assert!(
        planned.code == 2 && planned.stderr.contains("the server would refuse NUMAResourcesOperator"),
        "{planned:?}"
    );
    assert!(planned.stderr.contains("not a key"), "{planned:?}");

    // The operator does not reboot a pool for a DaemonSet that it cannot have.
    let mut misspelt = custom("a");
    misspelt["config"] = json!({"tolerations": [{"key": "k", "effect": "NoSchedul"}]});
    let (code, plan) = Reader(admin(&world).into()).gate(&format!("reboot -n {NAMESPACE}"), &file([misspelt])).await;
    assert_eq!((code, column(&plan["held"], &["tree", "failed"])), (0, vec!["a true".into()]), "{plan}");
    assert!(plan["held"][0]["message"].as_str().unwrap().contains("NoSchedul"), "{plan}");
}
