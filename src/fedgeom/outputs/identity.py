"""The identity of a run as run.json stores it, and how two differ. `pipeline/identity.py` computes it."""

import json
from dataclasses import dataclass

from fedgeom.core.record import Record

CORRECTIONS = "data.corrections"
CONTENT = "content "
"""The prefix of a value that is a hash of content."""


@dataclass(frozen=True)
class Identity:
    """What must be equal for a folder's run to be the one that is asked for."""

    values: Record
    """Every setting that shapes the result, and a hash of every input, by dotted key."""
    chosen: frozenset[str]
    """The keys that are not at their default."""

    def within(self, prefix: str) -> "Identity":
        """Return the part whose keys start with this prefix."""
        return Identity({key: value for key, value in self.values.items() if key.startswith(prefix)}, self.chosen)

    def difference(self, recorded: Record) -> str:
        """Describe how this differs from the `recorded` values, or return an empty string if it does not.

        A key that the recording release did not have counts as being at its default.
        """
        compared = [key for key in recorded | self.values if key in recorded or key in self.chosen]
        keys = [key for key in compared if recorded.get(key) != self.values.get(key)]
        # A changed kind or method brings its own keys along, which would only bury it.
        causes = [key for key in keys if key == "privacy.epsilon" or (key in recorded and key in self.values)]
        shown = sorted(causes, key=lambda key: key != "privacy.epsilon") or keys
        return "; ".join(_change(key, recorded.get(key), self.values.get(key)) for key in shown[:5])


def _change(key: str, old: object, new: object) -> str:
    if all(str(value).startswith(CONTENT) for value in (old, new)):
        if key.startswith("method."):
            remedy = "To repeat only its runs, delete their folders under runs/, and any under tuning/"
            return f"the file of method '{key.split('.')[1]}' has changed. {remedy}"
        return f"the content of {key} has changed"
    if key == CORRECTIONS:
        return f"it was made {'with' if old else 'without'} corrections"
    was, now = ("not set" if value is None else json.dumps(value) for value in (old, new))
    return f"{key} was {was} and is now {now}"
