"""Writes a one-layer image as an archive, with no daemon. The same files give the same bytes."""

import gzip
import hashlib
import io
import json
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

MEDIA = "application/vnd.oci.image"


@dataclass(frozen=True)
class Program:
    """A file that may be run."""

    content: bytes


@dataclass(frozen=True)
class Link:
    """A symbolic link."""

    target: str


Files = Mapping[str, bytes | Program | Link]


def tar(files: Files) -> bytes:
    """Archives files with their folders, all owned by root and without a date."""
    folders = {str(folder) for name in files for folder in PurePosixPath(name).parents} - {"."}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in sorted([*folders, *files]):
            entry, content = tarfile.TarInfo(name), b""
            match files.get(name):
                case None:
                    entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                case Link(target):
                    entry.type, entry.linkname = tarfile.SYMTYPE, target
                case Program(content):
                    entry.mode = 0o755
                case bytes(content):
                    entry.mode = 0o644
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def compress(content: bytes) -> bytes:
    return gzip.compress(content, compresslevel=6, mtime=0)


def digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@dataclass(frozen=True)
class Image:
    name: str
    """With its registry and tag."""
    architecture: str
    files: Files
    config: Mapping[str, object] = field(default_factory=dict)

    def write(self, path: Path) -> str:
        """Writes an OCI layout that `docker load` takes too, and returns the manifest's digest."""
        blobs: dict[str, bytes] = {}

        def blob(kind: str, content: bytes) -> dict[str, object]:
            blobs[f"blobs/{digest(content).replace(':', '/')}"] = content
            return {"mediaType": f"{MEDIA}.{kind}", "digest": digest(content), "size": len(content)}

        layer = tar(self.files)
        platform = {"architecture": self.architecture, "os": "linux"}
        config = {**platform, "config": self.config, "rootfs": {"type": "layers", "diff_ids": [digest(layer)]}}
        parts = {
            "config": blob("config.v1+json", _json(config)),
            "layers": [blob("layer.v1.tar+gzip", compress(layer))],
        }
        config_path, layer_path = blobs
        manifest = _json({"schemaVersion": 2, "mediaType": f"{MEDIA}.manifest.v1+json", **parts})
        names = {"io.containerd.image.name": self.name, "org.opencontainers.image.ref.name": self.name}
        entry = {**blob("manifest.v1+json", manifest), "platform": platform, "annotations": names}
        layout = {
            "oci-layout": _json({"imageLayoutVersion": "1.0.0"}),
            "index.json": _json({"schemaVersion": 2, "manifests": [entry]}),
            "manifest.json": _json([{"Config": config_path, "RepoTags": [self.name], "Layers": [layer_path]}]),
        }
        path.write_bytes(tar(layout | blobs))
        return digest(manifest)


def _json(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()
