"""Builds a release: the image, the command, the chart, the OLM bundles, the CRDs, an install.yaml for each
platform, and their checksums. It needs buildah, cargo, helm, kubectl and PyYAML, and no container engine."""

import argparse
import hashlib
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from . import archives, binary, bundle, manifests
from .manifests import DEPLOY, PLACEHOLDER, PLATFORMS, Reference
from .tools import REPOSITORY, Failure, run

VERSION: str = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["workspace"]["package"]["version"]
CHECKSUMS = "SHA256SUMS"


def reference(text: str) -> Reference:
    if parsed := Reference.parse(text):
        return parsed
    raise argparse.ArgumentTypeError(f"{text!r} is not a name such as registry.example.com/coppice:{VERSION}")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m deploy.release", description=__doc__)
    add = parser.add_argument
    add("--image", type=reference, default=f"{PLACEHOLDER}:{VERSION}", help="the image's name [default: %(default)s]")
    add("--bundle-exporter", type=reference, metavar="IMAGE", help="the exporter that the bundles run and list")
    add("--output", type=Path, default=REPOSITORY / "target/dist", help="the folder [default: target/dist]")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--binary", type=Path, help="a static binary to use, in place of building one")
    source.add_argument("--no-image", action="store_true", help="make only the packages, for an image that exists")
    options = parser.parse_args()
    if options.image.digest and not options.no_image:
        parser.error("--image: an image that is yet to be built is named by a tag")
    return options


def write(options: argparse.Namespace, folder: Path) -> None:
    # The quick parts come first, so that a missing tool is found before the build.
    image = pinned = options.image
    manifests.package_chart(VERSION, image, folder)
    (folder / "crds.yaml").write_text(manifests.crds())
    for platform in PLATFORMS:
        (folder / f"install-{platform}.yaml").write_text(manifests.install(DEPLOY / platform, image))
    run("buildah", "--version")
    if not options.no_image:
        program = (options.binary or binary.build(REPOSITORY)).resolve()
        # OpenShift's mirrors serve images by digest.
        pinned = Reference(image.repository, digest=binary.write_image(program, str(image), folder / "image.tar"))
        binary.write_tarball(program, folder / f"coppice-{VERSION}-linux-{binary.architecture(program)}.tar.gz")
    for platform in ["openshift", "hypershift"]:
        with archives.folder_of(bundle.files(platform, VERSION, pinned, options.bundle_exporter)) as files:
            archives.write_tarball(files, folder / f"bundle-{platform}.tar.gz")
            name, output = f"{image.repository}-bundle-{platform}:{VERSION}", folder / f"bundle-{platform}-image.tar"
            # Nothing in a bundle runs, so its architecture means nothing.
            archives.write_image(bundle.containerfile(platform), files, name, "amd64", output)
    sums = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in sorted(folder.iterdir())]
    (folder / CHECKSUMS).write_text("".join(sums))


def main() -> None:
    options = parse()
    options.output.mkdir(parents=True, exist_ok=True)
    # A failure leaves the last release as it was.
    with tempfile.TemporaryDirectory() as scratch:
        write(options, Path(scratch))
        for path in sorted(Path(scratch).iterdir()):
            print(shutil.copyfile(path, options.output / path.name))


try:
    main()
except (Failure, OSError) as failure:
    sys.exit(f"error: {failure}")
