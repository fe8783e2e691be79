"""Packs a folder as an image or as a compressed archive. Neither records a date or an owner."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .tools import run


@contextmanager
def folder_of(files: Mapping[str, bytes]) -> Iterator[Path]:
    """Makes a temporary folder that holds these files."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        yield Path(folder)


def write_image(containerfile: str, folder: Path, name: str, architecture: str, output: Path) -> str:
    """Builds an image from the folder, writes it as an OCI archive and returns its digest."""
    # Whatever the umask is, the image's user must be able to read the files.
    run("chmod", "-R", "u=rwX,go=rX", folder)
    with folder_of({"Containerfile": containerfile.encode()}) as scratch:
        # With a store of its own, buildah needs no overlay file system and leaves the user's images alone.
        buildah = ["buildah", f"--root={scratch}/root", f"--runroot={scratch}/run", "--storage-driver=vfs"]
        options = ["--isolation=chroot", "--format=oci", "--timestamp=0", "--identity-label=false"]
        options += [f"--arch={architecture}", f"--file={scratch}/Containerfile", f"--tag={name}"]
        run(*buildah, "build", *options, folder)
        run(*buildah, "push", f"--digestfile={scratch}/digest", name, f"oci-archive:{output}:{name}")
        # Without root, only buildah can delete what it has stored.
        run(*buildah, "rmi", "--all", "--force")
        return (scratch / "digest").read_text().strip()


def write_tarball(folder: Path, output: Path) -> None:
    options = ["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "--mode=u=rwX,go=rX"]
    names = sorted(path.name for path in folder.iterdir())
    run("tar", "--create", "--gzip", f"--file={output}", *options, f"--directory={folder}", *names)
