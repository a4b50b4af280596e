"""The third step of a run: which rows each site holds, and with which labels.

`load` reads, featurizes and checks a run's data. `Partition.split` then assigns the rows to sites, and in a
simulation corrupts their labels. A study does the first once for all its runs, through `Partitions`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedgeom.config.run import RunSettings
from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.core.samples import UNREVIEWED, Samples
from fedgeom.core.schema import Schema
from fedgeom.data import checks, extremes, one_hot
from fedgeom.data.columns import SiteTerms
from fedgeom.data.corrections.reading import read_corrections
from fedgeom.data.corrections.review import Review
from fedgeom.data.dataset import Dataset, concatenate
from fedgeom.data.groups import SiteRows, fold_groups, rows_by_value
from fedgeom.data.names import in_natural_order
from fedgeom.data.synthetic.hold_out import held_out_rows
from fedgeom.data.synthetic.noise import Population
from fedgeom.data.synthetic.split_file import read_split
from fedgeom.data.synthetic.splits import ByColumn, FromFile, Rule
from fedgeom.methods.base import Task
from fedgeom.models.encoders import Encoder
from fedgeom.pipeline import read
from fedgeom.pipeline.featurize import choose_encoder, featurize
from fedgeom.pipeline.identity import as_in_first_release
from fedgeom.pipeline.overview import lines, overview
from fedgeom.utils import scratch
from fedgeom.utils.lazy import np, torch
from fedgeom.utils.progress import Progress

POOLED = "pooled"
"""The name of the one site that holds all rows, before a split or for a method that pools them."""


@dataclass(frozen=True)
class Partition:
    """A run's data, and its division among the sites. Methods never see it: they get a `Task` and `Samples`."""

    train: Dataset
    """Every site's rows. Its text has `site` if the sites are real or come from a column."""
    held_out: Mapping[str, Dataset]
    """The `test` and `validation` data and each `site_tests.NAME`, as far as they were given."""
    classes: tuple[str, ...]
    features: Schema | None
    """The columns, if the inputs are a table's."""
    encoder: Encoder | None
    review: Review | None
    """The corrections, if there are any."""
    digests: Mapping[str, str]
    """A hash of each source and of the corrections, by its key in `[data]`."""
    warnings: Sequence[str]
    rows: SiteRows
    """Each site's row numbers in `train`."""
    given: np.ndarray
    """The class number of each row of `train`, as its site labelled it."""
    labels: np.ndarray
    """The same after any corrections."""
    truth: np.ndarray | None
    """The true classes, which are known in a simulation or from a second column. They are for scoring only."""
    by_domain: bool = False
    """Whether the split made a site of each domain."""
    text_column: str | None = None
    """The column from which the sites' texts were read, if they all call it the same."""

    def reading(self, run: RunSettings) -> Record:
        """Return the keys of `[data]` with which the run's model is to read later tables."""
        return run.data.reading | ({"text_column": self.text_column} if self.text_column else {})

    def split(self, run: RunSettings) -> Partition:
        """Assign the rows of freshly loaded data to the run's sites, and then apply its noise or the corrections.

        A simulated split goes by the true labels. Nothing here depends on the method, so all see the same labels.
        """
        text, truth = self.train.text, self.given if self.truth is None else self.truth
        before_noise, by_domain = self.given, isinstance(run.split, ByColumn)
        if isinstance(run.split, FromFile):
            rows, saved_labels, by_domain = read_split(Path(run.split.path), self.train, self.classes)
            before_noise = saved_labels if run.split.labels else before_noise
        elif isinstance(run.split, Rule):
            rows = run.split.assign(truth, self.classes, text.get("site"), Key(run.seed, "split"))
        else:
            # Rows are ordered by content, so that a site's result does not depend on the form that its data came in.
            rank = np.lexsort((self.given, self.train.hashes)).argsort()
            rows = {site: held[rank[held].argsort()] for site, held in rows_by_value(text["site"]).items()}
        inputs = self.without_layers().filled_inputs()
        population = Population(inputs.reshape(len(truth), -1), before_noise, len(self.classes), rows)
        given = labels = run.noise.corrupt(population, Key(run.seed, "noise"))
        if review := self.review:
            labels = np.where(review.settled, review.labels, given)
            rows = {site: held[~review.excluded[held]] for site, held in rows.items()}
        known = truth if run.is_simulated else self.truth
        return replace(self, rows=rows, given=given, labels=labels, truth=known, by_domain=by_domain)

    def holding_out(self, share: float, seed: int) -> Partition:
        """Return the partition on which a candidate is tuned, in which a share of the sites' rows is validation data.

        Those rows have the labels that their sites gave them. The test data and the true labels are left out.
        """
        train = self.train
        groups = fold_groups(train.hashes, train.text.get("group"))
        is_held = held_out_rows(groups, self.rows, share, Key(seed, "tuning"))
        by_site = {site: rows[is_held[rows]] for site, rows in self.rows.items()}
        held = np.concatenate(list(by_site.values()))
        # With its site as its domain, a row is scored by that site's model if a method has one for each.
        sites = np.repeat(np.array(list(by_site), object), [*map(len, by_site.values())])
        text = {"label": np.array(self.classes, object)[self.labels[held]], "domain": sites}
        validation = Dataset("The held-out rows", train.x[held], None, train.hashes[held], text, ())
        kept = {site: rows[~is_held[rows]] for site, rows in self.rows.items()}
        return replace(self, rows=kept, held_out={"validation": validation}, truth=None)

    def filled_inputs(self) -> np.ndarray:
        """Return all training inputs with a table's gaps filled, for simulating noise and drawing figures."""
        return one_hot.mean_filled(self.train.x) if self.features and self.features.needs_imputation else self.train.x

    def offered_to(self, run: RunSettings) -> Partition:
        """Return the data as the run's method is to see it, with any inner layers only if it reads them."""
        return self if run.reads_layers else self.without_layers()

    def without_layers(self) -> Partition:
        """Return the same data with only the encoder's pooled output. Nothing is copied."""
        if not (self.encoder and self.encoder.widths):
            return self
        width = self.encoder.widths[0]

        def pooled(data: Dataset) -> Dataset:
            x, *second = (view[:, :width] for view in data.views)
            return replace(data, x=x, second_view=second[0] if second else None)

        held_out = {role: pooled(data) for role, data in self.held_out.items()}
        return replace(self, train=pooled(self.train), held_out=held_out, encoder=self.encoder.without_layers())

    def task(self, run: RunSettings) -> Task:
        """Return what the coordinator and every site know before the first exchange."""
        sites = tuple(self.rows)
        domains = sites if self.by_domain and not run.recipe.host.pools else None
        shape, mixed_units = self.train.x.shape[1:], self.features is not None
        task = Task(sites, self.classes, shape, run.model, run.train, domains, mixed_units, run.pixels, self.encoder)
        return replace(task, has_gaps=bool(self.features and self.features.needs_imputation))

    def test_of(self, site: str) -> Dataset | None:
        """Return a site's own test data: what was given for it, or else the test rows whose domain has its name."""
        if (given := self.held_out.get(f"site_tests.{site}")) is not None:
            return given
        test = self.held_out.get("test")
        if test is None or not (rows := np.flatnonzero(test.text.get("domain", np.array([""])) == site)).size:
            return None
        return Dataset(test.origin, test.x[rows], None, test.hashes[rows], {"label": test.text["label"][rows]}, ())

    def samples(self, site: str) -> Samples:
        """Return one site's rows as tensors, without their ids or true labels."""
        rows, train = self.rows[site], self.train
        x, *second = (torch.from_numpy(view[rows]) for view in train.views)
        groups = fold_groups(train.hashes[rows], train.text["group"][rows] if "group" in train.text else None)
        samples = Samples(x, torch.tensor(self.labels[rows]), torch.tensor(groups), second[0] if second else None)
        # Either copy is aligned in memory, which keeps the rounding of matrix products the same in every run.
        samples = samples.with_inputs(scratch.mapped if scratch.is_large(train.x.nbytes) else torch.clone)
        if self.review is None:
            return samples
        before = np.where(self.review.settled[rows], self.given[rows], UNREVIEWED)
        return replace(samples, before_review=torch.tensor(before))


def load(
    run: RunSettings,
    progress: Progress,
    agreed_classes: Sequence[str] = (),
    terms: SiteTerms | None = None,
    layers: bool = False,
) -> Partition:
    """Read, featurize and check the run's data, and return it with all rows at one site.

    A real site passes the federation's `agreed_classes`, which it takes however few of them it holds. With
    `layers`, embeddings include the encoder's inner layers if every source can give them.
    """
    sources, warnings = read.read_sources(
        read.with_public_set(run.data, progress), run.site_column, agreed_classes, terms
    )
    corrections = [row for source in run.data.corrections for row in read_corrections(source, run.data)]
    named = (name for raw in read.training(sources).values() for name in raw.text["label"] if name)
    read.require_classes(named, agreed_classes)
    features = next(iter(sources.values())).features
    if run.split is None:
        progress.say(f"{checks.census(read.label_counts(sources))}\n\n{lines(overview(sources))}\n")
        if features and not terms:
            progress.say("\n".join([*features.describe(), ""]))
    encoder, about_encoder = choose_encoder(sources, run, layers)
    warnings += about_encoder
    for warning in warnings:  # Shown before the embedding, while a misspelling is still cheap to put right.
        progress.warn(warning)

    datasets = featurize(sources, run, features, encoder, progress)
    digests = {key: dataset.digest() for key, dataset in datasets.items()}
    if not features:
        stored = {key: dataset for key, dataset in read.training(datasets).items() if not dataset.is_featurized_here}
        datasets |= {key: extremes.without_extreme_embeddings(dataset) for key, dataset in stored.items()}
    train, held_out = concatenate([*read.training(datasets).values()]), read.held_out(datasets)
    read.require_classes(train.text["label"], agreed_classes)  # A class may have had only unusable images.
    classes = tuple(in_natural_order([*agreed_classes, *train.text["label"], *train.text.get("truth", ())]))
    review = Review.of(corrections, train, classes, run.data.rename_classes) if run.data.corrections else None
    corrected = review.applied_to(train.text["label"], classes) if review else train.text["label"]
    warnings += [
        *(warning for dataset in datasets.values() for warning in checks.skipped_rows(dataset)),
        *dict.fromkeys(warning for dataset in datasets.values() for warning in dataset.warnings),
        *(() if agreed_classes else checks.rare_classes(Counter(corrected))),
        *(() if agreed_classes else checks.emptied_classes(train.text["label"], corrected)),
        *checks.lookalike_classes(train, mixed_units=bool(features)),
        *(review.warnings if review else ()),
        *checks.few_groups(train),
        *checks.repeats_within_sites(train),
        *(
            warning
            for role, dataset in held_out.items()
            for warning in checks.overlaps(train, dataset, read.role_in_words(role))
        ),
        *(checks.other_units(train, features) if features else ()),
        *(extremes.extreme_cells(train, features) if features else ()),
    ]
    digests |= {"corrections": review.digest()} if review else {}
    labels = _class_numbers(train.text["label"], classes)
    truth = _class_numbers(train.text["truth"], classes) if "truth" in train.text else None
    rows = {POOLED: np.arange(len(train))}
    return Partition(
        train,
        held_out,
        classes,
        features,
        encoder,
        review,
        digests,
        warnings,
        rows,
        labels,
        labels,
        truth,
        text_column=read.text_column_of(sources),
    )


class Partitions:
    """Makes the partition of each run of a study. Runs with the same data, or the same split too, share the work.

    With `layers`, the data is loaded with the encoder's inner layers, because some run will read them. With
    `first_release`, inputs are made as that release made them whatever the settings say, so that its runs can go on.
    """

    def __init__(self, progress: Progress, layers: bool = False, first_release: bool = False) -> None:
        self._progress, self._layers, self._first_release = progress, layers, first_release
        self._loaded: dict[str, Partition] = {}
        self._split: dict[str, Partition] = {}

    def loaded(self, run: RunSettings) -> Partition:
        """Return the run's data before it is split."""
        key = repr((run.data.described(), run.encoder, run.image_size, run.site_column))
        if key not in self._loaded:
            run = as_in_first_release(run) if self._first_release else run
            self._loaded[key] = load(run, self._progress, layers=self._layers or run.reads_layers)
        return self._loaded[key]

    def of(self, run: RunSettings) -> Partition:
        """Return the run's partition."""
        key = repr((id(self.loaded(run)), run.split, run.noise, run.seed))
        if key not in self._split:
            self._split[key] = self.loaded(run).split(run)
        if (offered := f"{key} {run.reads_layers} {run.validation_share}") not in self._split:
            partition, share = self._split[key].offered_to(run), run.validation_share
            self._split[offered] = partition.holding_out(share, run.seed) if share else partition
        partition = self._split[offered]
        if run.recipe.host.pools:  # Rows are pooled after the noise, so that they have the labels that the sites do.
            return replace(partition, rows={POOLED: np.concatenate(list(partition.rows.values()))})
        return partition


def _class_numbers(names: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([numbers[name] for name in names], np.int64)
