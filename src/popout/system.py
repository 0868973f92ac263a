"""The CPU count, and allocator tuning for commands. Library code must not tune its host's allocator."""

import math
import os
from contextlib import suppress
from pathlib import Path

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # mallopt parameters


def get_cpu_count() -> int:
    """Return the number of CPUs in this process's affinity mask, limited by a container's CPU quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no cgroup, or a quota of "max"
        quota, period = map(int, CPU_QUOTA.read_text().split())
        count = min(count, math.ceil(quota / period))
    return count


def raise_mmap_threshold() -> None:
    """Make glibc reuse freed blocks of up to 16 MB, for the rest of the process.

    Page faults on newly mapped memory can take a third of a prediction's time. glibc raises its dynamic mmap threshold
    to the size of the largest mapped block that has been freed. This block's pages are never touched.
    """
    bytes(16 << 20)


def disable_malloc_trim() -> None:
    """Make glibc keep all freed memory for the rest of the process, so that training steps reuse their gigabytes."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        for parameter in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 2**31 - 1)
