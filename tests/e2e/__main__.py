"""Builds a release, installs it in a cluster with real kubelets, and checks what a user would.

Without --kubeconfig it boots a virtual machine. An IMAGE is a name, or an archive to load into the nodes' containerd.
It exits with 0 if every check passed, 1 if one failed, and 3 if the cluster lacked what one needs."""

import argparse
import hashlib
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from deploy.release import binary
from deploy.release.manifests import PLACEHOLDER
from deploy.release.tools import REPOSITORY, Failure, run

from . import life_cycle, machine, node, placement, selinux, topology
from .cluster import Cluster, until
from .machine.disk import BUSYBOX
from .machine.processes import Processes
from .setting import NAMESPACE, POOL_LABEL, NotRun, Setting, Site

LAST_RELEASE = "e7d45fa"
LOGS = REPOSITORY / "target/e2e"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tests.e2e", description=__doc__)
    add = parser.add_argument
    cluster = parser.add_mutually_exclusive_group()
    cluster.add_argument("--kubeconfig", type=Path, metavar="FILE", help="a cluster that you can spare")
    cluster.add_argument("--selinux", type=Path, metavar="ROOT", help="a system whose SELinux policy the machine loads")
    add("--exporter", required=True, metavar="IMAGE", help="k8stopologyawareschedwg/resource-topology-exporter")
    add("--scheduler", required=True, metavar="IMAGE", help="the scheduler of openshift-kni/scheduler-plugins")
    add("--device-plugin", metavar="IMAGE", help="k8stopologyawareschedwg/sample-device-plugin")
    add("--busybox", default="docker.io/library/busybox:1.37", metavar="NAME", help="with --kubeconfig, for test pods")
    add("--binary", type=Path, metavar="FILE", help="today's static binary, in place of building it")
    add("--released-binary", type=Path, metavar="FILE", help=f"the same for {LAST_RELEASE}")
    add("--keep", action="store_true", help="after a failed check, keep the cluster as it is until interrupted")
    add("--only-placement", action="store_true", help="build nothing, and check `coppice why` of --binary, any build")
    options = parser.parse_args()
    if options.only_placement and not options.binary:
        parser.error("--only-placement needs --binary")
    return options


def refuse_if_used(cluster: Cluster) -> None:
    """The test deletes all of these when it ends."""
    wanted = [*(f"crd/{name}" for name in life_cycle.CRDS), f"namespace/{NAMESPACE}", f"namespace/{node.NAMESPACE}"]
    found = cluster.kubectl("get --ignore-not-found --output=name", *wanted).split()
    found += cluster.kubectl("get clusterroles --selector=app.kubernetes.io/name=coppice --output=name").split()
    if found:
        raise Failure(f"refusing a cluster that already has {', '.join(found)}")


def clean_up(cluster: Cluster) -> None:
    cluster.kubectl("delete crd --ignore-not-found", *life_cycle.CRDS)
    cluster.kubectl("delete clusterroles,clusterrolebindings,flowschemas --selector=app.kubernetes.io/name=coppice")
    cluster.kubectl("delete namespace --ignore-not-found --timeout=10m", NAMESPACE, node.NAMESPACE)


def tagged(program: Path) -> str:
    """A name that no other build has, so that a node cannot run an older image in its place."""
    binary.architecture(program)
    return f"{PLACEHOLDER}:{hashlib.sha256(program.read_bytes()).hexdigest()[:12]}"


def attach(cluster: Cluster, busybox: str) -> list[node.Node]:
    cluster.kubectl(f"create namespace {node.NAMESPACE}")
    cluster.kubectl(f"label namespace {node.NAMESPACE} pod-security.kubernetes.io/enforce=privileged")
    until("pods can be created", lambda: cluster.get(f"serviceaccount default -n {node.NAMESPACE}"))
    nodes = [node.Node(cluster, each["metadata"]["name"]) for each in cluster.items("nodes")]
    for each in nodes:
        each.attach(busybox)
    return nodes


def open_site(options: argparse.Namespace, command: Path, more: list[Path], scratch: Path, stack: ExitStack) -> Site:
    """Boots or enters the cluster, and loads the images that are archives, and `more`."""
    inputs: list[str] = [options.exporter, options.scheduler, options.device_plugin or ""]
    archives = [Path(text) for text in inputs if text.endswith(".tar") or Path(text).is_file()]
    exporter, scheduler, plugin = (node.image_name(Path(text)) if Path(text) in archives else text for text in inputs)
    if options.kubeconfig:
        cluster, busybox = Cluster(options.kubeconfig), options.busybox
        refuse_if_used(cluster)
        stack.callback(clean_up, cluster)
    else:
        policy = options.selinux and selinux.with_our_policy(options.selinux, scratch / "selinux")
        cluster, busybox = stack.enter_context(machine.boot(LOGS, policy)), BUSYBOX
    usable = [each["metadata"] for each in cluster.items("nodes") if not each["spec"].get("taints")]
    if not usable:
        raise Failure("the cluster has no node without a taint")
    for each in attach(cluster, busybox):
        for archive in [*archives, *more]:
            print(f"  loading {node.image_name(archive)} on {each.name}", flush=True)
            each.load(archive)
    chosen, pool = node.Node(cluster, usable[0]["name"]), usable[0]["labels"][POOL_LABEL]
    return Site(cluster, chosen, pool, command, exporter, scheduler, plugin, busybox)


def prepare(options: argparse.Namespace, scratch: Path, stack: ExitStack) -> Setting:
    # The builds take a while, so a refusal comes before them too.
    if options.kubeconfig:
        refuse_if_used(Cluster(options.kubeconfig))
    released, dist = scratch / "released", scratch / "dist"
    released.mkdir()
    run("git", "archive", f"--output={scratch}/released.tar", LAST_RELEASE, cwd=REPOSITORY)
    run("tar", "-xf", scratch / "released.tar", "-C", released)
    old = options.released_binary or binary.build(released)
    old_image = tagged(old)
    binary.write_image(old, old_image, released / "image.tar")
    new = (options.binary or binary.build(REPOSITORY)).resolve()
    image = tagged(new)
    run(sys.executable, "-m", "deploy.release", f"--binary={new}", f"--image={image}", f"--output={dist}")
    site = open_site(options, new, [released / "image.tar", dist / "image.tar"], scratch, stack)
    labelled = bool(options.selinux)
    return Setting(**vars(site), dist=dist, image=image, released=released, released_image=old_image, selinux=labelled)


def check_placement(site: Site) -> bool:
    """Runs the operator on this host, so that any build will do. Returns whether all of the check could be run."""
    site.cluster.kubectl("apply --server-side --kustomize", REPOSITORY / "deploy/crds")
    site.cluster.kubectl(f"create namespace {NAMESPACE}")
    site.cluster.kubectl(f"label namespace {NAMESPACE} pod-security.kubernetes.io/enforce=privileged")
    variables = [f"NAMESPACE={NAMESPACE}", "SCHEDULER_IMAGE_VALIDATION=false", f"KUBECONFIG={site.cluster.kubeconfig}"]
    flags = ["--platform=kubernetes", f"--pool-label={POOL_LABEL}", f"--image-exporter={site.exporter}"]
    flags += ["--leader-elect=false", "--metrics-bind-address=0", "--health-probe-bind-address=0"]
    with Processes(LOGS) as processes:
        processes.start("env", *variables, site.command, *flags, log_name="coppice")
        try:
            placement.the_verdict_of_why_is_what_then_happens(site)
        except NotRun as reason:
            print(f"  NOT RUN: {reason}")
            return False
    return True


def check(setting: Setting) -> bool:
    """Each check starts from what the one before left. Returns whether all could be run."""
    before = life_cycle.inventory(setting.cluster)
    checks: list[Callable[[Setting], None]] = [
        life_cycle.both_replicas_become_ready,
        life_cycle.the_standby_takes_over,
        topology.the_topology_has_the_nodes_zones_and_the_kubelets_policy,
        topology.available_cpus_fall_when_a_guaranteed_pod_starts,
        topology.the_scheduler_places_only_what_fits_one_zone,
        placement.the_verdict_of_why_is_what_then_happens,
        life_cycle.gather_has_the_topology_and_each_log,
        life_cycle.an_exporter_that_crashes_shows_its_node_and_cause,
        life_cycle.an_image_without_an_exporter_shows_its_node_and_cause,
        partial(life_cycle.uninstalling_leaves_only_the_crds_and_the_topology, before=before),
        life_cycle.upgrading_from_the_last_release_restarts_no_exporter,
        selinux.the_exporter_publishes_under_enforcing_selinux,
    ]
    passed = 0
    for each in checks:
        print(getattr(each, "func", each).__name__, flush=True)
        try:
            each(setting)
            passed += 1
        except NotRun as reason:
            print(f"  NOT RUN: {reason}")
        except Failure:
            print(setting.coppice("gather", f"--output={LOGS}/failure-{time.strftime('%Y%m%d-%H%M%S')}.tar.gz"))
            raise
    print(f"{passed} of {len(checks)} checks passed")
    return passed == len(checks)


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    LOGS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        if options.only_placement:
            site = open_site(options, options.binary.resolve(), [], Path(scratch), stack)
            checks = partial(check_placement, site)
        else:
            site = prepare(options, Path(scratch), stack)
            checks = partial(check, site)
        try:
            return 0 if checks() else 3
        except Failure as failure:
            if not options.keep:
                raise
            print(f"error: {failure}\nKeeping the cluster of {site.cluster.kubeconfig} until Ctrl-C.", flush=True)
            with suppress(KeyboardInterrupt):
                signal.pause()
            return 1


try:
    sys.exit(main())
except (Failure, OSError) as failure:
    sys.exit(f"error: {failure}")
except KeyboardInterrupt:
    sys.exit(130)
