"""A cluster, driven with the commands that an admin uses."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from deploy.release.tools import Failure, run

Object = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    """Each command line is split at its spaces, and the arguments after it are passed as they are."""

    kubeconfig: Path

    def kubectl(self, line: str, *arguments: str | Path, stdin: bytes = b"") -> str:
        return run("kubectl", f"--kubeconfig={self.kubeconfig}", *line.split(), *arguments, stdin=stdin)

    def helm(self, line: str, *arguments: str | Path) -> str:
        return run("helm", f"--kubeconfig={self.kubeconfig}", *line.split(), *arguments)

    def answers(self) -> bool:
        try:
            return self.kubectl("get --raw /readyz") == "ok"
        except Failure:
            return False

    def get(self, what: str) -> Object:
        """Returns an empty object if there is none."""
        found: Object = json.loads(self.kubectl(f"get {what} --ignore-not-found --output=json") or "{}")
        return found

    def items(self, what: str) -> list[Object]:
        return list(self.get(what).get("items", []))

    def apply(self, manifest: Object) -> None:
        self.kubectl("apply --filename=-", stdin=json.dumps(manifest).encode())


def condition(resource: Object, kind: str) -> Object:
    return next((found for found in resource.get("status", {}).get("conditions", []) if found["type"] == kind), {})


def is_ready(resource: Object) -> bool:
    return condition(resource, "Ready").get("status") == "True" and "deletionTimestamp" not in resource["metadata"]


def until(what: str, probe: Callable[[], T | None], seconds: int = 600, brief: bool = False) -> T:
    """Returns the first true value of `probe`. A brief wait looks often, and prints nothing."""
    started = time.monotonic()
    while not (found := probe()):
        if time.monotonic() - started > seconds:
            raise Failure(f"waited {seconds} s in vain until {what}")
        time.sleep(0.3 if brief else 2)
    if not brief:
        print(f"  {what} ({time.monotonic() - started:.0f} s)", flush=True)
    return found


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{what}: found {found!r} and wanted {wanted!r}")
