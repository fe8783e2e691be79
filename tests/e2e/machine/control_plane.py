"""A control plane on the host's loopback address, where it runs many times faster than under emulation."""

from dataclasses import dataclass
from pathlib import Path

from deploy.release.tools import run

from ..cluster import Cluster, until
from .addresses import API_SERVER, NODE_NAME, SERVICES
from .processes import Processes, free_ports


@dataclass(frozen=True)
class ControlPlane:
    port: int
    ca: Path
    admin_kubeconfig: Path
    kubelet_kubeconfig: Path


def start(folder: Path, processes: Processes) -> ControlPlane:
    port, etcd_port, peer_port = free_ports(3)
    pki = folder / "pki"
    plane = ControlPlane(port, pki / "ca.crt", folder / "super-admin.conf", folder / "kubelet.conf")
    _issue_credentials(folder, plane)
    etcd, peer = (f"http://127.0.0.1:{number}" for number in [etcd_port, peer_port])
    processes.start(
        "etcd",
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={etcd}",
        f"--advertise-client-urls={etcd}",
        f"--listen-peer-urls={peer}",
    )
    processes.start(
        "kube-apiserver",
        f"--etcd-servers={etcd}",
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
        f"--advertise-address={API_SERVER}",
        f"--service-cluster-ip-range={SERVICES}",
        "--allow-privileged",
        "--authorization-mode=Node,RBAC",
        "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
        f"--client-ca-file={plane.ca}",
        f"--requestheader-client-ca-file={pki}/front-proxy-ca.crt",
        f"--tls-cert-file={pki}/apiserver.crt",
        f"--tls-private-key-file={pki}/apiserver.key",
        f"--kubelet-client-certificate={pki}/apiserver-kubelet-client.crt",
        f"--kubelet-client-key={pki}/apiserver-kubelet-client.key",
        "--kubelet-preferred-address-types=Hostname",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={pki}/sa.pub",
        f"--service-account-signing-key-file={pki}/sa.key",
    )

    def ready() -> bool:
        processes.check()
        return Cluster(plane.admin_kubeconfig).answers()

    until("the API server is ready", ready)
    common = [f"--kubeconfig={plane.admin_kubeconfig}", "--secure-port=0", "--leader-elect=false"]
    processes.start("kube-controller-manager", *common, f"--root-ca-file={plane.ca}", "--node-monitor-grace-period=10m")
    processes.start("kube-scheduler", *common)
    return plane


def _issue_credentials(folder: Path, plane: ControlPlane) -> None:
    # Naming the version keeps kubeadm from looking it up.
    version = run("kubeadm", "version", "--output=short").strip()
    common = [f"--cert-dir={plane.ca.parent}", f"--apiserver-advertise-address={API_SERVER}"]
    common.append(f"--kubernetes-version={version}")
    names = [f"--service-cidr={SERVICES}", "--apiserver-cert-extra-sans=127.0.0.1"]
    run("kubeadm", "init", "phase", "certs", "all", *common, *names)
    kubeconfig = ["kubeadm", "init", "phase", "kubeconfig"]
    common += [f"--kubeconfig-dir={folder}", "--apiserver-bind-port=443"]
    run(*kubeconfig, "kubelet", *common, f"--node-name={NODE_NAME}")
    run(*kubeconfig, "super-admin", *common)
    Cluster(plane.admin_kubeconfig).kubectl(f"config set-cluster kubernetes --server=https://127.0.0.1:{plane.port}")
