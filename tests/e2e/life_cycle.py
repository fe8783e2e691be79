"""Installing, failing over, breaking, gathering, upgrading and uninstalling."""

import json
import tarfile
import tempfile
from pathlib import Path

from deploy.release.manifests import PLACEHOLDER

from .cluster import Cluster, Object, condition, expect, is_ready, until
from .setting import NAMESPACE, OPERATOR, POOL_LABEL, SCHEDULER, Setting

CRDS = [
    "noderesourcetopologies.topology.node.k8s.io",
    "numaresourcesoperators.nodetopology.openshift.io",
    "numaresourcesschedulers.nodetopology.openshift.io",
]
# These come and go without us.
PASSING = {"events", "events.events.k8s.io", "componentstatuses", "certificatesigningrequests.certificates.k8s.io"}


def inventory(cluster: Cluster) -> set[str]:
    """Every object that is cluster-scoped or in the operator's namespace."""
    kinds = set(cluster.kubectl("api-resources --verbs=list,delete --output=name").split()) - PASSING
    return set(cluster.kubectl(f"get {','.join(sorted(kinds))} -n {NAMESPACE} --output=name").split())


def _install(setting: Setting) -> None:
    [chart] = setting.dist.glob("coppice-*.tgz")
    values = [f"poolLabel={POOL_LABEL}", f"exporter.image={setting.exporter}", "scheduler.validateImage=false"]
    values.append("exporter.allowImageSpec=true")
    command = f"install --create-namespace -n {NAMESPACE} coppice"
    setting.cluster.helm(command, chart, *(f"--set={value}" for value in values))


def _restarts(pods: list[Object]) -> int:
    return sum(status["restartCount"] for pod in pods for status in pod["status"]["containerStatuses"])


def both_replicas_become_ready(setting: Setting) -> None:
    _install(setting)
    setting.cluster.kubectl(f"label namespace {NAMESPACE} pod-security.kubernetes.io/enforce=privileged")
    setting.until_operators_run(setting.image)
    setting.set_group()
    setting.until_available()
    expect("restarts of the operator", _restarts(setting.operators()), 0)


def the_standby_takes_over(setting: Setting) -> None:
    leader = setting.leader()
    [standby] = {pod["metadata"]["name"] for pod in setting.operators()} - {leader}
    setting.cluster.kubectl(f"delete pod {leader} -n {NAMESPACE} --wait=false")
    until("the standby leads", lambda: setting.leader() == standby)
    setting.set_group(config={"infoRefreshPeriod": "15s"})
    setting.until_available()
    [exporter] = setting.exporters()
    expect("the edit reached the exporter", "--sleep-interval=15s" in exporter["spec"]["containers"][0]["args"], True)
    setting.until_operators_run(setting.image)


def _until_status_tells(setting: Setting, cause: str) -> None:
    def told() -> str:
        [tree] = json.loads(setting.coppice("status", "--output=json"))["trees"]
        message = str(tree.get("message"))
        return message if f" {setting.node.name}" in message and cause in message else ""

    print("   ", json.dumps(until(f"the status names the node and {cause!r}", told)))


def an_exporter_that_crashes_shows_its_node_and_cause(setting: Setting) -> None:
    config = f"configmap {OPERATOR}-{setting.pool} -n {NAMESPACE}"
    setting.cluster.kubectl(f"create {config}", "--from-literal=config.yaml=kubelet: [")
    _until_status_tells(setting, "failed to parse args")
    setting.cluster.kubectl(f"delete {config}")
    setting.until_available()


def an_image_without_an_exporter_shows_its_node_and_cause(setting: Setting) -> None:
    setting.set_group(image=setting.busybox)
    _until_status_tells(setting, "no such file or directory")
    setting.set_group()
    setting.until_available()


def gather_has_the_topology_and_each_log(setting: Setting) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "gathered.tar.gz")
        setting.coppice("gather", f"--output={path}")
        with tarfile.open(path) as archive:
            sizes = {entry.name.partition("/")[2]: entry.size for entry in archive}
    pods = setting.operators() + setting.exporters()
    logs = [f"logs/{pod['metadata']['name']}/{pod['spec']['containers'][0]['name']}.log" for pod in pods]
    wanted = [f"namespaces/{NAMESPACE}/{name}" for name in ["events.json", *logs]]
    wanted.append("cluster/noderesourcetopologies.json")
    expect("missing or empty in the archive", [name for name in wanted if not sizes.get(name)], [])


def uninstalling_leaves_only_the_crds_and_the_topology(setting: Setting, before: set[str]) -> None:
    cluster = setting.cluster
    cluster.kubectl(f"delete {OPERATOR},{SCHEDULER} --all")
    cluster.helm(f"uninstall coppice -n {NAMESPACE}")
    until("no pod is left", lambda: not cluster.items(f"pods -n {NAMESPACE}"))
    cluster.kubectl(f"delete namespace {NAMESPACE} --timeout=10m")
    left = {f"customresourcedefinition.apiextensions.k8s.io/{name}" for name in CRDS}
    left.add(f"noderesourcetopology.topology.node.k8s.io/{setting.node.name}")
    # The API server registers each CRD's versions by itself.
    added = {name for name in inventory(cluster) - before if not name.startswith("apiservice.")}
    expect("left behind", sorted(added), sorted(left))


def _apply(setting: Setting, folder: Path, base: str, image: str, *flags: str) -> None:
    """Applies an overlay, as an admin with settings of their own does."""
    arguments = [f"--pool-label={POOL_LABEL}", f"--image-exporter={setting.exporter}", *flags]
    patch = [{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": each} for each in arguments]
    overlay = {
        "resources": [base],
        "images": [{"name": PLACEHOLDER, "newTag": image.rpartition(":")[2]}],
        "patches": [{"target": {"kind": "Deployment"}, "patch": json.dumps(patch)}],
    }
    (folder / "kustomization.yaml").write_text(json.dumps(overlay))
    setting.cluster.kubectl("apply --kustomize", folder)
    setting.until_operators_run(image)


def upgrading_from_the_last_release_restarts_no_exporter(setting: Setting) -> None:
    cluster = setting.cluster
    cluster.kubectl("delete crd", *CRDS)
    _apply(setting, setting.released, "deploy/kubernetes", setting.released_image)
    setting.set_group()
    setting.until_available()

    def state() -> object:
        [exporter], [daemon_set] = setting.exporters(), cluster.items(f"daemonsets -n {NAMESPACE}")
        return exporter["metadata"]["uid"], is_ready(exporter), _restarts([exporter]), daemon_set["spec"]["template"]

    before = state()
    cluster.kubectl("apply --filename", setting.dist / "crds.yaml")
    _apply(setting, setting.dist, "install-kubernetes.yaml", setting.image)
    # The last release does not write this condition.
    until("today's operator has reconciled", lambda: is_ready(cluster.get(f"{OPERATOR} {OPERATOR}")))
    expect("nodes covered", condition(cluster.get(f"{OPERATOR} {OPERATOR}"), "NodesCovered").get("status"), "True")
    expect("the exporter", state(), before)
