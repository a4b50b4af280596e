"""Where a run stands. Replacing one small file is the only act that commits progress."""

import copy
import operator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from fedgeom.core.record import Record, map_leaves
from fedgeom.core.site import Engine
from fedgeom.core.stage import State
from fedgeom.core.store import Store, Versions
from fedgeom.utils.files import read_json, write_json

FORMAT = 1
LEDGER = "ledger.json"
COSTS = ("exchanges", "bytes_up", "bytes_down", "seconds")


@dataclass
class Ledger:
    stage: int = 0
    number: int = 0
    """The next exchange within that stage."""
    exchanges: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    seconds: float = 0.0
    by_site: Record = field(default_factory=dict)
    """Each site's part in those four."""
    costs_before: Record = field(default_factory=dict)
    """All the above costs, as they stood when this stage began."""
    coordinator: Versions = field(default_factory=dict)
    sites: dict[str, Versions] = field(default_factory=dict)
    rounds: list[Record] = field(default_factory=list)
    """The evaluator's scores. They are no part of the state, so no stage sees them."""

    def costs(self) -> Record:
        return {name: copy.deepcopy(getattr(self, name)) for name in (*COSTS, "by_site")}

    def charge(self, costs: Record) -> None:
        for name, total in map_leaves(operator.add, self.costs(), costs).items():
            setattr(self, name, total)

    def charge_site(self, site: str, **costs: float) -> None:
        """Sites may work side by side, so only their traffic adds to the run's."""
        for name, cost in costs.items():
            self.by_site[site][name] += cost
            if name.startswith("bytes"):
                setattr(self, name, getattr(self, name) + cost)


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self._path = folder / LEDGER
        self._store = Store(folder / "coordinator")
        self.ledger = Ledger(**read_json(self._path, FORMAT)["ledger"]) if self._path.exists() else Ledger()

    @property
    def state(self) -> State:
        return self._store.checkout(self.ledger.coordinator)

    def update(self, stage: str, record: Record) -> None:
        self._store.put(stage, self.ledger.number, record)
        self.ledger.coordinator[stage] = self.ledger.number

    def commit(self, engine: Engine) -> None:
        """New versions first, then the ledger that names them, and only then away with the old."""
        engine.save(self.ledger.sites)
        self._store.save(self.ledger.coordinator)
        write_json(self._path, {"format": FORMAT, "ledger": asdict(self.ledger)})
        engine.prune(self.ledger.sites)
        self._store.prune(self.ledger.coordinator)
