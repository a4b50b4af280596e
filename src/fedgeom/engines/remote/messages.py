"""What travels between a coordinator and a real site: a letter, and its answer. Both are records."""

from typing import Literal, TypeAlias

from fedgeom.core.record import Record, decode

Kind: TypeAlias = Literal["hello", "step", "goodbye"]

FAULTS = {
    "method": "its policy refuses this method",
    "rows": "its policy refuses a statistic over so few rows. If it lowers that minimum, start again with --overwrite",
    "version": "it has another version of fedgeom",
    "classes": "its invitation lists other classes. Invite it again",
    "model": "its invitation names another model or image size. Invite it again",
    "settings": "it cannot run these settings, for a reason that its own terminal gives",
    "data": "its data, corrections or policy have changed since the run began",
    "memory": "it has lost its part of this run's state",
    "diverged": "its training diverged",
    "failed": "it met an error, which its own terminal shows",
}
"""All that a site can say of a fault. Being fixed, these words can give away no file name and no label."""
PASSING = ("data", "memory", "diverged", "failed")
"""Faults that may pass, or that the site can mend. Any other is a refusal, and ends the run."""


def opened(content: bytes) -> Record | None:
    """None unless it is a letter or an answer, of whichever release."""
    try:
        record = decode(content)
    except Exception:  # The bytes are another machine's, and their parsers raise many kinds.
        return None
    kinds = {"kind": str, "run": str, "turn": int, "version": str}
    return record if all(type(record.get(name)) is kind for name, kind in kinds.items()) else None


def heading(letter: Record) -> Record:
    """What an answer repeats of its letter."""
    return {name: letter[name] for name in ("kind", "run", "turn")}
