"""The last exchange of every run: each site receives the model, and audits its labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.core.samples import Audit
from fedgeom.core.stage import Exchange, Judge, Outcome, Stage, State, Visit, model_of, own_tensors
from fedgeom.utils.lazy import torch


class Closing(Stage):
    name = "closing"
    tolerates_absence = True

    def __init__(self, stages: Sequence[Stage], sites: Sequence[str]) -> None:
        self.uploads = {}
        self._stages = stages
        self.sites = sites
        self.judge = next((stage for stage in reversed(stages) if isinstance(stage, Judge)), None)

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        if number > 0:
            return None
        brief = self.judge.brief(state) if self.judge else {}
        return Exchange(self.sites, {"model": model_of(self._stages, state), **brief})

    def apply(self, state: State, number: int, replies: Record) -> Record:
        return {}

    def site_step(self, visit: Visit) -> Outcome:
        kept = {"model": visit.message["model"] | own_tensors(visit.memory)}
        if self.judge:
            audit = self.judge.audit(replace(visit, message=visit.message | kept)).trusting_review(visit.samples)
            real = visit.samples.real
            kept["audit"] = {name: own[:real] if torch.is_tensor(own) else own for name, own in vars(audit).items()}
        return Outcome({}, kept)


def audit_in(memory: Mapping[str, Record]) -> Audit | None:
    """The audit that the closing exchange left in a site's memory, if the method judges labels."""
    kept = memory[Closing.name]
    return Audit(**kept["audit"]) if "audit" in kept else None
