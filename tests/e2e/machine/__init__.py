"""A cluster of one node with two NUMA zones, emulated by QEMU."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deploy.release.tools import Failure

from ..cluster import Cluster, is_ready, until
from . import control_plane, disk
from .addresses import API_SERVER
from .processes import Processes, free_ports

PROGRAMS = {
    "Debian": ["qemu-system-x86_64", "mmdebstrap", "mke2fs", "socat"],
    "conda-forge's kubernetes and etcd": [
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kubeadm",
        "kubelet",
    ],
}
KERNEL = "root=/dev/vda rw console=ttyS0 quiet panic=-1 tsc=reliable clocksource=tsc mitigations=off net.ifnames=0"
# Under emulation the audit log of a permissive policy would take most of the time.
SELINUX = "security=selinux audit=0"
# They are shared evenly among the zones.
HUGE_PAGES = "hugepagesz=2M hugepages=64"
# With fewer, a pod that is too large for a zone would be too large for the node too.
CORES_PER_ZONE = 3
THREADS = 2
CPUS_PER_ZONE = CORES_PER_ZONE * THREADS


@contextmanager
def boot(logs: Path, selinux: Path | None = None) -> Iterator[Cluster]:
    """Gives the cluster once its node is Ready, and removes it afterwards.

    `selinux` is an `/etc/selinux`, whose policy the node loads in permissive mode."""
    for source, programs in PROGRAMS.items():
        if missing := [program for program in programs if not shutil.which(program)]:
            raise Failure(f"the virtual machine needs {', '.join(missing)} on PATH, from {source}")
    if os.geteuid() != 0:
        raise Failure("building the virtual machine's disk needs root; or name a cluster with --kubeconfig")
    system = disk.system(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "coppice/e2e")
    with tempfile.TemporaryDirectory(prefix="coppice-e2e-") as scratch, Processes(logs) as processes:
        folder = Path(scratch)
        plane = control_plane.start(folder, processes)
        [port] = free_ports(1)
        kubelet = Path(str(shutil.which("kubelet")))
        files = disk.boot_files(folder, system, kubelet, plane, port, selinux)
        kernel = ["-append", f"{KERNEL} {HUGE_PAGES} {SELINUX if selinux else ''}"]
        processes.start("qemu-system-x86_64", *_hardware(system, files), *_network(plane.port, port), *kernel)
        cluster = Cluster(plane.admin_kubeconfig)

        def ready() -> bool:
            processes.check()
            return any(is_ready(node) and not node["spec"].get("taints") for node in cluster.items("nodes"))

        until("the node is Ready", ready, seconds=1200)
        yield cluster


def _hardware(system: Path, files: Path) -> list[str]:
    # KVM would be faster, but hangs where it is nested.
    arguments = ["-accel", "tcg,thread=multi", "-cpu", "Nehalem", "-nodefaults", "-no-reboot", "-display", "none"]
    arguments += ["-smp", f"sockets=2,cores={CORES_PER_ZONE},threads={THREADS}", "-m", "4G", "-serial", "stdio"]
    for zone in range(2):
        cpus = f"{zone * CPUS_PER_ZONE}-{(zone + 1) * CPUS_PER_ZONE - 1}"
        arguments += ["-object", f"memory-backend-ram,id=zone{zone},size=2G"]
        arguments += ["-numa", f"node,nodeid={zone},cpus={cpus},memdev=zone{zone}"]
    arguments += ["-kernel", f"{system}/vmlinuz", "-initrd", f"{system}/initrd.img"]
    for image in [system / "root.img", files]:
        arguments += ["-drive", f"file={image},format=raw,if=virtio,snapshot=on"]
    return [*arguments, "-device", "virtio-rng-pci"]


def _network(api_port: int, kubelet_port: int) -> list[str]:
    to_api_server = f"guestfwd=tcp:{API_SERVER}:443-cmd:socat - TCP:127.0.0.1:{api_port}"
    to_kubelet = f"hostfwd=tcp:127.0.0.1:{kubelet_port}-:{kubelet_port}"
    return ["-netdev", f"user,id=net,restrict=on,{to_api_server},{to_kubelet}", "-device", "virtio-net-pci,netdev=net"]
