"""A run from the handshake on, at the coordinator: its exchanges, and then its model and report."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fedgeom.core.checkpoint import Checkpoint, Ledger
from fedgeom.core.closing import Closing
from fedgeom.core.record import Record, Tensors
from fedgeom.core.runner import Runner
from fedgeom.core.site import Request
from fedgeom.core.stage import Findings, Judge, Stage, State, model_of
from fedgeom.deployment.coordinator.home import CoordinatorSettings
from fedgeom.deployment.coordinator.status import StatusFile
from fedgeom.deployment.disclosure import showable, site_entries
from fedgeom.engines.remote.engine import Messenger, RemoteEngine
from fedgeom.evaluation.evaluator import Evaluator
from fedgeom.methods.base import Task
from fedgeom.methods.stages.alone import Alone
from fedgeom.models.classifier import Classifier
from fedgeom.models.encoders import DEFAULT_ENCODER, Encoder
from fedgeom.outputs.identity import Identity
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline import report_data
from fedgeom.pipeline.featurize import load_held_out
from fedgeom.pipeline.summary import summarise
from fedgeom.pipeline.write import completed, conclude, save_models
from fedgeom.reports.run_facts import RunFacts
from fedgeom.utils.errors import DivergedError, InputError, quote_names
from fedgeom.utils.files import write_json
from fedgeom.utils.lazy import np
from fedgeom.utils.progress import Progress

_LEARNT_FROM = 20
"""Rows in all, under which a class's right labels look wrong too often."""
_NO_SHARED_MODEL = "Each site ends with a model of its own, so the coordinator has none to save or to score."


@dataclass
class CoordinatorTrainer:
    terms: CoordinatorSettings
    sites: Sequence[str]
    agreed: Record
    """What the handshake settled, and the run's `id`."""
    folder: RunFolder
    progress: Progress

    def __post_init__(self) -> None:
        self.run, agreed = self.terms.run, self.agreed
        features = agreed["features"] and tuple(agreed["features"])
        encoder = named_encoder(self.terms) or (
            agreed["encoder"] and Encoder.from_record(agreed["encoder"], "run.json")
        )
        run, classes, shape = self.run, self.terms.classes, tuple(agreed["shape"])
        self.task = Task(
            tuple(self.sites), classes, shape, run.model, run.train, None, bool(features), run.pixels, encoder
        )
        run.recipe.check(self.task)
        self.stages: Sequence[Stage] = run.recipe.stages(self.task)
        self.held_out, warnings = load_held_out(run, self.task, features, self.progress)
        validation = self.held_out.get("validation")
        run.decision.check(classes, None if validation is None else list(validation.text["label"]))
        self.warnings = [*warnings, *run.recipe.cautions(self.task), *[_NO_SHARED_MODEL] * (not self.has_model)]
        self.evaluator = Evaluator(classes, self.held_out if self.has_model else {})
        self.blank = Classifier(classes, run.model, self.task.network, {}, features, encoder)

    @cached_property
    def has_model(self) -> bool:
        local = any(role.policy == "local" for role in self.task.network.roles.values())
        return not (local or any(isinstance(stage, Alone) for stage in self.stages))

    def claim(self) -> None:
        identity = Identity.of_content(
            self.run, {role: own.digest() for role, own in self.held_out.items()}, self.task.encoder
        )
        identity = replace(identity, values=identity.values | {"federation.classes": list(self.task.classes)})
        self.folder.claim(self.run, identity, self.sites, {"deployment": self.agreed})

    def make(self, post: Messenger, board: StatusFile) -> None:
        folder, checkpoint = self.folder, Checkpoint(self.folder.checkpoint)
        ledger, total = checkpoint.ledger, sum(stage.length for stage in self.stages)
        for warning in self.warnings:
            self.progress.warn(warning)
        if ledger.exchanges:
            self.progress.say(f"Resuming {folder.path} after exchange {ledger.exchanges} of {total}.")
        board.post(exchanges=ledger.exchanges, planned=total)
        engine = RemoteEngine(
            post,
            self.stages,
            self.terms.federation,
            ledger,
            folder.checkpoint,
            lambda request: self._enclosure(request, checkpoint),
        )
        write_json(folder.evidence, self._evidence({}), indent=None)
        with self.progress.bar(self.run.method, total) as show:
            watcher = _Watcher(self.blank, self.evaluator, folder, board, show)
            try:
                state = Runner(self.stages, self.sites, self.run.seed, engine, checkpoint, watcher, save_every=0).run()
            except DivergedError as error:  # No restart can mend it, and the exit status is to say so.
                raise InputError(f"{error} Then pass --overwrite.") from None
        self._finish(state, ledger, engine)

    def _model(self, weights: Tensors) -> Classifier:
        return completed(replace(self.blank, weights=weights), self.run, self.held_out, np.array(self.task.classes))

    def _enclosure(self, request: Request, checkpoint: Checkpoint) -> Record:
        """With the model, each site gets its threshold, its scores, and which classes it has seen enough of."""
        if request.stage != Closing.name:
            return {}
        model = self._model(request.message["model"])
        scores = self.evaluator.final_scores({None: model}, checkpoint.ledger.rounds)
        learnt = [count >= _LEARNT_FROM for count in _rows_by_class(checkpoint.state) or [0] * len(self.task.classes)]
        return {"ending": {"threshold": model.description()["decision"], "scores": scores, "learnt": learnt}}

    def _evidence(self, disclosed: Record) -> Record:
        sites = site_entries(self.agreed["rows"], disclosed, len(self.task.classes))
        known = report_data.at_start(
            self.run, self.task, sites, sum(stage.length for stage in self.stages), self.warnings
        )
        del known["settings"]["data"]["sites"]
        known["settings"]["federation"] = self.terms.federation.model_dump()
        return known

    def _gaps(self, state: State, engine: RemoteEngine) -> Iterator[str]:
        """The sites and classes that training went without."""
        for site, missed in engine.missed.items():
            if missed:
                empty_handed = " It got no model and no audit." * (site not in engine.disclosed)
                yield f"The run went on without '{site}' in {len(missed):,} of its exchanges.{empty_handed}"
        rows = zip(self.task.classes, _rows_by_class(state) or (), strict=False)
        if unseen := [name for name, count in rows if not count]:
            yield f"No site trained on {quote_names(unseen)}, so the model cannot recognise it. See policy.min_rows."

    def _finish(self, state: State, ledger: Ledger, engine: RemoteEngine) -> None:
        model, known = self._model(model_of(self.stages, state)), self._evidence(engine.disclosed)
        if self.has_model:
            save_models({None: model}, self.run, self.folder)
        found = showable([stage.findings(state) for stage in self.stages], self.sites, engine.disclosed)
        findings = [Findings(warnings=[*self.warnings, *self._gaps(state, engine)]), *found]
        sites = [{key: own for key, own in site.items() if key != "labels"} for site in known["sites"]]
        scores = self.evaluator.final_scores({None: model}, ledger.rounds)
        summary = summarise(self.run, model, sites, ledger.costs(), findings, scores)
        summary["settings"] = known["settings"]
        known |= {"costs": ledger.by_site, "audited": any(isinstance(stage, Judge) for stage in self.stages)}
        known |= self.evaluator.tallies({None: model})
        conclude(self.folder, self.run, RunFacts(known, ledger.rounds, summary))
        self.folder.drop_checkpoint()
        for warning in summary["warnings"]:
            self.progress.warn(warning)


@dataclass(frozen=True)
class _Watcher:
    blank: Classifier
    evaluator: Evaluator
    folder: RunFolder
    board: StatusFile
    show: Callable[[int], None]

    def score(self, model: Tensors) -> Record:
        return self.evaluator.round_scores({None: replace(self.blank, weights=model)})

    def advanced(self, ledger: Ledger) -> None:
        self.show(ledger.exchanges)
        self.board.post(exchanges=ledger.exchanges)

    def saved(self, ledger: Ledger) -> None:
        self.folder.write_rounds(ledger.rounds)


def named_encoder(terms: CoordinatorSettings) -> Encoder | None:
    """None if the settings leave it to the sites' data."""
    chosen = terms.run.encoder
    return (
        Encoder.named(chosen.name or DEFAULT_ENCODER, chosen.image_size) if chosen.name or chosen.image_size else None
    )


def _rows_by_class(state: State) -> list[int] | None:
    """As the first stage to count them found them, which is before any add-on has made rows up."""
    counts = (record.get("real_labels", record.get("labels")) for record in state.values())
    return next((own.tolist() for own in counts if own is not None), None)
