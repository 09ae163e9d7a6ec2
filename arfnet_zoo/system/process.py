"""Settings for a process that is ours alone. As a library, the package never applies them."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def tune_process() -> None:
    """Tune the allocator and the thread count for speed. This lasts until the process ends."""
    _keep_freed_memory()
    _follow_cpu_quota()


def _keep_freed_memory() -> None:
    """Stop glibc handing each large tensor back to the kernel, to be faulted in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _follow_cpu_quota() -> None:
    """torch starts a thread for each core that it sees, however few a container may use."""
    cores = min(_quotas(), default=math.inf)
    if cores < torch.get_num_threads() and not os.environ.get("OMP_NUM_THREADS"):
        torch.set_num_threads(math.ceil(cores))


def _quotas() -> Iterator[float]:
    """The cores allowed to this process's control group and to each one above it."""
    for line in _MEMBERSHIP.read_bytes().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = os.fsdecode(line).split(":", 2)
        if not controllers:  # Version 2.
            root, files = _GROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = _GROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError):
                quota, period = " ".join((root / folder / f).read_text() for f in files).split()
                if quota.isdigit():
                    yield int(quota) / int(period)
