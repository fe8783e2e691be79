"""Boots the virtual machine and keeps it until interrupted, for repeated runs with --kubeconfig."""

import signal
import sys
from contextlib import suppress

from deploy.release.tools import REPOSITORY, Failure

from . import boot
from .disk import BUSYBOX

signal.signal(signal.SIGTERM, signal.default_int_handler)
logs = REPOSITORY / "target/e2e"
logs.mkdir(parents=True, exist_ok=True)
try:
    with suppress(KeyboardInterrupt), boot(logs) as cluster:
        print(f"--kubeconfig {cluster.kubeconfig} --busybox {BUSYBOX}", flush=True)
        signal.pause()
except Failure as failure:
    sys.exit(f"error: {failure}")
