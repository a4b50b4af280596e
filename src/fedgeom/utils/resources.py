"""The cores and memory that this process may use. A scheduler or a container may grant less than the machine has."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import torch

_CORES_GRANTED = ("SLURM_CPUS_PER_TASK", "NCPUS", "NSLOTS", "LSB_DJOB_NUMPROC")
"""The variables in which Slurm, PBS, Grid Engine and LSF state the cores of a job."""
_UNITS = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_MEMORY_IF_UNKNOWN = 2**34
_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    """Return the number of cores that the machine, the scheduler and the container all allow."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    granted = [int(text) for name in _CORES_GRANTED if (text := os.environ.get(name, "")).isdecimal()]
    quotas = [*_limits("cpu.max"), *_limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")]
    return max(1, min([available, *granted, *(math.ceil(quota / period) for quota, period in quotas)]))


def limit_threads() -> None:
    """Lower PyTorch's threads to `cores()`. Left alone, it starts one for each core of the whole machine."""
    if torch.get_num_threads() > (granted := cores()):
        torch.set_num_threads(granted)


def reuse_freed_memory() -> None:
    """Make Linux's allocator keep freed blocks of a few megabytes, which it would otherwise return to the system.

    Getting them back for every batch costs an encoder a seventh of its time. glibc keeps blocks up to the largest
    size that it has seen freed, within 32 MiB, so this allocates one such block and frees it untouched.
    """
    torch.empty(31 * _UNITS["M"], dtype=torch.uint8)


def memory() -> int:
    """Return the bytes of memory that this process may use. `FEDGEOM_MEMORY` overrides it."""
    if asked := os.environ.get("FEDGEOM_MEMORY"):
        if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])I?B?", asked.strip().upper())):
            raise InputError(f"FEDGEOM_MEMORY is '{asked}', and should be a size such as 8GB or 500MB.")
        return int(float(found[1]) * _UNITS[found[2]])
    sizes = [size for (size,) in (*_limits("memory.max"), *_limits("memory/memory.limit_in_bytes"))]
    for name, times in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", cores())):
        if (megabytes := os.environ.get(name, "")).isdecimal() and int(megabytes):
            sizes.append(int(megabytes) * times * _UNITS["M"])
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(ImportError):  # Windows has no such limit.
        import resource

        sizes += [size for size in resource.getrlimit(resource.RLIMIT_AS)[:1] if size > 0]
    return min(sizes, default=_MEMORY_IF_UNKNOWN)


def _limits(*files: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, for this process's control group and each above it that sets a limit."""
    innermost = Path()
    with suppress(OSError):
        unified = (line[4:] for line in _OWN_GROUPS.read_text().splitlines() if line.startswith("0::/"))
        innermost = Path(next(unified, ""))
    for group in (innermost, *innermost.parents):
        with suppress(OSError, ValueError):  # "max" means no limit, and so does a negative number.
            numbers = [int(word) for name in files for word in (_GROUPS / group / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers
