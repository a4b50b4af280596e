"""The sites of one run: which rows each holds, and with which labels."""

from __future__ import annotations

from dataclasses import dataclass, replace

from fedgeom.config.run import RunSettings
from fedgeom.core.random import Key
from fedgeom.core.samples import UNREVIEWED, Samples
from fedgeom.data.groups import SiteRows, fold_groups, rows_by_value
from fedgeom.data.synthetic.noise import Population
from fedgeom.data.synthetic.splits import ByColumn
from fedgeom.methods.base import Task
from fedgeom.pipeline.featurize import Corpus, image_size, load_corpus, site_column
from fedgeom.utils import scratch
from fedgeom.utils.lazy import np, torch
from fedgeom.utils.progress import Progress

POOLED = "pooled"
"""The one site of a method that pools all rows."""


@dataclass(frozen=True)
class Federation:
    corpus: Corpus
    rows: SiteRows
    given: np.ndarray
    """The labels as the sites have them."""
    labels: np.ndarray
    """The same after any corrections."""
    truth: np.ndarray | None
    """Known in a simulation, or from a second column. It is for scoring only."""

    def task(self, run: RunSettings) -> Task:
        sites = tuple(self.rows)
        domains = sites if isinstance(run.split, ByColumn) and not run.recipe.host.pools else None
        shape, mixed_units = self.corpus.train.x.shape[1:], self.corpus.features is not None
        return Task(
            sites,
            self.corpus.classes,
            shape,
            run.model,
            run.train,
            domains,
            mixed_units,
            run.pixels,
            self.corpus.encoder,
        )

    def samples(self, site: str) -> Samples:
        rows, train = self.rows[site], self.corpus.train
        second = None if train.second_view is None else torch.from_numpy(train.second_view[rows])
        groups = fold_groups(train.hashes[rows], train.text["group"][rows] if "group" in train.text else None)
        samples = Samples(
            torch.from_numpy(train.x[rows]), torch.tensor(self.labels[rows]), torch.tensor(groups), second
        )
        samples = samples.with_inputs(
            scratch.mapped if scratch.is_large(train.x.nbytes) else torch.clone
        )  # Either is aligned.
        if self.corpus.review is None:
            return samples
        before = np.where(self.corpus.review.settled[rows], self.given[rows], UNREVIEWED)
        return replace(samples, before_review=torch.tensor(before))


class Federations:
    """Builds each run's federation, and shares the work between the runs of a study."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._corpora: dict[str, Corpus] = {}
        self._federations: dict[str, Federation] = {}

    def corpus(self, run: RunSettings) -> Corpus:
        key = repr((run.data.described(), run.encoder, image_size(run), site_column(run)))
        if key not in self._corpora:
            self._corpora[key] = load_corpus(run, self._progress)
        return self._corpora[key]

    def of(self, run: RunSettings) -> Federation:
        key = repr((id(self.corpus(run)), run.split, run.noise, run.seed))
        if key not in self._federations:
            self._federations[key] = federate(self.corpus(run), run)
        federation = self._federations[key]
        if run.recipe.host.pools:  # After the noise, so that it has the labels that the sites do.
            return replace(federation, rows={POOLED: np.concatenate(list(federation.rows.values()))})
        return federation


def federate(corpus: Corpus, run: RunSettings) -> Federation:
    """Split by the true labels, then corrupt. Neither depends on the method, so all see the same labels."""
    text, labels = corpus.train.text, corpus.class_numbers("label")
    truth = corpus.class_numbers("truth") if "truth" in text else labels
    if run.split is None:
        # Ordered by content, so that a site's result does not depend on the form that its data came in.
        rank = np.lexsort((labels, corpus.train.hashes)).argsort()
        rows = {site: own[rank[own].argsort()] for site, own in rows_by_value(text["site"]).items()}
    else:
        rows = run.split.deal(truth, corpus.classes, text.get("site"), Key(run.seed, "split"))
    population = Population(corpus.train.x.reshape(len(labels), -1), labels, len(corpus.classes), rows)
    known = run.split is not None or "truth" in text or run.noise.kind != "none"
    given = labels = run.noise.corrupt(population, Key(run.seed, "noise"))
    if review := corpus.review:
        labels = np.where(review.settled, review.labels, given)
        rows = {site: own[~review.excluded[own]] for site, own in rows.items()}
    return Federation(corpus, rows, given, labels, truth if known else None)
