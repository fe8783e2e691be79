"""The virtual machine's disks: Debian with containerd, which is kept, and the files of one boot."""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path

from deploy.release import archives
from deploy.release.tools import run

from .addresses import API_SERVER, NODE, PODS
from .control_plane import ControlPlane

PACKAGES = (
    "linux-image-cloud-amd64,containerd,containernetworking-plugins,iproute2,iptables,"
    "busybox-static,mount,policycoreutils"
)
INIT = "#!/bin/sh\nmount -o ro /dev/vdb /mnt && exec /bin/sh /mnt/init.sh\n"
BUSYBOX = "localhost/busybox:debian"
# It is the pods' sandbox too. A first process ends on SIGTERM only if it has a handler.
BUSYBOX_CONTAINERFILE = """FROM scratch
COPY . /
ENV PATH=/bin
CMD ["/bin/sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]
"""
CONTAINERD = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
cni.conf_dir = "/mnt/cni"
"""


def system(cache: Path) -> Path:
    """Returns a folder with `root.img`, `vmlinuz`, `initrd.img` and `busybox`, and builds it the first time."""
    folder = cache / f"debian-{hashlib.sha256((PACKAGES + INIT).encode()).hexdigest()[:12]}"
    if folder.exists():
        return folder
    print("building the virtual machine's disk", flush=True)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        root, built = Path(scratch, "root"), Path(scratch, "built")
        run("mmdebstrap", "--mode=root", "--variant=essential", f"--include={PACKAGES}", "bookworm", root)
        (root / "sbin/init").unlink(missing_ok=True)
        (root / "sbin/init").write_text(INIT)
        (root / "sbin/init").chmod(0o755)
        built.mkdir()
        for name in ["vmlinuz", "initrd.img", "bin/busybox"]:
            shutil.copy(root / name, built)
        run("mke2fs", "-q", "-t", "ext4", "-d", root, built / "root.img", "8G")
        built.rename(folder)
    return folder


def boot_files(
    folder: Path, system_folder: Path, kubelet: Path, plane: ControlPlane, port: int, selinux: Path | None
) -> Path:
    """Returns a disk with the kubelet, its settings and the one image that the node starts with."""
    files = folder / "boot"
    (files / "cni").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("init.sh"), files)
    shutil.copy(kubelet, files / "kubelet")
    shutil.copy(plane.kubelet_kubeconfig, files / "kubeconfig")
    shutil.copy(plane.ca, files / "ca.crt")
    if selinux:
        shutil.copytree(selinux, files / "selinux")
    (files / "addresses").write_text(f"NODE={NODE}\nAPI_SERVER={API_SERVER}\n")
    (files / "containerd.toml").write_text(CONTAINERD + ("enable_selinux = true\n" if selinux else ""))
    (files / "kubelet.json").write_text(json.dumps(_kubelet(port)))
    ipam = {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]}
    (files / "cni/pods.conflist").write_text(json.dumps(network))

    with archives.folder_of({"bin/busybox": (system_folder / "busybox").read_bytes()}) as image:
        (image / "bin/busybox").chmod(0o755)
        for name in ["sh", "sleep"]:
            (image / "bin" / name).symlink_to("busybox")
        archives.write_image(BUSYBOX_CONTAINERFILE, image, BUSYBOX, "amd64", files / "busybox.tar")
    run("mke2fs", "-q", "-t", "ext4", "-d", files, folder / "boot.img", "256M")
    return folder / "boot.img"


def _kubelet(port: int) -> dict[str, object]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "port": port,
        "authentication": {"anonymous": {"enabled": False}, "x509": {"clientCAFile": "/mnt/ca.crt"}},
        "authorization": {"mode": "AlwaysAllow"},
        "resolvConf": "",
        "topologyManagerPolicy": "single-numa-node",
        "topologyManagerScope": "pod",
        "cpuManagerPolicy": "static",
        "reservedSystemCPUs": "0,1",
        "memoryManagerPolicy": "Static",
        "systemReserved": {"memory": "400Mi"},
        "evictionHard": {"memory.available": "100Mi"},
        "reservedMemory": [{"numaNode": 0, "limits": {"memory": "500Mi"}}],
        # An emulated machine is slow.
        "runtimeRequestTimeout": "10m",
    }
