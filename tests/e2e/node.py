"""A node, reached through a privileged pod: its images, and what is really so on it."""

import json
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from deploy.release.tools import Failure

from .cluster import Cluster, is_ready, until

NAMESPACE = "coppice-e2e"
RESTART = "/run/restart-kubelet"


@dataclass(frozen=True)
class Node:
    cluster: Cluster
    name: str

    def attach(self, busybox: str) -> None:
        container = {
            "name": "shell",
            "image": busybox,
            "command": ["/bin/sleep", "86400"],
            "securityContext": {"privileged": True},
            "volumeMounts": [{"name": "host", "mountPath": "/host"}],
        }
        spec = {
            "nodeName": self.name,
            "terminationGracePeriodSeconds": 1,
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
            "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
        }
        metadata = {"name": self.name, "namespace": NAMESPACE}
        self.cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        until(f"a pod runs on {self.name}", lambda: is_ready(self.cluster.get(f"pod {self.name} -n {NAMESPACE}")))

    def shell(self, script: str, stdin: bytes = b"") -> str:
        command = f"exec --stdin -n {NAMESPACE} {self.name} -- busybox chroot /host /bin/sh -c"
        return self.cluster.kubectl(command, f"PATH=/usr/local/bin:/usr/bin:/bin; {script}", stdin=stdin)

    def load(self, archive: Path) -> None:
        self.shell("ctr --namespace k8s.io images import -", archive.read_bytes())

    def zones(self) -> list[str]:
        """The kernel's NUMA nodes, by the exporter's names for them."""
        folders = self.shell("cd /sys/devices/system/node && echo node[0-9]*").split()
        return sorted(folder.replace("node", "node-") for folder in folders)

    def kubelet(self) -> dict[str, object]:
        """The kubelet's settings, from its file: the API server is no proxy for a node on a loopback address."""
        defaults = {"cpuManagerPolicy": "none", "topologyManagerPolicy": "none", "topologyManagerScope": "container"}
        return {**defaults, **yaml.safe_load(self.shell("cat /var/lib/kubelet/config.yaml"))}

    def is_emulated(self) -> bool:
        return bool(self.shell(f"[ ! -p {RESTART} ] || echo yes"))

    def restart_kubelet(self, settings: dict[str, object]) -> None:
        """Only the virtual machine can do this."""

        def starts() -> int:
            return len(self.cluster.items("events -n default --field-selector=reason=Starting"))

        before = starts()
        self.shell("cat >/var/lib/kubelet/config.yaml", json.dumps(settings).encode())
        # The kubelet carries this command's connection, and may end before the answer.
        with suppress(Failure):
            self.shell(f"echo >{RESTART}")
        until("the kubelet has started again", lambda: starts() > before)
        until("it serves", self._answers)

    def _answers(self) -> bool:
        with suppress(Failure):
            return bool(self.shell("echo yes"))
        return False


def image_name(archive: Path) -> str:
    """The name in an archive of `docker save` or `podman save`, or in a release's OCI archive."""
    try:
        with tarfile.open(archive) as files:
            is_dockers = "manifest.json" in files.getnames()
            file = files.extractfile("manifest.json" if is_dockers else "index.json")
            index = json.loads(file.read() if file else b"")
            if is_dockers:
                return str(index[0]["RepoTags"][0])
            return str(index["manifests"][0]["annotations"]["org.opencontainers.image.ref.name"])
    except (OSError, tarfile.TarError, LookupError, TypeError, ValueError) as error:
        raise Failure(f"{archive} is not an archive of a named image, as `docker save` writes") from error
