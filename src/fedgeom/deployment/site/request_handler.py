"""A real site's answer to each of the coordinator's messages. Errors stay here, and every answer is logged first."""

from __future__ import annotations

import re
import shutil
import traceback

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

from fedgeom.core.record import Record, encode
from fedgeom.deployment.site.budget import Budget
from fedgeom.deployment.site.local_data import LocalData
from fedgeom.deployment.site.outgoing import log_answer
from fedgeom.deployment.site.participation import Participation, Refusal
from fedgeom.engines.remote.messages import header_of, parse_message
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.utils.progress import Progress
from fedgeom.utils.version import installed_version


class RequestHandler:
    """Turns the coordinator's messages into answers. `join.py` carries the bytes. `key` is the site's lasting one."""

    def __init__(
        self,
        data: LocalData,
        key: EllipticCurvePrivateKey,
        budget: Budget,
        folder: RunFolder,
        overwrite: bool,
        progress: Progress,
    ) -> None:
        self._data, self._key, self._folder, self._progress = data, key, folder, progress
        self._budget = budget
        self._participation: Participation | None = None
        self.error: Exception | None = None
        """Why this site must leave, once its last answer is sent."""
        self.finished = folder.finished and not overwrite
        """Whether the folder has results that no other run may replace."""
        self.dismissed = False

    def answer(self, content: bytes) -> bytes | None:
        """Return the encoded answer to an encoded message, or None if the message is to be ignored.

        An answer that cannot be logged, as on a full disk, is not sent: the `OSError` is raised instead.
        """
        if (message := parse_message(content)) is None:
            self._progress.warn("The coordinator sent something that is not a fedgeom message. It was ignored.")
            return None
        if self.finished and not self._has_results_of(message["run"]):
            self.dismissed = True  # The coordinator has moved on to another run.
            return None
        notes: Record = {}
        try:
            body, notes = self._body(message)
        except Refusal as refusal:
            body, self.error = {"fault": refusal.code}, refusal
        except (OSError, MemoryError) as error:  # The site ends, so that a service manager can start it again.
            body, self.error = {"fault": "resources"}, error
        except Exception:  # Whatever it says stays here. The coordinator will ask again.
            self._progress.say(traceback.format_exc())
            body = {"fault": "failed"}
        answer = header_of(message) | {"version": installed_version()} | body
        content = encode(answer)
        log_answer(self._folder.outgoing, answer, len(content), notes)
        return content

    def _body(self, message: Record) -> tuple[Record, Record]:
        """Return what to send, and notes on it for the log."""
        if message["version"] != installed_version():
            theirs = message["version"][:40]
            raise Refusal("version", f"The coordinator has fedgeom {theirs}, and this is {installed_version()}.")
        if not re.fullmatch("[0-9a-f]{32}", run_id := message["run"]):
            raise Refusal("settings", "The coordinator named its run in a way that fedgeom never does.")
        if message["kind"] == "goodbye":
            self.finished, self.dismissed = self._has_results_of(run_id), True
            shutil.rmtree(self._folder.state, ignore_errors=True)
            return {}, {}
        part = self._participation
        if part is None or (part.run_id, part.plan) != (run_id, message["plan"]):
            part = Participation(
                self._data, self._key, self._budget, run_id, message["plan"], self._folder, self._progress
            )
            self._participation = part
        if message["kind"] == "hello":
            return part.introduce(), {"plan": part.plan, "policy": self._data.policy.model_dump()}
        body, notes = part.step(message)
        self.finished = self._has_results_of(run_id)
        return body, notes

    def _has_results_of(self, run_id: str) -> bool:
        return self._folder.finished and self._folder.read_manifest(salvage=True).get("deployment") == run_id
