"""Where a study's runs are made: here in turn, or by Ray, with a run or some of a run's sites to each worker."""

from __future__ import annotations

import tempfile
import uuid
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fedgeom.config.run import SOURCES, RunSettings
from fedgeom.core.record import Record
from fedgeom.core.stage import Stage
from fedgeom.methods.base import Task
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.featurize import Corpus
from fedgeom.pipeline.lifecycle import RunOptions, execute
from fedgeom.pipeline.partition import Federation
from fedgeom.utils.errors import DivergedError, InputError, unknown
from fedgeom.utils.files import write_bytes
from fedgeom.utils.progress import Progress
from fedgeom.utils.version import installed_version

if TYPE_CHECKING:
    from fedgeom.engines.ray.cluster import Cluster


class Job(NamedTuple):
    """A run whose folder is claimed."""

    run: RunSettings
    federation: Federation
    folder: RunFolder


Outcomes = Generator[tuple[Job, DivergedError | None], None, None]


@dataclass(frozen=True)
class Executor:
    engine: str = "local"
    address: str | None = None
    workers: int | None = None
    spread: str | None = None

    def __post_init__(self) -> None:
        if self.engine not in ("local", "ray"):
            raise unknown("engine", self.engine, ["local", "ray"])
        if self.spread not in (None, "runs", "sites"):
            raise unknown("way to spread", self.spread, ["runs", "sites"])
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers is {self.workers}, and should be at least 1.")
        if self.engine == "ray":
            import fedgeom.engines.ray  # noqa: F401 (it says so at once if Ray is missing)
        elif (self.address, self.workers, self.spread) != (None, None, None):
            raise InputError("--address, --workers and --spread are for Ray. Add --engine ray.")

    def carry_out(self, jobs: Sequence[Job], options: RunOptions) -> Outcomes:
        """Each job as it ends, with its error if it diverged."""
        if self.engine == "local" or not jobs:
            yield from ((job, _error_of(partial(execute, *job, options))) for job in jobs)
            return
        from fedgeom.engines.ray.cluster import connected

        with connected(self.address, self.workers) as cluster:
            cluster.send_by_value(part for job in jobs for part in job.run.recipe.parts)
            by_run = self.spread == "runs" if self.spread else len(jobs) > 1
            yield from (_run_by_run if by_run else _site_by_site)(cluster, jobs, options)


def _error_of(work: Callable[[], None]) -> DivergedError | None:
    try:
        work()
    except DivergedError as error:
        return error
    return None


def _device(run: RunSettings) -> str | None:
    return run.pixels.device if run.model.from_pixels else None


def _site_by_site(cluster: Cluster, jobs: Sequence[Job], options: RunOptions) -> Outcomes:
    from fedgeom.engines.ray.sites import RayEngine, WorkerPool

    for job in jobs:
        stages = partial(_stages, _without_data(job.run), job.federation.task(job.run))
        with closing(WorkerPool(cluster, _device(job.run), stages)) as crew:
            error = _error_of(partial(execute, *job, options, partial(RayEngine, crew)))
        yield job, error


def _stages(run: RunSettings, task: Task) -> list[Stage]:
    return run.recipe.stages(task)


def _without_data(run: RunSettings) -> RunSettings:
    """Settings may hold whole arrays. Their description says as much to a worker."""
    described = run.data.described()
    sources = {name: described[name] for name in (*SOURCES, "corrections") if name in described}
    return replace(run, data=run.data.model_copy(update=sources))


def _run_by_run(cluster: Cluster, jobs: Sequence[Job], options: RunOptions) -> Outcomes:
    from fedgeom.engines.ray.cluster import ATTEMPTS, worn_out

    ray, waiting, attempts = cluster.ray, deque(jobs), Counter[Path]()
    running: dict[Any, Job] = {}
    sent: dict[int, Any] = {}
    work, quiet = ray.remote(max_retries=0, max_calls=0)(_work), replace(options, progress=Progress(shown=False))

    def once(thing: Any, stand_in: Any = None) -> Any:
        if id(thing) not in sent:
            sent[id(thing)] = ray.put(thing if stand_in is None else stand_in)
        return sent[id(thing)]

    with _beacon(jobs[0].folder.path.parent) as beacon:
        while waiting or running:
            while waiting and len(running) < (workers := cluster.workers(_device(waiting[0].run)))[0]:
                job = waiting.popleft()
                corpus = job.federation.corpus
                data = once(corpus, _without_images(corpus)), [once(corpus.train.images)]
                running[work.options(**workers[1]).remote(_Errand.of(job, beacon), quiet, *data)] = job
            for reference in ray.wait(list(running), timeout=5)[0]:  # In the meantime, the cluster may have grown.
                job = running.pop(reference)
                try:
                    error, files = cluster.get(reference)
                except cluster.losses:
                    attempts[job.folder.path] += 1
                    if attempts[job.folder.path] == ATTEMPTS:
                        raise worn_out(f"the run {job.folder.path.name}") from None
                    options.progress.say(f"A worker was lost. {job.folder.path.name} goes to another.")
                    waiting.appendleft(job)
                    continue
                for name in sorted(files, key=lambda name: name == job.folder.summary.name):  # That marks it finished.
                    write_bytes(job.folder.path / name, files[name])
                yield job, error


@contextmanager
def _beacon(folder: Path) -> Iterator[Path]:
    """A file that a worker can see only if it shares the output folder."""
    (path := folder.absolute() / f".beacon-{uuid.uuid4().hex}").touch()
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


class _Errand(NamedTuple):
    """A job without its corpus, which travels apart."""

    run: RunSettings
    federation: Record
    folder: Path
    manifest: bytes
    beacon: Path
    release: str

    @classmethod
    def of(cls, job: Job, beacon: Path) -> _Errand:
        federation, folder = {name: own for name, own in vars(job.federation).items() if name != "corpus"}, job.folder
        return cls(
            _without_data(job.run),
            federation,
            folder.path.absolute(),
            folder.manifest.read_bytes(),
            beacon,
            installed_version(),
        )


def _without_images(corpus: Corpus) -> Corpus:
    held_out = {role: replace(own, images=()) for role, own in corpus.held_out.items()}
    return replace(corpus, train=replace(corpus.train, images=()), held_out=held_out)


def _work(
    errand: _Errand, options: RunOptions, corpus: Corpus, images: Sequence[Any]
) -> tuple[DivergedError | None, dict[str, bytes]]:
    """In a worker. If it cannot reach the run's folder, it works in one of its own and returns the files."""
    import ray

    from fedgeom.engines.ray.cluster import ready_worker

    ready_worker(errand.release)
    if errand.run.report.pages:
        with suppress(ray.exceptions.RayError):  # The image files are out of reach, so its pages show no pictures.
            corpus = replace(corpus, train=replace(corpus.train, images=ray.get(images[0])))
    in_folder = partial(execute, errand.run, Federation(corpus, **errand.federation))
    if errand.beacon.exists():
        return _error_of(partial(in_folder, RunFolder(errand.folder), options)), {}
    with tempfile.TemporaryDirectory() as place:
        folder = RunFolder(Path(place))
        folder.manifest.write_bytes(errand.manifest)
        error = _error_of(partial(in_folder, folder, options))
        folder.drop_checkpoint()
        files = (path for path in folder.path.rglob("*") if path.is_file())
        return error, {path.relative_to(place).as_posix(): path.read_bytes() for path in files}
