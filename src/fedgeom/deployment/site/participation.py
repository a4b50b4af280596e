"""A real site's part in one run: it checks the plan, answers each exchange once, and writes the site's results.

`request_handler.py` makes one for the run that the coordinator's messages name.
"""

from __future__ import annotations

import operator
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

from fedgeom.core.checkpoint import COSTS
from fedgeom.core.closing import Closing, audit_in
from fedgeom.core.engine import Request
from fedgeom.core.record import Record, decode, encode, is_finite, map_leaves, size_in_bytes
from fedgeom.core.schema import from_record
from fedgeom.core.site import Site, handout_name
from fedgeom.core.store import Store
from fedgeom.deployment import handshake
from fedgeom.deployment.consent import disclosed
from fedgeom.deployment.declarations import only_permitted
from fedgeom.deployment.site.budget import Budget
from fedgeom.deployment.site.key_exchange import KeyExchange
from fedgeom.deployment.site.local_data import LocalData
from fedgeom.deployment.site.result import site_result
from fedgeom.outputs.run_folder import FORMAT, RunFolder
from fedgeom.pipeline.privacy import check_privacy, mechanism_of, privacy_cautions
from fedgeom.pipeline.private_gains import NOT_PRIVATE
from fedgeom.pipeline.result import Result
from fedgeom.pipeline.train import aggregation_for
from fedgeom.pipeline.write import RunWriter
from fedgeom.utils.errors import DivergedError, InputError, quote_names
from fedgeom.utils.files import read_json, write_bytes, write_json
from fedgeom.utils.progress import Progress

_NO_ANSWER = {"turn": -1, "notes": {"costs": dict.fromkeys(COSTS, 0)}}
_UNMASKED = "The coordinator sees each reply of this site. Secure sums would let it see only the sum over all sites."


class Refusal(InputError):
    """A reason for the site to leave. The coordinator gets only `code`, since the message may name files and labels."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Participation:
    """Making one checks the run's plan against the invitation and the policy, and raises a `Refusal` if it must."""

    def __init__(
        self,
        data: LocalData,
        key: EllipticCurvePrivateKey,
        budget: Budget,
        run_id: str,
        plan: Record,
        folder: RunFolder,
        progress: Progress,
    ) -> None:
        self._budget, self._folder, self._progress, self.run_id, self.plan = budget, folder, progress, run_id, plan
        try:
            self.run = run = data.settings(plan["method"], plan["seed"], plan["tables"])
            self._data = data = data.for_run(run)
            self._task = replace(data.trained.offered_to(run).task(run), sites=tuple(plan["sites"]))
            self._check_plan()
        except Refusal:
            raise
        except InputError as error:
            raise Refusal("settings", f"This run cannot be made here. {error}") from None
        self._stages = {stage.name: stage for stage in run.recipe.stages(self._task)}
        self._samples, self._identity = data.training_samples(run), data.identity(run)
        self._state = folder.state / run_id
        self._identity_file, self._answer_file = self._state / "identity.json", self._state / "answer.safetensors"
        self._key_exchange = KeyExchange(data.name, key, data.peers, run_id, plan, self._state / "masks.key")
        self._mechanism, self._attempt_file = mechanism_of(run, self._task), self._state / "attempt"
        self._site: Site | None = None
        progress.say(f"Taking part in a run of {run.method} with {len(plan['sites']):,} sites.")
        progress.say("Its replies are masked by secure sums." if run.privacy.secure_sums else _UNMASKED)
        if run.privacy.epsilon is not None:
            progress.say(f"They carry noise for differential privacy, with ε = {run.privacy.epsilon:g}. {NOT_PRIVATE}")
        for caution in privacy_cautions(run, self._task, data.everything.offered_to(run).train.x):
            progress.warn(caution)

    def introduce(self) -> Record:
        """Return the answer to the handshake. From here on, the site's data must stay the same."""
        about = handshake.about(self._data.everything, len(self._samples))
        if self.run.privacy.is_on and not self._identity_file.exists():
            # The record of the answers starts afresh only together with the key, so no mask is ever used again.
            self._key_exchange.make_key()
            self._site = None
            self._attempt_file.unlink(missing_ok=True)
            write_bytes(self._answer_file, encode(_NO_ANSWER))
        if self._mechanism:
            self._use_budget(self._mechanism.mu, charge=False)
        if self.run.privacy.secure_sums:
            about["key"] = self._key_exchange.offer()
        write_json(self._identity_file, {"format": FORMAT, "identity": self._identity.values})
        return only_permitted({"about": about}, self.run.privacy, self._data.policy)

    def step(self, message: Record) -> tuple[Record, Record]:
        """Return an exchange's answer and notes. They are saved first, so a repeated message gets the same answer."""
        self._require_same_data()
        last = self._last_answer()
        # An answer of format 1 has no `answered`, and is made anew since a stage's fields may have changed.
        if message["turn"] == last["turn"] and "answered" in last:
            return last["body"], last["notes"]
        if message["turn"] < last["turn"]:  # Its versions are gone, and pruning to them would take the current ones.
            return {"fault": "memory"}, {}
        if self._site is None and self._data.everything.features:
            self._adopt(message.get("table", {}))
        request = self._checked(message["request"])
        answered = last.get("answered", {})  # By the stage's name, as the masks are.
        if request.number <= answered.get(request.stage, -1):
            raise Refusal("repeated", "The coordinator asked anew for a step that this site has answered or passed.")
        if self._mechanism:
            if request.number >= self._stages[request.stage].length:
                raise Refusal("repeated", "The coordinator asked for more steps than the privacy budget pays for.")
            self._use_budget(self._mechanism.mu, charge=True)
        try:
            body, notes = self._work(request, message, last["notes"]["costs"])
        except DivergedError as error:
            self._progress.warn(f"{error} No result was sent.")
            return {"fault": "diverged"}, {"stage": request.stage}
        body = only_permitted(body, self.run.privacy, self._data.policy)
        saved = {"turn": message["turn"], "answered": answered | {request.stage: request.number}}
        write_bytes(self._answer_file, encode(saved | {"body": body, "notes": notes}))
        return body, notes

    def _check_plan(self) -> None:
        data, run, plan = self._data, self.run, self.plan
        if tuple(plan["classes"]) != data.classes:
            classes = quote_names(plan["classes"], 30)
            raise Refusal("classes", f"The coordinator's classes are now {classes}. Ask for a new invitation.")
        is_other_network = run.model.from_pixels and run.model.name != data.invited.model.name
        if is_other_network or run.image_size != data.invited.image_size:
            reason = f"The run trains {run.model.name}, which the invitation does not foresee."
            raise Refusal("model", f"{reason} Ask for a new one.")
        if not data.policy.permits([part.name for part in run.recipe.parts]):
            raise Refusal("method", f"The coordinator asked for {run.method}, which this site's policy refuses.")
        if data.peers and not run.privacy.secure_sums:
            raise Refusal("unmasked", "The run has no secure sums, which a site that lists its peers insists on.")
        if run.privacy.secure_sums and sorted(plan["sites"]) != sorted([data.name, *data.peers]):
            listed = quote_names(list(data.peers), 30) or "no other"
            reason = f"The run has the sites {quote_names(plan['sites'], 30)}, and this site lists {listed}."
            raise Refusal("peers", f"{reason} Give --peers the fingerprints of exactly the run's sites.")
        if data.policy.epsilon is not None and run.privacy.epsilon is None:
            raise Refusal(
                "budget", "The run is not differentially private, which a site with policy.epsilon insists on."
            )
        if data.policy.whole_noise and run.privacy.epsilon is not None and run.privacy.splits_noise:
            raise Refusal("split", "The run shares its noise among the sites, which policy.whole_noise refuses.")
        run.recipe.check(self._task)
        check_privacy(run, self._task)

    def _use_budget(self, mu: float, charge: bool) -> None:
        """Refuse a run that would overspend, and with `charge` record it. A resumed one keeps its attempt's name."""
        if not self._attempt_file.exists():
            write_bytes(self._attempt_file, secrets.token_hex(16).encode())
        attempt = self._attempt_file.read_text()
        try:
            if self._budget.check(attempt, mu) and charge:
                self._budget.charge(self.run_id, attempt, mu)
                self._progress.say(self._budget.balance())
        except InputError as error:
            raise Refusal("budget", str(error)) from None

    def _adopt(self, table: Record) -> None:
        """Encode the site's table as the handshake settled it. The run's stages depend on that."""
        try:
            if not (agreed := from_record(table)):
                raise InputError("The coordinator named no columns.")
            self._data = self._data.with_schema(agreed)
            self._task = replace(self._data.trained.offered_to(self.run).task(self.run), sites=self._task.sites)
            self._check_plan()
        except Refusal:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise Refusal("settings", f"The coordinator's columns do not suit this site's table. {error}") from None
        self._stages = {stage.name: stage for stage in self.run.recipe.stages(self._task)}
        self._samples = self._data.training_samples(self.run)
        self._progress.say("\n".join(agreed.describe()))

    def _work(self, request: Request, message: Record, spent: Record) -> tuple[Record, Record]:
        began, stage, site = time.monotonic(), self._stages[request.stage], self._site_with(message.get("keys", {}))
        try:
            visit = site.receive(request)
        except InputError:
            raise self._lost() from None
        site.store.prune(request.versions)
        outcome = stage.site_step(visit)
        rows, least = stage.fewest_rows(visit) if outcome.reply else None, self._data.policy.min_rows
        if rows is not None and rows < least:
            reason = f"The stage '{stage.name}' would send a statistic of {rows} rows"
            raise Refusal("rows", f"{reason}, and policy.min_rows is {least}.")
        if not is_finite(outcome.reply):
            raise DivergedError("Training diverged here.")
        try:
            reply, versions = site.finish(request, outcome)
        except InputError as error:
            raise Refusal("settings", str(error)) from None
        site.store.save(versions)
        body = {"reply": reply, "versions": versions, "seconds": round(time.monotonic() - began, 3)}
        received = size_in_bytes(request.message) + size_in_bytes(request.handouts)
        cost = {"exchanges": 1, "bytes_up": size_in_bytes(reply), "bytes_down": received, "seconds": body["seconds"]}
        costs = map_leaves(operator.add, spent, cost)
        if stage.name == Closing.name:
            memory = site.store.checkout(versions)
            self._write(result := site_result(self._data, self.run, self._task, memory, message["ending"], costs))
            accuracy = result.summary["sites"][0].get("accuracy")
            body["disclosed"] = disclosed(self._data.policy, self._samples.y.numpy(), audit_in(memory), accuracy)
        return body, {"stage": stage.name, "fewest_rows": rows, "costs": costs}

    def _site_with(self, offers: Record) -> Site:
        """Return the site. It is made at the first exchange, which brings the other sites' keys."""
        if self._site is None:
            try:
                keys = self._key_exchange.accept(offers) if self.run.privacy.secure_sums else None
            except InputError as error:
                raise Refusal("peers", str(error)) from None
            stages, store = list(self._stages.values()), Store(self._state / "memory")
            aggregation = aggregation_for(self.run, self._task, keys)
            self._site = Site(self._data.name, self._samples, stages, self.run.seed, store, aggregation)
        return self._site

    def _write(self, result: Result) -> None:
        """Only now, with the new result in hand, is the output of an earlier run removed."""
        before = self._folder.figures_before_corrections(self._identity)
        self._folder.clear()
        writer = RunWriter(self.run, self._folder, self._progress)
        writer.claim(self._identity, [self._data.name], deployment=self.run_id, before=before)
        writer.finished(result)

    def _checked(self, sent: Record) -> Request:
        """Return the request, or refuse one with unknown names or numbers, since they become the names of files."""
        request, names = Request(**sent), [*self._stages, *map(handout_name, self._stages)]
        numbers: Sequence[object] = [request.number, *request.versions.values()]
        known = {request.stage, *request.handouts} <= self._stages.keys() and request.versions.keys() <= set(names)
        is_counted = all(type(number) is int and number >= 0 for number in numbers)
        if not (known and is_counted and request.site == self._data.name):
            raise Refusal("settings", "The coordinator asked for a step that this run does not have.")
        return request

    def _last_answer(self) -> Record:
        """Return the saved answer. A lost one is computed again, unless a second answer could undo a protection."""
        try:
            return decode(self._answer_file.read_bytes())
        except (FileNotFoundError, ValueError):
            if self.run.privacy.is_on:
                raise self._lost() from None
            return _NO_ANSWER

    def _require_same_data(self) -> None:
        if not self._identity_file.exists() or (self.run.privacy.secure_sums and not self._key_exchange.path.exists()):
            raise self._lost()
        if difference := self._identity.difference(read_json(self._identity_file, FORMAT)["identity"]):
            remedy = "Put that back, or ask the coordinator to start afresh with --overwrite."
            raise Refusal("data", f"This run began otherwise here: {difference}. {remedy}")

    def _lost(self) -> Refusal:
        remedy = "Use the --out that it began with, or ask the coordinator to start afresh with --overwrite."
        return Refusal("memory", f"The run is under way, but its state is not in {self._state}. {remedy}")
