"""A real site's answer to each of the coordinator's messages. It checks every message, and does no work twice."""

from __future__ import annotations

import operator
import re
import shutil
import time
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedgeom.core.checkpoint import COSTS, FORMAT
from fedgeom.core.closing import Closing, audit_in
from fedgeom.core.engine import Request
from fedgeom.core.record import Record, decode, encode, is_finite, map_leaves, size_in_bytes
from fedgeom.core.site import Site, handout_name
from fedgeom.core.store import Store
from fedgeom.deployment import handshake
from fedgeom.deployment.disclosure import disclosed
from fedgeom.deployment.site.local_data import LocalData
from fedgeom.deployment.site.outgoing import log_answer
from fedgeom.deployment.site.result import site_result
from fedgeom.engines.remote.messages import header_of, parse_message
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.result import Result
from fedgeom.pipeline.train import aggregation_for
from fedgeom.pipeline.write import RunWriter
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.files import read_json, write_bytes, write_json
from fedgeom.utils.progress import Progress
from fedgeom.utils.version import installed_version


class Refusal(InputError):
    """A reason for the site to leave. The coordinator gets only `code`, since the message may name files and labels."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class RequestHandler:
    """Turns the coordinator's messages into answers, and logs each. `join.py` carries the bytes."""

    def __init__(self, data: LocalData, folder: RunFolder, overwrite: bool, progress: Progress) -> None:
        self._data, self._folder, self._progress = data, folder, progress
        self._participation: _Participation | None = None
        self.refusal: Refusal | None = None
        """Why this site must leave, once its last answer is sent."""
        self.finished = folder.finished and not overwrite
        """Whether the folder has results that no other run may replace."""
        self.dismissed = False

    def answer(self, content: bytes) -> bytes | None:
        """Return the encoded answer to an encoded message, or None if the message is to be ignored."""
        if (message := parse_message(content)) is None:
            self._progress.warn("The coordinator sent something that is no message of fedgeom's. It was ignored.")
            return None
        if self.finished and not self._has_results_of(message["run"]):
            self.dismissed = True  # The coordinator has moved on to another run.
            return None
        notes: Record = {}
        try:
            body, notes = self._body(message)
        except Refusal as refusal:
            body, self.refusal = {"fault": refusal.code}, refusal
        except Exception:  # Whatever it says stays here. The coordinator will ask again.
            self._progress.say(traceback.format_exc())
            body = {"fault": "failed"}
        answer = header_of(message) | {"version": installed_version()} | body
        content = encode(answer)
        log_answer(self._folder.outgoing, answer, len(content), notes.get("stage"), notes.get("fewest_rows"))
        return content

    def _body(self, message: Record) -> tuple[Record, Record]:
        """Return what to send, and notes on it for the log."""
        if message["version"] != installed_version():
            raise Refusal(
                "version", f"The coordinator has fedgeom {message['version'][:40]}, and this is {installed_version()}."
            )
        if not re.fullmatch("[0-9a-f]{32}", message["run"]):
            raise Refusal("settings", "The coordinator named its run in a way that fedgeom never does.")
        if message["kind"] == "goodbye":
            self.finished, self.dismissed = self._has_results_of(message["run"]), True
            shutil.rmtree(self._folder.state, ignore_errors=True)
            return {}, {}
        if self._participation is None or (self._participation.run_id, self._participation.plan) != (
            message["run"],
            message["plan"],
        ):
            self._participation = _Participation(
                self._data, message["run"], message["plan"], self._folder, self._progress
            )
        if message["kind"] == "hello":
            return {"about": self._participation.introduce()}, {}
        body, notes = self._participation.step(message)
        self.finished = self._has_results_of(message["run"])
        return body, notes

    def _has_results_of(self, run_id: str) -> bool:
        return self._folder.finished and self._folder.read_manifest().get("deployment") == run_id


class _Participation:
    """This site's part in one run. Making it checks the run's plan against the invitation and the policy."""

    def __init__(self, data: LocalData, run_id: str, plan: Record, folder: RunFolder, progress: Progress) -> None:
        self._data, self._folder, self._progress, self.run_id, self.plan = data, folder, progress, run_id, plan
        if tuple(plan["classes"]) != data.classes:
            raise Refusal(
                "classes",
                f"The coordinator's classes are now {quote_names(plan['classes'], 30)}. Ask for a new invitation.",
            )
        try:
            self._run = run = data.settings(plan["method"], plan["seed"], plan["tables"])
            if run.image_size != data.invited.image_size or (
                run.model.from_pixels and run.model.name != data.invited.model.name
            ):
                raise Refusal(
                    "model",
                    f"The run trains {run.model.name}, which the invitation does not foresee. Ask for a new one.",
                )
            if not data.policy.permits([part.name for part in run.recipe.parts]):
                raise Refusal("method", f"The coordinator asked for {run.method}, which this site's policy refuses.")
            self._task = replace(data.trained.task(run), sites=tuple(plan["sites"]))
            run.recipe.check(self._task)
            self._stages = {stage.name: stage for stage in run.recipe.stages(self._task)}
        except InputError as error:
            raise (
                error if isinstance(error, Refusal) else Refusal("settings", f"This run cannot be made here. {error}")
            ) from None
        self._state, self.samples = folder.state / run_id, data.trained.samples(data.name)
        store = Store(self._state / "memory")
        self._site = Site(data.name, self.samples, [*self._stages.values()], run.seed, store, aggregation_for(run))
        self._identity, self._identity_file = data.identity(run), self._state / "identity.json"
        progress.say(f"Taking part in a run of {run.method} with {len(plan['sites']):,} sites.")

    def introduce(self) -> Record:
        """Return the site's description for the handshake. From here on, its data must stay the same."""
        write_json(self._identity_file, {"format": FORMAT, "identity": self._identity.values})
        return handshake.about(self._data.everything, len(self.samples))

    def step(self, message: Record) -> tuple[Record, Record]:
        """Return an exchange's answer and notes. They are saved first, so a repeated message gets the same answer."""
        self._require_same_data()
        latest = self._state / "answer.safetensors"
        last = _last_answer(latest)
        if message["turn"] == last["turn"]:
            return last["body"], last["notes"]
        if message["turn"] < last["turn"]:  # Its versions are gone, and pruning to them would take the current ones.
            return {"fault": "memory"}, {}
        body, notes = self._work(self._checked(message["request"]), message, last["notes"]["costs"])
        if "fault" not in body:
            write_bytes(latest, encode({"turn": message["turn"], "body": body, "notes": notes}))
        return body, notes

    def _work(self, request: Request, message: Record, spent: Record) -> tuple[Record, Record]:
        began, stage, store = time.monotonic(), self._stages[request.stage], self._site.store
        try:
            visit = self._site.receive(request)
        except InputError:
            raise self._lost() from None
        store.prune(request.versions)
        outcome = stage.site_step(visit)
        rows, least = stage.fewest_rows(visit) if outcome.reply else None, self._data.policy.min_rows
        if rows is not None and rows < least:
            reason = f"The stage '{stage.name}' would send a statistic of {rows} rows"
            raise Refusal("rows", f"{reason}, and policy.min_rows is {least}.")
        notes: Record = {"stage": stage.name, "fewest_rows": rows}
        if not is_finite(outcome.reply):
            self._progress.warn("Training diverged here, so no result was sent.")
            return {"fault": "diverged"}, notes | {"fewest_rows": None}
        reply, versions = self._site.finish(request, outcome)
        store.save(versions)
        body = {"reply": reply, "versions": versions, "seconds": round(time.monotonic() - began, 3)}
        received = size_in_bytes(request.message) + size_in_bytes(request.handouts)
        cost = {"exchanges": 1, "bytes_up": size_in_bytes(reply), "bytes_down": received, "seconds": body["seconds"]}
        notes["costs"] = costs = map_leaves(operator.add, spent, cost)
        if stage.name == Closing.name:
            memory = store.checkout(versions)
            self._write(site_result(self._data, self._run, self._task, memory, message["ending"], costs))
            body["disclosed"] = disclosed(self._data.policy, self.samples.y.numpy(), audit_in(memory))
        return body, notes

    def _write(self, result: Result) -> None:
        """Only now, with the new result in hand, is the output of an earlier run removed."""
        before = self._folder.figures_before_corrections(self._identity)
        self._folder.clear()
        writer = RunWriter(self._run, self._folder, self._progress)
        writer.claim(self._identity, [self._data.name], deployment=self.run_id, before=before)
        writer.finished(result)

    def _checked(self, sent: Record) -> Request:
        """Return the request, or refuse one with unknown names or numbers, since they become the names of files."""
        request, names = Request(**sent), [*self._stages, *map(handout_name, self._stages)]
        numbers: Sequence[object] = [request.number, *request.versions.values()]
        known = {request.stage, *request.handouts} <= self._stages.keys() and request.versions.keys() <= set(names)
        if not (known and all(type(number) is int for number in numbers)):
            raise Refusal("settings", "The coordinator asked for a step that this run does not have.")
        return request

    def _require_same_data(self) -> None:
        if not self._identity_file.exists():
            raise self._lost()
        if difference := self._identity.difference(read_json(self._identity_file, FORMAT)["identity"]):
            remedy = "Put that back, or ask the coordinator to start afresh with --overwrite."
            raise Refusal("data", f"This run began otherwise here: {difference}. {remedy}")

    def _lost(self) -> Refusal:
        remedy = "Use the --out that it began with, or ask the coordinator to start afresh with --overwrite."
        return Refusal("memory", f"The run is under way, but its state is not in {self._state}. {remedy}")


def _last_answer(path: Path) -> Record:
    """Return the saved answer. One that is damaged is computed again, from the memory that its request names."""
    try:
        return decode(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {"turn": -1, "notes": {"costs": dict.fromkeys(COSTS, 0)}}
