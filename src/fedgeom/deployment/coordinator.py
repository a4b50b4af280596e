"""`fedgeom coordinator start`: begin a run with a handshake, or take one up again."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from fedgeom.core.errors import FedgeomError, InputError
from fedgeom.core.files import require_writable
from fedgeom.core.locks import locked
from fedgeom.core.progress import Progress
from fedgeom.core.record import Record
from fedgeom.deployment import handshake
from fedgeom.deployment.agreed_run import AgreedRun, named_encoder
from fedgeom.deployment.home import Home, Terms
from fedgeom.deployment.status import Board
from fedgeom.engines.remote import Post, Transport
from fedgeom.models.encoders import Encoder
from fedgeom.study.corpus import image_size
from fedgeom.study.folders import RunFolder, StudyFolder, refusal


def coordinate(
    home: Home,
    terms: Terms,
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
        sites, own_encoder = resumed.sites if resumed else home.members(), named_encoder(terms)
        with transport as link:
            progress.say(f"Listening on {terms.federation.listening}. Sites connect to {terms.federation.address}.")
            board = Board(home, out, terms.run.method, link, progress)
            run_id = resumed.agreed["id"] if resumed else secrets.token_hex(16)
            post = Post(link, run_id, _plan(terms, sites), board.waiting)
            try:
                (resumed or _begun(terms, sites, own_encoder, post, folder, progress)).make(post, board)
            except FedgeomError as error:
                board.post(ended=str(error))
                raise
            post.say_goodbye(sites)
            board.post(ended="It finished.")
    return folder


def _resumed(home: Home, terms: Terms, folder: RunFolder, progress: Progress) -> AgreedRun | None:
    if not folder.has_work:
        return None
    manifest = folder.read_manifest()
    if strangers := [site for site in manifest["sites"] if site not in home.sites()]:
        raise refusal(folder.path, f"holds a run of another federation, with the site '{strangers[0]}'")
    run = AgreedRun(terms, manifest["sites"], manifest["deployment"], folder, progress)
    run.claim()
    return run


def _begun(
    terms: Terms, sites: Sequence[str], own_encoder: Encoder | None, post: Post, folder: RunFolder, progress: Progress
) -> AgreedRun:
    run = AgreedRun(terms, sites, handshake.agree(post.greet(sites), own_encoder) | {"id": post.run}, folder, progress)
    folder.clear()  # Only now, so that a failed handshake replaces nothing.
    run.claim()
    return run


def _require_ready(home: Home, terms: Terms, folder: RunFolder) -> None:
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


def _plan(terms: Terms, sites: Sequence[str]) -> Record:
    run = terms.run
    about = {"sites": sites, "classes": terms.classes, "image_size": image_size(run)}
    return {"method": run.method, "seed": run.seed, "tables": terms.shared, **about}
