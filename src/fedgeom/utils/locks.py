"""Locks that keep two processes from writing in one folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedgeom.utils.errors import FedgeomError, InputError


class BusyError(FedgeomError):
    """Another process holds the folder."""


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Create the folder, and keep other processes out of it. Unless told to `wait`, raise `BusyError` if it is held.

    On a file system that has flock, the lock ends with its process.
    """
    from filelock import FileLock, Timeout

    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(timeout=-1 if wait else 0)
    except Timeout:
        raise BusyError(
            f"Another fedgeom process is using {folder}. Wait for it to end, or if there is none, delete its .lock."
        ) from None
    except OSError as error:
        raise InputError(f"{folder} cannot be the output folder: {error.strerror}.") from None
    with lock:
        yield


def is_locked(folder: Path) -> bool:
    """Return whether a process holds the folder's lock."""
    try:
        with locked(folder):
            return False
    except BusyError:
        return True
