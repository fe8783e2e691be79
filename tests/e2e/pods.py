"""Pods of many shapes, sized so that some fit the zones and some do not."""

import random

from .cluster import Object

MEBI = 1 << 20
HUGE_PAGES = "hugepages-2Mi"
DEVICE = "example.com/nic"
# What each zone has free of each resource.
Zones = dict[str, dict[str, int]]


def containers(chance: random.Random, zones: Zones, image: str, cpu_step: int) -> Object:
    """The `containers` and `initContainers` of one pod. Most ask for a multiple of `cpu_step` CPUs."""
    kinds = chance.choices(["init", "sidecar"], k=chance.choice([0, 0, 1, 1, 2]))
    kinds += ["app"] * chance.choice([1, 1, 2, 2, 3])
    lasting = len(kinds) - kinds.count("init")

    def share(resource: str, kind: str) -> int:
        """Up to a little more than the emptiest zone has, between the containers that run together."""
        most = max(zone.get(resource, 0) for zone in zones.values())
        return int(chance.uniform(0.1, 1.25) * most / (1 if kind == "init" else lasting**0.5))

    def container(number: int, kind: str) -> Object:
        cpus = max(1, share("cpu", kind) // cpu_step) * cpu_step
        [cpu] = chance.choices([str(cpus), str(cpus + 1), f"{cpus * 1000 - 500}m", "200m"], [14, 2, 2, 2])
        limits = {"cpu": cpu, "memory": f"{max(32, share('memory', kind) // MEBI) if chance.random() < 0.3 else 32}Mi"}
        if chance.random() < 0.25 and (pages := share(HUGE_PAGES, kind) // (2 * MEBI)):
            limits[HUGE_PAGES] = f"{2 * pages}Mi"
        if chance.random() < 0.25 and any(DEVICE in zone for zone in zones.values()):
            limits[DEVICE] = str(max(1, share(DEVICE, kind)))
        shapes = [{"limits": limits}, {"limits": limits, "requests": limits}]
        shapes += [{"limits": limits, "requests": {"memory": "16Mi"}}]
        shapes += [{"limits": {DEVICE: limits[DEVICE]}} if DEVICE in limits else {}]
        [resources] = chance.choices(shapes, [30, 20, 2, 2])
        policy = {"restartPolicy": "Always"} if kind == "sidecar" else {}
        return {"name": f"{kind}-{number}", "image": image, "resources": resources, **policy}

    made = [container(number, kind) for number, kind in enumerate(kinds)]
    first_app = kinds.index("app")
    return {"initContainers": made[:first_app], "containers": made[first_app:]}
