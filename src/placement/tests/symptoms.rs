use super::*;

fn live(mut pod: Value, status: Value) -> Value {
    (pod["metadata"]["uid"], pod["status"]) = ("1".into(), status);
    pod
}

#[test]
fn a_pod_that_runs_is_told_whether_it_is_aligned_and_what_is_at_fault() {
    let mut scene = Scene::with_cpus("pod", [0, 0]);
    let running =
        |containers: Vec<Value>| live(with(pod(containers), json!({"nodeName": "a"})), json!({"phase": "Running"}));
    let loose = json!({"name": "b", "resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "2", "memory": "1Gi"}}});
    for (containers, wanted) in [
        (vec![cpus("a", 2), cpus("b", "100m")], "upf runs on a, and is aligned"),
        (vec![cpus("a", 2.5), cpus("b", 1)], "Some of it shares CPUs: container a asks for 2.5 CPUs"),
        (vec![cpus("a", 2), json!({"name": "proxy"})], "Burstable, since container proxy has no cpu limit"),
        (vec![cpus("a", 2), loose], "container b requests 1 CPU with a limit of 2"),
        (vec![cpus("a", 2.5)], "container a asks for 2.5 CPUs"),
    ] {
        assert_tells(&scene.why(&running(containers)), Some(true), &[wanted]);
    }
    scene.kubelet["cpuManagerPolicy"] = "none".into();
    assert_tells(
        &scene.why(&running(vec![cpus("a", 2)])),
        Some(true),
        &["not aligned: a lacks cpuManagerPolicy: static"],
    );
}

#[test]
fn a_refused_pod_of_the_default_scheduler_is_judged_as_its_replacement() {
    let failed = json!({"phase": "Failed", "reason": "TopologyAffinityError", "message": "no locality"});
    let failed = live(with(pod([cpus("a", 6)]), json!({"nodeName": "a", "schedulerName": null})), failed);
    let scene = Scene::with_cpus("pod", [4, 4]);
    let parts = [
        "a refused upf with TopologyAffinityError",
        "at most 4",
        "Set schedulerName: topo-aware-scheduler.",
        "kubelet said: no locality",
    ];
    assert_tells(&scene.why(&failed), Some(false), &parts);
    assert_tells(
        &scene.node("b", &[json!({"cpu": 6})]).why(&failed),
        Some(true),
        &["may also send it to 1 node", "b zone 0"],
    );
}

#[test]
fn no_node_takes_a_pod_whose_scheduler_is_missing_or_down() {
    let (mut scene, small) = (Scene::with_cpus("pod", [4, 4]), pod([cpus("a", 1)]));
    let other = with(small.clone(), json!({"schedulerName": "volcano"}));
    assert_tells(&scene.why(&other), Some(false), &["scheduler volcano is missing"]);
    scene.pods.push(with(other.clone(), json!({"nodeName": "a"})));
    assert_tells(&scene.why(&other), Some(true), &["volcano is not modelled"]);
    scene.scheduler["spec"]["schedulerName"] = "numa".into();
    assert_tells(&scene.why(&small), Some(false), &["is missing", "Set schedulerName: numa"]);
    scene.scheduler = json!({"status": {"conditions": [condition("Degraded")]}});
    assert_tells(&scene.why(&small), Some(false), &["is Degraded: as it is."]);
    let mut cluster = scene.cluster();
    cluster.scheduler.runs = true;
    assert_tells(&why(&cluster, &small), Some(true), &["is Degraded"]);
    cluster.scheduler = Scheduler::unknown("forbidden".into());
    assert_tells(&why(&cluster, &small), None, &["is not known"]);
    scene.scheduler = Value::Null;
    assert_tells(&scene.why(&small), Some(false), &["Create a NUMAResourcesScheduler."]);
}

/// The values come from the exporter's own library.
#[test]
fn the_fingerprint_is_the_exporters() {
    let name = |namespace: &str, name: &str| from_value(json!({"namespace": namespace, "name": name})).unwrap();
    assert_eq!(crate::placement::fingerprint::of([]), "pfp0v001ef46db3751d8e999");
    assert_eq!(
        crate::placement::fingerprint::of(&[name("ran", "du-1"), name("core", "upf")]),
        "pfp0v0015a932b58fd755046"
    );
}

#[test]
fn a_fingerprint_that_differs_names_the_pods_that_the_two_sides_disagree_on() {
    for (informer, seen, fits, wanted) in [
        ("Shared", &["one", "two"][..], true, "takes it"),
        ("Dedicated", &["one", "two", "job"], true, "takes it"),
        ("Dedicated", &["one", "two"], false, "only the scheduler counts the finished pods: n/job"),
        ("Shared", &["one", "two", "job"], false, "only the exporter counts the finished pods: n/job"),
        ("Shared", &["one"], false, "only the scheduler counts n/two"),
        ("Shared", &["one", "two", "new"], false, "starting: n/new"),
        ("Shared", &["gone"], false, "that the scheduler counts: n/one, n/two"),
    ] {
        let mut scene = Scene::with_cpus("pod", [4, 4]);
        for (name, phase) in [("one", "Running"), ("two", "Running"), ("job", "Succeeded"), ("new", "Pending")] {
            scene.resident(name, phase, cpus("a", 1));
        }
        scene.resident("shared", "Running", json!({"name": "a"}));
        scene.fingerprint(seen);
        scene.scheduler["spec"]["schedulerInformer"] = informer.into();
        assert_tells(&scene.why(&pod([cpus("a", 1)])), fits.then_some(true), &[wanted]);
        let said = json!([{"type": "PodScheduled", "status": "False", "message": "1 invalid node topology data"}]);
        assert_tells(&scene.why(&live(pod([cpus("a", 1)]), json!({"conditions": said}))), Some(fits), &[wanted]);
        scene.scheduler["spec"]["cacheResyncPeriod"] = "0".into();
        assert_eq!(scene.outcome(&pod([cpus("a", 1)])), "node-0");
    }
}

#[test]
fn without_a_pod_of_another_scheduler_a_difference_is_a_doubt_until_the_scheduler_says_so() {
    let (mut scene, small) = (Scene::with_cpus("pod", [4, 4]), pod([cpus("a", 1)]));
    scene.fingerprint(&["gone"]);
    assert_tells(&scene.why(&small), Some(true), &["may go by older data on a"]);
    let said =
        json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "1 invalid node topology data"}]});
    assert_tells(&scene.why(&live(small, said)), Some(false), &["has invalid node topology data: on a"]);
}

#[test]
fn an_extended_resource_that_is_on_no_zone_splits_the_fingerprints_only_for_some_schedulers() {
    let (mut scene, small) = (Scene::new("pod").node("a", &[json!({"cpu": 4, NIC: 1})]), pod([cpus("a", 1)]));
    for (name, resource) in [("nic", NIC), ("key-1", "example.com/key"), ("key-2", "example.com/key")] {
        scene.resident(name, "Running", json!({"name": "a", "resources": {"limits": {resource: 1}}}));
    }
    scene.fingerprint(&["nic"]);
    assert_tells(&scene.why(&small), Some(true), &["4.22 or before", "on no zone: n/key-1, n/key-2."]);
    let said = json!([{"type": "PodScheduled", "status": "False", "message": "1 invalid node topology data"}]);
    let fix = "set the group's podsFingerprinting: Enabled";
    assert_tells(&scene.why(&live(small, json!({"conditions": said}))), Some(false), &["n/key-1, n/key-2", fix]);
}

#[test]
fn what_is_not_modelled_is_named() {
    let mut scene = Scene::with_cpus("pod", [4, 4]);
    let terms =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": {"matchLabels": {"app": "upf"}}}]});
    scene.resident("loner", "Running", json!({"name": "a"}));
    scene.pods[0]["spec"]["affinity"] = json!({"podAntiAffinity": terms});
    let mut pod =
        with(pod([cpus("a", 1)]), json!({"affinity": {"podAffinity": terms}, "volumes": [{"ephemeral": {}}]}));
    pod["metadata"]["labels"] = json!({"app": "upf"});
    let wanted = "Not modelled: pod affinity; persistent volumes; the anti-affinity of other pods, such as n/loner.";
    assert_tells(&scene.why(&pod), Some(true), &[wanted]);
}
