use super::*;
use crate::placement::{cluster::Part, room};

#[test]
fn nodes_are_grouped_by_their_reason_and_the_nearest_is_named() {
    let zones = |cpus: [u32; 2], nics: [u32; 2]| [0, 1].map(|at| json!({"cpu": cpus[at], NIC: nics[at]}));
    let mut scene = Scene::new("pod");
    for (number, cpus) in (1..).zip([[11, 6], [4, 9], [2, 2]]) {
        scene = scene.node(&format!("worker-{number}"), &zones(cpus, [1, 1]));
    }
    let mut scene = scene.node("worker-4", &zones([15, 3], [0, 2])).node("x", &[]).node("y", &[]);
    scene.nodes[4..].iter_mut().for_each(|node| node["metadata"]["labels"]["rack"] = "8".into());
    let upf = with(pod([container("main", json!({"cpu": 14, NIC: 1}))]), json!({"nodeSelector": {"rack": "7"}}));
    let wanted = [
        "upf fits no node. It needs 14 CPUs on one NUMA zone.",
        "3 no zone has enough CPUs: at most 11 are free, on worker-1 zone 0 (17 on the whole node)",
        "1 worker-4 has the CPUs on zone 0, and example.com/nic only on zone 1",
        "2 do not match the node selector",
        "It would fit worker-1 with 11 CPUs.",
    ];
    assert_eq!(told(&scene.why(&upf)), wanted.join("\n"));
}

#[test]
fn the_scheduler_and_the_kubelet_each_go_by_their_own_rules() {
    for (scope, free, containers, wanted) in [
        ("pod", [4, 6], vec![cpus("a", 3), cpus("b", 3)], "node-1"),
        ("pod", [4, 5], vec![cpus("a", 3), cpus("b", 3)], "Scheduler:ZoneShort"),
        ("container", [4, 5], vec![cpus("a", 3), cpus("b", 3)], "node-0 node-1"),
        // The first takes the lowest zone, though the other order would do.
        ("container", [5, 3], vec![cpus("a", 3), cpus("b", 5)], "Scheduler:ZoneShort"),
        ("pod", [4, 4], vec![cpus("init", 4), cpus("a", 4)], "node-0"),
        ("pod", [4, 4], vec![cpus("sidecar", 2), cpus("a", 3)], "Kubelet:ZoneShort"),
        ("pod", [4, 4], vec![cpus("sidecar", 2), cpus("init", 3), cpus("a", 1)], "Kubelet:ZoneShort"),
        ("pod", [4, 4], vec![cpus("init", 3), cpus("sidecar", 2), cpus("a", 1)], "node-0"),
        ("container", [4, 0], vec![cpus("sidecar", 2), cpus("a", 3)], "Kubelet:ZoneShort"),
        ("container", [2, 8], vec![cpus("init", 1), cpus("a", 4)], "Kubelet:InitContainerZone"),
        ("container", [2, 8], vec![cpus("init", "500m"), cpus("a", 4)], "node-1"),
        ("container", [2, 8], vec![cpus("init", 3), cpus("a", 1)], "node-1"),
        ("container", [2, 8], vec![cpus("init", 2), cpus("a", 2), cpus("b", 4)], "node-0 node-1"),
        ("pod", [4, 4], vec![cpus("a", 4), cpus("b", "100m")], "Scheduler:ZoneShort"),
        ("pod", [0, 0], vec![cpus("a", 9), json!({"name": "b"})], ""),
        ("pod", [0, 0], vec![json!({"name": "a"})], ""),
        ("pod", [4, 4], vec![container("a", json!({"cpu": 1, "memory": "9Gi"}))], "Scheduler:ZoneShort"),
        ("pod", [4, 4], vec![container("a", json!({"cpu": 1, "example.com/key": 1}))], "node-0"),
        ("pod", [4, 4], vec![container("a", json!({"cpu": 1, "example.com/other": 1}))], "Scheduler:NodeShort"),
    ] {
        assert_eq!(Scene::with_cpus(scope, free).outcome(&pod(containers.clone())), wanted, "{scope} {containers:?}");
    }
}

#[test]
fn a_disagreement_is_told_either_way() {
    let scene = Scene::with_cpus("container", [2, 8]);
    let parts = [
        "reuses the CPUs of init container init",
        "the kubelet fail it with TopologyAffinityError",
        "2 CPUs for container a",
    ];
    assert_tells(&scene.why(&pod([cpus("init", 1), cpus("a", 4)])), Some(false), &parts);
    assert_tells(&scene.why(&pod([cpus("a", "8500m")])), Some(false), &["only the scheduler refuses", "with 8 CPUs."]);
    let heavy = with(pod([cpus("a", 8)]), json!({"overhead": {"cpu": "250m"}}));
    assert_tells(&Scene::with_cpus("pod", [2, 8]).why(&heavy), Some(false), &["8.25 CPUs", "only the scheduler"]);
}

#[test]
fn memory_that_has_no_place_at_all_is_refused_only_when_it_is_given_out() {
    let sized = |name, cpus: &str, memory: &str| container(name, json!({"cpu": cpus, "memory": memory}));
    let (late, early) = ("UnexpectedAdmissionError", "TopologyAffinityError");
    for (scope, free, containers, wanted) in [
        ("pod", "8Gi", vec![sized("a", "1", "9Gi")], late),
        ("container", "8Gi", vec![sized("a", "500m", "9Gi")], late),
        ("pod", "8Gi", vec![sized("a", "5", "9Gi")], early),
        // Zones that no pod has memory of could hold it together, which is a hint.
        ("pod", "16Gi", vec![sized("a", "1", "17Gi")], early),
        ("container", "16Gi", vec![sized("init", "500m", "1Gi"), sized("a", "1", "17Gi")], late),
        ("pod", "8Gi", vec![sized("a", "1", "5Gi"), sized("b", "500m", "5Gi")], late),
        // Without pinned CPUs nothing keeps the containers together.
        ("pod", "8Gi", vec![sized("a", "500m", "5Gi"), sized("b", "500m", "5Gi")], "a zones 0 and 1"),
    ] {
        let scene = Scene::new(scope).node("a", &[0, 1].map(|_| json!({"cpu": 4, "memory": free})));
        let told = told(&scene.why(&with(pod(containers), json!({"schedulerName": null}))));
        assert!(told.contains(wanted), "{scope} {wanted}: {told}");
    }
}

#[test]
fn a_pods_zone_is_chosen_without_the_huge_pages_that_only_an_init_container_asks_for() {
    let scene = Scene::new("pod").node("a", &["1Gi", "4Gi"].map(|free| json!({"cpu": 4, "hugepages-1Gi": free})));
    let paged = |name, pages| container(name, json!({"cpu": 1, "hugepages-1Gi": pages}));
    let parts = ["picks a zone 0, where container init has no room", "fail it with UnexpectedAdmissionError"];
    assert_tells(&scene.why(&pod([paged("init", "2Gi"), cpus("a", 1)])), Some(false), &parts);
    assert_eq!(scene.outcome(&pod([paged("init", "2Gi"), paged("a", "1Gi")])), "node-1");
}

#[test]
fn devices_are_aligned_for_any_pod_and_huge_pages_for_a_guaranteed_one() {
    let zones = [json!({"cpu": 4, NIC: 1, "hugepages-1Gi": "4Gi"}), json!({"cpu": 4, NIC: 2, "hugepages-1Gi": "1Gi"})];
    let scene = Scene::new("container").node("a", &zones);
    let nics = |name: &str, count: u32| json!({"name": name, "resources": {"limits": {NIC: count}}});
    assert_eq!(scene.outcome(&pod([nics("a", 2)])), "node-1");
    assert_eq!(scene.outcome(&pod([nics("a", 3)])), "Scheduler:ZoneShort");
    assert_eq!(scene.outcome(&pod([nics("init", 1), nics("a", 2)])), "Kubelet:InitContainerZone");
    let both = container("a", json!({"cpu": 1, NIC: 2, "hugepages-1Gi": "3Gi"}));
    let parts = [
        "hugepages-1Gi on zone 0, and example.com/nic only on zone 1",
        "with 1Gi of hugepages-1Gi.",
        "with 1 example.com/nic.",
    ];
    assert_tells(&scene.why(&pod([both.clone()])), Some(false), &parts);
    assert_eq!(scene.outcome(&pod([both, json!({"name": "b"})])), "node-1");
    let small_pages = pod([container("a", json!({"cpu": 1, "hugepages-2Mi": "4Mi"}))]);
    assert_tells(&scene.why(&small_pages), Some(false), &["a has no hugepages-2Mi on any zone"]);
}

#[test]
fn whole_cores_refuse_an_odd_number_unless_a_core_has_one_thread() {
    let mut scene = Scene::with_cpus("pod", [7, 6]);
    scene.kubelet["cpuManagerPolicyOptions"] = json!({"full-pcpus-only": "true"});
    assert_tells(&scene.why(&pod([cpus("a", 5)])), Some(false), &["SMTAlignmentError", "with 4 CPUs."]);
    assert_tells(&scene.why(&pod([cpus("a", 9)])), Some(false), &["with 6 CPUs."]);
    assert_eq!(room::largest(scene.cluster().nodes.iter()).unwrap().amounts.phrase(), "6 CPUs and 8Gi of memory");
    scene.nodes[0]["metadata"]["labels"]["kubernetes.io/arch"] = "arm64".into();
    assert_eq!(scene.outcome(&pod([cpus("a", 5)])), "node-0");
}

#[test]
fn the_nodes_total_counts_the_pods_that_have_not_ended() {
    let mut scene = Scene::with_cpus("pod", [16, 16]);
    scene.resident("done", "Succeeded", cpus("a", 20));
    scene.resident("busy", "Running", json!({"name": "a", "resources": {"requests": {"cpu": "28500m"}}}));
    assert_tells(&scene.why(&pod([cpus("a", 4)])), Some(false), &["at most 3.5 are free, on a", "with 3 CPUs."]);
    assert_eq!(room::largest(scene.cluster().nodes.iter()).unwrap().amounts.phrase(), "3 CPUs and 8Gi of memory");
    scene.nodes[0]["status"]["allocatable"]["pods"] = 1.into();
    assert_tells(&scene.why(&pod([cpus("a", 1)])), Some(false), &["no room for another pod"]);
    assert!(room::largest(scene.cluster().nodes.iter()).is_none());
}

#[test]
fn selectors_affinity_taints_and_cordons_are_heeded() {
    let affinity = |terms: Value| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}});
    let term = |list: &str, key: &str, operator: &str, value: &str| json!({list: [{"key": key, "operator": operator, "values": [value]}]});
    let taint = |effect: &str| json!({"taints": [{"key": "k", "value": "v", "effect": effect}]});
    for (node, spec, wanted) in [
        (json!({}), affinity(json!([term("matchExpressions", "rack", "Gt", "6")])), "node-0"),
        (json!({}), affinity(json!([term("matchExpressions", "rack", "Lt", "7"), {}])), "Scheduler:NodeAffinity"),
        (json!({}), affinity(json!([{}, term("matchFields", "metadata.name", "In", "a")])), "node-0"),
        (json!({}), affinity(json!([term("matchExpressions", "absent", "NotIn", "a")])), "node-0"),
        (taint("NoSchedule"), json!({}), "Scheduler:Taint"),
        (taint("PreferNoSchedule"), json!({}), "node-0"),
        (taint("NoSchedule"), json!({"tolerations": [{"key": "k", "value": "v"}]}), "node-0"),
        (taint("NoSchedule"), json!({"tolerations": [{"key": "k"}]}), "Scheduler:Taint"),
        (taint("NoSchedule"), json!({"nodeName": "a"}), "node-0"),
        (taint("NoExecute"), json!({"nodeName": "a"}), "Kubelet:Taint"),
        (json!({"unschedulable": true}), json!({}), "Scheduler:Cordoned"),
        (json!({"unschedulable": true}), json!({"tolerations": [{"operator": "Exists"}]}), "node-0"),
    ] {
        let mut scene = Scene::with_cpus("pod", [4, 4]);
        scene.nodes[0]["spec"] = node;
        assert_eq!(scene.outcome(&with(pod([cpus("a", 1)]), spec.clone())), wanted, "{spec}");
    }
}

#[test]
fn a_kubelet_that_does_not_pin_or_align_is_told_apart() {
    let mut scene = Scene::new("pod").node("a", &[json!({"cpu": 4, "memory": null})]);
    scene.kubelet["memoryManagerPolicy"] = "None".into();
    assert_tells(
        &scene.why(&pod([cpus("a", 1)])),
        Some(false),
        &["publishes no memory", "memoryManagerPolicy: Static"],
    );

    let mut scene = Scene::with_cpus("pod", [4, 4]);
    scene.topologies[0]["attributes"][0]["value"] = "none".into();
    assert_eq!(scene.outcome(&pod([cpus("a", 6)])), "Kubelet:ZoneShort");
    scene.kubelet["topologyManagerPolicy"] = "restricted".into();
    assert_eq!(scene.outcome(&pod([cpus("a", 6)])), "Kubelet:ZoneShort");
    assert_tells(&scene.why(&pod([cpus("a", 20)])), None, &["spans zones is not modelled"]);
    scene.kubelet["topologyManagerPolicy"] = "best-effort".into();
    assert_tells(
        &scene.why(&pod([cpus("a", 6)])),
        Some(true),
        &["not be aligned there", "topologyManagerPolicy: best-effort"],
    );
}

#[test]
fn no_verdict_depends_on_what_is_not_known() {
    let mut scene = Scene::with_cpus("pod", [4, 4]);
    let verdicts = |cluster: &Cluster| [2, 3, 5].map(|count| why(cluster, &pod([cpus("a", count)])).fits);
    let mut cluster = scene.cluster();
    cluster.nodes[0].kubelet = Kubelet::Forbidden;
    assert_eq!(verdicts(&cluster), [Some(true), None, Some(false)]);
    cluster.unread.insert(Part::Pods, "forbidden".into());
    assert_eq!(verdicts(&cluster), [None, None, Some(false)]);
    scene.topologies.clear();
    assert_eq!(verdicts(&scene.cluster()), [None; 3]);
}
