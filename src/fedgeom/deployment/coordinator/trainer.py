"""Training at the coordinator, on sites that are elsewhere. `start.py` makes the trainer after the handshake."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from fedgeom.config.run import RunSettings
from fedgeom.core.checkpoint import Ledger
from fedgeom.core.closing import Closing
from fedgeom.core.engine import Request
from fedgeom.core.record import Record, Tensors
from fedgeom.core.schema import Schema, as_record, from_record
from fedgeom.core.stage import Findings, Judge, State, model_of
from fedgeom.data import checks
from fedgeom.data.dataset import Dataset
from fedgeom.data.names import in_natural_order
from fedgeom.data.readers.raw_dataset import RawDataset
from fedgeom.deployment.consent import reportable, site_entries
from fedgeom.deployment.coordinator.home import CoordinatorSettings
from fedgeom.deployment.coordinator.status import StatusFile
from fedgeom.engines.remote.engine import RemoteEngine
from fedgeom.engines.remote.messenger import Messenger
from fedgeom.evaluation.evaluator import Evaluator
from fedgeom.methods.base import Task
from fedgeom.methods.stages.alone import Alone
from fedgeom.models.classifier import Classifier
from fedgeom.models.encoders import Encoder
from fedgeom.outputs.run_folder import REPORT_WITHOUT_SIZES, RunFolder
from fedgeom.pipeline import report_data
from fedgeom.pipeline.featurize import featurize
from fedgeom.pipeline.featurizers.encoder import can_give_layers
from fedgeom.pipeline.identity import identify
from fedgeom.pipeline.read import read_held_out
from fedgeom.pipeline.result import Result
from fedgeom.pipeline.summary import summarise
from fedgeom.pipeline.train import Trainer, cautions_for, check_run
from fedgeom.pipeline.write import RunWriter
from fedgeom.utils.errors import DivergedError, InputError, quote_names
from fedgeom.utils.lazy import np
from fedgeom.utils.progress import Progress

_LEARNT_FROM = 20
"""A class with fewer rows over all sites is learnt so poorly that its right labels would often look wrong."""
_NO_SHARED_MODEL = "Each site ends with a model of its own, so the coordinator has none to save or to score."


class CoordinatorTrainer(Trainer):
    """Trains over a network, and commits after every exchange. Call `claim` and `connect` before `train`.

    `agreed` is what the handshake settled, with the run's `id`.
    """

    engine: RemoteEngine

    def __init__(
        self, settings: CoordinatorSettings, sites: Sequence[str], agreed: Record, folder: RunFolder, progress: Progress
    ) -> None:
        run, shape, features = settings.run, tuple(agreed["shape"]), from_record(agreed)
        sources, warnings = read_held_out(run.data, features, settings.classes)
        encoder = _agreed_encoder(settings, agreed, run.reads_layers and all(map(can_give_layers, sources.values())))
        shape = (sum(encoder.widths),) if encoder and encoder.widths else shape
        task = Task(
            tuple(sites), settings.classes, shape, run.model, run.train, None, bool(features), run.pixels, encoder
        )
        task = replace(task, has_gaps=bool(features and features.needs_imputation))
        held_out, about_rows = _featurize_held_out(sources, run, task, features, progress)
        check_run(run, task, held_out)
        super().__init__(run, task, features, held_out, folder, progress)
        self._table = {"table": as_record(features)} if features else {}
        self.agreed, self._federation = agreed, settings.federation
        self._warnings = [*agreed.get("warnings", ()), *warnings, *about_rows, *cautions_for(run, task)]
        has_local = any(role.policy == "local" for role in task.network.roles.values())
        self._has_model = not (has_local or any(isinstance(stage, Alone) for stage in self.stages))
        if not self._has_model:
            self.evaluator = Evaluator(task.classes, {})
            self._warnings.append(_NO_SHARED_MODEL)

    def claim(self) -> None:
        """Make the folder this run's. The federation's classes are part of its identity."""
        identity = identify(self.run, {role: data.digest() for role, data in self.held_out.items()}, self.task.encoder)
        identity = replace(identity, values=identity.values | {"federation.classes": list(self.task.classes)})
        RunWriter(self.run, self.folder, self.progress).claim(identity, self.task.sites, deployment=self.agreed)

    def connect(self, messenger: Messenger, status: StatusFile) -> None:
        """Reach the sites through `messenger`, and report progress to `status`."""
        ledger, self._status = self.checkpoint.ledger, status
        self.engine = RemoteEngine(
            messenger, self.stages, self._federation, ledger, self.folder.checkpoint, self._attachments
        )
        status.update(exchanges=ledger.exchanges, planned=self.planned_exchanges)

    def train(self, on_rounds: Callable[[Sequence[Record]], None]) -> Result:
        """Print the warnings, and then resume or start the run."""
        for warning in self._warnings:
            self.progress.warn(warning)
        try:
            return super().train(on_rounds)
        except DivergedError as error:  # No restart can mend it, and the exit status must tell a service manager so.
            raise InputError(f"{error} Then pass --overwrite.") from None

    def advanced(self, ledger: Ledger) -> None:
        super().advanced(ledger)
        self._status.update(exchanges=ledger.exchanges)

    def report_data(self) -> Record:
        sites = site_entries(self.agreed["rows"], self.engine.disclosed, len(self.task.classes))
        data = report_data.at_start(self.run, self.task, sites, self.planned_exchanges, self._warnings)
        del data["settings"]["data"]["sites"]
        data["settings"]["federation"] = self._federation.model_dump()
        return data | ({"format": REPORT_WITHOUT_SIZES} if self.run.privacy.is_on else {})

    def result(self, state: State) -> Result:
        model, data, ledger = self._final(model_of(self.stages, state)), self.report_data(), self.checkpoint.ledger
        found = reportable([stage.findings(state) for stage in self.stages], self.task.sites, self.engine.disclosed)
        findings = [Findings(warnings=[*self._warnings, *self._gaps()]), *found]
        sites = [{key: value for key, value in site.items() if key != "labels"} for site in data["sites"]]
        scores = self.evaluator.final_scores({None: model}, ledger.rounds)
        summary = summarise(self.run, model, sites, ledger.costs(), findings, scores) | {"settings": data["settings"]}
        data |= {"costs": ledger.by_site, "audited": any(isinstance(stage, Judge) for stage in self.stages)}
        data |= self.evaluator.tallies({None: model})
        return Result({None: model} if self._has_model else {}, summary, data, ledger.rounds)

    def _final(self, weights: Tensors) -> Classifier:
        return self.finalize(self.classifier(weights), np.array(self.task.classes))

    def _attachments(self, request: Request) -> Record:
        """Every message carries any signed keys, so that a restarted site needs nothing else."""
        keys = {"keys": self.agreed["keys"]} if self.run.privacy.secure_sums else {}
        return self._table | keys | ({"ending": self._ending(request)} if request.stage == Closing.name else {})

    def _ending(self, request: Request) -> Record:
        """With the final model, each site gets its threshold, its scores, and which classes it has learnt."""
        model = self._final(request.message["model"])
        scores = self.evaluator.final_scores({None: model}, self.checkpoint.ledger.rounds)
        learnt = [count >= _LEARNT_FROM for count in self._label_counts() or [0] * len(self.task.classes)]
        return {"threshold": model.decision, "scores": scores, "learnt": learnt}

    def _gaps(self) -> Iterator[str]:
        """Yield a warning for the sites and classes that training went without."""
        for site, missed in self.engine.missed.items():
            if missed:
                no_result = " It got no model and no audit." * (site not in self.engine.disclosed)
                yield f"The run went on without '{site}' in {len(missed):,} of its exchanges.{no_result}"
        rows = zip(self.task.classes, self._label_counts(), strict=False)
        if unseen := [name for name, count in rows if not count]:
            yield f"No site trained on {quote_names(unseen)}, so the model cannot recognise it. See policy.min_rows."

    def _label_counts(self) -> list[int]:
        """Return the rows of each class as the first stage to count them found them, or nothing if none has."""
        state = self.checkpoint.state
        counts = (stage.label_counts_in(state[stage.name]) for stage in self.stages if stage.name in state)
        return next((found.tolist() for found in counts if found is not None), [])


def named_encoder(settings: CoordinatorSettings) -> Encoder | None:
    """Return the encoder that the settings name, or None if they leave it to the sites' data."""
    return settings.run.encoder.encoder() if settings.run.encoder.names_encoder else None


def _agreed_encoder(settings: CoordinatorSettings, agreed: Record, layers: bool) -> Encoder | None:
    """Return the encoder, pooled as the sites began, and with `layers` including the inner layers that all have."""
    if not agreed["encoder"]:
        return named_encoder(settings)
    at_sites = Encoder.from_record(agreed["encoder"], "run.json")
    encoder = settings.run.encoder.encoder(at_sites) if settings.run.encoder.names_encoder else at_sites
    return replace(encoder, widths=at_sites.widths if layers else ())


def _featurize_held_out(
    sources: Mapping[str, RawDataset],
    run: RunSettings,
    task: Task,
    features: Schema | None,
    progress: Progress,
) -> tuple[dict[str, Dataset], list[str]]:
    """Featurize the coordinator's own data as the sites did theirs, and return it with warnings."""
    held_out = featurize(sources, run, features, task.encoder, progress)
    warnings = [warning for data in held_out.values() for warning in (*checks.skipped_rows(data), *data.warnings)]
    for role, data in held_out.items():
        if data.x.shape[1:] != task.shape:
            raise InputError(f"{data.origin} has inputs of shape {data.x.shape[1:]}, and the sites have {task.shape}.")
        if unknown := in_natural_order(set(data.text["label"]) - set(task.classes)):
            warnings.append(
                f"The {role} data has {quote_names(unknown)}, which the federation does not, and so always misses."
            )
    return held_out, warnings
