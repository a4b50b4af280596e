"""What travels between a coordinator and a real site: a message and its answer. Both are records.

Both have a header of `kind`, `run` (the run's id) and `turn` (the number of the exchange in the whole run).
"""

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
    "unmasked": "it lists its peers, and so insists on privacy.secure_sums",
    "peers": "the run's sites or their keys are not those whose fingerprints it has. It must correct its --peers",
    "budget": "its policy needs a smaller privacy.epsilon, or what is left of its privacy budget does",
    "split": "it does not rely on other sites' noise, and so insists on privacy.split_noise = false",
    "repeated": "it was asked anew for a step that it has passed. Start again with --overwrite",
    "data": "its data, corrections or policy have changed since the run began",
    "memory": "it was started with another --out, or has lost its part of this run's state",
    "resources": "it ran out of disk or memory, or could not use a file",
    "diverged": "its training diverged",
    "failed": "it met an error, which its own terminal shows",
}
"""All that a site can say of a fault. Being fixed, these words can give away no file name and no label."""
FAULTS_TO_RETRY = ("diverged", "failed")
"""Faults that may pass, so the site is asked again."""
FAULTS_TO_MEND = ("data", "memory", "resources")
"""Faults on which the site leaves, and the run waits for it. Any fault in neither list ends the run."""


def parse_message(content: bytes) -> Record | None:
    """Return the message or answer in these bytes, of whichever release, or None if they hold neither."""
    try:
        record = decode(content)
    except Exception:  # The bytes are another machine's, and their parsers raise many kinds.
        return None
    kinds = {"kind": str, "run": str, "turn": int, "version": str}
    return record if all(type(record.get(name)) is kind for name, kind in kinds.items()) else None


def header_of(message: Record) -> Record:
    """Return the message's header, which its answer repeats."""
    return {name: message[name] for name in ("kind", "run", "turn")}
