"""The fourth step of a run: drive the runner to the end, and return a `Result`. Only checkpoints are written here.

`LocalTrainer` trains on sites whose data are all at hand, and `CoordinatorTrainer` on sites that are elsewhere.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from fedgeom.config.run import RunSettings
from fedgeom.core.aggregation import PLAIN, Aggregation
from fedgeom.core.checkpoint import Checkpoint, Ledger
from fedgeom.core.engine import Engine
from fedgeom.core.record import Record, Tensors
from fedgeom.core.runner import Observer, ResultCache, Runner
from fedgeom.core.schema import Schema
from fedgeom.core.secure_sums import Keys, SecureSums
from fedgeom.core.stage import State
from fedgeom.data.dataset import Dataset
from fedgeom.evaluation.evaluator import Evaluator
from fedgeom.methods.base import Task
from fedgeom.models.classifier import Classifier
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.privacy import check_privacy, privacy_cautions, size_caution, smallest_cohorts, uses_masks
from fedgeom.pipeline.result import Result
from fedgeom.pipeline.tracking import Callback, tell
from fedgeom.utils.errors import FedgeomError
from fedgeom.utils.lazy import np, torch
from fedgeom.utils.progress import Progress


def aggregation_for(run: RunSettings, task: Task, keys: Keys | None = None) -> Aggregation:
    """Return how the run's replies are encoded and combined. The coordinator and every site each ask this.

    A real site passes the `keys` that it has exchanged. A simulation gets new ones, and a coordinator uses none.
    """
    if not uses_masks(run):
        return PLAIN
    return SecureSums(keys or Keys.simulated(task.sites), smallest_cohorts(task, run.recipe.stages(task)))


class Trainer(Observer, ABC):
    """Runs one method's stages, and observes them for the runner. A subclass supplies the engine and the result.

    Args:
        run: The run's settings.
        task: What every party knows of the run.
        features: The names of the columns, if the model learns from a table.
        held_out: The test and validation data, which only the evaluator sees.
        folder: The run's folder, which holds its checkpoint.
        progress: Where progress goes.
    """

    engine: Engine
    checkpoint_seconds: float = 0
    cache: ResultCache | None = None
    callback: Callback | None = None

    def __init__(
        self,
        run: RunSettings,
        task: Task,
        features: Schema | None,
        held_out: Mapping[str, Dataset],
        folder: RunFolder,
        progress: Progress,
    ) -> None:
        self.run, self.task, self.held_out, self.folder, self.progress = run, task, held_out, folder, progress
        self.stages = run.recipe.stages(task)
        self.planned_exchanges = sum(stage.length for stage in self.stages)
        self.aggregation = aggregation_for(run, task)
        self.evaluator = Evaluator(task.classes, held_out)
        self._untrained = Classifier(task.classes, run.model, task.network, {}, features, task.encoder)
        self.reading = run.data.reading

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """It is opened at first use, which must be after the folder has been claimed."""
        return Checkpoint(self.folder.checkpoint)

    @abstractmethod
    def report_data(self) -> Record:
        """Return what a report can show before any training."""

    @abstractmethod
    def result(self, state: State) -> Result:
        """Return the result of the run that ended in this state."""

    def train(self, on_rounds: Callable[[Sequence[Record]], None]) -> Result:
        """Resume or start, and run to the end. `on_rounds` gets the scores so far at each checkpoint and on exit."""
        ledger, total = self.checkpoint.ledger, self.planned_exchanges
        if ledger.exchanges:
            self.progress.say(f"Resuming {self.folder.path} after exchange {ledger.exchanges} of {total}.")
        runner = Runner(
            stages=self.stages,
            sites=self.task.sites,
            seed=self.run.seed,
            engine=self.engine,
            checkpoint=self.checkpoint,
            observer=self,
            save_every=self.checkpoint_seconds,
            cache=self.cache,
            aggregation=self.aggregation,
        )
        with self.progress.bar(self.run.method, total) as show:
            self._show, self._on_rounds, self._lines_told = show, on_rounds, len(ledger.rounds)
            try:
                state = runner.run()
            except torch.OutOfMemoryError:
                raise FedgeomError(
                    f"{self.task.hardware.device} ran out of memory. Lower train.batch_size or model.image_size, or "
                    "set pixels.tuned = false."
                ) from None
            except RuntimeError as error:  # PyTorch has no class of its own for the CPU's memory.
                if "allocate memory" in str(error):
                    raise MemoryError from None
                raise
            finally:
                self.saved(ledger)
        return self.result(state)

    def classifier(self, weights: Tensors) -> Classifier:
        """Return the run's model with these weights."""
        return replace(self._untrained, weights=weights)

    def finalize(self, model: Classifier, labels: np.ndarray) -> Classifier:
        """Add the decision threshold and the options for reading tables. `labels` are the training rows' names."""
        decision = self.run.decision
        labels = labels if self.run.privacy.epsilon is None else np.array(model.classes)  # They would be exact.
        rows = self.held_out.get("validation") if decision.sensitivity else None
        validation = None if rows is None else (model.probabilities(rows.x), rows.text["label"])
        threshold = decision.threshold_for(model.classes, model.weights["class_shares"].numpy(), labels, validation)
        return replace(model, threshold=threshold, reading=self.reading)

    # The runner's `Observer`.

    def score(self, model: Tensors) -> Record:
        return self.evaluator.round_scores({None: self.classifier(model)})

    def advanced(self, ledger: Ledger) -> None:
        self._show(ledger.exchanges)
        if self.callback:
            for line in ledger.rounds[self._lines_told :]:
                tell(self.callback, self.run, self.folder, line)
            self._lines_told = len(ledger.rounds)

    def saved(self, ledger: Ledger) -> None:
        self._on_rounds(ledger.rounds)


def check_run(run: RunSettings, task: Task, held_out: Mapping[str, Dataset]) -> None:
    """Raise an `InputError` if the method, the privacy settings or the decision settings cannot work in this task."""
    run.recipe.check(task)
    check_privacy(run, task)
    validation = held_out.get("validation")
    run.decision.check(task.classes, None if validation is None else list(validation.text["label"]))


def cautions_for(run: RunSettings, task: Task, x: np.ndarray | None = None) -> list[str]:
    """Return the warnings that the method and the privacy settings give in this task, with inputs `x` if at hand."""
    too_small = () if x is None else size_caution(run, task, len(x))
    return [*run.recipe.cautions(task), *privacy_cautions(run, task, x), *too_small]
