"""Runs other programs."""

import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


class Failure(Exception):
    """Something that the user can fix, and needs no traceback for."""


def run(*command: str | Path, stdin: bytes = b"", cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Returns what a command prints, or fails with what it complained of."""
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, cwd=cwd, env=env, check=False)
    except OSError as error:
        raise Failure(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode != 0:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise Failure(f"{shlex.join(map(str, command))} exited with {done.returncode}:\n{said}")
    return done.stdout.decode()
