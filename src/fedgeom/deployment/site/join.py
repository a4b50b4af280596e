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
from fedgeom.deployment.settings import Policy
from fedgeom.deployment.site.budget import Budget
from fedgeom.deployment.site.local_data import LocalData, read_site_settings
from fedgeom.deployment.site.request_handler import RequestHandler
from fedgeom.engines.remote.flower.proxies import require_usable_proxies
from fedgeom.engines.remote.flower.site_client import CutOffError, connected
from fedgeom.outputs.run_folder import RunFolder, refusal
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.pipeline.earlier_corrections import dropped_corrections
from fedgeom.utils.errors import FedgeomError, InputError
from fedgeom.utils.files import require_writable
from fedgeom.utils.locks import locked
from fedgeom.utils.progress import Progress

_POLL_SECONDS, _IDLE_POLL_SECONDS, _IDLE_AFTER = 0.2, 2.0, 60
"""A site polls often during a run, and less often once no message has come for `_IDLE_AFTER` seconds."""
_LONGEST_PAUSE = 20
_LINGER_SECONDS = 600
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
    """Take part in one run with `data`, and return the folder `out` with its results.

    `settings_file` and `overrides` hold the site's policy and its other settings. `give_up` is how many seconds the
    site goes on trying to reach its coordinator, or None for no limit.
    """
    invitation, folder = Invitation.read(invitation_file), RunFolder(out)
    tables, policy = read_site_settings(settings_file, overrides)
    require_writable(out)
    require_usable_proxies()
    with locked(out):
        earlier = folder.read_manifest(salvage=overwrite) if folder.manifest.exists() else None
        if StudyFolder(out).manifest.exists() or (earlier and not isinstance(earlier.get("deployment"), str)):
            raise InputError(f"{out} holds the output of another command. Choose another --out.")
        if earlier is None:
            folder.require_free([invitation.site])
        key = site_key(invitation, invitation_file, key_file, progress)
        ours = certificates.fingerprint(certificates.public_text(key))
        progress.say(
            f"This site's fingerprint is {ours}, and the coordinator's "
            f"{certificates.fingerprint(invitation.authority)}.\n"
        )
        _check_peers(invitation, policy, ours)
        budget = Budget.beside(key_path(invitation_file, key_file), policy)
        if budget.charges() or policy.epsilon is not None:
            progress.say(budget.balance())
        local_data = LocalData(
            invitation,
            data,
            tables,
            settings_file.parent if settings_file else Path(),
            policy,
            progress,
            None if overwrite else out,
        )
        if earlier and folder.finished and not overwrite:
            recorded = {key: value for key, value in earlier["identity"].items() if key.startswith("data.")}
            if local_data.identity(local_data.invited).within("data.").difference(recorded):
                raise refusal(out, "holds a finished run on other data or corrections")
            progress.say(f"{out} is already done. For the next run, choose another --out or pass --overwrite.")
            if not (folder.state / earlier["deployment"]).exists():
                return folder
            progress.say("The coordinator has not confirmed that yet, so this site stays connected for a while.")
        for warning in dropped_corrections(folder, local_data.everything) if overwrite else ():
            progress.warn(warning)
        handler = RequestHandler(local_data, key, budget, folder, overwrite, progress)
        _serve(handler, invitation, key, math.inf if give_up is None else give_up, progress)
    if not handler.finished:
        raise FedgeomError("The run ended without this site, so it has no model and no audit from it.")
    return folder


def key_path(invitation_file: Path, key_file: Path | None) -> Path:
    """Return where the site's key is: in `key_file`, or by default beside the invitation."""
    return key_file or invitation_file.with_suffix(".key")


def site_key(
    invitation: Invitation, invitation_file: Path, key_file: Path | None, progress: Progress
) -> EllipticCurvePrivateKey:
    """Return the site's key, and write its request to join, so that approval can come during the embedding.

    If the key does not exist yet, it is made.
    """
    path = key_path(invitation_file, key_file)
    key = certificates.read_key(path) if path.exists() else certificates.new_key(path)
    request = JoinRequest(site=invitation.site, ticket=invitation.ticket, key=certificates.public_text(key))
    file = path.with_suffix(".request")
    if not (file.exists() and JoinRequest.read(file) == request):
        request.write(file)
        progress.say(f"Send {file} to the coordinator. Keep {path} secret, and keep a copy.")
    return key


def _check_peers(invitation: Invitation, policy: Policy, ours: str) -> None:
    """Refuse, before the long embedding, a list of fingerprints with which no run could begin."""
    if policy.peers.get(invitation.site, ours) != ours:
        raise InputError(
            f"The peers list {policy.peers[invitation.site]} for '{invitation.site}', whose fingerprint is {ours}. "
            "Send the other sites the right line, or name the right --key."
        )
    is_masked = invitation.plan and invitation.plan.tables.get("privacy", {}).get("secure_sums")
    if (is_masked or policy.peers) and not policy.others_than(invitation.site):
        raise InputError(
            "Secure sums need the other sites' fingerprints. Have every site run `fedgeom fingerprint` and send its "
            "line straight to the others. Put the lines in a file, and name it with --peers."
        )


def _serve(
    handler: RequestHandler, invitation: Invitation, key: EllipticCurvePrivateKey, give_up: float, progress: Progress
) -> None:
    """Answer messages until the site is dismissed or refuses, and reconnect whenever the connection is lost."""
    said, ever_connected = "", False
    last_contact = last_message = time.monotonic()

    def say(news: str) -> None:
        nonlocal said
        if news != said:
            progress.say(said := news)

    def is_over() -> bool:
        return (
            handler.dismissed
            or bool(handler.error)
            or (handler.finished and time.monotonic() - last_message > _LINGER_SECONDS)
        )

    while not is_over():
        try:
            with connected(invitation.address, invitation.authority.encode(), key) as client:
                say(f"Connected to {invitation.address}.")
                ever_connected = True
                while not is_over():
                    if (message := client.receive()) is None:
                        time.sleep(
                            _POLL_SECONDS if time.monotonic() - last_message < _IDLE_AFTER else _IDLE_POLL_SECONDS
                        )
                    elif answer := handler.answer(message):
                        last_message = time.monotonic()
                        client.answer(answer)
                    last_contact = time.monotonic()
        except CutOffError as error:
            reason = _CAUSES[error.cause].format(address=invitation.address, detail=str(error).rstrip("."))
            if error.cause == "certificate" and not ever_connected:
                raise InputError(f"{reason}.") from None
            if time.monotonic() - last_contact > give_up and not is_over():
                if handler.finished:
                    return
                raise FedgeomError(f"{reason}.") from None
            say(f"{reason}. Trying again.")
            time.sleep(min(_IDLE_POLL_SECONDS + (time.monotonic() - last_contact) / 20, _LONGEST_PAUSE))
    if handler.error:
        raise handler.error
