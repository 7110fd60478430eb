"""How much memory there is, on the host and on a device."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import jax

from boltz.core import devices


class Capacity(NamedTuple):
    num_bytes: int
    holder: str  # such as "this machine has", for a message


@functools.cache
def host(root: Path = Path("/")) -> Capacity:
    """The machine's memory, or what a container or a batch job may use of it."""
    physical = Capacity(
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), "this machine has"
    )
    allowed = (Capacity(x, "this process's cgroup allows") for x in _cgroup_limits(root))
    return min([physical, *allowed], key=lambda capacity: capacity.num_bytes)


def device(*, pooled: bool = False) -> Capacity:
    """What JAX may allocate on the default device, or on all of them. A CPU uses the host's."""
    found = devices.visible(local=True)[0]
    limit = (found.memory_stats() or {}).get("bytes_limit")
    if found.platform == "cpu" or not limit:
        return host()
    if pooled and (count := jax.device_count(found.platform)) > 1:
        return Capacity(count * limit, f"the {count} devices ({found.device_kind}) have")
    return Capacity(limit, f"the device ({found.device_kind}) has")


def _cgroup_limits(root: Path) -> Iterator[int]:
    """A limit can be set at any level above the process, in either version of cgroups.

    In a container, the top of the mount is the container's own group.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, name = "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        for level in (own, *own.parents):
            if (text := _read(root / mount / level / name).strip()).isdecimal():
                yield int(text)


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""
