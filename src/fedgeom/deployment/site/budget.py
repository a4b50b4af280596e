"""A site's lifetime privacy budget, kept in a ledger beside its key. `participation.py` charges each private run to it.

Runs compose as μ² = Σμᵢ². A run is charged in full before its first reply, and one that fails is not refunded.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from fedgeom.deployment.settings import Policy
from fedgeom.reports.wording import counted
from fedgeom.stats.gaussian_dp import epsilon_for, mu_for
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import read_json, write_json
from fedgeom.utils.settings import Positive, Settings

FORMAT = 1
_ROUNDING = 1e-9


class Charge(Settings):
    """One entry of the ledger."""

    run: str
    attempt: str
    """Drawn by the site when it begins a run afresh, so that a coordinator gains nothing by reusing a run's id."""
    mu: Positive
    time: str


@dataclass(frozen=True)
class Budget:
    """The ledger at `path`, and the limit that `policy` sets. Without a limit, runs are still recorded."""

    path: Path
    policy: Policy

    @classmethod
    def beside(cls, key_file: Path, policy: Policy) -> Budget:
        """Return the budget of the site that has this key."""
        return cls(key_file.with_suffix(".budget"), policy)

    def charges(self) -> list[Charge]:
        """Return every run that has been charged. A damaged ledger raises an `InputError`, and is never reset."""
        if not self.path.exists():
            return []
        try:
            return [Charge.model_validate(entry) for entry in read_json(self.path, FORMAT)["charges"]]
        except (KeyError, TypeError, ValidationError):
            raise InputError(f"The budget ledger {self.path} is damaged. Restore it from a copy.") from None

    def spent(self, further_mu: float = 0) -> float:
        """Return the ε of all charged runs together, and of one further run, at the policy's δ."""
        return epsilon_for(math.hypot(further_mu, *(charge.mu for charge in self.charges())), self.policy.delta)

    def balance(self) -> str:
        """Return a sentence on what has been spent."""
        limit = "it has no limit" if self.policy.epsilon is None else f"its limit is {self.policy.epsilon:g}"
        runs = counted(len(self.charges()), "private run")
        return f"In {runs}, this site has spent ε = {self.spent():.3g} at δ = {self.policy.delta:g}, and {limit}."

    def check(self, attempt: str, mu: float) -> bool:
        """Return whether this attempt is yet to be charged. Raise an `InputError` if that would overspend."""
        charges, limit = self.charges(), self.policy.epsilon
        if any((charge.attempt, charge.mu) == (attempt, mu) for charge in charges):
            return False
        total = math.hypot(mu, *(charge.mu for charge in charges))
        if limit is not None and total > mu_for(limit, self.policy.delta) * (1 + _ROUNDING):
            raise InputError(
                f"This run would take the site's ε from {self.spent():.3g} to {self.spent(mu):.3g}, and policy.epsilon "
                f"allows {limit:g} in all. Ask the coordinator for a smaller privacy.epsilon, or raise the limit."
            )
        return True

    def charge(self, run: str, attempt: str, mu: float) -> None:
        """Record the attempt unless it is recorded already. Sites that share the ledger take turns."""
        with FileLock(f"{self.path}.lock"):
            if self.check(attempt, mu):
                new = Charge(run=run, attempt=attempt, mu=mu, time=datetime.now(UTC).isoformat(timespec="seconds"))
                write_json(self.path, {"format": FORMAT, "charges": [c.model_dump() for c in (*self.charges(), new)]})
