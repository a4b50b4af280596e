"""`fedgeom.fit` for real sites, `fedgeom.run` for simulated studies, and the `Run` that opens a result."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedgeom.api.model import Model, load
from fedgeom.config.study import DEFAULT_METHOD, Study
from fedgeom.data.readers.in_memory import package_of
from fedgeom.outputs.audit_csv import read_audit
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.lifecycle import CHECKPOINT_SECONDS, RunOptions, launch_run
from fedgeom.pipeline.tracking import trackers
from fedgeom.reports import notebook
from fedgeom.simulation.executor import Executor
from fedgeom.simulation.launch import launch_study
from fedgeom.simulation.presets import open_study
from fedgeom.simulation.shards import Shard
from fedgeom.utils.errors import FedgeomError, InputError, unknown
from fedgeom.utils.progress import Progress

if TYPE_CHECKING:
    import pandas


class Run:
    """The output folder of a finished run. `fit` returns one, and `Run(folder)` opens any.

    In a notebook, a `Run` is displayed as a short summary of its scores, sites and warnings.

    Args:
        folder: The output folder of `fit`, or one of a study's runs.

    Attributes:
        folder (pathlib.Path): The same folder, as a path.

    Raises:
        InputError: If the folder holds no finished run.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._files = RunFolder(self.folder.absolute())  # Files are read later, perhaps after a change of folder.
        self._module: Any = None
        if not self._files.finished:
            raise InputError(f"{self.folder} is not the folder of a finished run.")

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json: the classes, each site's figures, the test scores, warnings and settings."""
        return self._files.read_summary()

    @cached_property
    def model(self) -> Model:
        """The run's model, which is loaded from `model/` at first use."""
        return load(self._files.model, module=self._module)

    def site_model(self, site: str) -> Model:
        """Return the model that was adapted to one site, or trained for it alone.

        Args:
            site: The site's name.

        Returns:
            The model in `sites/<site>/model`.

        Raises:
            InputError: If the run has no such site, or made no model for it.
        """
        if not self._files.site_model(self._site(site)["name"]).exists():
            raise InputError(f"This run made no model for '{site}'. {DEFAULT_METHOD} does, on embeddings or a table.")
        return load(self._files.site_model(site), module=self._module)

    def audit(self, site: str) -> list[dict[str, Any]]:
        """Return the audit of one site's labels, as in its audit.csv.

        Args:
            site: The site's name.

        Returns:
            A dictionary for each of the site's rows, the most suspect first. It has the row's `id`, its `label`, the
            `suggested` class, the score `p_wrong` that the label is wrong, and whether it is `flagged` for review.

        Raises:
            InputError: If the run has no such site, or its method does not judge labels.
        """
        entry = self._site(site)
        if "federation" in self.summary["settings"] and not self._files.audit(site).exists():
            raise InputError(f"{self.folder} is a coordinator's folder. Each site's audit is in that site's folder.")
        if "flagged" not in entry:
            raise InputError(f"Method '{self.summary['method']}' does not judge labels. Use {DEFAULT_METHOD}.")
        return read_audit(self._files.audit(site), entry["samples"])

    def audit_frame(self, site: str | None = None) -> "pandas.DataFrame":
        """Return the audit as a pandas DataFrame.

        Args:
            site: A site's name. By default, the rows of all sites are returned.

        Returns:
            A row for each audited row, the most suspect first. The columns are `site` and those of audit.csv, which
            include `id`, `label`, `suggested`, `p_wrong` and `flagged`. Ids and labels are strings.

        Raises:
            InputError: If the run has no such site, or does not hold its audit.
            FedgeomError: If pandas is not installed.
        """
        try:
            import pandas
        except ImportError:
            raise FedgeomError("audit_frame needs pandas. Install it, or use audit, which returns a list.") from None
        names = [entry["name"] for entry in self.summary["sites"]] if site is None else [site]
        frame = pandas.DataFrame([{"site": name, **row} for name in names for row in self.audit(name)])
        return frame.astype({"benefit": float}).sort_values(
            "p_wrong", ascending=False, kind="stable", ignore_index=True
        )

    def __repr__(self) -> str:
        return notebook.as_text(self.summary, self.folder)

    def _repr_html_(self) -> str:
        return notebook.as_html(self.summary, self.folder)

    def _site(self, name: str) -> dict[str, Any]:
        sites = {entry["name"]: entry for entry in self.summary["sites"]}
        if name not in sites:
            raise unknown("site", name, sites)
        return sites[name]


def fit(
    sites: Any,
    *,
    out: str | os.PathLike[str],
    method: str | type = DEFAULT_METHOD,
    model: Any = None,
    test: Any = None,
    site_tests: Mapping[str, Any] | None = None,
    encoder: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    label_column: str = "label",
    text_column: str | None = None,
    site_column: str | None = None,
    group_column: str | None = None,
    corrections: Any = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    tensorboard: str | os.PathLike[str] | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
) -> Run:
    """Train one model on the sites' data, and audit their labels, as `fedgeom fit` does.

    The same call on the same `out` resumes an interrupted run, or returns the finished one.

    Example:
        ```python
        run = fedgeom.fit({"north": "north/", "south": "south.csv"}, out="orchard")
        suspects = [row for row in run.audit("north") if row["flagged"]]
        ```

    Args:
        sites: Each site's data by its name, or a list of paths, which then name the sites. Data is a path, a pair
            `(inputs, labels)`, a dictionary of columns, a pandas table or a Hugging Face data set.
        out: The output folder.
        method: A name from `list_methods`, `FILE.py:CLASS`, or a subclass of `fedgeom.extend.Method`. The default
            is `fedjoint`.
        model: An architecture's name. The default is a linear head on a frozen encoder. A network such as
            `resnet18`, or a PyTorch module from images to features, is trained from the pixels.
        test: Labelled data on which to score the model. No method sees it.
        site_tests: Test data of single sites, by site name. It measures what each gained by joining, which is
            otherwise estimated out of fold. Without `test`, they are also scored together in its place.
        encoder: The name of an encoder on the Hugging Face hub, or a folder that holds one. The default is
            `facebook/dinov2-small`, or for texts `sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2`.
        image_size: The side in pixels to which images are stretched for the encoder. Smaller is faster.
        label_column: The column that holds a table's labels.
        text_column: The column of free text to learn from, if the table has other columns that could be used.
        site_column: The column that divides one table into sites.
        group_column: The column that names each row's patient or object. A group's rows stay in one fold.
        corrections: A file that a review page saved, a table with its columns, or a list of either.
        seed: The seed of every random draw.
        settings: Any keys of a study file, such as `{"train.rounds": 50}`. They take precedence over the arguments.
        overwrite: Whether to remove what fedgeom wrote in `out`, and start again.
        progress: Whether to show progress and warnings on standard error.
        checkpoint_seconds: The number of seconds between checkpoints, which is 10 by default.
        tensorboard: A folder for TensorBoard's logs, which need the extra `[tensorboard]`.
        callback: A function to call after each round. It gets a dictionary with that round's line of rounds.jsonl,
            and the entries `run`, `method` and `seed`.

    Returns:
        The finished run, with its summary, its model and each site's audit.

    Raises:
        InputError: If the data or settings cannot be used, or `out` holds a run with other data or settings.
        DivergedError: If training reaches a number that is not finite.
        FedgeomError: If another process is using `out`.
    """
    columns = {"label_column": label_column, "site_column": site_column, "group_column": group_column}
    reviews = [] if corrections is None else corrections if isinstance(corrections, list | tuple) else [corrections]
    tables = {
        "methods": [method],
        "seeds": [seed],
        "data": {
            "sites": named_sites(sites),
            "test": test,
            "site_tests": dict(site_tests or {}) or None,
            "corrections": list(reviews),
            "text_column": text_column,
            **columns,
        },
        "encoder": {"name": encoder, "image_size": image_size},
    }
    chosen = {} if model is None else {"model.name": model}
    study = Study(tables, Path()).with_overrides(chosen | dict(settings or {}))
    with trackers(callback, tensorboard) as tracker:
        options = RunOptions(Progress(progress), overwrite, checkpoint_seconds, tracker)
        finished = Run(launch_run(study, Path(out), options).path)
    finished._module = getattr(study.runs()[0].model, "source", None)
    return finished


def run(
    study: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    engine: str = "local",
    address: str | None = None,
    workers: int | None = None,
    spread: str | None = None,
    shard: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    tensorboard: str | os.PathLike[str] | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
) -> list[dict[str, Any]]:
    """Simulate sites and wrong labels, and compare methods on them, as `fedgeom run` does.

    Only the runs that `out` lacks are made, so a study may be resumed or extended.

    Example:
        ```python
        rows = fedgeom.run("study.toml", out="results", settings={"seeds": [0, 1, 2]})
        ```

    Args:
        study: A study file, a name from `list_presets`, or a dictionary with the shape of a study file.
        out: The output folder, which gets a folder for each run, results.csv and a report.
        settings: Keys that take precedence over the study's, such as `{"train.rounds": 50}`.
        engine: `local` works in this process, and `ray` spreads the work over cores, GPUs and machines.
        address: The `HOST:PORT` of a Ray cluster to join. By default one is started on this machine.
        workers: The most Ray workers to use at once. The default is one for each core or GPU.
        spread: Whether a Ray worker gets whole `runs`, or some `sites` of one. The default is `sites` for a lone run.
        shard: A part of the runs, such as `3/8`. Other processes may make the other parts in the same folder.
        overwrite: Whether to remove what fedgeom wrote in `out`, and start again.
        progress: Whether to show progress and warnings on standard error.
        checkpoint_seconds: The number of seconds between checkpoints, which is 10 by default.
        tensorboard: A folder for TensorBoard's logs, which need the extra `[tensorboard]`.
        callback: A function to call after each round. It gets a dictionary with that round's line of rounds.jsonl,
            and the entries `run`, `method` and `seed`.

    Returns:
        The rows of results.csv, one for each run. A run that diverges does not stop the others, and its row has the
        `status` `failed`.

    Raises:
        InputError: If the study or its data cannot be used, or `out` holds runs with other data or settings.
        FedgeomError: If another process is using `out`.
    """
    executor, part = Executor(engine, address, workers, spread), None if shard is None else Shard.named(shard)
    base = open_study(study if isinstance(study, Mapping) else Path(study))
    with trackers(callback, tensorboard) as tracker:
        options = RunOptions(Progress(progress), overwrite, checkpoint_seconds, tracker)
        return launch_study(base.with_overrides(settings or {}), Path(out), options, executor, part)


def named_sites(sites: Any) -> dict[str, Any]:
    """Return the data of each site by its name, from any of the forms that `fit` takes."""
    if isinstance(sites, Mapping):
        if package_of(sites) == "datasets":
            raise InputError("A data set's splits are not sites. Give one split for each, such as data['train'].")
        return {str(name): source for name, source in sites.items()}
    named: dict[str, Any] = {}
    is_pair = isinstance(sites, tuple) and len(sites) == 2 and hasattr(sites[0], "__array__")
    is_list = isinstance(sites, Sequence) and not isinstance(sites, str) and not is_pair
    for place, source in enumerate(sites if is_list else [sites]):
        name, data = _name_and_path(source) if isinstance(source, str | os.PathLike) else (f"site-{place}", source)
        if name in named:
            raise InputError(f"{named[name]} and {data} would both be site '{name}'. Name each as NAME=PATH.")
        named[name] = data
    return named


def _name_and_path(source: str | os.PathLike[str]) -> tuple[str, Path]:
    """Split `NAME=PATH`, or else name the site after its file or folder."""
    name, equals, rest = os.fspath(source).partition("=")
    path = Path(source)
    if name and equals and rest and not path.exists():
        return name, Path(rest)
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
    return whole.name if whole.is_dir() else whole.stem.removesuffix(".tar"), path
