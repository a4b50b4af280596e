"""The last exchange of every run, in which each site receives the model and audits its labels.

`methods/recipe.py` adds it after the stages of every method.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.core.samples import Audit
from fedgeom.core.stage import Exchange, Judge, Outcome, Stage, State, Visit, local_weights, model_of
from fedgeom.utils.lazy import torch


class Closing(Stage):
    """Delivers the final model of `stages` to `sites`. Each keeps the model and its audit, and replies with nothing."""

    name = "closing"
    tolerates_absence = True

    def __init__(self, stages: Sequence[Stage], sites: Sequence[str]) -> None:
        self.uploads = {}
        self._stages = stages
        self.sites = sites
        self.judge = next((stage for stage in reversed(stages) if isinstance(stage, Judge)), None)

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        """Send every site the final model, with the brief of the run's judge if it has one."""
        if number > 0:
            return None
        brief = self.judge.brief(state) if self.judge else {}
        if "model" in brief:
            raise TypeError("A judge's `brief` cannot have the entry 'model', which carries the final weights.")
        return Exchange(self.sites, {"model": model_of(self._stages, state), **brief})

    def apply(self, state: State, number: int, replies: Record) -> Record:
        """Return an empty record, since no site sends anything."""
        return {}

    def site_step(self, visit: Visit) -> Outcome:
        """Keep the model, completed by the site's personal tensors, and the audit of the site's real rows."""
        kept = {"model": visit.message["model"] | local_weights(visit.memory)}
        if self.judge:
            audit = self.judge.audit(replace(visit, message=visit.message | kept)).trusting_review(visit.samples)
            real = visit.samples.real
            kept["audit"] = {name: part[:real] if torch.is_tensor(part) else part for name, part in vars(audit).items()}
        return Outcome({}, kept)


def audit_in(memory: Mapping[str, Record]) -> Audit | None:
    """Return the audit that the closing exchange left in a site's memory, or None if the method judges no labels."""
    kept = memory[Closing.name]
    return Audit(**kept["audit"]) if "audit" in kept else None
