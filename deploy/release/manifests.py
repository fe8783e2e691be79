"""The kustomize bases, with a release's image in them."""

import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .tools import REPOSITORY, run

DEPLOY = REPOSITORY / "deploy"
PLATFORMS = ["kubernetes", "openshift", "hypershift"]
# The name in the bases and in the chart's values.
PLACEHOLDER = "localhost/coppice"


@dataclass(frozen=True)
class Reference:
    """An image's name. It has a tag or a digest, and the other is empty."""

    repository: str
    tag: str = ""
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> "Reference | None":
        registry = r"(?:localhost|[\w-]+(?:\.[\w-]+)+)(?::\d+)?"
        found = re.fullmatch(rf"({registry}(?:/[a-z0-9._-]+)+)(?::(\w[\w.-]*)|@(sha256:[0-9a-f]{{64}}))", text, re.A)
        return cls(*found.groups("")) if found else None

    def __str__(self) -> str:
        return f"{self.repository}@{self.digest}" if self.digest else f"{self.repository}:{self.tag}"


def crds() -> str:
    return run("kubectl", "kustomize", DEPLOY / "crds")


def install(base: Path, image: Reference) -> str:
    """Everything that a base has, as one file."""
    version = {"digest": image.digest} if image.digest else {"newTag": image.tag}
    with tempfile.TemporaryDirectory() as scratch:
        overlay = {
            "resources": [os.path.relpath(base, Path(scratch).resolve())],
            "images": [{"name": PLACEHOLDER, "newName": image.repository, **version}],
        }
        Path(scratch, "kustomization.yaml").write_text(json.dumps(overlay))
        return run("kubectl", "kustomize", scratch)


def package_chart(version: str, image: Reference, output: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        values = Path(shutil.copytree(DEPLOY / "chart", Path(scratch, "coppice")), "values.yaml")
        # As text, to keep the comments.
        text = values.read_text().replace(PLACEHOLDER, image.repository, 1)
        text = text.replace('tag: ""', f'tag: "{image.tag}"', 1).replace('digest: ""', f'digest: "{image.digest}"', 1)
        values.write_text(text)
        versions = [f"--version={version}", f"--app-version={version}"]
        run("helm", "package", values.parent, *versions, f"--destination={output}")
