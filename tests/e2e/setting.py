"""What the checks share: the cluster, the node under test and the release."""

from dataclasses import dataclass
from pathlib import Path

from deploy.release.tools import run

from .cluster import Cluster, Object, condition, is_ready, until
from .node import Node

NAMESPACE = "numaresources"
POOL_LABEL = "kubernetes.io/hostname"
API = "nodetopology.openshift.io/v1"
OPERATOR = "numaresourcesoperator"
SCHEDULER = "numaresourcesscheduler"


class NotRun(Exception):
    """The cluster lacks what a check needs."""


@dataclass(frozen=True)
class Site:
    """A cluster, and the programs to run on it."""

    cluster: Cluster
    node: Node
    pool: str
    """The value of POOL_LABEL on that node."""
    command: Path
    exporter: str
    scheduler: str
    device_plugin: str
    """Empty if there is none."""
    busybox: str

    def coppice(self, *arguments: str | Path) -> str:
        return run(self.command, *arguments, f"--kubeconfig={self.cluster.kubeconfig}")

    def pods(self, label: str) -> list[Object]:
        return self.cluster.items(f"pods -n {NAMESPACE} -l {label}")

    def operators(self) -> list[Object]:
        return self.pods("app.kubernetes.io/name=coppice")

    def exporters(self) -> list[Object]:
        return self.pods("name=resource-topology")

    def set_group(self, image: str | None = None, **fields: object) -> None:
        spec = {"nodeGroups": [{"poolName": self.pool, **fields}], **({"imageSpec": image} if image else {})}
        resource = {"apiVersion": API, "kind": "NUMAResourcesOperator", "metadata": {"name": OPERATOR}, "spec": spec}
        self.cluster.apply(resource)

    def until_available(self, name: str = OPERATOR) -> None:
        """Each resource is named after its kind."""

        def available() -> bool:
            resource = self.cluster.get(f"{name} {name}")
            found = condition(resource, "Available")
            return found.get("status") == "True" and found["observedGeneration"] == resource["metadata"]["generation"]

        until(f"the {name} is Available", available)


@dataclass(frozen=True)
class Setting(Site):
    """A site with a release to install."""

    dist: Path
    """What deploy.release wrote."""
    image: str
    released: Path
    """A checkout of the last release."""
    released_image: str
    selinux: bool
    """Whether the node has loaded our policy."""

    def leader(self) -> str:
        """The name of the pod that holds the Lease."""
        lease = self.cluster.get(f"lease 0e2a6bd3.openshift-kni.io -n {NAMESPACE}")
        return str(lease.get("spec", {}).get("holderIdentity") or "").partition("_")[0]

    def until_operators_run(self, image: str) -> None:
        def settled() -> bool:
            pods = self.operators()
            ready = [pod["metadata"]["name"] for pod in pods if is_ready(pod)]
            images = [pod["spec"]["containers"][0]["image"] for pod in pods]
            return images == [image] * 2 and len(ready) == 2 and self.leader() in ready

        until("both replicas are Ready, and one leads", settled)
