"""What the exporter publishes, and what the scheduler makes of it."""

from .cluster import Object, condition, expect, is_ready, until
from .node import NAMESPACE
from .setting import API, POOL_LABEL, SCHEDULER, NotRun, Setting

NUMA_AWARE = "topo-aware-scheduler"


def _topology(setting: Setting) -> Object:
    return setting.cluster.get(f"noderesourcetopology {setting.node.name}")


def _available_cpus(setting: Setting) -> list[int]:
    resources = [resource for zone in _topology(setting)["zones"] for resource in zone["resources"]]
    return [int(resource["available"]) for resource in resources if resource["name"] == "cpu"]


def _start(setting: Setting, name: str, cpus: int, scheduler: str = "default-scheduler") -> None:
    """Creates a Guaranteed pod."""
    resources = {"limits": {"cpu": str(cpus), "memory": "64Mi"}}
    container = {"name": "idle", "image": setting.busybox, "command": ["/bin/sleep", "86400"], "resources": resources}
    spec = {
        "schedulerName": scheduler,
        "nodeSelector": {POOL_LABEL: setting.pool},
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
    }
    metadata = {"name": name, "namespace": NAMESPACE}
    setting.cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def _pod(setting: Setting, name: str) -> Object:
    return setting.cluster.get(f"pod {name} -n {NAMESPACE}")


def _delete(setting: Setting, *names: str) -> None:
    setting.cluster.kubectl(f"delete pod -n {NAMESPACE}", *names)


def the_topology_has_the_nodes_zones_and_the_kubelets_policy(setting: Setting) -> None:
    topology, kubelet = _topology(setting), setting.node.kubelet()
    zones = sorted(zone["name"] for zone in topology["zones"])
    expect("zones", zones, setting.node.zones())
    attributes = {attribute["name"]: attribute["value"] for attribute in topology["attributes"]}
    for name in ["topologyManagerPolicy", "topologyManagerScope"]:
        expect(name, attributes[name], kubelet[name])
    print(f"  {zones}, {kubelet['topologyManagerPolicy']}, CPUs available {_available_cpus(setting)}")
    shown = setting.coppice("status", "--nodes")
    expect(f"the policy is in\n{shown}", attributes["topologyManagerPolicy"] in shown, True)


def available_cpus_fall_when_a_guaranteed_pod_starts(setting: Setting) -> None:
    if setting.node.kubelet()["cpuManagerPolicy"] != "static":
        raise NotRun("the kubelet's cpuManagerPolicy is not static")
    before = sum(_available_cpus(setting))
    _start(setting, "guaranteed", 1)
    until(f"{before - 1} of {before} CPUs are available", lambda: sum(_available_cpus(setting)) == before - 1)
    _delete(setting, "guaranteed")
    until("all are available again", lambda: sum(_available_cpus(setting)) == before)


def the_scheduler_places_only_what_fits_one_zone(setting: Setting) -> None:
    resource = {"apiVersion": API, "kind": "NUMAResourcesScheduler", "metadata": {"name": SCHEDULER}}
    # From 1.34 the kubelet leaves finished pods out. The dedicated informer counts them, and then distrusts the node.
    version = setting.cluster.get(f"node {setting.node.name}")["status"]["nodeInfo"]["kubeletVersion"]
    informer = "Shared" if int(version.split(".")[1]) >= 34 else "Dedicated"
    setting.cluster.apply({**resource, "spec": {"imageSpec": setting.scheduler, "schedulerInformer": informer}})
    setting.until_available(SCHEDULER)
    kubelet, zones = setting.node.kubelet(), _available_cpus(setting)
    if (kubelet["cpuManagerPolicy"], kubelet["topologyManagerPolicy"]) != ("static", "single-numa-node"):
        raise NotRun("the kubelet's policies are not static and single-numa-node")
    # The node must have room for the large pod beside the others' requests.
    if sum(zones) < max(zones) + 2:
        raise NotRun(f"no pod is too large for each zone and fits the node: their CPUs are {zones}")

    _start(setting, "unaware", max(zones) + 1)
    until(
        "the kubelet refuses the large pod that the default scheduler sent",
        lambda: _pod(setting, "unaware")["status"].get("reason") == "TopologyAffinityError",
    )
    _start(setting, "large", max(zones) + 1, NUMA_AWARE)
    until(
        "ours finds that it cannot align the same pod",
        lambda: "cannot align" in condition(_pod(setting, "large"), "PodScheduled").get("message", ""),
    )
    _start(setting, "fits", max(zones), NUMA_AWARE)
    until("a pod that fills one zone runs", lambda: is_ready(_pod(setting, "fits")))
    large = _pod(setting, "large")
    expect("the large pod", (large["status"]["phase"], large["spec"].get("nodeName")), ("Pending", None))
    _delete(setting, "unaware", "large", "fits")
