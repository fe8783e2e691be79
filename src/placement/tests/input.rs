use proptest::prelude::*;

use super::*;
use crate::placement::resource::Resource;

#[test]
fn quantities_are_read_as_kubernetes_reads_them() {
    for (text, cpu) in
        [("2", 2000), ("0.5", 500), (".1", 100), ("1500m", 1500), ("1e1", 10_000), ("1n", 1), ("+1.", 1000)]
    {
        assert_eq!(Resource::Cpu.amount(&json!(text)), Some(cpu), "{text}");
    }
    for (text, bytes) in
        [("1.5Gi", 3 << 29), ("1G", 1_000_000_000), ("1E", 10i64.pow(18)), ("12E3", 12_000), ("99Ei", i64::MAX)]
    {
        assert_eq!(Resource::Memory.amount(&json!(text)), Some(bytes), "{text}");
    }
    // The API server stores these, and one pod must not make the whole list unreadable.
    for text in ["1".repeat(50), "1e99999".into()] {
        assert_eq!(Resource::Cpu.amount(&json!(text)), Some(i64::MAX), "{text}");
    }
    assert_eq!(Resource::Cpu.amount(&json!(format!("0.{}", "3".repeat(50)))), Some(334));
    for text in ["", "Gi", "-1", "1GB", "1.2.3", "1 Gi", "1e"] {
        assert_eq!(Resource::Memory.amount(&json!(text)), None, "{text}");
    }
}

#[test]
fn a_template_is_found_in_any_workload_and_a_mistake_is_named() {
    let cron_job = |container: Value| {
        let template = json!({"metadata": null, "spec": {"containers": [container], "tolerations": null}});
        json!({"kind": "CronJob", "metadata": {"name": "nightly"}, "spec": {"jobTemplate": {"spec": {"template": template}}}})
    };
    assert_tells(
        &Scene::with_cpus("pod", [4, 4]).why(&cron_job(cpus("a", 4))),
        Some(true),
        &["nightly fits 1 of 1 node."],
    );
    let endpoints = json!({"kind": "EndpointSlice", "endpoints": [{"targetRef": {"kind": "Pod", "name": "a"}}]});
    assert!(Subject::all_in(endpoints).unwrap().is_empty());
    let error = |object| Subject::all_in(object).unwrap_err().to_string();
    let misspelt = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": {"container": []}}}});
    assert_eq!(error(misspelt), "Job (unnamed): spec: its pod has no spec.containers");
    let replicated = json!({"kind": "Deployment", "spec": {"replicas": 3, "template": pod([cpus("a", 4)])}});
    assert_tells(&Scene::with_cpus("pod", [4, 4]).why(&replicated), Some(true), &["Not modelled: its other replicas"]);
    let wanted =
        r#"CronJob nightly: spec.jobTemplate.spec.template.spec.containers[0].resources.limits: cpu: "2 cores" is not"#;
    assert!(error(cron_job(cpus("a", "2 cores"))).starts_with(wanted), "{}", error(cron_job(cpus("a", "2 cores"))));
    assert_eq!(error(pod([])), "Pod upf: spec.containers: a pod needs at least one");
    assert!(error(pod([container("a", json!({"CPU": 1}))])).contains("container a asks for CPU, which is not cpu"));
    let selecting = with(pod([cpus("a", 1)]), json!({"nodeSelector": {"role": null}}));
    assert!(error(selecting).starts_with("Pod upf: spec.nodeSelector.role: has no value"));
    let greedy = json!({"name": "a", "resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}});
    assert_eq!(error(pod([greedy])), "Pod upf: spec: container a requests 2 CPUs, above its limit of 1");
}

proptest! {
    #[test]
    fn any_amounts_get_an_answer(amounts in prop::collection::vec("[0-9]{1,25}(\\.[0-9]{1,3})?(m|Gi|Ei|e-?[0-9]{1,3})?", 6), per_pod: bool) {
        let mut scene = Scene::new(if per_pod { "pod" } else { "container" });
        scene = scene.node("a", &[0, 1].map(|at| json!({"cpu": amounts[at], "memory": amounts[1 - at]})));
        scene.resident("one", "Running", cpus("a", amounts[2].clone()));
        let containers = [("init", 3), ("sidecar", 4), ("a", 5)].map(|(name, at)| container(name, json!({"cpu": amounts[at], "memory": amounts[8 - at]})));
        prop_assert!(scene.why(&pod(containers)).fits.is_some());
    }

    #[test]
    fn the_largest_pod_fits_and_one_more_cpu_does_not(free in [1..16u32, 0..16u32], taken in 0..31u32, per_pod: bool) {
        let mut scene = Scene::with_cpus(if per_pod { "pod" } else { "container" }, free);
        scene.resident("one", "Running", cpus("a", taken));
        let most = crate::placement::room::largest(scene.cluster().nodes.iter()).unwrap().amounts.of(&Resource::Cpu) / 1000;
        prop_assert_eq!(scene.why(&pod([cpus("a", most)])).fits, Some(true));
        prop_assert_eq!(scene.why(&pod([cpus("a", most + 1)])).advice, [format!("It would fit a with {}.", Resource::Cpu.phrase(most * 1000))]);
    }
}
