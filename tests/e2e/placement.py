"""Asks `coppice why` about each of many pods, creates it, and compares the answer with what happens."""

import json
import random
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote

from deploy.release.tools import Failure

from . import pods
from .cluster import Object, condition, expect, is_ready, until
from .node import NAMESPACE
from .setting import API, POOL_LABEL, SCHEDULER, NotRun, Site
from .topology import NUMA_AWARE

MACHINES = "machineconfiguration.openshift.io"
# The zone of each device.
DEVICE_ZONES = [0, 0, 1, 1, 1, 1]
UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9}


@dataclass(frozen=True)
class Round:
    scope: str
    whole_cores: bool
    fillers: list[tuple[int, int]]
    """The CPUs and MiB of each pod that is on the node meanwhile."""
    pods: int


ROUNDS = [
    Round("pod", False, [(1, 300), (2, 1200)], 45),
    Round("container", False, [(1, 900)], 35),
    Round("container", False, [(2, 600), (3, 100)], 20),
    Round("container", True, [(2, 200)], 15),
    Round("pod", True, [(2, 200)], 15),
]


def the_verdict_of_why_is_what_then_happens(site: Site) -> None:
    kubelet = site.node.kubelet()
    if not site.node.is_emulated():
        raise NotRun("the check restarts the kubelet with other settings, which only the virtual machine allows")
    site.set_group(config={"infoRefreshPeriod": "2s"})
    site.until_available()
    outcomes, wrong = Counter[str](), list[str]()
    with _settings_as_on_openshift(site), _devices(site):
        _configure(site, kubelet)
        _a_finished_pod_closes_the_node_to_a_dedicated_informer(site)
        # Its cache would go on counting each deleted pod, until a refusal makes it look again.
        _set_scheduler(site, cacheResyncPeriod="0s")
        for number, each in enumerate(ROUNDS):
            options = {"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}} if each.whole_cores else {}
            _configure(site, {**kubelet, "topologyManagerScope": each.scope, **options})
            _play(site, number, each, outcomes, wrong)
        _configure(site, kubelet)
    for outcome, count in sorted(outcomes.items()):
        print(f"  {count:4} {outcome}")
    total, generated = outcomes.total(), sum(each.pods for each in ROUNDS)
    print(f"  {total - len(wrong)} of {total} verdicts on {generated} pods were right")
    expect("wrong verdicts", wrong, [])
    if not site.device_plugin:
        raise NotRun("no pod asked for a device, which needs --device-plugin")


def _play(site: Site, number: int, each: Round, outcomes: Counter[str], wrong: list[str]) -> None:
    with _filled(site, each.fillers) as free:
        print(f"  {each}, with {free} free", flush=True)
        chance = random.Random(number)
        for index in range(each.pods):
            spec = pods.containers(chance, free, site.busybox, 2 if each.whole_cores else 1)
            # What one scheduler holds back goes to the next, and last straight to the kubelet.
            routes = [("schedulerName", NUMA_AWARE), ("schedulerName", "default-scheduler")]
            for step, (field, value) in enumerate([*routes, ("nodeName", site.node.name)]):
                pod = _held(site, f"pod-{number}-{index}-{step}", {**spec, field: value})
                foretold, happened = _try(site, pod, free)
                outcomes[f"scope {each.scope}, {field} {value}: {happened.partition(' on ')[0]}"] += 1
                if foretold != happened:
                    wrong.append(pod["metadata"]["name"])
                    print(f"  WRONG: foretold {foretold}, and was {happened}: {json.dumps(pod)}", flush=True)
                if happened != "Unschedulable":
                    break


def _try(site: Site, pod: Object, free: pods.Zones) -> tuple[str, str]:
    """What `why` foretells, and what happens."""
    name, [node] = pod["metadata"]["name"], _why(site, pod)["nodes"]
    by_scheduler = any(reason["by"] == "Scheduler" for reason in node["reasons"])
    admitted = f"admitted on {node['zones']}"
    foretold = admitted if node["fits"] else "Unschedulable" if by_scheduler else node["reasons"][0]["kubeletReason"]
    site.cluster.apply(pod)
    status = until(f"{name} is decided", lambda: _decided(site, name), brief=True)["status"]
    happened = status.get("reason") or ("admitted" if "startTime" in status else "Unschedulable")
    if happened == "admitted":
        # The zones that it has taken something of are those in which the exporter now finds less.
        now = until("all of it shows", lambda: _with_all_of(site, pod, status["qosClass"], free), brief=True)
        happened += f" on {[zone for zone in free if now[zone] != free[zone]]}"
    site.cluster.kubectl(f"delete pod -n {NAMESPACE} --force --grace-period=0 --wait=false", name)
    until("the zones are as before", lambda: _free(site) == free, brief=True)
    return foretold, happened


def _with_all_of(site: Site, pod: Object, qos: str, before: pods.Zones) -> pods.Zones | None:
    """What is free, once it lacks what the last container got too. The exporter may look in mid-admission."""
    lasting = pod["spec"]["containers"] + [it for it in pod["spec"]["initContainers"] if "restartPolicy" in it]
    resource, unit = ("memory", pods.MEBI) if qos == "Guaranteed" else (pods.DEVICE, 1)
    asked = sum(int(it["resources"].get("limits", {}).get(resource, "0").removesuffix("Mi")) for it in lasting)
    now = _free(site)
    taken = sum(before[zone].get(resource, 0) - now[zone].get(resource, 0) for zone in now)
    return now if taken == asked * unit else None


def _why(site: Site, pod: Object) -> Object:
    command = [str(site.command), "why", "-f", "-", "-o", "json", f"--kubeconfig={site.cluster.kubeconfig}"]
    done = subprocess.run(command, input=json.dumps(pod), capture_output=True, text=True, check=False)
    if done.returncode not in (0, 3):
        raise Failure(f"coppice why exited with {done.returncode}: {done.stdout}{done.stderr}")
    answer: Object = json.loads(done.stdout)
    expect("fits, by the exit code", answer["fits"], done.returncode == 0)
    return answer


def _decided(site: Site, name: str) -> Object | None:
    pod = site.cluster.get(f"pod {name} -n {NAMESPACE}")
    is_refused = condition(pod, "PodScheduled").get("reason") == "Unschedulable" or pod["status"]["phase"] == "Failed"
    return pod if is_refused or "startTime" in pod["status"] else None


def _pod(site: Site, name: str, spec: Object) -> Object:
    common = {"nodeSelector": {POOL_LABEL: site.pool}, "restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    metadata = {"name": name, "namespace": NAMESPACE}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {**common, **spec}}


def _held(site: Site, name: str, spec: Object) -> Object:
    """The kubelet admits it and pins its resources, and then waits for a volume. Starting it would only take time."""
    [first, *others] = spec["containers"]
    mounting = {**first, "volumeMounts": [{"name": "absent", "mountPath": "/absent"}]}
    volumes = [{"name": "absent", "configMap": {"name": "absent"}}]
    return _pod(site, name, {**spec, "containers": [mounting, *others], "volumes": volumes})


def _sleeping(site: Site, cpus: int, mebibytes: int, seconds: int = 86400) -> Object:
    resources = {"limits": {"cpu": str(cpus), "memory": f"{mebibytes}Mi"}}
    command = ["/bin/sleep", str(seconds)]
    return {"containers": [{"name": "idle", "image": site.busybox, "command": command, "resources": resources}]}


def _amounts(site: Site, field: str) -> pods.Zones:
    def number(text: str) -> int:
        digits = text.rstrip("kMG")
        return int(digits) * UNITS[text[len(digits) :]]

    zones = site.cluster.get(f"noderesourcetopology {site.node.name}")["zones"]
    return {zone["name"]: {it["name"]: number(it[field]) for it in zone["resources"]} for zone in zones}


def _free(site: Site) -> pods.Zones:
    return _amounts(site, "available")


@contextmanager
def _filled(site: Site, fillers: list[tuple[int, int]], start: bool = False) -> Iterator[pods.Zones]:
    """Puts these pods on the node, and gives what they leave free."""
    names, empty = [f"filler-{number}" for number in range(len(fillers))], _amounts(site, "allocatable")

    def run(name: str, size: tuple[int, int]) -> None:
        site.cluster.apply((_pod if start else _held)(site, name, _sleeping(site, *size)))
        until(f"{name} is there", lambda: (pod := _decided(site, name)) and (is_ready(pod) or not start))

    def taken() -> int:
        return sum(empty[name]["cpu"] - zone["cpu"] for name, zone in _free(site).items())

    for name, size in zip(names, fillers, strict=True):
        run(name, size)
    until("their CPUs are taken", lambda: taken() == sum(cpus for cpus, _ in fillers))
    yield _free(site)
    site.cluster.kubectl(f"delete pod -n {NAMESPACE} --force --grace-period=0", *names)
    until("the zones are empty", lambda: _free(site) == empty)


def _set_scheduler(site: Site, **spec: str) -> None:
    resource = {"apiVersion": API, "kind": "NUMAResourcesScheduler", "metadata": {"name": SCHEDULER}}
    site.cluster.apply({**resource, "spec": {"imageSpec": site.scheduler, **spec}})
    site.until_available(SCHEDULER)
    until("one scheduler runs", lambda: [is_ready(pod) for pod in site.pods("app=secondary-scheduler")] == [True])


def _a_finished_pod_closes_the_node_to_a_dedicated_informer(site: Site) -> None:
    """This also shows that our fingerprint is the exporter's."""
    _set_scheduler(site, schedulerInformer="Dedicated")
    small = _held(site, "small", {**_sleeping(site, 1, 32), "schedulerName": NUMA_AWARE})
    with _filled(site, [(1, 64), (1, 64)], start=True):
        until("the fingerprints are equal", lambda: _why(site, small)["fits"])
        site.cluster.apply(_pod(site, "finished", _sleeping(site, 1, 64, seconds=0)))
        until(
            "a pod has ended",
            lambda: site.cluster.get(f"pod finished -n {NAMESPACE}")["status"]["phase"] == "Succeeded",
        )

        def reasons() -> str:
            return str(_why(site, small)["nodes"][0]["reasons"])

        until("`why` blames it", lambda: "InvalidTopology" in (found := reasons()) and f"{NAMESPACE}/finished" in found)
        # A resync may have come while the exporter still listed the pod. Its next change closes the node again.
        site.cluster.kubectl(f"annotate pod finished -n {NAMESPACE} changed=yes")
        site.cluster.apply(small)
        said = condition(until("the next is decided", lambda: _decided(site, "small")), "PodScheduled").get("message")
        expect(f"the scheduler distrusts the node: {said}", "invalid node topology data" in str(said), True)
        site.cluster.kubectl(f"delete pod -n {NAMESPACE} small finished")


@contextmanager
def _devices(site: Site) -> Iterator[None]:
    """Runs the device plugin, if there is one."""
    if not site.device_plugin:
        yield
        return
    devices = [{"id": f"nic-{at}", "healthy": True, "numanode": zone} for at, zone in enumerate(DEVICE_ZONES)]
    data = {"example_com_nic.yaml": json.dumps({"devices": {"*": devices}})}
    metadata = {"name": "devices", "namespace": NAMESPACE}
    site.cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    sockets = "/var/lib/kubelet/device-plugins"
    container = {
        "name": "plugin",
        "image": site.device_plugin,
        "command": ["/bin/deviceplugin", "--config-dir=/etc/devices"],
        "env": [{"name": "DEVICE_RESOURCE_NAME", "value": pods.DEVICE}],
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/devices"}, {"name": "sockets", "mountPath": sockets}],
    }
    volumes = [{"name": "config", "configMap": {"name": "devices"}}, {"name": "sockets", "hostPath": {"path": sockets}}]
    site.cluster.apply(
        _pod(site, "devices", {"containers": [container], "volumes": volumes, "restartPolicy": "Always"})
    )
    yield
    site.cluster.kubectl(f"delete -n {NAMESPACE} pod/devices configmap/devices")


def _has_devices(site: Site) -> bool:
    on_zones = sum(zone.get(pods.DEVICE, 0) for zone in _amounts(site, "allocatable").values())
    on_node = site.cluster.get(f"node {site.node.name}")["status"]["allocatable"].get(pods.DEVICE, "0")
    return on_zones == int(on_node) == len(DEVICE_ZONES)


@contextmanager
def _settings_as_on_openshift(site: Site) -> Iterator[None]:
    """The API server is no proxy for a kubelet on a loopback address, so its file goes into a MachineConfig."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": MACHINES,
        "scope": "Cluster",
        "names": {"kind": "MachineConfig", "plural": "machineconfigs"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    name = f"machineconfigs.{MACHINES}"
    definition = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    site.cluster.apply({**definition, "metadata": {"name": name}, "spec": spec})
    site.cluster.kubectl(f"wait --for=condition=Established crd/{name}")
    site.cluster.kubectl(f"annotate --overwrite node {site.node.name} {MACHINES}/currentConfig=rendered")
    yield
    site.cluster.kubectl(f"annotate node {site.node.name} {MACHINES}/currentConfig-")
    site.cluster.kubectl(f"delete crd {name}")


def _configure(site: Site, settings: dict[str, object]) -> None:
    """Has the kubelet run with these settings, and the exporter publish them."""
    before = site.node.kubelet()
    if before != settings:
        site.node.restart_kubelet(settings)
    if before["topologyManagerScope"] != settings["topologyManagerScope"]:
        for exporter in site.exporters():
            site.cluster.kubectl("delete pod -n {namespace} {name}".format(**exporter["metadata"]))
    scope = {"name": "topologyManagerScope", "value": settings["topologyManagerScope"]}
    topology = f"noderesourcetopology {site.node.name}"
    until(f"the scope {scope['value']} is published", lambda: scope in site.cluster.get(topology).get("attributes", []))
    if site.device_plugin:
        until("the devices are published", lambda: _has_devices(site))
    file = {"path": "/etc/kubernetes/kubelet.conf", "contents": {"source": f"data:,{quote(json.dumps(settings))}"}}
    config = {"apiVersion": f"{MACHINES}/v1", "kind": "MachineConfig", "metadata": {"name": "rendered"}}
    site.cluster.apply({**config, "spec": {"config": {"storage": {"files": [file]}}}})
