"""`fedgeom coordinator start`: begin a run with a handshake, or resume one, and train it to the end."""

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
from fedgeom.deployment.plan import example_tasks
from fedgeom.engines.remote.messenger import Messenger, Transport
from fedgeom.models.encoders import Encoder
from fedgeom.outputs.run_folder import RunFolder, refusal
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.pipeline.lifecycle import train_and_write
from fedgeom.pipeline.privacy import size_caution
from fedgeom.pipeline.write import RunWriter
from fedgeom.utils.errors import FedgeomError, InputError
from fedgeom.utils.files import require_writable
from fedgeom.utils.locks import locked
from fedgeom.utils.progress import Progress

_UNMASKED = "This coordinator sees each site's reply. To see only their sum, set privacy.secure_sums = true."


def coordinate(
    home: Home,
    settings: CoordinatorSettings,
    out: Path,
    overwrite: bool,
    transport: AbstractContextManager[Transport],
    progress: Progress,
) -> RunFolder:
    """Make, resume or find finished the run in `out`. `transport` is entered only if there is work to do."""
    folder = RunFolder(out)
    _require_ready(home, settings, folder, overwrite)
    with locked(home.path), locked(out):
        resumed = None if overwrite else _resume(home, settings, folder, progress)
        if resumed and folder.finished:
            folder.drop_checkpoint()
            progress.say(f"{out} is already done.")
            return folder
        sites, encoder = resumed.task.sites if resumed else home.active_sites(), named_encoder(settings)
        settings.check_privacy(sites)
        if not resumed:  # Sites keep their sizes to themselves, so this is all that can be said before budget is spent.
            task = example_tasks(settings.run, sites, settings.classes)[0]
            for caution in size_caution(settings.run, task, rows=None):
                progress.say(caution)
        with transport as link:
            progress.say(
                f"Listening on {settings.federation.listening}. Sites connect to {settings.federation.address}."
            )
            status = StatusFile(home, out, settings.run.method, link, progress)
            if not settings.run.privacy.secure_sums:
                progress.say(_UNMASKED)
            agreed: Record = resumed.agreed if resumed else {"id": secrets.token_hex(16)}
            messenger = Messenger(link, agreed["id"], agreed.get("plan", settings.plan(sites)), status.waiting)
            try:
                trainer = resumed or _begin(settings, sites, encoder, messenger, folder, progress)
                trainer.connect(messenger, status)
                train_and_write(trainer)
                RunWriter(settings.run, folder, progress).close()
            except FedgeomError as error:
                status.update(ended=str(error))
                raise
            messenger.say_goodbye(sites)
            status.update(ended="It finished.")
    return folder


def _resume(
    home: Home, settings: CoordinatorSettings, folder: RunFolder, progress: Progress
) -> CoordinatorTrainer | None:
    if not folder.has_work:
        return None
    manifest = folder.read_manifest()
    if strangers := [site for site in manifest["sites"] if site not in home.sites()]:
        raise refusal(folder.path, f"holds a run of another federation, with the site '{strangers[0]}'")
    trainer = CoordinatorTrainer(settings, manifest["sites"], manifest["deployment"], folder, progress)
    trainer.claim()
    return trainer


def _begin(
    settings: CoordinatorSettings,
    sites: Sequence[str],
    encoder: Encoder | None,
    messenger: Messenger,
    folder: RunFolder,
    progress: Progress,
) -> CoordinatorTrainer:
    descriptions = messenger.handshake(sites)
    agreed = handshake.agree(descriptions, encoder, settings.run.encoder.precision) | {"id": messenger.run}
    if settings.run.privacy.is_on:  # The sites have signed this very plan, so a resumed run must repeat it.
        agreed |= {"plan": messenger.plan, "keys": {site: about.get("key") for site, about in descriptions.items()}}
    trainer = CoordinatorTrainer(settings, sites, agreed, folder, progress)
    folder.clear()  # Only now, so that a failed handshake replaces nothing.
    trainer.claim()
    return trainer


def _require_ready(home: Home, settings: CoordinatorSettings, folder: RunFolder, overwrite: bool) -> None:
    require_writable(folder.path)
    if folder.path.resolve() == home.path.resolve():
        raise InputError(f"Each run needs a folder of its own, such as --out {home.path / 'run-1'}.")
    if not folder.manifest.exists():
        folder.require_free(())
    is_ours = not folder.manifest.exists() or isinstance(
        folder.read_manifest(salvage=overwrite).get("deployment"), dict
    )
    if StudyFolder(folder.path).manifest.exists() or not is_ours:
        raise InputError(f"{folder.path} holds the output of another command. Choose another --out.")
    if not home.active_sites():
        raise InputError("No site is invited yet. Use `fedgeom coordinator invite`.")
    for source in (settings.run.data.test, settings.run.data.validation):
        if isinstance(source, Path) and not source.exists():
            raise InputError(f"{source} does not exist.")
