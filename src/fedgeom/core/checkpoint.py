"""Where a run stands, so that the runner can resume it after a crash.

Records are stored as new versions beside the old ones. Progress is committed only when the ledger, one small file
that names the versions which belong together, is replaced.
"""

import copy
import operator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from fedgeom.core.engine import Engine
from fedgeom.core.record import Record, map_leaves
from fedgeom.core.stage import State
from fedgeom.core.store import Store, Versions
from fedgeom.utils.files import read_json, write_json

FORMAT = 2
"""Format 1 differs only in the records of fedjoint's fit, which that stage still reads."""
LEDGER = "ledger.json"
COSTS = ("exchanges", "bytes_up", "bytes_down", "seconds")


@dataclass
class Ledger:
    """A run's position, costs and scores. The field names are stored in checkpoints, so they are fixed."""

    stage: int = 0
    """The place of the current stage among the run's stages."""
    number: int = 0
    """The next exchange within that stage."""
    exchanges: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: float = 0.0
    by_site: Record = field(default_factory=dict)
    """Each site's part in the four costs above, by site name."""
    costs_before: Record = field(default_factory=dict)
    """All the costs above as they stood when the current stage began."""
    coordinator: Versions = field(default_factory=dict)
    """The current version of each stage's record."""
    sites: dict[str, Versions] = field(default_factory=dict)
    """The current versions of each site's memories and handouts."""
    rounds: list[Record] = field(default_factory=list)
    """The evaluator's scores. They are not part of the state, so no stage sees them."""

    def costs(self) -> Record:
        """Return a copy of the run's costs, with each site's under `by_site`."""
        return {name: copy.deepcopy(getattr(self, name)) for name in (*COSTS, "by_site")}

    def charge(self, costs: Record) -> None:
        """Add costs that have the form which `costs` returns."""
        for name, total in map_leaves(operator.add, self.costs(), costs).items():
            setattr(self, name, total)

    def charge_site(self, site: str, **costs: float) -> None:
        """Add costs to one site. Only traffic is added to the run's too, since sites may work side by side."""
        for name, cost in costs.items():
            self.by_site[site][name] += cost
            if name.startswith("bytes"):
                setattr(self, name, getattr(self, name) + cost)


class Checkpoint:
    """The ledger and the coordinator's records in a folder. If the folder has none, the run is at its start.

    Without a folder they stay in memory, and cannot be committed.
    """

    def __init__(self, folder: Path | None) -> None:
        self._path = path = folder and folder / LEDGER
        self._store = Store(folder and folder / "coordinator")
        self.ledger = Ledger(**read_json(path, FORMAT)["ledger"]) if path and path.exists() else Ledger()

    @property
    def state(self) -> State:
        """The current record of each stage that has begun, by stage name."""
        return self._store.checkout(self.ledger.coordinator)

    def update(self, stage: str, record: Record) -> None:
        """Make `record` the current one of this stage. It stays in memory until `commit`."""
        self._store.put(stage, self.ledger.number, record)
        self.ledger.coordinator[stage] = self.ledger.number

    def commit(self, engine: Engine) -> None:
        """Save the run as it stands: first the new versions, then the ledger, and only then remove the old versions."""
        assert self._path is not None
        engine.save(self.ledger.sites)
        self._store.save(self.ledger.coordinator)
        write_json(self._path, {"format": FORMAT, "ledger": asdict(self.ledger)})
        engine.prune(self.ledger.sites)
        self._store.prune(self.ledger.coordinator)
