"""What a project's lead should do next, site by site. A run's report opens with it."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedgeom.core.record import Record
from fedgeom.core.trust import TRUSTED, UNTRUSTWORTHY
from fedgeom.evaluation.intervals import wilson
from fedgeom.reports.run_facts import RunFacts
from fedgeom.reports.wording import counted, percent, quoted, series

_CLEAR_GAP, _CLEAR_RATIO = 0.05, 1.5


class SiteSteps(NamedTuple):
    """What to do at one site. `alert` is empty unless the site needs more than a review."""

    site: str
    alert: str
    steps: Sequence[str]


def noisy_sites(sites: Sequence[Record]) -> dict[str, tuple[float, float]]:
    """Find the sites whose labels are much worse than the others', and return their rate and the others' median.

    The rate is the estimated share of wrong labels, or else the share of flags. Its whole 95% interval must lie
    5 points above the median, and the rate must be 1.5 times the median. The worst site comes first.
    """
    judged = {site["name"]: site for site in sites if "flagged" in site and site["samples"]}
    rates = {name: site.get("noise_rate", site["flagged"] / site["samples"]) for name, site in judged.items()}
    found = {}
    for name in sorted(rates, key=lambda name: -rates[name]) if len(rates) > 1 else ():
        usual = statistics.median(rate for other, rate in rates.items() if other != name)
        rows = judged[name]["samples"]
        if rates[name] >= _CLEAR_RATIO * usual and wilson(round(rates[name] * rows), rows)[0] > usual + _CLEAR_GAP:
            found[name] = rates[name], usual
    return found


def about_noisy_sites(sites: Sequence[Record]) -> Iterator[str]:
    """Name the sites whose labels are much worse than the others'. The terminal says the same."""
    if found := noisy_sites(sites):
        named = series([f"{quoted(name)} ({percent(rate)} look wrong)" for name, (rate, _) in found.items()])
        _, usual = next(iter(found.values()))
        yield f"The labels are much worse at {named} than at a typical other site ({percent(usual)})."


def by_site(facts: RunFacts) -> list[SiteSteps]:
    """Return the steps for each site of an audited run: sites with an alert first, then by their number of flags."""
    if not (facts.summary and facts.report_data["audited"]):
        return []
    noisy = noisy_sites(facts.sites)
    sites = sorted(facts.sites, key=lambda site: (site["name"] not in noisy, -site.get("flagged", 0)))
    found = [SiteSteps(site["name"], _alert(site, noisy.get(site["name"])), [*_steps(site)]) for site in sites]
    return sorted(found, key=lambda each: not each.alert)


def for_the_project(facts: RunFacts) -> Iterator[str]:
    """Yield the steps that belong to no single site."""
    if facts.summary is None:
        yield "Correct the cause below, and fit again." if facts.error else "Run the same command again to finish."
        return
    if not facts.report_data["audited"]:
        yield "To learn which labels to check, fit with the default method, fedjoint."
    elif facts.at_site or "federation" in facts.report_data["settings"]:
        yield "A site that has saved its corrections joins the next run with --corrections FILE."
    elif not facts.report_data["simulated"]:
        yield (
            "Then fit again with --overwrite and with --corrections FILE for every site's saved file. "
            "To take the corrected data away, use fedgeom clean."
        )
    if not (facts.scores or facts.at_site):
        yield "Set some labelled rows aside as test data, so that the next report can say how good the model is."


def _alert(site: Record, rates: tuple[float, float] | None) -> str:
    trust, alerts = site.get("trust", {"verdict": TRUSTED}), []
    if rates:
        alerts.append(
            f"Its labels are much worse than the others': {percent(rates[0])} look wrong, against {percent(rates[1])}. "
            "Find out how it labels."
        )
    if trust["verdict"] == UNTRUSTWORTHY:
        alerts.append("Do not rely on its flags.")
    return " ".join(alerts)


def _steps(site: Record) -> Iterator[str]:
    if "flagged" not in site:
        yield "Ask the site to go through its own review page. It has not shared how many labels are flagged."
        return
    if site["flagged"]:
        yield f"Check {counted(site['flagged'], 'flagged label')}."
    else:
        yield "No label is flagged. Check the few that its page picks at random."
    if no_class := site.get("no_class"):
        yield f"Look at {counted(no_class, 'row')} that may belong to none of the classes."
    if duplicates := site.get("near_duplicates"):
        yield f"Look at {counted(duplicates, 'row')} with a near-duplicate that has another label."
    if (trust := site.get("trust")) and trust["verdict"] != TRUSTED:
        yield f"The audit is {trust['verdict']}. {trust['reason']} {trust['remedy']}"
