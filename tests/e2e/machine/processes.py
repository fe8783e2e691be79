"""The servers that a virtual machine and its control plane consist of."""

import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

from deploy.release.tools import Failure


class Processes(ExitStack):
    """Starts servers with a log each, and ends them on leaving."""

    def __init__(self, logs: Path) -> None:
        super().__init__()
        self.logs = logs
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, program: str, *arguments: str | Path, log_name: str = "") -> None:
        with (self.logs / f"{log_name or program}.log").open("wb") as log:
            # In a group of its own, so that Ctrl-C leaves the cluster up until the test has cleaned up.
            process = subprocess.Popen(
                [program, *arguments], stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        self.callback(process.wait)
        self.callback(process.kill)
        self.running[program] = process

    def check(self) -> None:
        for program, process in self.running.items():
            if process.poll() is not None:
                raise Failure(f"{program} exited with {process.returncode}; see {self.logs / program}.log")


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
