"""Faults for a command's own process to suffer. Each watches the changes that it makes below its working folder."""

import ctypes
import errno
import itertools
import os
import signal
import sys
from pathlib import Path

_GROWING = ("open", "os.mkdir", "os.link")
_CHANGING = (*_GROWING, "os.rename", "os.remove", "os.rmdir")


def count_changes(tally):
    """Adds a byte to that file for each."""
    descriptor = os.open(tally, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    _from_change(0, lambda event, path: os.write(descriptor, b"."))


def be_killed(moment):
    """Between two changes, the disk cannot tell one moment from another. So these are all the moments there are."""
    _from_change(moment, lambda event, path: os.kill(os.getpid(), signal.SIGKILL))


def fill_the_disk(moment):
    def refuse(event, path):
        if event in _GROWING and not Path(path).is_dir():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

    _from_change(moment, refuse)


def obey_permissions():
    """Root writes to what is read-only, until it gives up its capabilities."""
    if os.geteuid() == 0:
        version_3 = (ctypes.c_uint32 * 2)(0x20080522, 0)
        assert ctypes.CDLL(None).capset(version_3, (ctypes.c_uint32 * 6)()) == 0


def _from_change(moment, act):
    here, changes = f"{Path.cwd()}{os.sep}", itertools.count()

    def watch(event, arguments):
        if event not in _CHANGING or isinstance(arguments[0], int):
            return
        is_reading = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        path = os.fsdecode(arguments[0])
        if not is_reading and str(Path(path).absolute()).startswith(here) and next(changes) >= moment:
            act(event, path)

    sys.addaudithook(watch)
