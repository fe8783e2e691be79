"""The exporter under the SELinux types that it has on OpenShift, in enforcing mode."""

import base64
import copy
import json
import shutil
from pathlib import Path

from deploy.release.tools import REPOSITORY, run

from .cluster import Object, condition, expect, is_ready, until
from .setting import NAMESPACE, NotRun, Setting

# What the operator writes on OpenShift. A unit test pins the policy's bytes, so these are today's too.
WRITTEN = REPOSITORY / "tests/released/fixtures/openshift-4.20.jsonl"
ENFORCE = "/sys/fs/selinux/enforce"


def _written(kind: str) -> list[Object]:
    return [each for each in map(json.loads, WRITTEN.read_text().splitlines()) if each["kind"] == kind]


def with_our_policy(system: Path, root: Path) -> Path:
    """Adds our policy to a copy of a system's store, as the MachineConfig's unit does. Returns its `etc/selinux`."""
    for folder in ["etc/selinux", "var/lib/selinux"]:
        shutil.copytree(system / folder, root / folder)
    [config] = [each for each in _written("MachineConfig") if each["metadata"].get("ownerReferences")]
    [file] = config["spec"]["config"]["storage"]["files"]
    (root / "rte.cil").write_bytes(base64.b64decode(file["contents"]["source"].partition(",")[2]))
    run("semodule", f"--path={root}", "--store=targeted", "--noreload", f"--install={root}/rte.cil")
    print("  semodule accepted our policy", flush=True)
    return root / "etc/selinux"


def _start(setting: Setting, options: Object) -> str:
    """Starts a second exporter which, as on OpenShift, does not read the kubelet's file. Returns the pod's name."""
    [daemon_set] = setting.cluster.items(f"daemonsets -n {NAMESPACE}")
    spec = copy.deepcopy(daemon_set["spec"]["template"]["spec"])
    del spec["affinity"]
    spec |= {"nodeName": setting.node.name, "terminationGracePeriodSeconds": 1}
    exporter, kubelet = spec["containers"][0], setting.node.kubelet()
    exporter["securityContext"]["seLinuxOptions"] = options
    # OpenShift's constraints give them to the whole pod. Its containers share a token, which can have one level only.
    spec["securityContext"]["seLinuxOptions"] = options
    exporter["args"] = [each for each in exporter["args"] if not each.startswith("--kubelet-config-file")]
    exporter["args"].append(f"--topology-manager-policy={kubelet['topologyManagerPolicy']}")
    exporter["args"].append(f"--topology-manager-scope={kubelet['topologyManagerScope']}")
    name: str = options["type"].replace("_", "-").replace(".", "-")
    metadata = {"name": name, "namespace": NAMESPACE}
    setting.cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    return name


def _is_denied(setting: Setting) -> None:
    """Shows that the policy is enforced. The exporter itself waits for the socket in silence."""
    pod = f"{_start(setting, {'type': 'container_t', 'level': 's0'})} -n {NAMESPACE}"
    until("an exporter of type container_t runs", lambda: _status(setting, pod, "ContainersReady") == "True")
    said = setting.cluster.kubectl(f"exec {pod} -- sh -c", "(: <>/host-podresources/kubelet.sock) 2>&1; true")
    expect(f"it is denied the kubelet's socket, in {said!r}", "Permission denied" in said, True)
    expect("it has read the socket", _status(setting, pod, "PodresourcesFetched") == "True", False)
    setting.cluster.kubectl(f"delete pod {pod}")


def _status(setting: Setting, pod: str, kind: str) -> object:
    return condition(setting.cluster.get(f"pod {pod}"), kind).get("status")


def _publishes(setting: Setting, options: Object) -> None:
    pod = f"{_start(setting, options)} -n {NAMESPACE}"
    # Its readiness gates say that it has read the kubelet's socket and written the topology.
    until(f"an exporter of type {options['type']} publishes", lambda: is_ready(setting.cluster.get(f"pod {pod}")))
    context = setting.cluster.kubectl(f"exec {pod} -- sh -c", "read -r context </proc/1/attr/current; echo $context")
    expect("its type", context.split(":")[2], options["type"])
    setting.cluster.kubectl(f"delete pod {pod}")


def the_exporter_publishes_under_enforcing_selinux(setting: Setting) -> None:
    if not setting.selinux:
        raise NotRun("it needs the virtual machine and --selinux")
    setting.node.shell(f"echo 1 >{ENFORCE}")
    try:
        _is_denied(setting)
        for daemon_set in _written("DaemonSet"):
            exporter = daemon_set["spec"]["template"]["spec"]["containers"][0]
            _publishes(setting, exporter["securityContext"]["seLinuxOptions"])
    finally:
        setting.node.shell(f"echo 0 >{ENFORCE}")
