"""`fedgeom coordinator start`: begin a run with a handshake, or take one up again."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.deployment import handshake
from fedgeom.deployment.coordinator.home import CoordinatorSettings, Home
from fedgeom.deployment.coordinator.status import StatusFile
from fedgeom.deployment.coordinator.trainer import CoordinatorTrainer, named_encoder
from fedgeom.engines.remote.engine import Messenger, Transport
from fedgeom.models.encoders import Encoder
from fedgeom.outputs.run_folder import RunFolder, refusal
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.pipeline.lifecycle import train_and_write
from fedgeom.pipeline.write import RunWriter
from fedgeom.utils.errors import FedgeomError, InputError
from fedgeom.utils.files import require_writable
from fedgeom.utils.locks import locked
from fedgeom.utils.progress import Progress


def coordinate(
    home: Home,
    terms: CoordinatorSettings,
    out: Path,
    overwrite: bool,
    transport: AbstractContextManager[Transport],
    progress: Progress,
) -> RunFolder:
    folder = RunFolder(out)
    _require_ready(home, terms, folder)
    with locked(home.path), locked(out):
        resumed = None if overwrite else _resumed(home, terms, folder, progress)
        if resumed and folder.finished:
            folder.drop_checkpoint()
            progress.say(f"{out} is already done.")
            return folder
        sites, own_encoder = resumed.task.sites if resumed else home.members(), named_encoder(terms)
        with transport as link:
            progress.say(f"Listening on {terms.federation.listening}. Sites connect to {terms.federation.address}.")
            board = StatusFile(home, out, terms.run.method, link, progress)
            run_id = resumed.agreed["id"] if resumed else secrets.token_hex(16)
            post = Messenger(link, run_id, _plan(terms, sites), board.waiting)
            try:
                trainer = resumed or _begun(terms, sites, own_encoder, post, folder, progress)
                trainer.connect(post, board)
                train_and_write(trainer)
                RunWriter(terms.run, folder, progress).close()
            except FedgeomError as error:
                board.post(ended=str(error))
                raise
            post.say_goodbye(sites)
            board.post(ended="It finished.")
    return folder


def _resumed(
    home: Home, terms: CoordinatorSettings, folder: RunFolder, progress: Progress
) -> CoordinatorTrainer | None:
    if not folder.has_work:
        return None
    manifest = folder.read_manifest()
    if strangers := [site for site in manifest["sites"] if site not in home.sites()]:
        raise refusal(folder.path, f"holds a run of another federation, with the site '{strangers[0]}'")
    run = CoordinatorTrainer(terms, manifest["sites"], manifest["deployment"], folder, progress)
    run.claim()
    return run


def _begun(
    terms: CoordinatorSettings,
    sites: Sequence[str],
    own_encoder: Encoder | None,
    post: Messenger,
    folder: RunFolder,
    progress: Progress,
) -> CoordinatorTrainer:
    run = CoordinatorTrainer(
        terms, sites, handshake.agree(post.greet(sites), own_encoder) | {"id": post.run}, folder, progress
    )
    folder.clear()  # Only now, so that a failed handshake replaces nothing.
    run.claim()
    return run


def _require_ready(home: Home, terms: CoordinatorSettings, folder: RunFolder) -> None:
    require_writable(folder.path)
    if folder.path.resolve() == home.path.resolve():
        raise InputError(f"Each run needs a folder of its own, such as --out {home.path / 'run-1'}.")
    if not folder.manifest.exists():
        folder.require_free(())
    is_ours = not folder.manifest.exists() or isinstance(folder.read_manifest().get("deployment"), dict)
    if StudyFolder(folder.path).manifest.exists() or not is_ours:
        raise InputError(f"{folder.path} holds the output of another command. Choose another --out.")
    if not home.members():
        raise InputError("No site is invited yet. Use `fedgeom coordinator invite`.")
    for source in (terms.run.data.test, terms.run.data.validation):
        if isinstance(source, Path) and not source.exists():
            raise InputError(f"{source} does not exist.")


def _plan(terms: CoordinatorSettings, sites: Sequence[str]) -> Record:
    run = terms.run
    about = {"sites": sites, "classes": terms.classes, "image_size": run.image_size}
    return {"method": run.method, "seed": run.seed, "tables": terms.shared, **about}
