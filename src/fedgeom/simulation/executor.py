"""Where a study's runs are made: here in turn, or by Ray, with a run or some of a run's sites on each worker."""

from __future__ import annotations

import tempfile
import uuid
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fedgeom.config.data import SOURCES
from fedgeom.config.run import RunSettings
from fedgeom.core.record import Record
from fedgeom.core.stage import Stage
from fedgeom.data.dataset import Dataset
from fedgeom.methods.base import Task
from fedgeom.outputs.report_files import rounds_of
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.lifecycle import Job, RunOptions, execute
from fedgeom.pipeline.partition import Partition
from fedgeom.pipeline.tracking import tell
from fedgeom.utils.errors import DivergedError, InputError, unknown
from fedgeom.utils.files import write_bytes
from fedgeom.utils.progress import Progress
from fedgeom.utils.version import installed_version

if TYPE_CHECKING:
    from fedgeom.engines.ray.cluster import Cluster


Outcomes = Generator[tuple[Job, DivergedError | None], None, None]


@dataclass(frozen=True)
class Executor:
    """The flags `--engine`, `--address`, `--workers` and `--spread`, which are checked when it is made."""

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

    def execute_all(self, jobs: Sequence[Job], options: RunOptions) -> Outcomes:
        """Make the jobs' runs, and yield each as it ends, with its error if it diverged."""
        if self.engine == "local" or not jobs:
            yield from ((job, _error_of(partial(execute, job, options))) for job in jobs)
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
        stages = partial(_stages, _without_data(job.run), job.partition.task(job.run))
        with closing(WorkerPool(cluster, _device(job.run), stages)) as pool:
            error = _error_of(partial(execute, job, options, partial(RayEngine, pool)))
        yield job, error


def _stages(run: RunSettings, task: Task) -> list[Stage]:
    return run.recipe.stages(task)


def _without_data(run: RunSettings) -> RunSettings:
    """Replace data that was given from Python by its description, which is all that a worker needs of the settings."""
    described = run.data.described()
    sources = {name: described[name] for name in (*SOURCES, "corrections") if name in described}
    return replace(run, data=run.data.model_copy(update=sources))


def _run_by_run(cluster: Cluster, jobs: Sequence[Job], options: RunOptions) -> Outcomes:
    from fedgeom.engines.ray.cluster import ATTEMPTS, worn_out

    ray, waiting, attempts = cluster.ray, deque(jobs), Counter[Path]()
    running: dict[Any, Job] = {}
    sent: dict[int, Any] = {}
    work = ray.remote(max_retries=0, max_calls=0)(_work)
    quiet = replace(options, progress=Progress(shown=False), callback=None)

    def put_once(thing: Any, stand_in: Any = None) -> Any:
        if id(thing) not in sent:
            sent[id(thing)] = ray.put(thing if stand_in is None else stand_in)
        return sent[id(thing)]

    with _marker_file(jobs[0].folder.path.parent) as marker:
        while waiting or running:
            while waiting and len(running) < (workers := cluster.workers(_device(waiting[0].run)))[0]:
                job = waiting.popleft()
                train, held_out = job.partition.train, job.partition.held_out
                scored = put_once(held_out, {role: replace(data, images=()) for role, data in held_out.items()})
                data = put_once(train, replace(train, images=())), scored, [put_once(train.images)]
                running[work.options(**workers[1]).remote(_RemoteJob.of(job, marker), quiet, *data)] = job
            for reference in ray.wait(list(running), timeout=5)[0]:  # In the meantime, the cluster may have grown.
                job = running.pop(reference)
                try:
                    error, files = cluster.get(reference)
                except cluster.losses:
                    attempts[job.folder.path] += 1
                    if attempts[job.folder.path] == ATTEMPTS:
                        raise worn_out(f"the run {job.folder.path.name}") from None
                    options.progress.say(f"A worker was lost. Another takes over {job.folder.path.name}.")
                    waiting.appendleft(job)
                    continue
                for name in sorted(files, key=lambda name: name == job.folder.summary.name):  # That marks it finished.
                    write_bytes(job.folder.path / name, files[name])
                if options.callback:  # It stays in this process, so it hears of a worker's rounds only now.
                    for line in rounds_of(job.folder):
                        tell(options.callback, job.run, job.folder, line)
                yield job, error


@contextmanager
def _marker_file(folder: Path) -> Iterator[Path]:
    """Create a file that a worker can see only if it shares the output folder."""
    (path := folder.absolute() / f".marker-{uuid.uuid4().hex}").touch()
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


class _RemoteJob(NamedTuple):
    """A job without its data sets, which travel apart."""

    run: RunSettings
    partition: Record
    folder: Path
    manifest: bytes
    marker: Path
    release: str

    @classmethod
    def of(cls, job: Job, marker: Path) -> _RemoteJob:
        folder = job.folder
        partition = {name: value for name, value in vars(job.partition).items() if name not in ("train", "held_out")}
        return cls(
            _without_data(job.run),
            partition,
            folder.path.absolute(),
            folder.manifest.read_bytes(),
            marker,
            installed_version(),
        )


def _work(
    remote: _RemoteJob, options: RunOptions, train: Dataset, held_out: Mapping[str, Dataset], images: Sequence[Any]
) -> tuple[DivergedError | None, dict[str, bytes]]:
    """Make one run in a worker. If the run's folder is out of reach, use a temporary one and return its files."""
    import ray

    from fedgeom.engines.ray.cluster import ready_worker

    ready_worker(remote.release)
    if remote.run.report.pages:
        with suppress(ray.exceptions.RayError):  # The image files are out of reach, so its pages show no pictures.
            train = replace(train, images=ray.get(images[0]))
    partition = Partition(train, held_out, **remote.partition)
    if remote.marker.exists():
        return _error_of(partial(execute, Job(remote.run, partition, RunFolder(remote.folder)), options)), {}
    with tempfile.TemporaryDirectory() as place:
        folder = RunFolder(Path(place))
        folder.manifest.write_bytes(remote.manifest)
        error = _error_of(partial(execute, Job(remote.run, partition, folder), options))
        folder.drop_checkpoint()
        files = (path for path in folder.path.rglob("*") if path.is_file())
        return error, {path.relative_to(place).as_posix(): path.read_bytes() for path in files}
