"""The static binary, and the image and the archive that hold it."""

import json
import os
import struct
import subprocess
from pathlib import Path

from . import archives
from .tools import REPOSITORY, Failure, run

# By ELF's number for the machine.
ARCHITECTURES = {62: "amd64", 183: "arm64", 21: "ppc64le"}
PT_INTERP = 3


def build(checkout: Path) -> Path:
    """Builds a static binary for this machine's architecture."""
    target = run("rustc", "--print", "host-tuple").strip()
    command = ["cargo", "build", "--release", "--locked", "--no-default-features", "--features=cli", "--bin=coppice"]
    # Naming the target keeps the flag away from procedural macros, which cannot be static.
    env = {**os.environ, "RUSTFLAGS": "-C target-feature=+crt-static -C strip=symbols"}
    if subprocess.run([*command, f"--target={target}"], cwd=checkout, env=env, check=False).returncode != 0:
        raise Failure(f"the build in {checkout} failed")
    metadata = json.loads(run("cargo", "metadata", "--format-version=1", "--no-deps", cwd=checkout))
    return Path(metadata["target_directory"], target, "release/coppice")


def architecture(binary: Path) -> str:
    """Fails for a binary that could not start in an empty image."""
    try:
        elf = binary.read_bytes()
        magic, machine, table, size, count = struct.unpack_from("<6s12xH12xQ14xHH", elf)
        if magic != b"\x7fELF\x02\x01" or machine not in ARCHITECTURES:
            raise Failure(f"{binary} is not a Linux program for {', '.join(ARCHITECTURES.values())}")
        segments = [struct.unpack_from("<I", elf, table + size * index)[0] for index in range(count)]
    except (OSError, struct.error) as error:
        raise Failure(f"cannot read {binary} as a program: {error}") from error
    if PT_INTERP in segments:
        raise Failure(f"{binary} is linked dynamically, and the image has no libraries")
    return ARCHITECTURES[machine]


def write_image(binary: Path, name: str, output: Path) -> str:
    """Builds deploy/Containerfile around the binary, and returns the image's digest."""
    platform, containerfile = architecture(binary), (REPOSITORY / "deploy/Containerfile").read_text()
    with archives.folder_of(_files(binary)) as folder:
        (folder / "coppice").chmod(0o755)
        return archives.write_image(containerfile, folder, name, platform, output)


def write_tarball(binary: Path, output: Path) -> None:
    """Packs the command, under kubectl's name for a plugin too, with its completions."""
    shells = {"bash": "coppice.bash", "fish": "coppice.fish", "zsh": "_coppice"}
    completions = {f"completions/{name}": run(binary, "completions", shell).encode() for shell, name in shells.items()}
    with archives.folder_of(_files(binary) | completions) as folder:
        (folder / "coppice").chmod(0o755)
        (folder / "kubectl-coppice").symlink_to("coppice")
        archives.write_tarball(folder, output)


def _files(binary: Path) -> dict[str, bytes]:
    return {"coppice": binary.read_bytes(), "LICENSE": (REPOSITORY / "LICENSE").read_bytes()}
