"""`fedgeom site`: ask to join, embed, and answer the coordinator until the run has ended."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

from fedgeom.deployment import certificates
from fedgeom.deployment.invitations import Invitation, JoinRequest
from fedgeom.deployment.site.local_data import LocalData, own_tables
from fedgeom.deployment.site.request_handler import RequestHandler
from fedgeom.engines.remote.flower.proxies import require_usable_proxies
from fedgeom.engines.remote.flower.site_client import CutOffError, connected
from fedgeom.outputs.run_folder import RunFolder, refusal
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.utils.errors import FedgeomError, InputError
from fedgeom.utils.files import require_writable
from fedgeom.utils.locks import locked
from fedgeom.utils.progress import Progress

_BRISK, _IDLE, _IDLE_AFTER = 0.2, 2.0, 60
"""Seconds between looks for a letter, during a run and once it has been quiet for a while."""
_LONGEST_PAUSE = 20
_LINGER = 600
"""With its results written, a site still waits this long to hear that its last answer arrived."""
_CAUSES = {
    "network": "Cannot reach the coordinator at {address}: {detail}",
    "key": "Waiting for the coordinator to approve this site's key. If it has, the key was revoked or is still in use",
    "clock": "The coordinator rejects this machine's time, which may be at most 5 s ahead of its own or 5 min behind",
    "certificate": "The server at {address} does not have the certificate that the invitation names. Ask for a new "
    "invitation, or have this address exempted from any inspection of TLS",
}


def join(
    invitation_file: Path,
    data: Any,
    out: Path,
    *,
    key_file: Path | None,
    settings_file: Path | None,
    overrides: Mapping[str, Any],
    overwrite: bool,
    give_up: float | None,
    progress: Progress,
) -> RunFolder:
    invitation, folder = Invitation.read(invitation_file), RunFolder(out)
    tables, policy = own_tables(settings_file, overrides)
    require_writable(out)
    require_usable_proxies()
    with locked(out):
        earlier = folder.read_manifest() if folder.manifest.exists() else None
        if StudyFolder(out).manifest.exists() or (earlier and not isinstance(earlier.get("deployment"), str)):
            raise InputError(f"{out} holds the output of another command. Choose another --out.")
        if earlier is None:
            folder.require_free([invitation.site])
        key = _key(invitation, key_file or invitation_file.with_suffix(".key"), progress)
        holding = LocalData(
            invitation, data, tables, settings_file.parent if settings_file else Path(), policy, progress
        )
        if earlier and folder.finished and not overwrite:
            own = {
                key: value for key, value in holding.identity(holding.invited).values.items() if key.startswith("data.")
            }
            if own != {key: value for key, value in earlier["identity"].items() if key.startswith("data.")}:
                raise refusal(out, "holds a finished run on other data or corrections")
            progress.say(f"{out} is already done. For the next run, choose another --out or pass --overwrite.")
            if not (folder.state / earlier["deployment"]).exists():
                return folder
            progress.say("The coordinator has not confirmed that yet, so this site will stay in reach for a while.")
        member = RequestHandler(holding, folder, overwrite, progress)
        _serve(member, invitation, key, math.inf if give_up is None else give_up, progress)
    if not member.finished:
        raise FedgeomError("The run ended without this site, so it has no model and no audit from it.")
    return folder


def _key(invitation: Invitation, path: Path, progress: Progress) -> EllipticCurvePrivateKey:
    """Before the embedding, so that the approval can come meanwhile."""
    key = certificates.read_key(path) if path.exists() else certificates.new_key(path)
    request = JoinRequest(site=invitation.site, ticket=invitation.ticket, key=certificates.public_text(key))
    file = path.with_suffix(".request")
    if not (file.exists() and JoinRequest.read(file) == request):
        request.write(file)
        progress.say(f"Send {file} to the coordinator. Keep {path} secret, and keep a copy.")
    progress.say(
        f"This site's fingerprint is {certificates.fingerprint(request.key)}, and the coordinator's "
        f"{certificates.fingerprint(invitation.authority)}.\n"
    )
    return key


def _serve(
    member: RequestHandler, invitation: Invitation, key: EllipticCurvePrivateKey, give_up: float, progress: Progress
) -> None:
    said, ever_connected = "", False
    last_contact = last_letter = time.monotonic()

    def say(news: str) -> None:
        nonlocal said
        if news != said:
            progress.say(said := news)

    def is_over() -> bool:
        return (
            member.dismissed or bool(member.refusal) or (member.finished and time.monotonic() - last_letter > _LINGER)
        )

    while not is_over():
        try:
            with connected(invitation.address, invitation.authority.encode(), key) as spoke:
                say(f"Connected to {invitation.address}.")
                ever_connected = True
                while not is_over():
                    if (letter := spoke.receive()) is None:
                        time.sleep(_BRISK if time.monotonic() - last_letter < _IDLE_AFTER else _IDLE)
                    elif answer := member.answer(letter):
                        last_letter = time.monotonic()
                        spoke.answer(answer)
                    last_contact = time.monotonic()
        except CutOffError as error:
            reason = _CAUSES[error.cause].format(address=invitation.address, detail=str(error).rstrip("."))
            if error.cause == "certificate" and not ever_connected:
                raise InputError(f"{reason}.") from None
            if time.monotonic() - last_contact > give_up and not is_over():
                if member.finished:
                    return
                raise FedgeomError(f"{reason}.") from None
            say(f"{reason}. Trying again.")
            time.sleep(min(_IDLE + (time.monotonic() - last_contact) / 20, _LONGEST_PAUSE))
    if member.refusal:
        raise member.refusal
