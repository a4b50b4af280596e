"""The engine for sites on other machines: it checks their replies, and decides what to do about a missing one."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from fedgeom.core.checkpoint import FORMAT, Ledger
from fedgeom.core.engine import Request, Response
from fedgeom.core.record import Record
from fedgeom.core.stage import Stage
from fedgeom.core.store import Versions
from fedgeom.engines.remote import validation
from fedgeom.engines.remote.messages import FAULTS
from fedgeom.engines.remote.messenger import Messenger, Pending, Presence
from fedgeom.utils.errors import FedgeomError, InputError, quote_names
from fedgeom.utils.files import read_json, write_json
from fedgeom.utils.settings import NonNegative, Settings


class MissingRule(Settings):
    """The keys of `[federation]` that say what to do about a site that does not answer."""

    missing: Literal["wait", "quorum", "stop"] = Field(
        "wait",
        description="What to do if a site does not answer: keep waiting, continue with a quorum of the sites, or "
        "stop the run.",
    )
    patience: NonNegative = Field(
        600.0, description="The seconds to wait for the sites' replies before `quorum` or `stop` takes effect."
    )
    quorum: Annotated[float, Field(gt=0, le=1)] = Field(
        0.5, description="The minimum fraction of the requested sites that must answer for the run to continue."
    )


class RemoteEngine:
    """Runs exchanges through a `Messenger`, and applies `rule` to sites that do not answer.

    It saves its notes on the sites in `folder`. `attachments` returns further entries for an exchange's messages.
    """

    def __init__(
        self,
        messenger: Messenger,
        stages: Sequence[Stage],
        rule: MissingRule,
        ledger: Ledger,
        folder: Path,
        attachments: Callable[[Request], Record],
    ) -> None:
        self._messenger, self._rule, self._ledger, self._attachments = messenger, rule, ledger, attachments
        self._stages = {stage.name: stage for stage in stages}
        self._path = folder / "sites.json"
        kept = read_json(self._path, FORMAT) if self._path.exists() else {}
        self.missed: dict[str, list[int]] = kept.get("missed", {})
        """The exchanges that went on without each site."""
        self.disclosed: dict[str, Record] = kept.get("disclosed", {})
        """What each site that reached the closing exchange lets the report show."""
        self._forms: dict[str, str] = kept.get("forms", {})
        self.seconds: Mapping[str, float] = {}
        self.training_loss: float | None = None

    def exchange(self, requests: Sequence[Request]) -> Iterator[Response | None]:
        by_site, stage = {request.site: request for request in requests}, self._stages[requests[0].stage]
        number, attached = self._ledger.exchanges, self._attachments(requests[0])
        answers = self._messenger.ask(
            "step",
            number,
            {site: {"request": request.as_record(), **attached} for site, request in by_site.items()},
            lambda pending, presence: self._enough(pending, presence, stage),
            lambda site, answer: validation.fault_in(answer, by_site[site], stage),
        )
        for answer in answers.values():
            self._forms |= validation.outline(answer["reply"], stage)
        for site in by_site:  # After a restart, this exchange may be on record already.
            earlier = [missed for missed in self.missed.get(site, ()) if missed != number]
            self.missed[site] = earlier if site in answers else [*earlier, number]
        self.disclosed |= {
            site: answer["disclosed"] for site, answer in answers.items() if isinstance(answer.get("disclosed"), dict)
        }
        self.seconds = {
            site: answer["seconds"] if type(answer.get("seconds")) is float else 0.0 for site, answer in answers.items()
        }
        return (
            Response(found["reply"], found["versions"]) if (found := answers.get(site)) else None for site in by_site
        )

    def save(self, versions: Mapping[str, Versions]) -> None:
        """A site has saved its memory before it answers."""
        write_json(
            self._path, {"format": FORMAT, "missed": self.missed, "disclosed": self.disclosed, "forms": self._forms}
        )

    def prune(self, versions: Mapping[str, Versions]) -> None:
        """A site learns what it may discard from its next request."""

    def _enough(self, pending: Pending, presence: Mapping[str, Presence], stage: Stage) -> bool:
        if pending.awaited and not self._may_go_on(pending, presence, stage):
            return False
        odd = validation.outliers(
            {site: answer["reply"] for site, answer in pending.answers.items()}, stage, self._forms
        )
        for site in odd:
            pending.reject(site, "its reply had another shape than the other sites'")
        return not odd

    def _may_go_on(self, pending: Pending, presence: Mapping[str, Presence], stage: Stage) -> bool:
        """Return whether the exchange may end without the sites that are still awaited. Raise if the run must stop."""
        rule, awaited = self._rule, pending.awaited
        reasons = "; ".join(f"'{site}' ({self._messenger.reason(pending, site, presence[site])})" for site in awaited)
        diverged = [site for site in awaited if pending.gave_up_on(site) and pending.faults[site] == FAULTS["diverged"]]
        if diverged and (rule.missing != "quorum" or len(diverged) == len(pending.messages)):  # Waiting cannot help.
            raise InputError(
                f"Training diverged at {quote_names(diverged)}. Lower train.learning_rate, and pass --overwrite."
            )
        revoked = [site for site in awaited if presence[site].state == "revoked"]
        needed = len(pending.messages)
        if rule.missing == "quorum" and stage.tolerates_absence:
            needed = math.ceil(rule.quorum * needed - 1e-9)
        if len(pending.messages) - len(revoked) < needed:
            raise InputError(
                f"The run needs '{revoked[0]}', which was revoked. To carry on, invite and approve it again, or allow "
                "a quorum without it. Or pass --overwrite for a new run."
            )

        def is_lost(site: str) -> bool:
            still_away = presence[site].state != "connected" and self._missed_last(site)
            return site in revoked or pending.gave_up_on(site) or (rule.missing == "quorum" and still_away)

        if rule.missing == "wait" or not (
            time.monotonic() - pending.began > rule.patience or all(map(is_lost, awaited))
        ):
            return False
        if rule.missing == "stop":
            raise FedgeomError(
                f"Stopped while waiting for {reasons}. Nothing is lost: start again, without --overwrite."
            )
        return len(pending.answers) >= needed

    def _missed_last(self, site: str) -> bool:
        return self.missed.get(site, [])[-1:] == [self._ledger.exchanges - 1]
