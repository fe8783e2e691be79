use super::*;
use crate::placement::finding;

fn found(cluster: &Cluster) -> String {
    let findings = finding::of(&cluster.nodes[0], cluster);
    findings.iter().map(|it| format!("{:?}:{:?}", it.severity, it.reason)).collect::<Vec<_>>().join(" ")
}

fn sound() -> Scene {
    let mut scene = Scene::with_cpus("pod", [4, 4]);
    scene.fingerprint(&[]);
    scene
}

#[test]
fn each_kubelet_setting_is_checked() {
    for (key, value, wanted) in [
        ("cpuManagerReconcilePeriod", json!("1s"), ""),
        ("cpuManagerReconcilePeriod", json!("11s"), "Advice:ReconcilePeriod"),
        ("cpuManagerPolicy", json!(null), "Error:CpuManagerPolicy"),
        ("memoryManagerPolicy", json!("None"), "Error:MemoryManagerPolicy"),
        ("topologyManagerPolicy", json!("restricted"), "Error:PolicyMismatch Error:TopologyManagerPolicy"),
        ("topologyManagerScope", json!(null), "Error:PolicyMismatch"),
        ("reservedSystemCPUs", json!(""), "Advice:ReservedCpus"),
        ("reservedMemory", json!([]), "Advice:ReservedMemory"),
    ] {
        let mut scene = sound();
        scene.kubelet[key] = value;
        assert_eq!(found(&scene.cluster()), wanted, "{key}");
    }
}

#[test]
fn what_a_node_publishes_is_checked_and_stands_in_for_an_unknown_kubelet() {
    let mut scene = Scene::new("pod").node("a", &[json!({"cpu": 17, "memory": null})]);
    assert_eq!(found(&scene.cluster()), "Error:WrongTopology Error:WrongTopology Advice:NoFingerprint");
    scene.kubelet = Value::Null;
    assert_eq!(found(&scene.cluster()), "Error:WrongTopology Error:MemoryManagerPolicy Advice:NoFingerprint");
}

#[test]
fn pods_that_do_not_run_are_advice_unless_they_split_the_fingerprints() {
    let mut scene = sound();
    scene.resident("job", "Succeeded", cpus("a", 1));
    scene.resident("refused", "Failed", cpus("a", 1));
    scene.pods[1]["status"]["reason"] = "SMTAlignmentError".into();
    assert_eq!(found(&scene.cluster()), "Advice:PodsRefused Advice:PodsNotRunning");
    scene.scheduler["spec"]["schedulerInformer"] = "Dedicated".into();
    assert!(found(&scene.cluster()).starts_with("Error:FingerprintMismatch "));
}

#[test]
fn a_node_that_no_group_is_meant_to_cover_has_no_error() {
    let mut cluster = sound().cluster();
    cluster.nodes[0].exporter = None;
    assert_eq!(found(&cluster), "Error:Stale");
    cluster.nodes[0].pool = None;
    assert_eq!(found(&cluster), "Advice:Stale");
    cluster.nodes[0].topology = None;
    assert_eq!(found(&cluster), "");
}
