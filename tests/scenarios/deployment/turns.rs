//! `spec.rollout` with real processes and the installed CRD, and the commands that go with it.

use coppice_operator::simulated;
use coppice_sandbox::scenario;
use serde_json::{Value, json};

use super::{
    process::{OPENSHIFT, Process, total},
    released::install_released_crds,
    tools::{Finished, admin, coppice, kubeconfig_of, kubectl, run, until_established},
};
use crate::{
    kinds::OPERATOR,
    rollout::simulation::{reboots, simulate},
    stage::{custom, plain, with_period},
    world::{ROOT, World},
};

async fn command(world: &World, line: &str) -> Finished {
    run(coppice(admin(world)).args(line.split(' ')), "").await
}

/// Waits until the record says that no write is on its way, as it does a moment after each.
async fn until_recorded(world: &World) {
    world.until(async || json!(world.rollout_record().await).to_string().contains(r#"writing\":true"#), false).await;
}

#[scenario(real)]
async fn three_pools_go_one_by_one_while_the_operator_is_killed_between_each(world: World) {
    let pools = ["a", "b", "c", "d"].map(|name| simulated::Pool::new(name, 2));
    let _simulation = simulate(&world, world.admin.clone(), &pools).await;
    // A pool is in mid-rollout for as long as its second node fails.
    let set_fault =
        async |pool: &str, fault| simulated::set_fault(&world.admin, &format!("{pool}-2"), fault).await.unwrap();
    for pool in ["a", "b", "c"] {
        set_fault(pool, Some(simulated::NodeFault::Degraded)).await;
    }
    let groups = |period: &str| [custom("a"), custom("b"), custom("c"), with_period(plain("d"), period)];
    world
        .put(OPERATOR, ROOT, json!({"spec": {"rollout": {"maxRebootingPools": 1}, "nodeGroups": groups("10s")}}))
        .await;
    let flags = format!("{OPENSHIFT} --leader-elect=false --metrics-secure=false");
    let mut operator = Process::start("operator", admin(&world), &flags);

    for (pool, written, period) in [("a", "a", "20s"), ("b", "a,b", "30s"), ("c", "a,b,c", "40s")] {
        world.until_says(pool, &format!("{pool}-2")).await;
        until_recorded(&world).await;
        operator.signal("KILL").await;
        assert_eq!(operator.exit_code(&world).await, None);
        world.set_groups(groups(period)).await;
        operator = Process::start("operator", admin(&world), &flags);
        world.until_period("d", period).await;
        let held = async || total(&operator.metrics(&world).await, "coppice_turns", &["reboots", "held"]);
        world.until(held, 1.0).await;
        world.until(async || world.status().await["trees"][3]["state"].take(), "Completed").await;
        assert_eq!(world.with_policy().await, written);
        set_fault(pool, None).await;
    }
    world.until_verdict("Available").await;
    assert_eq!(reboots(&world).await, [1, 1, 1, 1, 1, 1, 0, 0]);
    let events =
        kubectl(&world, "get events.events.k8s.io -n default --field-selector reason=TurnTaken -o yaml", "").await;
    assert!(events.ok().contains("b has its turn to create its MachineConfig, which reboots b"));
}

#[scenario(real)]
async fn approve_and_status_show_what_reboots(mut world: World) {
    let refusal = async |world: &World, line: &str, cause: &str| {
        let refused = command(world, line).await;
        assert!(refused.code == 1 && refused.stderr.contains(cause), "{refused:?}");
    };
    refusal(&world, "approve a", "has no NUMAResourcesOperator").await;
    world.add_pools(&["cnf"]).await;
    world.inherit_from_worker("cnf").await;
    world.available_under(&["a", "worker"], json!({"maxRebootingPools": 1})).await;
    refusal(&world, "approve a", "spec.rollout.approval is not Manual").await;
    world.stop().await;
    world.set_rollout(json!({"approval": "Manual"})).await;
    world.set_groups([custom("a"), custom("worker")]).await;
    refusal(&world, "approve a --timeout=0", "check that the operator is running").await;
    world.start();
    world.until_turns("a WaitingForApproval, worker WaitingForApproval").await;
    refusal(&world, "approve a wroker --timeout=0", r#"pool "wroker" waits for an approval; these do: a, worker"#)
        .await;

    let token = world.approval("worker").await["token"].take();
    let shown = "To create MachineConfig 51-numaresourcesoperator-worker exceeds maxRebootingPools, and so goes alone. \
                 It reboots:\n  pool cnf: 3 nodes\n  pool worker: 3 nodes\n";
    let annotation = format!("the annotation approval.coppice.dev/worker: {token}\n");
    assert_eq!(command(&world, "approve worker --dry-run").await.ok(), format!("{shown}To approve, add {annotation}"));
    world.until_policy("").await;
    assert_eq!(command(&world, "approve worker").await.ok(), format!("{shown}Approved with {annotation}"));
    world.until_policy("worker").await;
    assert!(command(&world, "approve worker").await.ok().starts_with("Approved already: worker has its turn"));

    let table = command(&world, "status").await.ok();
    let turns = "  TURNS\n  worker has its turn to reboot cnf, worker, alone since that exceeds the budget\n  \
                 a waits for `coppice approve a` to reboot\n";
    assert!(table.contains("‖ a       Waiting") && table.ends_with(turns), "{table}");
    let overview: Value = serde_json::from_str(&command(&world, "status -ojson").await.ok()).unwrap();
    assert_eq!(overview["turns"], world.status().await["turns"]);
}

#[scenario(real)]
async fn the_commands_tell_of_another_s_change_from_the_plan_to_the_history(mut world: World) {
    let freezes = [json!({"from": "2000-01-01T00:00:00Z", "until": "2999-01-01T00:00:00+01:00"})];
    let _running = world.holding(json!({"maxRebootingPools": 1, "approval": "Manual", "freezes": freezes})).await;
    assert!(command(&world, "history").await.ok().starts_with("No turn is recorded"));
    for pool in ["a", "b"] {
        world.tune(pool, "1").await;
        world.approval(pool).await;
    }
    let plan = command(&world, &format!("plan {OPENSHIFT} --fail-on=reboot")).await.ok();
    let spec = json!({"nodeGroups": [plain("a"), plain("b")], "rollout": {"governs": "OwnChanges", "freezes": []}});
    let edit =
        json!({"apiVersion": OPERATOR.api_version, "kind": OPERATOR.name, "metadata": {"name": ROOT}, "spec": spec});
    let line = format!("plan {OPENSHIFT} --fail-on=reboot -f -");
    assert_eq!(run(coppice(admin(&world)).args(line.split(' ')), &edit.to_string()).await.code, 3);
    for line in ["wave 2: 2 nodes in b", "a has a change waiting already: adds 50-tuned-a", "coppice approve a b"] {
        assert!(plan.contains(line), "{plan}");
    }
    let approved = command(&world, "approve --now b").await.ok();
    assert!(approved.starts_with("To resume pool b (adds 50-tuned-b) reboots:\n  pool b: 2 nodes\n"), "{approved}");
    world.until_reboots([0, 0, 1, 1]).await;
    world.until_turns("a WaitingForApproval").await;
    world.stop().await;

    let history: Value = serde_json::from_str(&command(&world, "history -ojson").await.ok()).unwrap();
    let [turn] = &history.as_array().unwrap()[..] else { panic!("{history}") };
    let found = json!([turn["pool"], turn["change"], turn["outcome"], turn["emergency"]]);
    assert_eq!(found, json!(["b", "adds 50-tuned-b", "Done", true]));
    assert!(["approved", "began", "ended"].map(|time| turn[time].as_str().unwrap()).is_sorted(), "{turn}");
    assert!(command(&world, "history").await.ok().ends_with("Done, emergency  adds 50-tuned-b\n"));
    let table = command(&world, "status").await.ok();
    assert!(table.contains("to reboot (adds 50-tuned-a)") && table.contains("it ends at about"), "{table}");
    let check = command(&world, "check").await.stdout;
    assert!(check.contains("MachineConfigPool a: Coppice has paused it and no operator is running"), "{check}");
}

#[scenario(real(bare))]
async fn the_right_to_pause_pools_is_named_until_it_is_given(world: World) {
    install_released_crds(&world).await;
    install(&world).await;
    world.add_pools(&["a"]).await;
    let spec = json!({"spec": {"rollout": {"governs": "AllChanges"}, "nodeGroups": [plain("a")]}});
    world.until(async || world.put(OPERATOR, ROOT, spec.clone()).await["spec"]["rollout"].is_object(), true).await;
    let flags = format!("{OPENSHIFT} --leader-elect=false --enable-scheduler=false");
    let _operator = Process::start("operator", &kubeconfig_of(&world, "coppice").await, &flags);
    world.until_says("a", "the chart's value pausePools and the component pause-pools").await;
    assert_eq!(world.condition("Degraded").await["reason"], "RolloutForbidden");
    kubectl(&world, "apply -f components/pause-pools/rbac.yaml", "").await.ok();
    world.until_held("a").await;
    world.converge(&["a"]).await;
}

#[scenario(real)]
async fn the_crd_refuses_a_bad_value(world: World) {
    let window = |field: &str, value: Value| {
        let mut window =
            json!({"start": "22:00", "end": "04:00", "days": ["Sat", "Sunday"], "timeZone": "Europe/Berlin"});
        window[field] = value;
        json!({"windows": [window]})
    };
    let apply = async |rollout: &Value| {
        let (metadata, spec) = (json!({"name": ROOT}), json!({"rollout": rollout}));
        let object =
            json!({"apiVersion": OPERATOR.api_version, "kind": OPERATOR.name, "metadata": metadata, "spec": spec});
        kubectl(&world, "apply --dry-run=server -f -", &object.to_string()).await
    };
    apply(&window("end", json!("24:00"))).await.ok();
    for (rollout, field) in [
        (json!({"maxRebootingPools": 0}), "spec.rollout.maxRebootingPools"),
        (json!({"maxUpdatingGroups": "1"}), "spec.rollout.maxUpdatingGroups"),
        (json!({"approval": "manual"}), "spec.rollout.approval"),
        (json!({"whilePaused": "Go"}), "spec.rollout.whilePaused"),
        (json!({"governs": "All"}), "spec.rollout.governs"),
        (json!({"soak": "2h"}), "soak needs maxRebootingPools"),
        (json!({"freezes": [{"from": "2027-12-20", "until": "2028-01-03T00:00:00Z"}]}), "spec.rollout.freezes[0].from"),
        (
            json!({"freezes": [{"from": "2028-12-20T00:00:00Z", "until": "2028-01-03T00:00:00Z"}]}),
            "from must be before until",
        ),
        (json!({"windows": []}), "spec.rollout.windows"),
        (window("days", json!(["Samstag"])), "spec.rollout.windows[0].days[0]"),
        (window("start", json!("9:00")), "spec.rollout.windows[0].start"),
        (window("end", json!("22:00")), "start and end must differ"),
        (window("timeZone", json!("Europe/Nowhere")), "spec.rollout.windows[0].timeZone"),
    ] {
        let refused = apply(&rollout).await;
        assert!(refused.code != 0 && refused.stderr.contains(field), "{rollout}: {refused:?}");
    }
}

async fn install(world: &World) {
    kubectl(world, "apply -k crds", "").await.ok();
    kubectl(world, "apply -k openshift", "").await.ok();
    until_established(world).await;
}

/// The operator has the permissions that it is shipped with.
#[scenario(real(bare))]
async fn an_older_crd_holds_reboots_and_is_named(world: World) {
    install_released_crds(&world).await;
    install(&world).await;
    world.add_pools(&["a", "b"]).await;
    let rollout = json!({"maxRebootingPools": 1, "maxUpdatingGroups": 2});
    let spec = json!({"spec": {"rollout": rollout, "nodeGroups": [custom("a"), custom("b")]}});
    let stores_rollout = async || world.put(OPERATOR, ROOT, spec.clone()).await["spec"]["rollout"].is_object();
    world.until(stores_rollout, true).await;
    let flags = format!("{OPENSHIFT} --leader-elect=false --enable-scheduler=false");
    let _operator = Process::start("operator", &kubeconfig_of(&world, "coppice").await, &flags);
    world.until_turns("a Held, b WaitingForTurn").await;

    install_released_crds(&world).await;
    let says = async |text: &str| world.until(async || world.verdict().await.contains(text), true).await;
    let edit = async || {
        world.set_groups([custom("a"), with_period(custom("b"), "30s")]).await;
        world.field(OPERATOR, ROOT, "/spec/rollout").await
    };
    world.until(edit, Value::Null).await;
    says("the CRD numaresourcesoperators.nodetopology.openshift.io is an older one").await;
    world.settle_pool("a").await;
    // The field is gone for good, so today's CRD alone is not the end of it.
    install(&world).await;
    says("has dropped it; apply the resource again").await;
    assert_eq!(world.with_policy().await, "a");
    assert_eq!(world.template("b", "/spec/containers/0/args/0").await, "--sleep-interval=10s");
    world.until(stores_rollout, true).await;
    world.converge(&["a", "b"]).await;

    world.set_rollout(Value::Null).await;
    world.until(async || world.rollout_record().await, None).await;
    world.until_verdict("Available").await;
}
