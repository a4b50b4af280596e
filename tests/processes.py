"""Work for other processes. Each is forked from one that has only made the imports, which saves seconds."""

import multiprocessing
import os
import signal

import fedgeom
from fedgeom.core import checkpoint
from fedgeom.core.progress import Progress
from fedgeom.core.record import decode, encode
from fedgeom.core.site import Request, Site
from fedgeom.core.store import Store
from fedgeom.study.federation import Federations
from fedgeom.study.study import Study

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["fedgeom", "torch", "torch._dynamo", "sklearn.metrics", "pyarrow.parquet"])


def exit_status_of(work, *arguments):
    process = _CONTEXT.Process(target=_with_environment, args=(dict(os.environ), work, *arguments))
    process.start()
    process.join()
    return process.exitcode


def _with_environment(environment, work, *arguments):
    os.environ.update(environment)
    work(*arguments)


def die_while_saving(study, settings, out, exchange):
    """Run a study, and die by SIGKILL once that exchange is on disk but not yet committed."""
    write_json = checkpoint.write_json

    def write_or_die(path, content):
        if content["ledger"]["exchanges"] == exchange:
            os.kill(os.getpid(), signal.SIGKILL)
        write_json(path, content)

    checkpoint.write_json = write_or_die
    fedgeom.run(study, settings=settings, out=out, checkpoint_seconds=0, progress=False)


def answer_afresh(study, settings, folder):
    """Answer recorded requests, last first, each with a site rebuilt from settings, names and disk alone."""
    (run,) = Study(study, folder).with_overrides(settings).runs()
    federation = Federations(Progress(False)).of(run)
    requests = decode((folder / "requests").read_bytes())
    answers = {}
    for place in reversed(requests):
        request, task = Request(**requests[place]), federation.task(run)
        store = Store(folder / "checkpoint" / f"site-{task.sites.index(request.site)}")
        site = Site(request.site, federation.samples(request.site), run.recipe.stages(task), run.seed, store)
        reply, versions = site.answer(request)
        answers[place] = {"reply": reply, "memory": store.checkout(versions)}
    (folder / "answers").write_bytes(encode(answers))
