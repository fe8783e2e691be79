"""An OLM bundle, made of a base's objects."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import yaml

from .manifests import DEPLOY, Reference, crds, install
from .tools import Failure

Object = dict[str, Any]

EXAMPLES = ["node-groups.yaml", "scheduler.yaml"]
# OLM makes the first four from the ClusterServiceVersion. A bundle cannot hold a FlowSchema.
LEFT_OUT = ["ServiceAccount", "RoleBinding", "ClusterRoleBinding", "Namespace", "FlowSchema"]
IN_THE_VERSION = ["Role", "ClusterRole", "Deployment"]
AS_THEY_ARE = ["CustomResourceDefinition", "Service", "PodDisruptionBudget"]


def labels(platform: str) -> dict[str, str]:
    """A bundle has these both in its image's labels and in a file."""
    pairs = {
        "mediatype": "registry+v1",
        "manifests": "manifests/",
        "metadata": "metadata/",
        "package": _package(platform),
        "channels": "alpha",
        "channel.default": "alpha",
    }
    return {f"operators.operatorframework.io.bundle.{key}.v1": value for key, value in pairs.items()}


def containerfile(platform: str) -> str:
    pairs = " ".join(f"{key}={value}" for key, value in labels(platform).items())
    return f"FROM scratch\nCOPY . /\nLABEL {pairs}\n"


def files(platform: str, version: str, image: Reference, exporter: Reference | None) -> dict[str, bytes]:
    objects: dict[str, list[Object]] = defaultdict(list)
    for found in yaml.load_all(f"{crds()}---\n{install(DEPLOY / platform, image)}", yaml.CSafeLoader):
        found["metadata"].pop("namespace", None)
        objects[found["kind"]].append(found)
    if unknown := objects.keys() - {*LEFT_OUT, *IN_THE_VERSION, *AS_THEY_ARE}:
        raise Failure(f"deploy/{platform} has kinds with no place in a bundle: {', '.join(sorted(unknown))}")

    content = {
        "metadata/annotations.yaml": {"annotations": labels(platform)},
        f"manifests/{_package(platform)}.clusterserviceversion.yaml": _version(platform, version, objects, exporter),
    }
    for kind in AS_THEY_ARE:
        content |= {f"manifests/{each['metadata']['name']}.{kind.lower()}.yaml": each for each in objects[kind]}
    return {name: yaml.dump(value, Dumper=yaml.CSafeDumper).encode() for name, value in content.items()}


def _package(platform: str) -> str:
    return "coppice" if platform == "openshift" else f"coppice-{platform}"


def _version(platform: str, version: str, objects: dict[str, list[Object]], exporter: Reference | None) -> Object:
    csv: Object = yaml.safe_load(Path(__file__).with_name("cluster-service-version.yaml").read_text())
    [deployment], [namespace] = objects["Deployment"], objects["Namespace"]
    pod = deployment["spec"]["template"]["spec"]
    [container] = pod["containers"]
    examples = [yaml.safe_load((DEPLOY / "examples/openshift" / name).read_text()) for name in EXAMPLES]
    # The console offers this as it stands, and the example's other group would reboot a pool.
    del examples[0]["spec"]["nodeGroups"][1:]
    namespace["metadata"]["name"] = "openshift-numaresources"

    csv["metadata"]["name"] = f"{_package(platform)}.v{version}"
    csv["metadata"]["annotations"] |= {
        "alm-examples": json.dumps(examples),
        "containerImage": container["image"],
        "olm.skipRange": f"<{version}",
        "operatorframework.io/suggested-namespace-template": json.dumps(namespace),
    }
    spec = csv["spec"]
    # The default exporter depends on the cluster's release, so a bundle can list only one that it sets.
    spec["relatedImages"] = []
    if exporter:
        container["args"].append(f"--image-exporter={exporter}")
        spec["relatedImages"] = [{"name": "exporter", "image": str(exporter)}]
    spec["relatedImages"] += [
        {"name": "operator", "image": container["image"]},
        {"name": "scheduler", "image": examples[1]["spec"]["imageSpec"]},
    ]
    # OpenShift's mirrors serve images by digest.
    mirrored = exporter is not None and all("@" in each["image"] for each in spec["relatedImages"])
    csv["metadata"]["annotations"]["features.operators.openshift.io/disconnected"] = json.dumps(mirrored)

    def permissions(kind: str) -> list[Object]:
        rules = [rule for role in objects[kind] for rule in role["rules"]]
        return [{"serviceAccountName": pod["serviceAccountName"], "rules": rules}]

    metadata = deployment["metadata"]
    strategy = {
        "deployments": [{"name": metadata["name"], "label": metadata["labels"], "spec": deployment["spec"]}],
        "permissions": permissions("Role"),
        "clusterPermissions": permissions("ClusterRole"),
    }
    owned = [
        {"name": crd["metadata"]["name"], "kind": crd["spec"]["names"]["kind"], "version": served["name"]}
        for crd in objects["CustomResourceDefinition"]
        for served in crd["spec"]["versions"]
    ]
    spec["version"] = version
    spec["install"] = {"strategy": "deployment", "spec": strategy}
    spec["customresourcedefinitions"] = {"owned": [{**each, "displayName": each["kind"]} for each in owned]}
    return csv
